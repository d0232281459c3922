//! The planner of `when` and `switch`.

use crate::{
    engine::{
        CallKind,
        planner::{Next, Planner, PlannerContext},
    },
    journal::Choice,
};

#[derive(Default)]
pub struct Choose {
    started: bool,
}

impl Planner for Choose {
    fn advance(&mut self, context: &mut PlannerContext) -> Next {
        let Some(Choice::Arm(arm)) = &context.step().details().choice else { return Next::Call(CallKind::Choose) };
        match context.plan.arm(context.occurrence.node, arm) {
            Some(child) if !std::mem::replace(&mut self.started, true) => context.start(child, None),
            _ => Next::Finish,
        }
    }
}
