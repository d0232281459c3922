//! The runner's host, implemented by posting messages to the Python dispatcher.

use std::sync::{Arc, atomic::Ordering};

use async_trait::async_trait;
use pyo3::{IntoPyObjectExt, intern, prelude::*};

use super::{
    channel::{Channel, Converted, Message, Payload},
    job::Job,
    lifecycle::Notification,
    request::{Operation, Request, Response, expect_response},
    run_state::RunState,
    task::PyTask,
};
use crate::{
    engine::Plan,
    error::{Error, Result},
    journal::{Name, State},
    runner::{ExecutionContext, Host, LifecycleEvent, SchemaMismatch, Task},
    value::Blob,
};

pub struct PyHost {
    job: u64,
    listens: bool,
    channel: Arc<Channel>,
}

impl PyHost {
    pub fn of(job: &Job) -> Arc<Self> {
        Arc::new(Self { job: job.id, listens: job.listens.load(Ordering::Relaxed), channel: job.channel.clone() })
    }

    async fn request(&self, operation: Operation) -> Result<Response> {
        let (request, answer) = Request::new(0, operation);
        self.channel.post(self.job, Message::with(request));
        answer.await
    }

    pub async fn notify_of_write(&self, when: &'static str, labels: Vec<(&'static str, Name)>) -> Result<()> {
        self.request(Operation::Write(when, labels)).await.map(drop)
    }
}

#[async_trait]
impl Host for PyHost {
    fn call(&self, task: Task) {
        // The dispatcher starts the timeout when it takes the task, since it may be busy in a listener until then.
        task.set_queued(true);
        self.channel.post(self.job, Message::with(task));
    }

    fn revoke(&self, number: u64) {
        self.channel.post(self.job, Message::Revoke(number));
    }

    fn observe(&self, context: &Arc<ExecutionContext>, event: LifecycleEvent) {
        if self.listens {
            self.channel.post(self.job, Message::with(Notification { context: context.clone(), event: event.into() }));
        }
    }

    fn report(&self, run_id: Option<Name>, outcome: Result<State>) {
        self.channel.post(self.job, Message::with(ExecutionReport { run_id, outcome }));
    }

    fn report_retry(&self, run_id: &Name, error: &Error) {
        self.channel.post(self.job, Message::with(Retrying(run_id.clone(), error.to_string())));
    }

    async fn schema_mismatches(
        &self,
        plan: &Plan,
        values: Vec<(Name, Blob)>,
        accepted: Vec<String>,
    ) -> Result<Vec<SchemaMismatch>> {
        expect_response!(
            self.request(Operation::SchemaMismatches(plan.id, values, accepted)).await,
            Response::SchemaMismatches
        )
    }
}

impl Payload for Task {
    fn into_python(self: Box<Self>, py: Python<'_>) -> PyResult<Converted<'_>> {
        Ok((intern!(py, "on_task"), PyTask::with_routing(py, *self)?))
    }
}

/// The arguments of [`Host::report`].
struct ExecutionReport {
    run_id: Option<Name>,
    outcome: Result<State>,
}

impl Payload for ExecutionReport {
    fn into_python(self: Box<Self>, py: Python<'_>) -> PyResult<Converted<'_>> {
        let outcome = match self.outcome {
            Ok(state) => RunState(state).into_py_any(py)?,
            Err(error) => PyErr::from(error).into_value(py).into_any(),
        };
        Ok((intern!(py, "on_report"), (self.run_id.as_deref(), outcome).into_py_any(py)?))
    }
}

/// The arguments of [`Host::report_retry`].
struct Retrying(Name, String);

impl Payload for Retrying {
    fn into_python(self: Box<Self>, py: Python<'_>) -> PyResult<Converted<'_>> {
        Ok((intern!(py, "on_retry"), (&*self.0, self.1).into_py_any(py)?))
    }
}
