//! The planner of `first`.
//!
//! The winner is recorded as soon as a branch finishes. The race then waits for the losers' calls that cannot be
//! stopped, undoes what the losers have finished, and only then joins.

use super::{
    fork::Running,
    under_way::add_steps_under_way,
    unwind::{undo_one, undone_agent},
};
use crate::{
    engine::{
        Behaviour,
        planner::{Child, Next, Planner, PlannerContext},
        reply::write_conflict,
    },
    journal::{Change, Choice, Join, Lanes, Name, Record, StepFailure, Write},
    value::Blob,
};

/// The tag of an undo. A branch's tag is its position.
const UNDO: u32 = u32::MAX;

#[derive(Default)]
pub struct Race {
    running: Running,
    /// The first branch that was skipped, or is a `when` that chose nothing. It wins only if no other finishes.
    skipped: Option<u32>,
}

impl Planner for Race {
    fn advance(&mut self, context: &mut PlannerContext) -> Next {
        let (children, (step, lane)) = (&context.node().children, context.address());
        let names = || children.iter().map(|&child| context.plan.stable_name(child).clone());
        if !context.recorder.state.branches.is_open(&step) {
            return context.record(Record::Forked { step, lane, lanes: Lanes::Racing(names().collect()) });
        }
        if let Some(winner) = context.recorder.state.branches.winner(&step).cloned() {
            return match self.running.left.take() {
                Some(_) => Next::DropChildren,
                None => clean_up(context, winner),
            };
        }
        let branches = (0..).zip(children.iter().zip(names())).map(|(tag, (&child, name))| {
            let mut occurrence = context.occurrence.inner(context.plan, child, None).in_lane(context.occurrence, name);
            (occurrence.concurrent, occurrence.collected) = (true, true);
            occurrence.race.get_or_insert_with(|| step.clone());
            Child { tag, occurrence }
        });
        self.running.left = Some(children.len());
        Next::Start(branches.collect())
    }

    fn child_ended(&mut self, context: &mut PlannerContext, tag: u32, failure: Option<StepFailure>) -> Option<Next> {
        if tag == UNDO {
            return failure.map(Next::Fail);
        }
        if failure.is_none() {
            let branch = context.occurrence.inner(context.plan, context.node().children[tag as usize], None);
            let step = context.recorder.state.steps.get(&branch.id);
            let leads_nowhere = |arm| context.plan.arm(branch.node, arm).is_none();
            let has_no_arm = matches!(&step.details().choice, Some(Choice::Arm(arm)) if leads_nowhere(arm));
            if !step.skipped && !has_no_arm {
                return Some(win(context, tag));
            }
            self.skipped.get_or_insert(tag);
        }
        self.running.count(tag, failure).or_else(|| self.skipped.map(|tag| win(context, tag)))
    }
}

fn win(context: &mut PlannerContext, tag: u32) -> Next {
    let (node, (step, lane)) = (context.node(), context.address());
    let Behaviour::First { winner_key } = &node.spec.behaviour else { unreachable!("only first gets this planner") };
    let branch = node.children[tag as usize];
    let (winner, label) = (context.plan.stable_name(branch).clone(), context.plan.label(branch));
    let set = |key: &Name| Write { key: key.clone(), change: Change::Set(Blob::text(&label)) };
    let writes: Vec<_> = winner_key.iter().map(set).collect();
    if let Some(error) = write_conflict(context.recorder.state, &step, &lane, &writes) {
        return context.stop(&error.class, error.message);
    }
    let mut dropped = Vec::new();
    for &loser in node.children.iter().filter(|&&child| child != branch) {
        add_steps_under_way(context, &context.occurrence.inner(context.plan, loser, None), &mut dropped);
    }
    context.record(Record::Won { step, lane, winner, label, writes, dropped })
}

fn clean_up(context: &mut PlannerContext, winner: Name) -> Next {
    let (plan, occurrence, (step, lane)) = (context.plan, context.occurrence, context.address());
    let losers = || context.node().children.iter().filter(|&&child| *plan.stable_name(child) != winner);
    let has_lost = |id: &Name| {
        let (identity, indices) = id.split_indices();
        let is_in_loser = |node| losers().any(|&loser| plan.contains(loser, node));
        // A race inside a loser may be undoing a loser of its own.
        let node = plan.find(identity).or_else(|| undone_agent(plan, id));
        indices.starts_with(&occurrence.indices) && node.is_some_and(is_in_loser)
    };
    if context.in_flight.steps().any(has_lost) {
        return Next::Drain;
    }
    let may_undo = losers().any(|&loser| plan.has_undoable_within(loser));
    match context
        .recorder
        .state
        .undo
        .iter()
        .take_while(|_| may_undo)
        .map(|undo| &undo.step)
        .filter(|id| has_lost(id))
        .last()
    {
        Some(finished) => undo_one(plan, finished, UNDO, occurrence.concurrent),
        None => context.record(Record::Joined { step, lane, join: Join::Merge(vec![winner]) }),
    }
}
