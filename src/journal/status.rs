//! Where a run stands, as stores index it.

use minicbor::{Decode, Encode};
use serde::{Deserialize, Serialize};

use super::{Millis, Name, QueueEntry, State};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Queued,
    Running,
    Waiting,
    Compensating,
    Completed,
    Failed,
    Cancelled,
}

impl Status {
    pub fn label(self) -> &'static str {
        match self {
            Status::Queued => "queued",
            Status::Running => "running",
            Status::Waiting => "waiting",
            Status::Compensating => "compensating",
            Status::Completed => "completed",
            Status::Failed => "failed",
            Status::Cancelled => "cancelled",
        }
    }

    pub fn has_ended(self) -> bool {
        matches!(self, Status::Completed | Status::Failed | Status::Cancelled)
    }
}

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
#[rustfmt::skip]
pub struct Owner {
    #[n(0)] pub token: u64,
    #[n(1)] pub process: Name,
    #[n(2)] pub lease: Millis,
}

/// All that an index needs to know of a run. It changes only with the run's status, not with each step.
#[derive(Clone, Debug, PartialEq)]
pub struct Summary {
    pub status: Status,
    pub version: Option<Name>,
    /// When an unowned run has work to do.
    pub wake_at: Option<Millis>,
    pub asking: bool,
    pub owner: Option<Owner>,
    /// For a run that has had a priority or a gate, the entries that say when it may be taken.
    pub queue: Option<Vec<QueueEntry>>,
}

impl State {
    pub fn status(&self) -> Status {
        if self.completed {
            Status::Completed
        } else if self.is_unwinding() {
            // An owner may be about to finish one more step that needs undoing.
            let may_add = self.owner.is_some() && self.has_undoable_steps;
            match (may_add || !self.undo.is_empty(), self.cancelled) {
                (true, _) => Status::Compensating,
                (false, true) => Status::Cancelled,
                (false, false) => Status::Failed,
            }
        } else if self.failure.is_some() {
            Status::Failed
        } else if self.owner.is_some() {
            Status::Running
        } else if self.waiting {
            Status::Waiting
        } else {
            Status::Queued
        }
    }

    /// Whether the run will not go on by itself, because it has ended or an undo has failed.
    pub fn is_over(&self) -> bool {
        self.status().has_ended() || self.undo_failure.is_some()
    }

    /// Whether the run has stopped on an error, in a step or while undoing one.
    pub fn has_failed(&self) -> bool {
        self.status() == Status::Failed || self.undo_failure.is_some()
    }

    /// Whether the run has stopped on an error, and has not been undone.
    pub fn can_be_retried(&self) -> bool {
        (self.status() == Status::Failed && !self.is_unwinding()) || self.undo_failure.is_some()
    }

    pub fn summary(&self) -> Summary {
        let (status, is_over) = (self.status(), self.is_over());
        let idle = self.owner.is_none() && !is_over;
        // An outbox is delivered at once, whatever the run's own work waits for.
        let has_outbox = (idle || is_over) && self.has_outbox();
        let is_due = has_outbox || (idle && !self.limited.is_empty());
        Summary {
            status,
            version: self.version.clone(),
            wake_at: if is_due { Some(0) } else { self.wake_at.filter(|_| idle) },
            queue: self.queue_entries(idle && !has_outbox),
            asking: self.questions.any_open(),
            owner: self.owner.clone().filter(|_| !status.has_ended()),
        }
    }
}
