//! A mailbox from Rust's threads to one Python thread or event loop.

use std::{
    sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use pyo3::{IntoPyObjectExt, prelude::*};
use tokio::sync::Notify;

use super::{foreign::Request, news, snapshot::Snapshot, ticket::PyTicket, wakeup};
use crate::{
    journal::{Name, State},
    runner::{Tenure, Ticket},
};

/// Holds no Python object, so Rust's threads can drop one at any time.
pub enum Letter {
    Finished,
    Call(Box<Ticket>),
    Revoke(u64),
    /// A piece of a model's reply.
    Token(String),
    Request(Request),
    News(Arc<Tenure>, news::Kept),
    Report(Option<Name>, Box<crate::error::Result<State>>),
}

/// It waits with the standard library's types. parking_lot queues waiting threads in a global table, where a forked
/// child would inherit links to threads that it does not have.
#[derive(Default)]
pub struct Port {
    letters: Mutex<Vec<(u64, Letter)>>,
    arrived: Condvar,
    arrived_async: Notify,
}

impl Port {
    fn letters(&self) -> MutexGuard<'_, Vec<(u64, Letter)>> {
        self.letters.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn post(&self, job: u64, letter: Letter) {
        self.letters().push((job, letter));
        self.arrived.notify_one();
        self.arrived_async.notify_one();
    }
}

#[pyclass(frozen, name = "Port", module = "perdure._core")]
#[derive(Default)]
pub struct PyPort(pub Arc<Port>);

#[pymethods]
impl PyPort {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    /// All waiting letters as `(job, kind, content)`. With none, waits up to `timeout` seconds for the first.
    fn take(&self, py: Python<'_>, timeout: f64) -> PyResult<Vec<(u64, &'static str, Py<PyAny>)>> {
        if timeout > 0.0 && self.0.letters().is_empty() {
            py.detach(|| {
                let timeout = Duration::from_secs_f64(timeout);
                drop(self.0.arrived.wait_timeout_while(self.0.letters(), timeout, |letters| letters.is_empty()));
            });
        }
        // Before the letters are taken, so that Ctrl-C loses none.
        py.check_signals()?;
        let letters = std::mem::take(&mut *self.0.letters());
        let open = |(job, letter)| {
            Ok(match letter {
                Letter::Finished => (job, "finished", py.None()),
                Letter::Call(ticket) => (job, "call", PyTicket::new(*ticket).into_py_any(py)?),
                Letter::Revoke(number) => (job, "revoke", number.into_py_any(py)?),
                Letter::Token(text) => (job, "token", text.into_py_any(py)?),
                Letter::News(tenure, kept) => (job, "news", news::present(py, &tenure, kept)?),
                Letter::Request(request) => (job, "request", request.into_py_any(py)?),
                Letter::Report(run_id, outcome) => {
                    let outcome = match *outcome {
                        Ok(state) => Snapshot(state).into_py_any(py)?,
                        Err(error) => PyErr::from(error).into_value(py).into_any(),
                    };
                    (job, "report", (run_id.as_deref(), outcome).into_py_any(py)?)
                }
            })
        };
        letters.into_iter().map(open).collect()
    }

    /// A future of the running loop that ends when there are letters, or `None` once the interpreter is exiting.
    fn ready<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        let port = self.0.clone();
        wakeup::future(py, async move {
            while port.letters().is_empty() {
                port.arrived_async.notified().await;
            }
            // This wait may have been cancelled, and have taken the notice that was meant for its successor.
            port.arrived_async.notify_one();
        })
    }

    /// Ends a wait in `take`.
    fn nudge(&self) {
        self.0.post(0, Letter::Finished);
    }
}
