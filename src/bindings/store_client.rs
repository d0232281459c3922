//! A store's operations. Each starts in a [`Job`], which Python then waits for.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use pyo3::{IntoPyObjectExt, prelude::*, types::PyBytes};

use super::{
    action::{AnswerFields, Labels, PyAction, to_answer},
    channel::PyChannel,
    errors::parse,
    external_transaction::ExternalTransaction,
    fleet::{PyHealth, PySchedule},
    following::{self, PyFollower},
    host::PyHost,
    job::Job,
    plan::PyPlan,
    python_backed_store::PythonBackedStore,
    question::question,
    run_state::RunState,
    testing::{ProbedStore, SameNonce},
    value::{Keyed, PyBlob, keyed},
};
use crate::{
    database::Address,
    error::{Error, Result},
    journal::{Keyring, Millis, Name, Nonce},
    runner::{Intent, ItemStatus, NewRun, SHORT_RETRY_DEADLINE, StoreClient, Timetable, Worker, WorkerOptions, retry},
    store::{Filter, MemoryStore, sql::SqlStore},
    world::RealWorld,
};

#[pyclass(frozen, name = "StoreClient", module = "perdure._core")]
pub struct PyStoreClient {
    pub client: StoreClient,
    sql: Option<Arc<SqlStore>>,
}

impl PyStoreClient {
    pub fn sql_store(&self) -> Result<&Arc<SqlStore>> {
        self.sql.as_ref().ok_or_else(|| Error::InvalidArgument("this needs a SqlStore".into()))
    }

    fn older_than(&self, filter: &Bound<'_, PyAny>, age: Millis) -> PyResult<Filter> {
        Ok(Filter { updated_before: Some(self.client.world.now() - age), ..parse(filter)? })
    }

    fn drive(&self, job: &Job, plan: &PyPlan, run_id: &str, intent: Intent) {
        let (client, plan, run_id) = (self.client.clone(), plan.0.clone(), Name::from(run_id));
        let (host, stopper) = (PyHost::of(job), job.stopper.clone());
        job.run(async move { client.drive(&plan, &run_id, intent, host, stopper).await.map(RunState) });
    }
}

#[pymethods]
impl PyStoreClient {
    #[staticmethod]
    fn memory(lease: Millis) -> Self {
        Self { client: StoreClient::new(Arc::<MemoryStore>::default(), Arc::new(RealWorld), lease), sql: None }
    }

    #[staticmethod]
    fn sql(url: &str, lease: Millis, options: &Bound<'_, PyAny>) -> PyResult<Self> {
        let store = Arc::new(SqlStore::new(Address::parse(url)?, lease, parse(options)?)?);
        Ok(Self { client: StoreClient::new(store.clone(), Arc::new(RealWorld), lease), sql: Some(store) })
    }

    fn with_keys(&self, keys: Vec<[u8; 32]>) -> Self {
        Self { client: self.client.with_keys(Keyring::new(keys)), sql: self.sql.clone() }
    }

    fn with_lease(&self, lease: Millis) -> Self {
        let mut client = self.client.clone();
        client.lease = lease;
        self.sql.iter().for_each(|store| store.set_lease(lease));
        Self { client, sql: self.sql.clone() }
    }

    /// Returns this client over the custom store `key`, whose methods are requested through `channel`. A request that
    /// is not answered there soon also goes to `fallback`.
    fn with_custom_store(&self, key: u64, job: &Job, channel: &PyChannel, fallback: Option<&PyChannel>) -> Self {
        let fallback = fallback.map(|fallback| fallback.0.clone());
        let store =
            PythonBackedStore { key, job: job.id, lease: self.client.lease, channel: channel.0.clone(), fallback };
        Self { client: self.client.through(Arc::new(store)), sql: None }
    }

    /// Returns a client that tells the job's handler of each write. New runs get `nonce`, if it is given.
    fn with_probe(&self, job: &Job, nonce: Option<[u8; 16]>) -> Self {
        let mut client = self.client.through(Arc::new(ProbedStore(
            self.client.store.clone(),
            PyHost::of(job),
            self.client.keys.clone(),
        )));
        if let Some(nonce) = nonce {
            // A trial's places end with its process, or each crash would cost a lease.
            client.shares_places = false;
            client.world = Arc::new(SameNonce(Nonce(nonce)));
        }
        Self { client, sql: self.sql.clone() }
    }

