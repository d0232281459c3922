//! What Python can do to a run without owning it: start, answer, send, remember and cancel.

use std::sync::Arc;

use pyo3::prelude::*;

use super::{
    plan::PyPlan,
    value::{Keyed, PyBlob, keyed},
};
use crate::{
    journal::Millis,
    runner::{Action, Answer, NewRun, Participant},
    value::Blob,
};

pub type Labels = Vec<(String, String)>;

/// Reads one form of an answer. Python passes either the encoded value or the reason why it could not be encoded.
fn form(value: &Bound<'_, PyAny>) -> std::result::Result<Blob, String> {
    value.cast::<PyBlob>().map(|blob| blob.get().0.clone()).map_err(|_| value.to_string())
}

/// An answer is `(question, exact, plain, by, decision_class)`.
pub type AnswerFields<'py> = (String, Bound<'py, PyAny>, Bound<'py, PyAny>, Option<String>, Option<String>);

pub fn to_answer((question, exact, plain, by, decision_class): AnswerFields<'_>) -> Answer {
    Answer { question: question.into(), exact: form(&exact), plain: form(&plain), by, decision_class }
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
    fn answer(answer: AnswerFields<'_>) -> Self {
        Self(Arc::new(Action::Answer(vec![to_answer(answer)])))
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
