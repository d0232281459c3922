//! Steps that choose at run time: a supervisor, an agent with tools, a user's own planner. Each round asks the host
//! for a decision, and then runs the children that it picked.

use super::{agent::attempt, fork::Running, waits::await_answer};
use crate::{
    engine::{
        CallKind,
        planner::{Child, Next, Place, Planner, PlannerContext},
    },
    journal::{Lanes, Name, Pick, Record, StepFailure},
};

/// The tag of a decision. A pick's tag is its number among all the step's picks.
const DECISION: u32 = u32::MAX;

#[derive(Default)]
pub struct Rounds {
    /// The picks of a parallel round.
    running: Running,
}

/// One decision of the step with this id. It has an id of its own, and so its own attempts, questions and key.
struct Decide(Name);

impl Planner for Rounds {
    fn advance(&mut self, context: &mut PlannerContext) -> Next {
        let (rounds, (step, lane)) = (&context.step().details().rounds, context.address());
        let Some((_, round)) = rounds.last().filter(|(_, round)| round.results.len() < round.picks.len()) else {
            let place = context.place.inner(context.plan, context.place.node, Some(rounds.size() as u32));
            return Next::Delegate(Child { tag: DECISION, place }, Box::new(Decide(step)));
        };
        let number = rounds.values().map(|round| round.results.len() as u32).sum();
        if round.is_parallel {
            let picks = round.picks.clone();
            return self.run_in_fork(context, &picks, number);
        }
        match place_of(context, &round.picks[round.results.len()], number) {
            Some(place) => Next::Start(vec![Child { tag: number, place }]),
            None => context.record(Record::Returned { step, lane }),
        }
    }

    fn child_ended(&mut self, context: &mut PlannerContext, tag: u32, failure: Option<StepFailure>) -> Option<Next> {
        if self.running.left.is_some() {
            return self.running.ended(context, tag, failure);
        }
        let (step, lane) = context.address();
        failure.map(Next::Fail).or_else(|| (tag != DECISION).then(|| context.record(Record::Returned { step, lane })))
    }
}

impl Rounds {
    /// Runs each pick in a lane of its own. `first` is the number of the first one.
    fn run_in_fork(&mut self, context: &mut PlannerContext, picks: &[Pick], first: u32) -> Next {
        let (step, lane) = context.address();
        let numbered =
            || (first..).zip(picks).map(|(number, pick)| (number, pick, context.place.lane_for(pick, number)));
        if !context.log.state.branches.is_open(&step) {
            let lanes = Lanes::Named(numbered().map(|(.., name)| name).collect());
            return context.record(Record::Forked { step, lane, lanes });
        }
        if self.running.left.take_if(|left| *left == 0).is_some() {
            return context.record(Record::Returned { step, lane });
        }
        let child = |(number, pick, name)| {
            let place = Place { concurrent: true, ..place_of(context, pick, number)? };
            Some(Child { tag: number, place: place.in_lane(context.place, name) })
        };
        let children: Vec<_> = numbered().filter_map(child).collect();
        self.running.left = Some(children.len());
        if children.is_empty() { Next::Again } else { Next::Start(children) }
    }
}

/// The picked child is missing only if an accepted change removed it. It then counts as having returned nothing.
fn place_of(context: &PlannerContext, pick: &Pick, number: u32) -> Option<Place> {
    let child = context.node().children[context.plan.child_at(context.place.node, &pick.step)?];
    Some(Place { argument: pick.argument.clone(), ..context.place.inner(context.plan, child, Some(number)) })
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