    /// The database's URL, without its password.
    fn address(&self) -> Result<String> {
        Ok(self.sql_store()?.address().to_string())
    }

    fn has_snapshots(&self) -> Result<Option<bool>> {
        Ok(self.sql_store()?.has_snapshots())
    }

    fn schema_sql(&self) -> Result<String> {
        Ok(self.sql_store()?.schema_sql())
    }

    fn close(&self, job: &Job) -> Result<()> {
        let store = self.sql_store()?.clone();
        job.run(async move {
            store.close().await;
            Ok(())
        });
        Ok(())
    }

    fn run(&self, job: &Job, plan: &PyPlan, run_id: &str, inputs: Option<Keyed<'_>>, labels: Labels) {
        self.drive(job, plan, run_id, Intent::Run(NewRun { inputs: inputs.map(keyed), labels, ..NewRun::default() }));
    }

    fn resume(&self, job: &Job, plan: &PyPlan, run_id: &str, accept_changes: bool) {
        self.drive(job, plan, run_id, Intent::Resume { accept_changes });
    }

    fn check(&self, job: &Job, plan: &PyPlan) {
        let (client, plan, host) = (self.client.clone(), plan.0.clone(), PyHost::of(job));
        job.start(async move { client.check(&plan, &*host).await }, |py, changed| {
            Ok(pythonize::pythonize(py, &changed)?.unbind())
        });
    }

    fn act(&self, job: &Job, run_id: &str, action: &PyAction) {
        let (client, run_id, action) = (self.client.clone(), Name::from(run_id), action.0.clone());
        job.run(async move { client.act(&run_id, &action).await.map(RunState) });
    }

