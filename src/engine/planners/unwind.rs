//! Undoes finished steps: all those of a run that unwinds, or one at a time for a race.

use super::agent::attempt;
use crate::{
    engine::{
        CallKind, Plan,
        planner::{Child, Next, Occurrence, Planner, PlannerContext},
    },
    journal::Name,
};

/// The id of an undo is that of its step with this ending, which comes before the indices.
const UNDO_SUFFIX: &str = "/undo";

/// Returns the agent whose step is undone under this id, if it is the id of an undo.
pub fn undone_agent(plan: &Plan, id: &Name) -> Option<usize> {
    plan.undoer(&id.split_indices().0.strip_suffix(UNDO_SUFFIX)?.into())
}

/// Replaces the workflow's planner once a run unwinds, and undoes finished steps, newest first.
pub struct Unwind;

/// Undoes one step. It has an id of its own, and so its own attempts and idempotency key.
struct UndoOne(Name);

impl Planner for Unwind {
    fn advance(&mut self, context: &mut PlannerContext) -> Next {
        context.recorder.state.undo.last().map_or(Next::Finish, |undo| undo_one(context.plan, &undo.step, 0, false))
    }
}

/// Starts the undoing of a finished step, as a child with this tag.
pub fn undo_one(plan: &Plan, step: &Name, tag: u32, concurrent: bool) -> Next {
    let (identity, indices) = step.split_indices();
    let node = plan.undoer(step).expect("replanning drops what the plan cannot undo");
    let id = Name::from(format!("{identity}{UNDO_SUFFIX}")).indexed(&indices);
    Next::Delegate(
        Child { tag, occurrence: Occurrence { node, id, indices, concurrent, ..Occurrence::root() } },
        Box::new(UndoOne(step.clone())),
    )
}

impl Planner for UndoOne {
    fn advance(&mut self, context: &mut PlannerContext) -> Next {
        match context.recorder.state.undo.iter().rfind(|undo| undo.step == self.0) {
            Some(undo) => attempt(context, CallKind::Undo { step: undo.step.clone(), result: undo.result.clone() }),
            None => Next::Finish,
        }
    }
}
