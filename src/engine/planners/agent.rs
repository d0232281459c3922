//! The planner of an agent, and the attempts that other kinds of step make too.

use super::waits::await_answer;
use crate::{
    engine::{
        CallKind,
        planner::{Next, Planner, PlannerContext},
    },
    journal::AfterFailure,
};

pub struct Agent;

impl Planner for Agent {
    fn advance(&mut self, context: &mut PlannerContext) -> Next {
        await_answer(context).unwrap_or_else(|| attempt(context, CallKind::Run))
    }
}

/// Makes the call once any backoff is over, or calls `on_error` once the attempts are spent.
pub fn attempt(context: &PlannerContext, kind: CallKind) -> Next {
    match &context.step().details().failure {
        Some((_, AfterFailure::Retry(at))) if *at > context.recorder.now => Next::Sleep(*at),
        Some((error, AfterFailure::Recover)) => Next::Call(CallKind::Recover(error.clone())),
        _ => Next::Call(kind),
    }
}
