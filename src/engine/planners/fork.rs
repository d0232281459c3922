//! `parallel` and `for_each`.

use crate::{
    engine::{
        Behaviour, Task,
        flights::Slot,
        planner::{Child, Next, Planner, Turn},
        reply::write_conflict,
    },
    journal::{Change, Failure, Join, Lanes, Outcome, Record, Write},
};

/// Branches under way. A failure waits for the others, so that none of their work is lost.
#[derive(Default)]
struct Running {
    left: Option<usize>,
    failure: Option<(u32, Failure)>,
}

impl Running {
    fn start(&mut self, children: Vec<Child>) -> Next {
        self.left = Some(children.len());
        if children.is_empty() { Next::Again } else { Next::Start(children) }
    }

    fn ended(&mut self, turn: &mut Turn, tag: u32, failure: Option<Failure>) -> Option<Next> {
        if let Some(failure) = failure {
            if !turn.place.collected {
                turn.doom.get_or_insert_with(|| failure.clone());
            }
            if self.failure.as_ref().is_none_or(|(first, _)| tag < *first) {
                self.failure = Some((tag, failure));
            }
        }
        self.left = self.left.map(|left| left - 1);
        match self.left {
            Some(0) => self.failure.take().map(|(_, failure)| Next::Fail(failure)),
            _ => Some(Next::Wait { until: None }),
        }
    }
}

#[derive(Default)]
pub struct Parallel(Running);

impl Planner for Parallel {
    fn advance(&mut self, turn: &mut Turn) -> Next {
        let (children, (step, lane)) = (&turn.node().children, turn.address());
        let names: Vec<_> = children.iter().map(|&child| turn.plan.landmark(child).clone()).collect();
        if !turn.log.state.branches.is_open(&step) {
            return turn.record(Record::Forked { step, lane, lanes: Lanes::Named(names) });
        }
        if self.0.left.is_some() {
            return turn.record(Record::Joined { step, lane, join: Join::Merge(names) });
        }
        let branches = (0..).zip(children.iter().zip(names)).map(|(tag, (&child, name))| {
            let mut place = turn.place.inner(turn.plan, child, None).in_lane(turn.place, name);
            place.concurrent |= children.len() > 1;
            Child { tag, place }
        });
        self.0.start(branches.collect())
    }

    fn child_ended(&mut self, turn: &mut Turn, tag: u32, failure: Option<Failure>) -> Option<Next> {
        self.0.ended(turn, tag, failure)
    }
}

#[derive(Default)]
pub struct ForEach(Running);

impl Planner for ForEach {
    fn advance(&mut self, turn: &mut Turn) -> Next {
        let (node, (step, lane)) = (turn.node(), turn.address());
        let Behaviour::ForEach { items_key, item_key, collect, concurrency, collect_failures } = &node.spec.behaviour
        else {
            unreachable!("only for_each gets this planner")
        };
        let branches = &turn.log.state.branches;
        if !branches.is_open(&step) {
            if !branches.scope(lane.as_ref()).get(items_key).is_some_and(|items| items.is_list()) {
                return Next::Call(Task::Items);
            }
            let lanes = Lanes::Items { items: Outcome::Key(items_key.clone()), item_key: item_key.clone() };
            return turn.record(Record::Forked { step, lane, lanes });
        }
        if self.0.left.is_some() {
            let output_key = node.spec.output_key.clone();
            let writes: Vec<_> =
                output_key.iter().map(|key| Write { key: key.clone(), change: Change::Keep }).collect();
            if let Some(error) = write_conflict(turn.log.state, &step, &lane, &writes) {
                return turn.stop(&error.class, error.message);
            }
            let join = Join::Collect { collect: collect.clone(), output_key };
            return turn.record(Record::Joined { step, lane, join });
        }
        let details = turn.step().details();
        let indices = (0..details.lanes.unwrap_or(0)).filter(|index| !details.abandoned.contains(index));
        let items = indices.map(|index| {
            let mut place = turn.place.inner(turn.plan, node.children[0], Some(index));
            let slot = Slot { fork: step.clone(), index, limit: *concurrency };
            place.slots = place.slots.iter().cloned().chain([slot]).collect();
            place.concurrent |= *concurrency > 1;
            place.collected |= collect_failures;
            Child { tag: index, place: place.in_lane(turn.place, index.to_string().into()) }
        });
        let next = self.0.start(items.collect());
        self.report(turn);
        next
    }

    fn child_ended(&mut self, turn: &mut Turn, index: u32, mut failure: Option<Failure>) -> Option<Next> {
        let collects = matches!(turn.node().spec.behaviour, Behaviour::ForEach { collect_failures: true, .. });
        if let Some(Failure { error, .. }) = failure.take_if(|_| collects) {
            turn.record(Record::Abandoned { step: turn.place.id.clone(), index, error });
        }
        let next = self.0.ended(turn, index, failure);
        self.report(turn);
        next
    }
}

impl ForEach {
    fn report(&self, turn: &mut Turn) {
        let all = turn.step().details().lanes.unwrap_or(0);
        turn.progress
            .insert(turn.node().name.indexed(&turn.place.indices), (all - self.0.left.unwrap_or(0) as u32, all));
    }
}
