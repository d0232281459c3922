//! What Python needs to record entries through the user's own connection.

use std::{path::PathBuf, sync::Arc};

use bytes::Bytes;
use pyo3::{prelude::*, pybacked::PyBackedBytes};

use super::{action::PyAction, job::Job, run_state::RunState};
use crate::{
    database::Cause,
    error::Result,
    journal::{Detail, Nonce, Position, check_text},
    runner::{Journal, Proposal, SHORT_RETRY_DEADLINE, STORE_WAIT, StoreClient, retry},
    store::sql::SqlStore,
};

#[pyclass(frozen, name = "ExternalTransaction", module = "perdure._core")]
pub struct ExternalTransaction {
    pub client: StoreClient,
    pub store: Arc<SqlStore>,
}

#[pyclass(frozen, name = "Journal", module = "perdure._core")]
pub struct PyJournal(Journal);

#[pymethods]
impl PyJournal {
    /// How many entries it has.
    #[getter]
    fn length(&self) -> u64 {
        self.0.len
    }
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

    /// Starts a job that reads a run through the store. With `is_hurried`, the caller holds a step's transaction.
    /// Behind a pooler the store may be waiting for that very connection, so the job soon ends with nothing instead.
    fn read(&self, job: &Job, run_id: String, is_whole: bool, is_hurried: bool) {
        let client = self.client.clone();
        job.run(async move {
            let read = client.read(&run_id, if is_whole { Detail::Whole } else { Detail::Overview });
            let journal = match is_hurried {
                true => tokio::time::timeout(STORE_WAIT, read).await.ok().and_then(Result::ok).flatten(),
                false => read.await?,
            };
            Ok(journal.map(PyJournal))
        });
    }

    fn snapshot_query(&self, run_id: &str) -> Result<String> {
        check_text("a run's id", run_id).map(|()| self.store.snapshot_query(run_id))
    }

    /// Returns the journal in a snapshot that ends with the entry `seq`, unless the snapshot cannot be read.
    fn open_snapshot(&self, run_id: &str, nonce: [u8; 16], seq: u64, stamp: i64, body: &[u8]) -> Option<PyJournal> {
        let position = Position { nonce: Nonce(nonce), len: seq + 1, stamp };
        Journal::from_snapshot(body, run_id, position, &self.client.keys).map(PyJournal)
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

    /// Returns the run as it would be after the action, and the statements that record the action. The `entries` follow
    /// `base`. It returns `None` if that is trimmed, and the whole journal is needed.
    fn act(
        &self,
        run_id: &str,
        action: &PyAction,
        base: Option<&PyJournal>,
        entries: Vec<PyBackedBytes>,
    ) -> Result<Option<(RunState, Vec<String>)>> {
        let entries: Vec<_> = entries.iter().map(|entry| Bytes::copy_from_slice(entry)).collect();
        let found = match self.client.fold_onto(run_id, base.map(|base| base.0.clone()), &entries) {
            Err(_) if base.is_some_and(|base| base.0.state.detail < Detail::Whole) => return Ok(None),
            found => found?,
        };
        let Proposal::Ready(journal, append) = self.client.propose(&run_id.into(), &action.0, found)? else {
            return Ok(None);
        };
        let statements = append.map(|append| self.store.external_transaction_statements(&append, 0));
        Ok(Some((RunState(journal.state), statements.unwrap_or_default())))
    }
}
