//! The planner of `for_each`.

use std::collections::{BTreeSet, VecDeque};

use super::fork::Running;
use crate::{
    engine::{
        Behaviour, CallKind, Node,
        in_flight::Slot,
        planner::{Child, Next, Planner, PlannerContext},
        reply::write_conflict,
    },
    journal::{Change, ChildLink, Idle, Join, Lanes, Record, State, StepFailure, Stored, ValueSource, Write},
};

/// An item that has ended or only waits for answers and children is not started, so a resume costs little for each such
/// item.
#[derive(Default)]
pub struct ForEach {
    running: Running,
    unstarted: Vec<u32>,
    /// With `max_failures`, the items that wait for their turn, and the ones that have had it and not ended.
    queued: VecDeque<u32>,
    under_way: BTreeSet<u32>,
    /// How many items have failed without being collected.
    failures: u32,
}

fn collects_failures(node: &Node) -> bool {
    matches!(node.spec.behaviour, Behaviour::ForEach { collect_failures: true, .. })
}

impl Planner for ForEach {
    fn advance(&mut self, context: &mut PlannerContext) -> Next {
        let (node, (step, lane)) = (context.node(), context.address());
        let Behaviour::ForEach { items_key, item_key, index_key, collect, concurrency, max_failures, .. } =
            &node.spec.behaviour
        else {
            unreachable!("only for_each gets this planner")
        };
        let branches = &context.recorder.state.branches;
        if !branches.is_open(&step) {
            if index_key.is_some() || !branches.scope(lane.as_ref()).get(items_key).is_some_and(Stored::is_list) {
                return Next::Call(CallKind::Items);
            }
            let (items, item_key) = (ValueSource::Key(items_key.clone()), item_key.clone());
            let lanes = Lanes::Items { items, item_key, items_key: None, collect: collect.clone(), index: None };
            return context.record(Record::Forked { step, lane, lanes });
        }
        if self.running.left == Some(0) {
            let output_key = node.spec.output_key.clone();
            let writes: Vec<_> =
                output_key.iter().map(|key| Write { key: key.clone(), change: Change::Keep }).collect();
            if let Some(error) = write_conflict(context.recorder.state, &step, &lane, &writes) {
                return context.stop(&error.class, error.message);
            }
            let join = Join::Collect { collect: collect.clone(), output_key };
            return context.record(Record::Joined { step, lane, join });
        }
        let is_first_run = self.running.left.is_none();
        let mut startable = self.take_startable(context);
        if let Some(most) = max_failures {
            let new = startable.extract_if(.., |index| !context.has_begun(node.children[0], *index));
            self.queued.extend(new);
            // The items that have begun go first, since they may show more failures.
            if startable.is_empty() {
                match self.counted_failures(context) {
                    failures if failures < *most => startable.extend(self.take_queued(context, *concurrency)),
                    _ if self.queued.is_empty() || !self.under_way.is_empty() => {}
                    failures => return self.give_up(context, failures, *most),
                }
            }
            self.under_way.extend(&startable);
        }
        let is_pacing = !startable.is_empty();
        let items = startable.into_iter().map(|index| {
            let mut occurrence = context.occurrence.inner(context.plan, node.children[0], Some(index));
            let slot = Slot { fork: step.clone(), index, limit: *concurrency };
            occurrence.slots = occurrence.slots.iter().cloned().chain([slot]).collect();
            occurrence.concurrent |= *concurrency > 1;
            occurrence.collected |= collects_failures(node);
            Child { tag: index, occurrence: occurrence.in_lane(context.occurrence, index.to_string().into()) }
        });
        let children = items.collect();
        if is_first_run {
            self.report(context);
        }
        match self.running.left {
            Some(0) => Next::Again,
            _ if max_failures.is_some() => {
                Next::StartAndPace { children, until: self.running.until, has_more: is_pacing }
            }
            _ => Next::StartAndWait { children, until: self.running.until },
        }
    }

    fn child_ended(
        &mut self,
        context: &mut PlannerContext,
        index: u32,
        mut failure: Option<StepFailure>,
    ) -> Option<Next> {
        let collects = collects_failures(context.node());
        if let Some(StepFailure { error, .. }) = failure.take_if(|_| collects) {
            let State { children, branches, .. } = &*context.recorder.state;
            let is_in_item = |link: &ChildLink| {
                branches.items_around(link.lane.as_ref()).any(|it| it == (&context.occurrence.id, index))
            };
            let failed: Vec<_> =
                children.failed().filter(|(_, link)| is_in_item(link)).map(|(step, _)| step.clone()).collect();
            failed.into_iter().for_each(|step| context.recorder.record(Record::ChildDropped { step }));
            context.record(Record::Abandoned { step: context.occurrence.id.clone(), index, error });
        } else if failure.is_none() {
            context.recorder.state.branches.mark_idle(&context.occurrence.id, index, Idle::Ended);
        }
        self.failures += u32::from(failure.is_some());
        let next = self.running.ended(context, index, failure);
        self.report(context);
        // An item that had its turn makes room for the next.
        if self.under_way.remove(&index) && matches!(next, Some(Next::Wait { .. })) { None } else { next }
    }
}

impl ForEach {
    /// Returns the items that have to be started now.
    fn take_startable(&mut self, context: &PlannerContext) -> Vec<u32> {
        let idle = |index: &u32| context.recorder.state.branches.idle(&context.occurrence.id, *index);
        if self.running.left.is_none() {
            let details = context.step().details();
            let is_left = |index: &u32| !details.abandoned.contains(index) && idle(index) != Some(Idle::Ended);
            self.unstarted = (0..details.lanes.unwrap_or(0)).filter(is_left).collect();
            self.running.left = Some(self.unstarted.len());
        }
        let earliest = &mut self.running.until;
        *earliest = None;
        let must_start = |index: &mut u32| match idle(index) {
            Some(Idle::Asking(until)) if until.is_none_or(|until| until > context.recorder.now) => {
                *earliest = earliest.iter().copied().chain(until).min();
                false
            }
            _ => true,
        };
        self.unstarted.extract_if(.., must_start).collect()
    }

    fn counted_failures(&self, context: &PlannerContext) -> u32 {
        let details = context.step().details();
        self.failures + details.abandoned.len() as u32 - details.forgiven
    }

    /// Returns the next item if there is room for one. An item that waits for a child counts as running here, since
    /// that child may be about to fail.
    fn take_queued(&mut self, context: &PlannerContext, concurrency: usize) -> Option<u32> {
        let mut busy: BTreeSet<_> = context.in_flight.busy_items(&context.occurrence.id).collect();
        busy.extend(context.items_with_awaited_children());
        self.queued.pop_front_if(|_| busy.len() < concurrency)
    }

    /// Ends the step with the first failure, or with one of its own if the failures were collected.
    fn give_up(&mut self, context: &mut PlannerContext, failures: u32, most: u32) -> Next {
        let (name, left) = (&context.node().name, self.queued.len());
        self.running.take_failure().unwrap_or_else(|| {
            let message = format!(
                "{failures} items of {name:?} have failed, so {left} were not started (max_failures={most}); \
                 run.items({name:?}) shows the errors. Mend the cause, and resume to go on with the other items"
            );
            context.stop("TooManyFailures", message)
        })
    }

    fn report(&self, context: &mut PlannerContext) {
        let all = context.step().details().lanes.unwrap_or(0);
        context.progress.insert(
            context.node().name.indexed(&context.occurrence.indices),
            (all - self.running.left.unwrap_or(0) as u32, all),
        );
    }
}
