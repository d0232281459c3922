//! What the engine asks of its host, and what the host answers.

use std::sync::Arc;

use super::{Plan, in_flight::Slot};
use crate::{
    journal::{
        Asked, ChildLink, ErrorInfo, Form, Lane, Millis, Name, Notes, Report, Rounds, Scope, Stored, Tokens, Write,
    },
    value::Blob,
};

/// One call of the host's code.
#[derive(Clone, Debug)]
pub struct Call {
    /// The step's id in the journal. A step has one call in flight at most.
    pub step: Name,
    pub node: usize,
    pub indices: Vec<u32>,
    pub lane: Option<Lane>,
    pub kind: CallKind,
    /// The attempt's number, counted from 1.
    pub attempt: u32,
    pub failures_ever: u32,
    pub argument: Option<Blob>,
    pub made_at: Millis,
    /// The tokens that the whole run had used when the call was made.
    pub tokens: Tokens,
    /// Whether other calls of this run may be in flight beside this one.
    pub concurrent: bool,
    /// Whether a race, a `for_each` or a question around the step goes on if it fails.
    pub collected: bool,
    pub timeout: Option<Millis>,
    pub scope: Arc<Scope>,
    /// What `ctx.once` recorded, and what `ctx.ask` asked, in earlier calls of this step.
    pub notes: Notes,
    pub questions: Vec<Asked>,
    /// The question in whose `meanwhile` the step is.
    pub open_question: Option<Box<Asked>>,
    pub(super) slots: Arc<[Slot]>,
    pub(super) race: Option<Name>,
}

impl Call {
    /// Returns the innermost `for_each` around the step, and its concurrency.
    pub fn fork_around(&self) -> Option<(&Name, usize)> {
        self.slots.last().map(|slot| (&slot.fork, slot.limit))
    }

    /// Returns the step that the call works for. For a round's decision, that is the planner's step.
    pub fn subject(&self, plan: &Plan) -> Name {
        let is_round =
            plan.nodes[self.node].spec.behaviour.kind().has_rounds() && !matches!(self.kind, CallKind::Undo { .. });
        if is_round { self.step.without_last_index() } else { self.step.clone() }
    }
}

#[derive(Clone, Debug)]
pub enum CallKind {
    Run,
    /// Decide the next round, after these.
    Plan(Rounds),
    /// Call `on_error`.
    Recover(ErrorInfo),
    /// Call `compensate` for this finished step.
    Undo {
        step: Name,
        result: Option<Stored>,
    },
    /// Pick an arm of a `when` or `switch`.
    Choose,
    /// Test a loop's `until` in this pass: at its end, or `after` one of its steps.
    Test {
        pass: u32,
        after: Option<Name>,
        ends_pass: bool,
    },
    /// List a `for_each`'s items.
    Items,
    /// Build the question of a `human` step.
    Prompt,
    /// Turn an answer into the step's result.
    Accept {
        answer: Blob,
        answer_type: Option<String>,
        by: Vec<String>,
    },
    /// Supply the result of a wait that timed out.
    Default,
    /// Say when a `sleep` ends.
    Time,
    /// Start or retry this child run, and execute it if the owner does that. The runner answers, and not the host.
    Child(Box<ChildLink>),
}

#[derive(Clone, Copy, Debug)]
pub enum Timer {
    For(Millis),
    Until(Millis),
}

#[derive(Clone, Debug)]
pub enum Reply {
    Done {
        result: Blob,
        writes: Vec<Write>,
    },
    /// A result that stands for work which was not done, and so is never undone.
    Declined(Blob),
    /// A round's decision. Each pick is a child's position among its siblings, and an argument for it.
    Planned {
        memo: Blob,
        picks: Vec<(usize, Option<Blob>)>,
        writes: Vec<Write>,
        is_parallel: bool,
        /// The keys whose present values later rounds need.
        pinned: Vec<Name>,
    },
    Skipped {
        missing: Name,
    },
    Failed {
        error: ErrorInfo,
        fault: Fault,
        /// The questions whose expiry led to the error.
        expired: Vec<Name>,
    },
    TimedOut,
    Chose(Name),
    Tested(bool),
    /// The list of a `for_each`'s items, and that of their index labels if the step has an `index_key`.
    Items(Blob, Option<Blob>),
    Sleep(Timer),
    /// Decides on the step's child run.
    Spawn {
        run_id: Name,
        inputs: Vec<(Name, Blob)>,
    },
    /// The child exists. There is a report if it has ended.
    ChildStarted(Option<Box<Report>>),
    /// Asks a question whose answer is to be the step's result.
    Ask {
        draft: QuestionDraft,
        writes: Vec<Write>,
    },
    /// The agent has paused, and is to be called again when one of these questions closes or timers ends.
    Paused(Vec<Ask>),
    /// The answer could not be used, so the question reopens. `again` words it anew, if the host has the code that
    /// asked it.
    Rejected {
        reason: String,
        again: Option<QuestionDraft>,
    },
    /// Nothing happened that should be recorded; make the call again if it is still needed.
    Again,
}

#[derive(Clone, Copy, Debug, PartialEq, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fault {
    Retryable,
    /// The failure is not retried, but `on_error` may handle it.
    Final,
    /// The failure is a mistake in the program, so neither a retry nor `on_error` may hide it.
    Fatal,
}

/// A question before the engine has given it an id.
#[derive(Clone, Debug)]
pub struct QuestionDraft {
    /// The name given to `ctx.ask`. Without one, the question is named after its step.
    pub name: Option<Name>,
    pub prompt: String,
    pub data: Vec<(Name, Blob)>,
    pub schema: String,
    pub answer_type: Option<String>,
    pub form: Option<Box<Form>>,
}

/// A call of `ctx.ask` that found no answer, or of `ctx.sleep` that is not over.
#[derive(Clone, Debug)]
pub enum Ask {
    /// The question with this id was open when the call began.
    Open(Name),
    /// The timer whose end the checkpoint `name` holds, or is to hold.
    Timer { name: Name, duration: Millis },
    /// A new question. `rejects` names an earlier one whose answer could not be used, and the reason.
    New { draft: QuestionDraft, timeout: Option<Millis>, rejects: Option<(Name, String)> },
}
