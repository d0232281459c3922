//! The planner of `parallel`, and what every fork keeps of its branches.

use crate::{
    engine::planner::{Child, Next, Planner, PlannerContext},
    journal::{Join, Lanes, Millis, Record, StepFailure},
};

/// The branches under way. A failed branch waits for the others, so that none of their work is lost.
#[derive(Default)]
pub(super) struct Running {
    /// How many have not ended, once they have been started.
    pub left: Option<usize>,
    failure: Option<(u32, StepFailure)>,
    /// When a branch that has not been started needs attention.
    pub until: Option<Millis>,
}

impl Running {
    pub fn take_failure(&mut self) -> Option<Next> {
        self.failure.take().map(|(_, failure)| Next::Fail(failure))
    }

    pub fn ended(&mut self, context: &mut PlannerContext, tag: u32, failure: Option<StepFailure>) -> Option<Next> {
        if let Some(failure) = failure.as_ref().filter(|_| !context.occurrence.collected) {
            context.pending_failure.get_or_insert_with(|| failure.clone());
        }
        self.count(tag, failure)
    }

    /// Counts the end of a branch, without taking its failure for the run's. Returns `None` once all have succeeded.
    pub fn count(&mut self, tag: u32, failure: Option<StepFailure>) -> Option<Next> {
        if let Some(failure) = failure.filter(|_| self.failure.as_ref().is_none_or(|(first, _)| tag < *first)) {
            self.failure = Some((tag, failure));
        }
        self.left = self.left.map(|left| left - 1);
        match self.left {
            Some(0) => self.take_failure(),
            _ => Some(Next::Wait { until: self.until }),
        }
    }
}

#[derive(Default)]
pub struct Parallel(Running);

impl Planner for Parallel {
    fn advance(&mut self, context: &mut PlannerContext) -> Next {
        let (children, (step, lane)) = (&context.node().children, context.address());
        let names: Vec<_> = children.iter().map(|&child| context.plan.stable_name(child).clone()).collect();
        if !context.recorder.state.branches.is_open(&step) {
            return context.record(Record::Forked { step, lane, lanes: Lanes::Named(names) });
        }
        if self.0.left.is_some() {
            return context.record(Record::Joined { step, lane, join: Join::Merge(names) });
        }
        let branches = (0..).zip(children.iter().zip(names)).map(|(tag, (&child, name))| {
            let mut occurrence = context.occurrence.inner(context.plan, child, None).in_lane(context.occurrence, name);
            occurrence.concurrent |= children.len() > 1;
            Child { tag, occurrence }
        });
        self.0.left = Some(children.len());
        Next::Start(branches.collect())
    }

    fn child_ended(&mut self, context: &mut PlannerContext, tag: u32, failure: Option<StepFailure>) -> Option<Next> {
        self.0.ended(context, tag, failure)
    }
}
