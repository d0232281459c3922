//! A call from Rust into Python that waits for a response.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::SeqCst},
};

use bytes::Bytes;
use parking_lot::Mutex;
use pyo3::{IntoPyObjectExt, intern, prelude::*, pybacked::PyBackedBytes, types::PyBytes};
use tokio::sync::oneshot;

use super::{
    channel::{Converted, Payload},
    errors::parse,
    value::PyBlob,
};
use crate::{
    error::{Error, Result},
    journal::Name,
    runner::SchemaMismatch,
    value::Blob,
};

#[derive(Clone)]
pub enum Operation {
    Append(Name, u64, Bytes),
    Load(Name, u64),
    Delete(Name),
    RunIds,
    Write(&'static str, Vec<(&'static str, Name)>),
    SchemaMismatches(u64, Vec<(Name, Blob)>, Vec<String>),
}

impl Operation {
    pub fn size(&self) -> usize {
        if let Self::Append(.., bytes) = self { bytes.len() } else { 0 }
    }
}

pub enum Response {
    Accepted(bool),
    Entries(Vec<Bytes>),
    Done,
    Ids(Vec<Name>),
    SchemaMismatches(Vec<SchemaMismatch>),
}

struct Exchange {
    operation: Operation,
    is_claimed: Arc<AtomicBool>,
    answer: Mutex<Option<oneshot::Sender<Result<Response>>>>,
}

/// A call for Python to make. It may be posted to two channels, and the thread that claims it first answers.
#[pyclass(frozen, module = "perdure._core")]
#[derive(Clone)]
pub struct Request {
    /// The key of the custom store that the request is for, or 0 if it is for the host.
    #[pyo3(get)]
    store: u64,
    exchange: Arc<Exchange>,
}

impl Request {
    pub fn new(store: u64, operation: Operation) -> (Self, impl Future<Output = Result<Response>> + Unpin) {
        let (sender, answer) = oneshot::channel();
        let exchange = Arc::new(Exchange { operation, is_claimed: Arc::default(), answer: Mutex::new(Some(sender)) });
        let dropped = |_| Err(Error::Store("the call into Python was abandoned, because its caller has gone".into()));
        (Self { store, exchange }, Box::pin(async move { answer.await.unwrap_or_else(dropped) }))
    }

    /// Returns the flag that is set once a thread has claimed the request. Unlike a clone, it does not keep an
    /// abandoned request from failing.
    pub fn claim_flag(&self) -> Arc<AtomicBool> {
        self.exchange.is_claimed.clone()
    }

    fn send(&self, answer: Result<Response>) {
        self.exchange.answer.lock().take().map(|sender| sender.send(answer));
    }
}

#[pymethods]
impl Request {
    /// Returns the method to call and its arguments, or `None` if another thread has claimed the request.
    fn claim(&self, py: Python<'_>) -> PyResult<Option<(&'static str, Py<PyAny>)>> {
        if self.exchange.is_claimed.swap(true, SeqCst) {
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

impl Payload for Request {
    fn into_python(self: Box<Self>, py: Python<'_>) -> PyResult<Converted<'_>> {
        Ok((intern!(py, "on_request"), (*self).into_py_any(py)?))
    }
}

/// Unwraps a response of a known variant. `Request::answer` always picks the variant that matches the operation.
macro_rules! expect_response {
    ($answer:expr, $variant:path) => {
        match $answer? {
            $variant(value) => Ok(value),
            _ => unreachable!("a response has the variant of its operation"),
        }
    };
}
pub(super) use expect_response;
