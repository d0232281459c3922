//! A follower of a run, and its events on their way to Python.

use std::sync::Arc;

use pyo3::{IntoPyObjectExt, prelude::*};
use tokio::sync::Mutex;

use super::{
    run_state::{RunState, describe},
    value::PyBlob,
};
use crate::runner::{Followed, FollowedEvent, Follower};

#[pyclass(frozen, name = "Follower", module = "perdure._core")]
pub struct PyFollower(pub Arc<Mutex<Follower>>);

#[pymethods]
impl PyFollower {
    #[new]
    fn new(run_id: &str, after: Option<String>) -> Self {
        Self(Arc::new(Mutex::new(Follower::new(run_id.into(), after))))
    }
}

/// Converts an event to `(id, content)`. The content is whether the steps may be repeated when the run begins, and
/// otherwise a published event's fields, a history event, or the run that has ended.
pub fn to_python(py: Python<'_>, FollowedEvent { id, content }: FollowedEvent) -> PyResult<Py<PyAny>> {
    let content = match content {
        Followed::Began { is_repeat } => is_repeat.into_py_any(py),
        Followed::Published(event) => {
            (&*event.kind, &*event.path, PyBlob(event.data), event.attempt, event.is_repeat).into_py_any(py)
        }
        Followed::History(event, step) => {
            describe(py, &event, step.as_ref().map(|(name, kind)| (name, *kind)))?.into_py_any(py)
        }
        Followed::Ended(state) => RunState(*state).into_py_any(py),
    };
    (id, content?).into_py_any(py)
}
