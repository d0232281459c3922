//! Steps that choose at run time: a supervisor, an agent with tools, a user's own planner. Each round asks the host
//! for a decision, and then runs the children that it picked.

use super::{agent::attempt, waits::await_answer};
use crate::{
    engine::{
        Task,
        planner::{Child, Next, Planner, Turn},
    },
    journal::{Failure, Name, Record},
};

const DECISION: u32 = 0;
const PICK: u32 = 1;

pub struct Rounds;

/// One decision of the step with this id. It has an id of its own, and so its own attempts, questions and key.
struct Decide(Name);

impl Planner for Rounds {
    fn advance(&mut self, turn: &mut Turn) -> Next {
        let (rounds, node, (step, lane)) = (&turn.step().details().rounds, turn.place.node, turn.address());
        let Some(pick) = rounds.last().and_then(|round| round.picks.get(round.results.len())) else {
            let place = turn.place.inner(turn.plan, node, Some(rounds.len() as u32));
            return Next::Delegate(Child { tag: DECISION, place }, Box::new(Decide(step)));
        };
        // Only an accepted change can have taken the child away.
        let Some(child) = turn.plan.child_at(node, &pick.step) else {
            return turn.record(Record::Returned { step, lane });
        };
        let number = rounds.iter().map(|round| round.results.len() as u32).sum();
        let mut place = turn.place.inner(turn.plan, turn.node().children[child], Some(number));
        place.argument.clone_from(&pick.argument);
        Next::Start(vec![Child { tag: PICK, place }])
    }

    fn child_ended(&mut self, turn: &mut Turn, tag: u32, failure: Option<Failure>) -> Option<Next> {
        let (step, lane) = turn.address();
        failure.map(Next::Fail).or_else(|| (tag == PICK).then(|| turn.record(Record::Returned { step, lane })))
    }
}

impl Planner for Decide {
    fn advance(&mut self, turn: &mut Turn) -> Next {
        let planner = turn.log.state.steps.get(&self.0);
        if planner.finished || planner.has_stopped() {
            return Next::Finish;
        }
        let rounds = planner.details().rounds.clone();
        await_answer(turn).unwrap_or_else(|| attempt(turn, Task::Plan(rounds)))
    }
}
