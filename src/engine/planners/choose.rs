use crate::{
    engine::{
        Task,
        planner::{Next, Planner, Turn},
    },
    journal::Choice,
};

/// `when` and `switch`.
#[derive(Default)]
pub struct Choose {
    started: bool,
}

impl Planner for Choose {
    fn advance(&mut self, turn: &mut Turn) -> Next {
        let Some(Choice::Arm(arm)) = &turn.step().details().choice else { return Next::Call(Task::Choose) };
        match turn.plan.arm(turn.place.node, arm) {
            Some(child) if !std::mem::replace(&mut self.started, true) => turn.start(child, None),
            _ => Next::Finish,
        }
    }
}
