use super::{ErrorInfo, Millis, Name, Stored, Tokens};
use crate::value::Blob;

/// One event in a run's history.
#[derive(Clone, Debug)]
pub struct HistoryEvent {
    pub step: Name,
    pub at: Millis,
    pub attempt: u32,
    pub kind: HistoryEventKind,
    /// The tokens that the step's model calls have used since its previous event.
    pub tokens: Option<Tokens>,
}

#[derive(Clone, Debug)]
pub enum HistoryEventKind {
    Completed { result: Option<Stored>, writes: Vec<(Name, Option<Stored>)> },
    Skipped { missing: Option<Name> },
    Failed(Box<ErrorInfo>),
    Chose(Name),
    Asked { question: Name, prompt: String },
    Answered { value: Stored, by: Option<String> },
    Rejected { reason: String },
    Expired,
    Undone,
    ChangesAccepted,
}

/// A result or a failure that was recorded inside an agent. These are listed apart from the history.
#[derive(Clone, Debug)]
pub struct Checkpoint {
    pub step: Name,
    pub name: Name,
    pub at: Millis,
    pub attempt: u32,
    pub value: Blob,
}
