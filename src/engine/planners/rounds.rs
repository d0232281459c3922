//! Steps that choose at run time: a supervisor, an agent with tools, a user's own planner. Each round asks the host
//! for a decision, and then runs the children that it picked.

use super::{agent::attempt, waits::await_answer};
use crate::{
    engine::{
        CallKind,
        planner::{Child, Next, Planner, PlannerContext},
    },
    journal::{Name, Record, StepFailure},
};

const DECISION: u32 = 0;
const PICK: u32 = 1;

pub struct Rounds;

/// One decision of the step with this id. It has an id of its own, and so its own attempts, questions and key.
struct Decide(Name);

impl Planner for Rounds {
    fn advance(&mut self, context: &mut PlannerContext) -> Next {
        let (rounds, node, (step, lane)) = (&context.step().details().rounds, context.place.node, context.address());
        let Some(pick) = rounds.last().and_then(|(_, round)| round.picks.get(round.results.len())) else {
            let place = context.place.inner(context.plan, node, Some(rounds.size() as u32));
            return Next::Delegate(Child { tag: DECISION, place }, Box::new(Decide(step)));
        };
        // The picked child is missing only if an accepted change removed it, so it counts as having returned.
        let Some(child) = context.plan.child_at(node, &pick.step) else {
            return context.record(Record::Returned { step, lane });
        };
        let number = rounds.values().map(|round| round.results.len() as u32).sum();
        let mut place = context.place.inner(context.plan, context.node().children[child], Some(number));
        place.argument.clone_from(&pick.argument);
        Next::Start(vec![Child { tag: PICK, place }])
    }

    fn child_ended(&mut self, context: &mut PlannerContext, tag: u32, failure: Option<StepFailure>) -> Option<Next> {
        let (step, lane) = context.address();
        failure.map(Next::Fail).or_else(|| (tag == PICK).then(|| context.record(Record::Returned { step, lane })))
    }
}

impl Planner for Decide {
    fn advance(&mut self, context: &mut PlannerContext) -> Next {
        let planner = context.log.state.steps.get(&self.0);
        if planner.finished || planner.has_stopped() {
            return Next::Finish;
        }
        let rounds = planner.details().rounds.clone();
        await_answer(context).unwrap_or_else(|| attempt(context, CallKind::Plan(rounds)))
    }
}
