use super::waits::await_answer;
use crate::{
    engine::{
        Task,
        planner::{Next, Planner, Turn},
    },
    journal::AfterFailure,
};

pub struct Agent;

impl Planner for Agent {
    fn advance(&mut self, turn: &mut Turn) -> Next {
        await_answer(turn).unwrap_or_else(|| attempt(turn, Task::Run))
    }
}

/// `task`, once any backoff is over; or `on_error`, once the attempts are spent.
pub fn attempt(turn: &Turn, task: Task) -> Next {
    match &turn.step().details().failure {
        Some((_, AfterFailure::Retry(at))) if *at > turn.log.now => Next::Nap(*at),
        Some((error, AfterFailure::Recover)) => Next::Call(Task::Recover(error.clone())),
        _ => Next::Call(task),
    }
}
