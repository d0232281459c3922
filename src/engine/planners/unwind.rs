use super::agent::attempt;
use crate::{
    engine::{
        Task,
        planner::{Child, Next, Place, Planner, Turn},
    },
    journal::Name,
};

/// Takes the place of the whole workflow once a run is cancelled: undoes finished steps, newest first.
pub struct Unwind;

/// Undoes one step. It has an id of its own, and so its own attempts and idempotency key.
struct UndoOne(Name);

impl Planner for Unwind {
    fn advance(&mut self, turn: &mut Turn) -> Next {
        let Some(step) = turn.log.state.undo.last().map(|undo| undo.step.clone()) else { return Next::Finish };
        let (identity, indices) = step.split_indices();
        let node = turn.plan.undoer(&step).expect("replanning drops what the plan cannot undo");
        let place = Place { node, id: format!("{identity}/undo").into(), indices, ..Place::root() };
        let place = Place { id: place.id.indexed(&place.indices), ..place };
        Next::Delegate(Child { tag: 0, place }, Box::new(UndoOne(step)))
    }
}

impl Planner for UndoOne {
    fn advance(&mut self, turn: &mut Turn) -> Next {
        match turn.log.state.undo.last().filter(|undo| undo.step == self.0) {
            Some(undo) => attempt(turn, Task::Undo { step: undo.step.clone(), result: undo.result.clone() }),
            None => Next::Finish,
        }
    }
}
