//! What Python needs to record entries through the user's own connection.

use std::{path::PathBuf, sync::Arc};

use bytes::Bytes;
use pyo3::{IntoPyObjectExt, prelude::*, pybacked::PyBackedBytes, types::PyBytes};

use super::{action::PyAction, job::Job, snapshot::Snapshot};
use crate::{
    database::Cause,
    error::Result,
    journal::check_text,
    runner::{SHORT_RETRY_DEADLINE, STORE_WAIT, StoreClient, retry},
    store::{Store, sql::SqlStore},
};

#[pyclass(frozen, name = "ExternalTransaction", module = "perdure._core")]
pub struct ExternalTransaction {
    pub client: StoreClient,
    pub store: Arc<SqlStore>,
}

#[pymethods]
impl ExternalTransaction {
    #[getter]
    fn dialect(&self) -> &'static str {
        self.store.dialect().label()
    }

    fn is_of_same_store(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.store, &other.store)
    }

    /// Returns the name of the transient cause that the database's error code stands for, if it does.
    fn cause_of(&self, code: &str, message: &str) -> Option<&'static str> {
        Cause::of(self.store.dialect(), code, message).map(Cause::label)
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

    /// Starts a job that reads a run's entries through the store, for a caller that holds a step's transaction. Behind
    /// a pooler the store may be waiting for that very connection, so the job soon ends with no entries instead.
    fn load_if_quick(&self, job: &Job, run_id: String) {
        let store = self.store.clone();
        let load =
            async move { Ok(tokio::time::timeout(STORE_WAIT, store.load(&run_id, 0)).await.ok().and_then(Result::ok)) };
        job.start(load, |py, entries| {
            entries.iter().flatten().map(|entry| PyBytes::new(py, entry)).collect::<Vec<_>>().into_py_any(py)
        });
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
}
