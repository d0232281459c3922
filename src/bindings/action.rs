//! What Python can do to a run without owning it: start, answer, send, remember and cancel.

use std::sync::Arc;

use pyo3::prelude::*;

use super::{
    plan::PyPlan,
    value::{Keyed, PyBlob, keyed},
};
use crate::{
    journal::Millis,
    runner::{Action, NewRun, Participant},
    value::Blob,
};

pub type Labels = Vec<(String, String)>;

/// Reads one form of an answer. Python passes either the encoded value or the reason why it could not be encoded.
fn form(value: &Bound<'_, PyAny>) -> std::result::Result<Blob, String> {
    value.cast::<PyBlob>().map(|blob| blob.get().0.clone()).map_err(|_| value.to_string())
}

/// A change to a run that needs no ownership of it.
#[pyclass(frozen, name = "Action", module = "perdure._core")]
pub struct PyAction(pub Arc<Action>);

#[pymethods]
impl PyAction {
    #[staticmethod]
    fn start(
        plan: &PyPlan,
        inputs: Option<Keyed<'_>>,
        labels: Labels,
        priority: i32,
        not_before: Option<Millis>,
    ) -> Self {
        let new_run = NewRun { inputs: inputs.map(keyed), labels, priority, not_before, parent: None };
        Self(Arc::new(Action::Start(plan.0.clone(), new_run)))
    }

    #[staticmethod]
    fn answer(question: &str, exact: &Bound<'_, PyAny>, plain: &Bound<'_, PyAny>, by: Option<String>) -> Self {
        Self(Arc::new(Action::Answer { question: question.into(), exact: form(exact), plain: form(plain), by }))
    }

    #[staticmethod]
    fn send(event: &str, value: &PyBlob, key: Option<String>) -> Self {
        Self(Arc::new(Action::Send { event: event.into(), value: value.0.clone(), key }))
    }

    #[staticmethod]
    fn remember(memory: &str, value: &PyBlob, key: String, workflow: String, labels: Labels) -> Self {
        let by = Participant { workflow, labels };
        Self(Arc::new(Action::Remember { memory: memory.into(), value: value.0.clone(), key, by }))
    }

    #[staticmethod]
    fn cancel(by: Option<String>, reason: Option<String>) -> Self {
        Self(Arc::new(Action::Cancel { by, reason }))
    }
}
