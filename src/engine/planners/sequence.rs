use crate::{
    engine::planner::{Next, Planner, Turn},
    journal::{Outcome, Record},
};

#[derive(Default)]
pub struct Sequence {
    started: usize,
}

impl Planner for Sequence {
    fn advance(&mut self, turn: &mut Turn) -> Next {
        let node = turn.node();
        if let Some(&child) = node.children.get(self.started) {
            self.started += 1;
            return turn.start(child, None);
        }
        match &node.spec.output_key {
            // A nested workflow's output is its result, for `for_each` and for its parent's output.
            Some(key) if turn.place.node != 0 => {
                let ((step, lane), result) = (turn.address(), Some(Outcome::Key(key.clone())));
                turn.record(Record::Done { step, lane, writes: Vec::new(), result, undoable: false })
            }
            _ => Next::Finish,
        }
    }
}
