//! A question that asks whether a tool may be called, and the answers that it takes.

use super::{Asked, Question, Record};
use crate::value::{Blob, Value};

/// An answer to an approval. It is stored as a boolean, or as a dict with the one key `arguments` or `reason`.
#[derive(Debug, PartialEq)]
pub enum Decision {
    Approve,
    ApproveWith(Blob),
    Reject,
    RejectWithReason,
}

impl Decision {
    pub fn of(answer: &Blob) -> Option<Self> {
        let entries = match answer.decode().ok()? {
            Value::Bool(approves) => return Some(if approves { Self::Approve } else { Self::Reject }),
            Value::Dict(entries) => entries,
            _ => return None,
        };
        let [(key, value)] = &entries[..] else { return None };
        match value {
            Value::None if *key == "arguments".into() => Some(Self::Approve),
            Value::Dict(_) if *key == "arguments".into() => Some(Self::ApproveWith(value.encode())),
            Value::Str(_) if *key == "reason".into() => {
                Some(if *value == "".into() { Self::Reject } else { Self::RejectWithReason })
            }
            _ => None,
        }
    }
}

impl Question {
    /// Returns the schema of the tool's arguments, if this is an approval.
    ///
    /// An approval of format 1 has none, and is known by its wording. Only the tool's code can check its arguments.
    pub fn arguments_schema(&self) -> Option<&str> {
        let is_older_approval = || {
            self.asked_as.is_some()
                && self.data.iter().map(|(key, _)| &**key).eq(["tool", "arguments"])
                && self.prompt.starts_with("Allow ")
                && self.prompt.contains(" with these arguments?\n")
        };
        let recorded = self.form.as_ref().and_then(|form| form.arguments_schema.as_deref());
        recorded.or_else(|| is_older_approval().then_some(r#"{"type": "object"}"#))
    }

    pub fn is_approval(&self) -> bool {
        self.arguments_schema().is_some()
    }

    /// Whether this is an approval, and the answer has arguments or a reason.
    pub(super) fn has_details(&self, answer: &Blob) -> bool {
        self.is_approval()
            && matches!(Decision::of(answer), Some(Decision::ApproveWith(_) | Decision::RejectWithReason))
    }

    /// Returns the record that closes the question with this answer.
    pub fn answered(&self, value: Blob, by: Option<String>, with: Option<Vec<String>>) -> Record {
        let has_details = self.has_details(&value).then_some(true);
        Record::Answered { question: self.id.clone(), value, by, with, has_details }
    }
}

impl Asked {
    fn decision(&self) -> Option<Decision> {
        self.answer().filter(|_| self.question.is_approval()).and_then(Decision::of)
    }

    pub(super) fn declines_a_call(&self) -> bool {
        matches!(self.decision(), Some(Decision::Reject | Decision::RejectWithReason))
    }

    /// Returns the arguments with which a person has approved a call, if they are not the model's.
    pub(super) fn changed_arguments(&self) -> Option<Blob> {
        let Decision::ApproveWith(given) = self.decision()? else { return None };
        let (_, asked) = self.question.data.iter().find(|(key, _)| &**key == "arguments")?;
        (asked.canonical().ok() != given.canonical().ok()).then_some(given)
    }
}
