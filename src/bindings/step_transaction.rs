//! What a `transaction=` step needs to record itself through the agent's own connection.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use parking_lot::Mutex;
use pyo3::{prelude::*, pybacked::PyBackedBytes};

use super::{external_transaction::ExternalTransaction, job::Job, reply::PyReply, task::PyTask};
use crate::{
    database::Checkout,
    engine::CallKind,
    journal::Millis,
    runner::Grant,
    store::{
        deadline::Deadline,
        sql::{SqlStore, StepTransaction},
    },
};

#[pyclass(frozen, name = "StepTransaction", module = "perdure._core")]
pub struct PyStepTransaction {
    store: Arc<SqlStore>,
    statements: Arc<StepTransaction>,
    task: Py<PyTask>,
    lease: Millis,
}

#[pyclass(frozen, module = "perdure._core")]
pub struct WriteLock(Mutex<Option<Checkout>>);

#[pymethods]
impl WriteLock {
    fn release(&self) {
        self.0.lock().take();
    }
}

#[pymethods]
impl PyStepTransaction {
    #[new]
    fn new(external: &ExternalTransaction, task: Py<PyTask>) -> Self {
        let (store, inner) = (external.store.clone(), &task.get().inner);
        let step_key = (!matches!(inner.call.kind, CallKind::Undo { .. })).then(|| inner.idempotency_key());
        let statements = store.step_transaction(inner.context.nonce, inner.context.token, step_key.as_deref()).into();
        Self { store, statements, task, lease: external.client.lease }
    }

    /// The seconds that the server has to answer a statement that waits for nothing.
    fn reply_limit(&self) -> f64 {
        Deadline::first(self.lease).for_bytes(0).as_secs_f64()
    }

    /// The seconds that the server has for a checkpoint of `size` bytes or its commit, and that it waits for the next
    /// statement in between. It is half the default lease, and grows when earlier tries went unanswered.
    fn commit_limit(&self, size: usize, unanswered: usize) -> f64 {
        let deadline = Deadline::series(self.lease).take(unanswered + 1).last().expect("there is a first deadline");
        (deadline.for_bytes(size) + Duration::from_millis(self.lease as u64 / 3)).as_secs_f64()
    }

    fn opening_query(&self) -> String {
        self.statements.opening_query()
    }

    fn evicting_statements(&self) -> Vec<String> {
        self.statements.evicting_statements()
    }

    fn idle_limit_statement(&self, seconds: f64) -> Option<String> {
        self.statements.idle_limit_statement(Duration::from_secs_f64(seconds))
    }

    fn restoring_statement(&self, wait_timeout: u64, net_read_timeout: u64) -> String {
        self.statements.restoring_statement(wait_timeout, net_read_timeout)
    }

    /// Acquires the run's commit lock and then the store's write lock. Only SQLite needs this before the agent runs.
    fn lock(&self, job: &Job) {
        let (store, commit_lock) = (self.store.clone(), self.task.get().inner.acquire_commit_lock(None, Vec::new()));
        job.run(job.abandonable(async move {
            commit_lock.await?;
            Ok(WriteLock(store.hold_write_lock().await.into()))
        }));
    }

    /// Acquires the run's commit lock. The job's result is the statements that record the reply, and the query for the
    /// `missed` entries of a next try. It is `None` if the transaction has to be rolled back and run again.
    fn checkpoint(&self, job: &Job, reply: &PyReply, missed: Vec<PyBackedBytes>) {
        let (task, missed) = (&self.task.get().inner, missed.iter().map(|entry| Bytes::copy_from_slice(entry)));
        let (store, statements, visible) = (self.store.clone(), self.statements.clone(), task.durable_seq);
        let grant = task.acquire_commit_lock(Some(reply.0.clone()), missed.collect());
        job.run(async move {
            let Grant::Entry(append) = grant.await? else { return Ok(None) };
            Ok(Some((
                store.external_transaction_statements(&append, visible),
                statements.missed_entries_query(append.seq),
            )))
        });
    }

    /// Releases the commit lock. The job's result is whether the step is recorded.
    fn settle_commit(&self, job: &Job) {
        job.run(self.task.get().inner.release_commit_lock(true, false));
    }

    /// Releases the commit lock after an error. With `tests_store`, the job also waits until the store accepts a write.
    fn settle_failure(&self, job: &Job, tests_store: bool) {
        job.run(self.task.get().inner.release_commit_lock(false, tests_store));
    }

    /// Sleeps. With `makes_room` it then closes the store's spare connections.
    fn pause(&self, job: &Job, seconds: f64, makes_room: bool) {
        let store = self.store.clone();
        job.run(job.abandonable(async move {
            tokio::time::sleep(Duration::from_secs_f64(seconds)).await;
            if makes_room {
                store.shrink().await;
            }
            Ok(())
        }));
    }
}
