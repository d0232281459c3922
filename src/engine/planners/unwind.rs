use super::agent::attempt;
use crate::{
    engine::{
        CallKind,
        planner::{Child, Next, Place, Planner, PlannerContext},
    },
    journal::Name,
};

/// Takes the place of the whole workflow once a run is cancelled: undoes finished steps, newest first.
pub struct Unwind;

/// Undoes one step. It has an id of its own, and so its own attempts and idempotency key.
struct UndoOne(Name);

impl Planner for Unwind {
    fn advance(&mut self, context: &mut PlannerContext) -> Next {
        let Some(step) = context.log.state.undo.last().map(|undo| undo.step.clone()) else { return Next::Finish };
        let (identity, indices) = step.split_indices();
        let node = context.plan.undoer(&step).expect("replanning drops what the plan cannot undo");
        let place = Place { node, id: format!("{identity}/undo").into(), indices, ..Place::root() };
        let place = Place { id: place.id.indexed(&place.indices), ..place };
        Next::Delegate(Child { tag: 0, place }, Box::new(UndoOne(step)))
    }
}

impl Planner for UndoOne {
    fn advance(&mut self, context: &mut PlannerContext) -> Next {
        match context.log.state.undo.last().filter(|undo| undo.step == self.0) {
            Some(undo) => attempt(context, CallKind::Undo { step: undo.step.clone(), result: undo.result.clone() }),
            None => Next::Finish,
        }
    }
}