    /// The result says whether the answers passed their check, and has each refused run's id with its exception.
    fn answer_many(&self, job: &Job, answers: Vec<(String, AnswerFields<'_>)>) {
        let answers = answers.into_iter().map(|(run_id, answer)| (run_id.into(), to_answer(answer))).collect();
        let client = self.client.clone();
        job.start(
            job.abandonable(async move { Ok(client.answer_many(answers).await) }),
            |py, (has_passed, refusals)| {
                let refusal = |(run_id, error): (Name, Error)| (run_id.to_string(), PyErr::from(error).into_value(py));
                (has_passed, refusals.into_iter().map(refusal).collect::<Vec<_>>()).into_py_any(py)
            },
        );
    }

    fn work(
        &self,
        job: &Job,
        plans: Vec<PyRef<'_, PyPlan>>,
        limits: (usize, u32),
        schedules: (Vec<PyRef<'_, PySchedule>>, Millis),
        health: &PyHealth,
        until_idle: bool,
    ) {
        let ((concurrency, max_recoveries), (schedules, since)) = (limits, schedules);
        let timetable = Timetable::new(schedules.iter().map(|schedule| schedule.0.clone()).collect(), since);
        let health = health.0.clone();
        let options = WorkerOptions { concurrency, max_recoveries };
        let plans: Vec<_> = plans.iter().map(|plan| plan.0.clone()).collect();
        let (client, host, stopper) = (self.client.clone(), PyHost::of(job), job.stopper.clone());
        job.run(async move {
            Worker::new(client, &plans, options, host, stopper)?.run(until_idle, timetable, health).await
        });
    }

    fn wait(&self, job: &Job, run_id: &str, timeout: Option<u64>) {
        let (client, run_id, timeout) = (self.client.clone(), Name::from(run_id), timeout.map(Duration::from_millis));
        job.run(job.abandonable(async move {
            client.wait(&run_id, timeout).await.map(|(state, has_rested)| (RunState(state), has_rested))
        }));
    }

    /// Waits for the follower's next events. The result has the run's workflow and nonce, and the events.
    fn follow(&self, job: &Job, follower: &PyFollower) {
        let (client, follower) = (self.client.clone(), follower.0.clone());
        let next = async move {
            let mut follower = follower.lock().await;
            let events = follower.next(&client).await?;
            Ok((follower.run().map(|(workflow, nonce)| (workflow.to_string(), hex::encode(nonce.0))), events))
        };
        job.start(job.abandonable(next), |py, (run, events)| {
            let events = events.into_iter().map(|event| following::to_python(py, event));
            (run, events.collect::<PyResult<Vec<_>>>()?).into_py_any(py)
        });
    }

    /// The result has the value that the items come from, and each item's value, status, result, error and tokens.
    fn items(&self, job: &Job, run: &RunState, step: &str) {
        let (client, state, step) = (self.client.clone(), run.0.clone(), Name::from(step));
        job.start(async move { client.items(&state, &step).await }, |py, (source, items)| {
            let mut fields = Vec::new();
            for item in items {
                let status = match item.status {
                    ItemStatus::Pending => "pending",
                    ItemStatus::Waiting => "waiting",
                    ItemStatus::Completed => "completed",
                    ItemStatus::Failed => "failed",
                };
                let (error, tokens) = (pythonize::pythonize(py, &item.error)?, (item.tokens.input, item.tokens.output));
                fields.push((PyBlob(item.value), status, item.result.map(PyBlob), error, tokens));
            }
            (source.map(PyBlob), fields).into_py_any(py)
        });
    }

    fn stats(&self, job: &Job, filter: &Bound<'_, PyAny>, wanted: &Bound<'_, PyAny>) -> PyResult<()> {
        let (client, filter, wanted) = (self.client.clone(), parse(filter)?, parse(wanted)?);
        let count = async move {
            let mut skipped = Default::default();
            Ok((client.stats(filter, wanted, &mut skipped).await?, Vec::from(skipped)))
        };
        job.start(job.abandonable(count), |py, (stats, skipped)| {
            (pythonize::pythonize(py, &stats)?, skipped).into_py_any(py)
        });
        Ok(())
    }

    fn retry(&self, job: &Job, run_id: Option<String>, filter: &Bound<'_, PyAny>) -> PyResult<()> {
        let (client, filter) = (self.client.clone(), parse(filter)?);
        job.run(job.abandonable(async move {
            let mut skipped = Default::default();
            let count = match run_id {
                Some(run_id) => client.retry_one(&run_id.into(), filter).await?.into(),
                None => client.retry_failed(filter, &mut skipped).await?,
            };
            Ok((count, Vec::from(skipped)))
        }));
        Ok(())
    }

    fn erase(&self, job: &Job, labels: Labels) {
        let client = self.client.clone();
        job.run(job.abandonable(async move {
            let mut skipped = Default::default();
            Ok((client.erase(labels, &mut skipped).await?, Vec::from(skipped)))
        }));
    }

    /// Returns the helper for writing through the user's connection, or `None` unless the store is a SQL database.
    fn external_transaction(&self) -> Option<ExternalTransaction> {
        Some(ExternalTransaction { client: self.client.clone(), store: self.sql.clone()? })
    }

    fn get(&self, job: &Job, run_id: String) {
        let client = self.client.clone();
        job.run(async move { Ok(RunState(client.get(&run_id).await?.state)) });
    }

    fn overview(&self, job: &Job, run_id: String) {
        let client = self.client.clone();
        job.run(async move { Ok(RunState(client.overview(&run_id).await?.state)) });
    }

    fn with_values(&self, job: &Job, run: &RunState) {
        let (client, state) = (self.client.clone(), run.0.clone());
        job.run(async move { client.with_values(&state).await.map(RunState) });
    }

    fn with_history(&self, job: &Job, run: &RunState) {
        let (client, state) = (self.client.clone(), run.0.clone());
        job.run(async move { client.with_history(&state).await.map(RunState) });
    }

    /// Reads the value that a placeholder stands for. Any other value is its own result.
    fn value(&self, job: &Job, run_id: String, nonce: [u8; 16], value: &PyBlob) {
        let (client, value) = (self.client.clone(), value.0.clone());
        job.run(async move {
            let Some(placeholder) = value.placeholder() else { return Ok(PyBlob(value)) };
            client.value(&run_id, Nonce(nonce), placeholder).await.map(PyBlob)
        });
    }

    fn last_events(&self, job: &Job, run_id: String, event: &str, count: u64) {
        let (client, event) = (self.client.clone(), Name::from(event));
        job.run(async move {
            let (before, values) = client.last_events(&run_id, &event, count).await?;
            Ok((before, values.into_iter().map(PyBlob).collect::<Vec<_>>()))
        });
    }

    fn runs(
        &self,
        job: &Job,
        filter: &Bound<'_, PyAny>,
        after: Option<[u8; 16]>,
        limit: Option<usize>,
    ) -> PyResult<()> {
        let (client, filter) = (self.client.clone(), Filter { after: after.map(Nonce), ..parse(filter)? });
        job.run(async move {
            let mut skipped = Default::default();
            let runs = client.runs(filter, limit.unwrap_or(usize::MAX), &mut skipped).await?;
            Ok((runs.into_iter().map(RunState).collect::<Vec<_>>(), Vec::from(skipped)))
        });
        Ok(())
    }

    fn pending(
        &self,
        job: &Job,
        filter: &Bound<'_, PyAny>,
        after: Option<([u8; 16], u64)>,
        limit: Option<usize>,
    ) -> PyResult<()> {
        let (client, filter, after) =
            (self.client.clone(), parse(filter)?, after.map(|(nonce, number)| (Nonce(nonce), number)));
        let list = async move {
            let mut skipped = Default::default();
            Ok((client.pending(filter, after, limit.unwrap_or(usize::MAX), &mut skipped).await?, Vec::from(skipped)))
        };
        job.start(list, |py, (questions, skipped)| {
            let questions = questions.iter().map(|(start, nonce, asked)| question(py, start, *nonce, asked));
            (questions.collect::<PyResult<Vec<_>>>()?, skipped).into_py_any(py)
        });
        Ok(())
    }

    fn prune(&self, job: &Job, filter: &Bound<'_, PyAny>, age: Millis, dry_run: bool) -> PyResult<()> {
        let (client, filter) = (self.client.clone(), self.older_than(filter, age)?);
        job.run(job.abandonable(async move {
            let mut skipped = Default::default();
            Ok((client.prune(filter, dry_run, &mut skipped).await?, Vec::from(skipped)))
        }));
        Ok(())
    }

    fn prune_conversations(&self, job: &Job, filter: &Bound<'_, PyAny>, age: Millis, dry_run: bool) -> PyResult<()> {
        let (client, filter) = (self.client.clone(), self.older_than(filter, age)?);
        job.run(job.abandonable(async move {
            let mut skipped = Default::default();
            Ok((client.prune_conversations(filter, dry_run, &mut skipped).await?, Vec::from(skipped)))
        }));
        Ok(())
    }

    fn fork(&self, job: &Job, run_id: &str, fork: &Bound<'_, PyAny>, updates: Keyed<'_>) -> PyResult<()> {
        let (client, run_id, fork, updates) = (self.client.clone(), Name::from(run_id), parse(fork)?, keyed(updates));
        job.run(async move { client.fork(&run_id, fork, updates).await.map(RunState) });
        Ok(())
    }

    fn delete(&self, job: &Job, run_id: &str) {
        let (client, run_id) = (self.client.clone(), Name::from(run_id));
        job.run(async move { client.delete(&run_id).await });
    }

    fn append(&self, job: &Job, run_id: &str, seq: u64, entry: &[u8]) {
        let (client, run_id, entry) = (self.client.clone(), Name::from(run_id), Bytes::copy_from_slice(entry));
        job.run(async move { client.append_bytes(&run_id, seq, entry).await });
    }

    fn load(&self, job: &Job, run_id: String, start: u64) {
        let store = self.client.store.clone();
        job.start(async move { retry(SHORT_RETRY_DEADLINE, || store.load(&run_id, start)).await }, |py, entries| {
            entries.iter().map(|entry| PyBytes::new(py, entry)).collect::<Vec<_>>().into_py_any(py)
        });
    }

    fn run_ids(&self, job: &Job) {
        let store = self.client.store.clone();
        job.run(async move {
            Ok(retry(SHORT_RETRY_DEADLINE, || store.run_ids()).await?.iter().map(Name::to_string).collect::<Vec<_>>())
        });
    }
}
