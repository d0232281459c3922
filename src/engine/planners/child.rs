//! The planner of `child`.

use super::{agent::attempt, waits::await_answer};
use crate::{
    engine::{
        CallKind,
        planner::{Next, Planner, PlannerContext},
        reply::{Work, finish},
    },
    journal::{ChildOutcome, Phase},
};

#[derive(Default)]
pub struct ChildRun {
    /// Whether this owner has already started, retried or executed the child.
    has_called: bool,
}

impl Planner for ChildRun {
    fn advance(&mut self, context: &mut PlannerContext) -> Next {
        let (step, lane) = context.address();
        let Some(link) = context.recorder.state.children.get(&step).cloned() else {
            return await_answer(context).unwrap_or_else(|| attempt(context, CallKind::Run));
        };
        match &link.phase {
            Phase::Ended(outcome, at) => context.await_earlier(*at).unwrap_or_else(|| {
                match outcome.clone() {
                    ChildOutcome::Completed(output) => {
                        finish(context.recorder, context.node(), &step, &lane, output, Vec::new(), Work::WAIT);
                    }
                    ChildOutcome::Failed(error) => context.recorder.stop(&step, error),
                }
                Next::Again
            }),
            Phase::Started if self.has_called || !context.drives_children => Next::Wait { until: None },
            Phase::Starting(_) | Phase::Started | Phase::Retrying => {
                self.has_called = true;
                Next::Call(CallKind::Child(Box::new(link)))
            }
            // Only an accepted change of plan leads back to a child that was given up.
            Phase::Failed | Phase::Unwanted | Phase::Cancelled => context.stop(
                "ChildFailed",
                format!("its child run {:?} was given up; fork this run from that step to start another", link.run_id),
            ),
        }
    }
}
