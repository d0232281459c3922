//! The planner of `sequence` and of a workflow.

use crate::{
    engine::planner::{Next, Planner, PlannerContext},
    journal::{Record, ValueSource},
};

#[derive(Default)]
pub struct Sequence {
    started: usize,
}

impl Planner for Sequence {
    fn advance(&mut self, context: &mut PlannerContext) -> Next {
        let node = context.node();
        if let Some(&child) = node.children.get(self.started) {
            self.started += 1;
            return context.start(child, None);
        }
        match &node.spec.output_key {
            // A nested workflow's output is its result, for `for_each` and for its parent's output.
            Some(key) if context.occurrence.node != 0 => {
                let ((step, lane), result) = (context.address(), Some(ValueSource::Key(key.clone())));
                context.record(Record::Done {
                    step,
                    lane,
                    writes: Vec::new(),
                    result,
                    undoable: false,
                    is_declined: None,
                    took: None,
                })
            }
            _ => Next::Finish,
        }
    }
}
