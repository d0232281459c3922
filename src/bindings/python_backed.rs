//! The core's traits, implemented by asking Python: a custom store, and the host of the agents.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use pyo3::{IntoPyObjectExt, prelude::*, pybacked::PyBackedBytes, types::PyBytes};
use tokio::sync::oneshot;

use super::{
    channel::{Channel, Message},
    errors::parse,
    job::Job,
    value::PyBlob,
};
use crate::{
    engine::Plan,
    error::{Error, Result},
    journal::{Name, State},
    runner::{ExecutionContext, Host, LifecycleEvent, SchemaMismatch, Task},
    store::{Append, Store},
    value::Blob,
};

/// How long a request waits for the thread that began the operation, which may be busy in an agent.
const BUSY: Duration = Duration::from_millis(100);

enum Operation {
    Append(Name, u64, Bytes),
    Load(Name, u64),
    Delete(Name),
    RunIds,
    Write(&'static str, Vec<(&'static str, Name)>),
    SchemaMismatches(u64, Vec<(Name, Blob)>, Vec<String>),
}

enum Response {
    Accepted(bool),
    Entries(Vec<Bytes>),
    Done,
    Ids(Vec<Name>),
    SchemaMismatches(Vec<SchemaMismatch>),
}

struct Exchange {
    operation: Operation,
    is_claimed: Mutex<bool>,
    answer: Mutex<Option<oneshot::Sender<Result<Response>>>>,
}

/// A question for Python. It may be posted twice, and whoever claims it first answers.
#[pyclass(frozen, module = "perdure._core")]
#[derive(Clone)]
pub struct Request {
    /// Which custom store it is for; 0 for none.
    #[pyo3(get)]
    store: u64,
    exchange: Arc<Exchange>,
}

impl Request {
    fn new(store: u64, operation: Operation) -> (Self, impl Future<Output = Result<Response>> + Unpin) {
        let (sender, answer) = oneshot::channel();
        let exchange =
            Arc::new(Exchange { operation, is_claimed: Mutex::new(false), answer: Mutex::new(Some(sender)) });
        let dropped = |_| Err(Error::Store("the call into Python was abandoned, because its caller has gone".into()));
        (Self { store, exchange }, Box::pin(async move { answer.await.unwrap_or_else(dropped) }))
    }

    fn send(&self, answer: Result<Response>) {
        self.exchange.answer.lock().take().map(|sender| sender.send(answer));
    }
}

#[pymethods]
impl Request {
    /// The method to call and its arguments, or `None` if another thread has the request.
    fn claim(&self, py: Python<'_>) -> PyResult<Option<(&'static str, Py<PyAny>)>> {
        if std::mem::replace(&mut *self.exchange.is_claimed.lock(), true) {
            return Ok(None);
        }
        Ok(Some(match &self.exchange.operation {
            Operation::Append(id, seq, bytes) => ("append", (&**id, seq, PyBytes::new(py, bytes)).into_py_any(py)?),
            Operation::Load(id, start) => ("load", (&**id, start).into_py_any(py)?),
            Operation::Delete(id) => ("delete", (&**id,).into_py_any(py)?),
            Operation::RunIds => ("run_ids", pyo3::types::PyTuple::empty(py).into_py_any(py)?),
            Operation::Write(when, labels) => (
                "write",
                (when, labels.iter().map(|(what, step)| (what, &**step)).collect::<Vec<_>>()).into_py_any(py)?,
            ),
            Operation::SchemaMismatches(plan, values, accepted) => {
                let values: Vec<_> = values.iter().map(|(key, value)| (&**key, PyBlob(value.clone()))).collect();
                ("mismatches", (plan, values, accepted).into_py_any(py)?)
            }
        }))
    }

    fn answer(&self, value: &Bound<'_, PyAny>) -> PyResult<()> {
        self.send(Ok(match self.exchange.operation {
            Operation::Append(..) => Response::Accepted(value.extract()?),
            Operation::Load(..) => Response::Entries(
                value.extract::<Vec<PyBackedBytes>>()?.iter().map(|bytes| Bytes::copy_from_slice(bytes)).collect(),
            ),
            Operation::Delete(_) | Operation::Write(..) => Response::Done,
            Operation::RunIds => Response::Ids(parse(value)?),
            Operation::SchemaMismatches(..) => Response::SchemaMismatches(parse(value)?),
        }));
        Ok(())
    }

