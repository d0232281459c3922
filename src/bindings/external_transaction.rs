//! What Python needs to record entries through the user's own connection.

use std::{path::PathBuf, sync::Arc, time::Duration};

use bytes::Bytes;
use parking_lot::Mutex;
use pyo3::{prelude::*, pybacked::PyBackedBytes};

use super::{action::PyAction, job::Job, reply::PyReply, snapshot::Snapshot, task::PyTask};
use crate::{
    database::Lease,
    error::Result,
    journal::check_text,
    runner::{SHORT_RETRY_DEADLINE, StoreClient, retry},
    store::{Store, sql::SqlStore},
};

#[pyclass(frozen, name = "ExternalTransaction", module = "perdure._core")]
pub struct ExternalTransaction {
    pub client: StoreClient,
    pub store: Arc<SqlStore>,
}

#[pyclass(frozen, module = "perdure._core")]
pub struct WriteLock(Mutex<Option<Lease>>);

#[pymethods]
impl WriteLock {
    fn release(&self) {
        self.0.lock().take();
    }
}

#[pymethods]
impl ExternalTransaction {
    #[getter]
    fn dialect(&self) -> &'static str {
        self.store.dialect().label()
    }

    #[getter]
    fn lease(&self) -> i64 {
        self.client.lease
    }

    fn shared_file(&self) -> Result<Option<PathBuf>> {
        Ok(self.store.shared_file()?.map(Into::into))
    }

    fn identity_query(&self) -> String {
        self.store.identity_query()
    }

    fn identity(&self, job: &Job) {
        let store = self.store.clone();
        job.run(async move { retry(SHORT_RETRY_DEADLINE, || store.identity()).await });
    }

    /// Starts a job that sleeps for `pause` seconds and then waits until the database answers.
    fn await_database(&self, job: &Job, pause: f64) {
        let store = self.store.clone();
        job.run(job.abandonable(async move {
            tokio::time::sleep(Duration::from_secs_f64(pause)).await;
            retry(store.retry_deadline(), || store.identity()).await.map(drop)
        }));
    }

    fn version_queries(&self) -> (String, String) {
        self.store.version_queries()
    }

    fn migration(&self, version: usize) -> Result<Vec<String>> {
        self.store.migration(version)
    }

    fn entries_query(&self, run_id: &str, start: u64) -> Result<String> {
        check_text("a run's id", run_id).map(|()| self.store.entries_query(run_id, start))
    }

    /// Returns the run as it would be after the action, and the statements that record the action.
    fn act(&self, run_id: &str, action: &PyAction, entries: Vec<PyBackedBytes>) -> Result<(Snapshot, Vec<String>)> {
        let entries: Vec<_> = entries.iter().map(|entry| Bytes::copy_from_slice(entry)).collect();
        let (journal, proposal) =
            self.client.propose(&run_id.into(), &action.0, self.client.fold(run_id, &entries)?)?;
        let statements =
            proposal.as_ref().map(|proposal| self.store.external_transaction_statements(&proposal.append, 0));
        Ok((Snapshot(StoreClient::state_after(journal, proposal)), statements.unwrap_or_default()))
    }

    fn ownership_query(&self, task: &PyTask) -> String {
        self.store.ownership_query(task.inner.context.nonce, task.inner.context.token)
    }

    /// Acquires the run's commit lock and then the store's write lock. Only SQLite needs this before the agent runs.
    fn lock(&self, job: &Job, task: &PyTask) {
        let (store, commit_lock) = (self.store.clone(), task.inner.acquire_commit_lock(None));
        job.run(job.abandonable(async move {
            commit_lock.await?;
            Ok(WriteLock(store.hold_write_lock().await.into()))
        }));
    }

    /// Acquires the run's commit lock. The job's result is the statements that record the reply.
    fn checkpoint(&self, job: &Job, task: &PyTask, reply: &PyReply) {
        let (store, visible) = (self.store.clone(), task.inner.durable_seq);
        let commit_lock = task.inner.acquire_commit_lock(Some(reply.0.clone()));
        job.run(async move {
            Ok(store.external_transaction_statements(&commit_lock.await?.expect("a reply was given"), visible))
        });
    }

    fn settle(&self, job: &Job, task: &PyTask, committed: bool) {
        job.run(task.inner.release_commit_lock(committed));
    }
}
