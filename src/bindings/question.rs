//! A question as Python reads it, and the rules for answers that a page applies too.

use pyo3::{
    prelude::*,
    types::{PyBytes, PyDict},
};

use super::{scope::lazily, value::PyBlob};
use crate::{
    journal::{self, Asked, Nonce, Resolution, Start, Stored},
    runner,
    value::Blob,
    world::{RealWorld, World},
};

pub fn question<'py>(py: Python<'py>, start: &Start, nonce: Nonce, asked: &Asked) -> PyResult<Bound<'py, PyDict>> {
    let (fields, question) = (PyDict::new(py), &asked.question);
    let (form, blob) = (question.form.as_deref(), |value: &Blob| PyBlob(value.clone()));
    let data: Vec<_> = question.data.iter().map(|(key, value)| (&**key, Stored::Whole(value.clone()))).collect();
    let state = match asked.resolution {
        Resolution::Open if !asked.is_overdue(RealWorld.now()) => "open",
        Resolution::Open | Resolution::Expired => "expired",
        Resolution::Answered(_) => "answered",
        Resolution::Withdrawn => "withdrawn",
    };
    let votes = asked.votes.iter().map(|vote| (&vote.by, blob(&vote.value), vote.at));
    fields.set_item("id", &*question.id)?;
    fields.set_item("run_id", &*start.run_id)?;
    fields.set_item("workflow", &*start.workflow)?;
    fields.set_item("prompt", &question.prompt)?;
    fields.set_item("data", lazily(data.iter().map(|(key, value)| (*key, value))))?;
    fields.set_item("schema", &question.schema)?;
    fields.set_item("asked_at", asked.at)?;
    fields.set_item("deadline", question.deadline)?;
    fields.set_item("rejected", &asked.rejected)?;
    fields.set_item("cursor", (PyBytes::new(py, &nonce.0), asked.number))?;
    fields.set_item("quorum", question.quorum())?;
    fields.set_item("votes", votes.collect::<Vec<_>>())?;
    fields.set_item("initial", form.and_then(|form| form.initial.as_ref()).map(blob))?;
    fields.set_item("default", form.and_then(|form| form.default.as_ref()).map(blob))?;
    fields.set_item("form_schema", form.and_then(|form| form.schema.as_ref()).unwrap_or(&question.schema))?;
    fields.set_item("arguments_schema", question.arguments_schema())?;
    fields.set_item("rejected_answer", asked.rejected_answer.as_ref().map(|(value, by)| (by, blob(value))))?;
    fields.set_item("state", state)?;
    fields.set_item("answer", asked.answer().map(|answer| (&asked.by, blob(answer), asked.answered_at)))?;
    Ok(fields)
}

/// Returns why a JSON-shaped value does not fit a JSON Schema, or `None` if it does.
#[pyfunction]
pub fn schema_problem(schema: &str, value: &PyBlob) -> Option<String> {
    runner::schema_problem(&serde_json::from_str(schema).unwrap_or_default(), &value.0)
}

#[pyfunction]
pub fn is_same_person(one: &str, other: &str) -> bool {
    journal::is_same_person(one, other)
}