    fn fail(&self, message: String, is_transient: bool) {
        self.send(Err(if is_transient { Error::Unavailable(message) } else { Error::Store(message) }));
    }
}

/// A custom store, as one operation reaches it.
pub struct PythonBackedStore {
    pub key: u64,
    pub job: u64,
    pub channel: Arc<Channel>,
    /// Where a request goes when `port` does not pick it up.
    pub fallback: Option<Arc<Channel>>,
}

impl PythonBackedStore {
    async fn ask(&self, operation: Operation) -> Result<Response> {
        let (request, mut answer) = Request::new(self.key, operation);
        let Some(fallback) = &self.fallback else {
            self.channel.post(self.job, Message::Request(request));
            return answer.await;
        };
        self.channel.post(self.job, Message::Request(request.clone()));
        match tokio::time::timeout(BUSY, &mut answer).await {
            Ok(answer) => answer,
            Err(_) => {
                fallback.post(self.job, Message::Request(request));
                answer.await
            }
        }
    }
}

/// `Request::answer` picks the variant by the question.
macro_rules! expect {
    ($answer:expr, $variant:path) => {
        match $answer? {
            $variant(value) => Ok(value),
            _ => unreachable!("an answer has its question's kind"),
        }
    };
}

#[async_trait]
impl Store for PythonBackedStore {
    async fn append(&self, append: &Append) -> Result<bool> {
        expect!(
            self.ask(Operation::Append(append.start.run_id.clone(), append.seq, append.bytes.clone())).await,
            Response::Accepted
        )
    }

    async fn load(&self, run_id: &str, start: u64) -> Result<Vec<Bytes>> {
        expect!(self.ask(Operation::Load(run_id.into(), start)).await, Response::Entries)
    }

    async fn delete(&self, run_id: &str) -> Result<()> {
        self.ask(Operation::Delete(run_id.into())).await.map(drop)
    }

    async fn run_ids(&self) -> Result<Vec<Name>> {
        expect!(self.ask(Operation::RunIds).await, Response::Ids)
    }

    fn checks_nonce(&self) -> bool {
        false
    }
}

pub struct PyHost {
    job: u64,
    listens: bool,
    channel: Arc<Channel>,
}

impl PyHost {
    pub fn of(job: &Job) -> Arc<Self> {
        Arc::new(Self { job: job.id, listens: job.listens.load(Ordering::Relaxed), channel: job.channel.clone() })
    }

    async fn ask(&self, operation: Operation) -> Result<Response> {
        let (request, answer) = Request::new(0, operation);
        self.channel.post(self.job, Message::Request(request));
        answer.await
    }

    pub async fn notify_of_write(&self, when: &'static str, labels: Vec<(&'static str, Name)>) -> Result<()> {
        self.ask(Operation::Write(when, labels)).await.map(drop)
    }
}

#[async_trait]
impl Host for PyHost {
    fn call(&self, task: Task) {
        self.channel.post(self.job, Message::Call(Box::new(task)));
    }

    fn revoke(&self, number: u64) {
        self.channel.post(self.job, Message::Revoke(number));
    }

    fn observe(&self, context: &Arc<ExecutionContext>, event: LifecycleEvent) {
        if self.listens {
            self.channel.post(self.job, Message::LifecycleEvent(context.clone(), event.into()));
        }
    }

    fn report(&self, run_id: Option<Name>, outcome: Result<State>) {
        self.channel.post(self.job, Message::Report(run_id, Box::new(outcome)));
    }

    async fn schema_mismatches(
        &self,
        plan: &Plan,
        values: Vec<(Name, Blob)>,
        accepted: Vec<String>,
    ) -> Result<Vec<SchemaMismatch>> {
        expect!(self.ask(Operation::SchemaMismatches(plan.id, values, accepted)).await, Response::SchemaMismatches)
    }
}
