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
    errors::parse,
    job::Job,
    port::{Letter, Port},
    value::PyBlob,
};
use crate::{
    engine::Plan,
    error::{Error, Result},
    journal::{Name, State},
    runner::{Host, Misfit, News, Tenure, Ticket},
    store::{Append, Store},
    value::Blob,
};

/// How long a request waits for the thread that began the operation, which may be busy in an agent.
const BUSY: Duration = Duration::from_millis(100);

enum Question {
    Append(Name, u64, Bytes),
    Load(Name, u64),
    Delete(Name),
    RunIds,
    Write(&'static str, Vec<(&'static str, Name)>),
    Misfits(u64, Vec<(Name, Blob)>, Vec<String>),
}

enum Answer {
    Accepted(bool),
    Entries(Vec<Bytes>),
    Done,
    Ids(Vec<Name>),
    Misfits(Vec<Misfit>),
}

struct Exchange {
    question: Question,
    is_claimed: Mutex<bool>,
    answer: Mutex<Option<oneshot::Sender<Result<Answer>>>>,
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
    fn new(store: u64, question: Question) -> (Self, impl Future<Output = Result<Answer>> + Unpin) {
        let (sender, answer) = oneshot::channel();
        let exchange = Arc::new(Exchange { question, is_claimed: Mutex::new(false), answer: Mutex::new(Some(sender)) });
        let dropped = |_| Err(Error::Store("the call into Python was abandoned, because its caller has gone".into()));
        (Self { store, exchange }, Box::pin(async move { answer.await.unwrap_or_else(dropped) }))
    }

    fn send(&self, answer: Result<Answer>) {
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
        Ok(Some(match &self.exchange.question {
            Question::Append(id, seq, bytes) => ("append", (&**id, seq, PyBytes::new(py, bytes)).into_py_any(py)?),
            Question::Load(id, start) => ("load", (&**id, start).into_py_any(py)?),
            Question::Delete(id) => ("delete", (&**id,).into_py_any(py)?),
            Question::RunIds => ("run_ids", pyo3::types::PyTuple::empty(py).into_py_any(py)?),
            Question::Write(when, labels) => (
                "write",
                (when, labels.iter().map(|(what, step)| (what, &**step)).collect::<Vec<_>>()).into_py_any(py)?,
            ),
            Question::Misfits(plan, values, accepted) => {
                let values: Vec<_> = values.iter().map(|(key, value)| (&**key, PyBlob(value.clone()))).collect();
                ("mismatches", (plan, values, accepted).into_py_any(py)?)
            }
        }))
    }

    fn answer(&self, value: &Bound<'_, PyAny>) -> PyResult<()> {
        self.send(Ok(match self.exchange.question {
            Question::Append(..) => Answer::Accepted(value.extract()?),
            Question::Load(..) => Answer::Entries(
                value.extract::<Vec<PyBackedBytes>>()?.iter().map(|bytes| Bytes::copy_from_slice(bytes)).collect(),
            ),
            Question::Delete(_) | Question::Write(..) => Answer::Done,
            Question::RunIds => Answer::Ids(parse(value)?),
            Question::Misfits(..) => Answer::Misfits(parse(value)?),
        }));
        Ok(())
    }

    fn fail(&self, message: String, is_transient: bool) {
        self.send(Err(if is_transient { Error::Unavailable(message) } else { Error::Store(message) }));
    }
}

/// A custom store, as one operation reaches it.
pub struct ForeignStore {
    pub key: u64,
    pub job: u64,
    pub port: Arc<Port>,
    /// Where a request goes when `port` does not pick it up.
    pub spare: Option<Arc<Port>>,
}

impl ForeignStore {
    async fn ask(&self, question: Question) -> Result<Answer> {
        let (request, mut answer) = Request::new(self.key, question);
        let Some(spare) = &self.spare else {
            self.port.post(self.job, Letter::Request(request));
            return answer.await;
        };
        self.port.post(self.job, Letter::Request(request.clone()));
        match tokio::time::timeout(BUSY, &mut answer).await {
            Ok(answer) => answer,
            Err(_) => {
                spare.post(self.job, Letter::Request(request));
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
impl Store for ForeignStore {
    async fn append(&self, append: &Append) -> Result<bool> {
        expect!(
            self.ask(Question::Append(append.start.run_id.clone(), append.seq, append.bytes.clone())).await,
            Answer::Accepted
        )
    }

    async fn load(&self, run_id: &str, start: u64) -> Result<Vec<Bytes>> {
        expect!(self.ask(Question::Load(run_id.into(), start)).await, Answer::Entries)
    }

    async fn delete(&self, run_id: &str) -> Result<()> {
        self.ask(Question::Delete(run_id.into())).await.map(drop)
    }

    async fn run_ids(&self) -> Result<Vec<Name>> {
        expect!(self.ask(Question::RunIds).await, Answer::Ids)
    }

    fn checks_nonce(&self) -> bool {
        false
    }
}

pub struct PyHost {
    job: u64,
    listens: bool,
    port: Arc<Port>,
}

impl PyHost {
    pub fn of(job: &Job) -> Arc<Self> {
        Arc::new(Self { job: job.id, listens: job.listens.load(Ordering::Relaxed), port: job.port.clone() })
    }

    async fn ask(&self, question: Question) -> Result<Answer> {
        let (request, answer) = Request::new(0, question);
        self.port.post(self.job, Letter::Request(request));
        answer.await
    }

    pub async fn tell_of_write(&self, when: &'static str, labels: Vec<(&'static str, Name)>) -> Result<()> {
        self.ask(Question::Write(when, labels)).await.map(drop)
    }
}

#[async_trait]
impl Host for PyHost {
    fn call(&self, ticket: Ticket) {
        self.port.post(self.job, Letter::Call(Box::new(ticket)));
    }

    fn revoke(&self, number: u64) {
        self.port.post(self.job, Letter::Revoke(number));
    }

    fn observe(&self, tenure: &Arc<Tenure>, news: News) {
        if self.listens {
            self.port.post(self.job, Letter::News(tenure.clone(), news.into()));
        }
    }

    fn report(&self, run_id: Option<Name>, outcome: Result<State>) {
        self.port.post(self.job, Letter::Report(run_id, Box::new(outcome)));
    }

    async fn misfits(&self, plan: &Plan, values: Vec<(Name, Blob)>, accepted: Vec<String>) -> Result<Vec<Misfit>> {
        expect!(self.ask(Question::Misfits(plan.id, values, accepted)).await, Answer::Misfits)
    }
}
