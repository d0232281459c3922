//! Steps that choose at run time: a supervisor, an agent with tools, a user's own planner. Each round asks the host
//! for a decision, and then runs the children that it picked.

use super::{agent::attempt, fork::Running, waits::await_answer};
use crate::{
    engine::{
        CallKind,
        planner::{Child, Next, Occurrence, Planner, PlannerContext},
    },
    journal::{Lanes, Name, Pick, Record, StepFailure},
};

/// The tag of a decision. A pick's tag is its number among all the step's picks.
const DECISION: u32 = u32::MAX;

#[derive(Default)]
pub struct RoundPlanner {
    /// The picks of a parallel round.
    running: Running,
}

/// One decision of the step with this id. It has an id of its own, and so its own attempts, questions and key.
struct Decide(Name);

impl Planner for RoundPlanner {
    fn advance(&mut self, context: &mut PlannerContext) -> Next {
        let (rounds, (step, lane)) = (&context.step().details().rounds, context.address());
        let Some((_, round)) = rounds.last().filter(|(_, round)| round.results.len() < round.picks.len()) else {
            let occurrence =
                context.occurrence.inner(context.plan, context.occurrence.node, Some(rounds.size() as u32));
            return Next::Delegate(Child { tag: DECISION, occurrence }, Box::new(Decide(step)));
        };
        let number = rounds.values().map(|round| round.results.len() as u32).sum();
        if round.is_parallel {
            let picks = round.picks.clone();
            return self.run_in_fork(context, &picks, number);
        }
        match occurrence_of(context, &round.picks[round.results.len()], number) {
            Some(occurrence) => Next::Start(vec![Child { tag: number, occurrence }]),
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

impl RoundPlanner {
    /// Runs each pick in a lane of its own. `first` is the number of the first one.
    fn run_in_fork(&mut self, context: &mut PlannerContext, picks: &[Pick], first: u32) -> Next {
        let (step, lane) = context.address();
        let numbered =
            || (first..).zip(picks).map(|(number, pick)| (number, pick, context.occurrence.lane_for(pick, number)));
        if !context.recorder.state.branches.is_open(&step) {
            let lanes = Lanes::Named(numbered().map(|(.., name)| name).collect());
            return context.record(Record::Forked { step, lane, lanes });
        }
        if self.running.left.take_if(|left| *left == 0).is_some() {
            return context.record(Record::Returned { step, lane });
        }
        let child = |(number, pick, name)| {
            let occurrence = Occurrence { concurrent: true, ..occurrence_of(context, pick, number)? };
            Some(Child { tag: number, occurrence: occurrence.in_lane(context.occurrence, name) })
        };
        let children: Vec<_> = numbered().filter_map(child).collect();
        self.running.left = Some(children.len());
        if children.is_empty() { Next::Again } else { Next::Start(children) }
    }
}

/// The picked child is missing only if an accepted change removed it. It then counts as having returned nothing.
fn occurrence_of(context: &PlannerContext, pick: &Pick, number: u32) -> Option<Occurrence> {
    let child = context.node().children[context.plan.child_at(context.occurrence.node, &pick.step)?];
    Some(Occurrence { argument: pick.argument.clone(), ..context.occurrence.inner(context.plan, child, Some(number)) })
}

impl Planner for Decide {
    fn advance(&mut self, context: &mut PlannerContext) -> Next {
        let planner = context.recorder.state.steps.get(&self.0);
        if planner.finished || planner.has_stopped() {
            return Next::Finish;
        }
        let rounds = planner.details().rounds.clone();
        await_answer(context).unwrap_or_else(|| attempt(context, CallKind::Plan(rounds)))
    }
}
