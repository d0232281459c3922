//! Runs the planners, and ends or parks the run when none can go on.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque},
    sync::Arc,
};

use indexmap::IndexSet;

use super::{
    Behaviour, Call, CallKind, Plan,
    in_flight::InFlightCalls,
    planner::{Child, Next, Occurrence, Planner, PlannerContext, Progress, Recorder},
    planners,
    race_order::RaceOrder,
};
use crate::journal::{Idle, Kind, Millis, Name, Record, State, StepFailure};

/// The longest sleep or backoff that is waited out in place. A longer one parks the run.
pub const LONGEST_INLINE_SLEEP: Millis = 5_000;

type FrameId = u64;

/// A step under way.
struct Frame {
    occurrence: Occurrence,
    planner: Box<dyn Planner>,
    /// The parent's frame, and the tag that the parent gave this child.
    parent: Option<(FrameId, u32)>,
    timer: Option<Millis>,
    /// The frames that it has started, if they may have to be dropped.
    droppable: Vec<FrameId>,
}

/// The engine's position in a run. It is derived from the state and can be derived again, unlike the calls in flight.
#[derive(Default)]
struct EnginePosition {
    frames: HashMap<FrameId, Frame>,
    frames_ever: FrameId,
    ready: VecDeque<FrameId>,
    /// Frames that wait for a reply, an answer, an event or a time, by step.
    waiting: HashMap<Name, FrameId>,
    event_waiters: BTreeMap<Name, IndexSet<Name>>,
    sleeps: BTreeSet<(Millis, Name)>,
    deadlines: BTreeSet<(Millis, Name)>,
    /// Frames held back by a `for_each`'s limit, by fork.
    held_back: HashMap<Name, VecDeque<FrameId>>,
    /// The forks in which a call has ended since their held-back frames were last checked.
    freed: Vec<Name>,
    race_order: RaceOrder,
    /// The races and questions that wait for calls to end, each with the race that stands back for it.
    draining: Vec<(Name, Option<Name>)>,
    /// The forks that start their items one by one, and those among them that may have room for another.
    pacing: HashSet<Name>,
    may_have_room: IndexSet<Name>,
    pending_failure: Option<StepFailure>,
    progress: Progress,
    ending: Option<Option<StepFailure>>,
    unwinding: bool,
}

pub struct Engine {
    plan: Arc<Plan>,
    position: EnginePosition,
    in_flight: InFlightCalls,
    calls: Vec<Call>,
    drives_children: bool,
}

impl Engine {
    pub fn new(plan: Arc<Plan>, drives_children: bool) -> Self {
        let (position, in_flight, calls) = Default::default();
        let mut engine = Self { plan, position, in_flight, calls, drives_children };
        engine.start_over();
        engine
    }

    pub fn plan(&self) -> &Arc<Plan> {
        &self.plan
    }

    /// Whether the owner executes the run's children itself, and does not leave them to workers.
    pub fn drives_children(&self) -> bool {
        self.drives_children
    }

    /// Whether a step waits for the calls of a lane that it has given up to end.
    pub fn is_draining(&self) -> bool {
        !self.position.draining.is_empty()
    }

    pub fn has_calls(&self) -> bool {
        !self.calls.is_empty()
    }

    /// Forgets the position and any calls not yet taken, because the state was replaced.
    pub fn start_over(&mut self) {
        std::mem::take(&mut self.calls).iter().for_each(|call| self.in_flight.end(&call.step, call.race.as_ref()));
        self.position = EnginePosition::default();
        self.spawn(Occurrence::root(), None, None);
    }

    /// Takes the calls to make. They may begin only once the records made so far are durable.
    pub fn take_calls(&mut self) -> Vec<Call> {
        std::mem::take(&mut self.calls)
    }

    pub fn take_progress(&mut self) -> Progress {
        std::mem::take(&mut self.position.progress)
    }

    pub fn call_ended(&mut self, call: &Call) {
        self.in_flight.end(&call.step, call.race.as_ref());
        let EnginePosition { freed, pacing, may_have_room, race_order, draining, .. } = &mut self.position;
        freed.extend(call.slots.iter().map(|slot| slot.fork.clone()));
        may_have_room.extend(call.slots.iter().filter_map(|slot| pacing.get(&slot.fork).cloned()));
        call.race.iter().for_each(|race| race_order.reconsider(race));
        std::mem::take(draining).iter().map(|(step, _)| step).chain([&call.step]).for_each(|step| self.wake(step));
    }

    /// Takes note of a record that someone else added to the state.
    pub fn notice(&mut self, state: &State, record: &Record) {
        match record {
            Record::Answered { question, .. } => {
                state.questions.get(question).iter().for_each(|asked| self.wake_with_forks(state, &asked.step));
            }
            Record::ChildEnded { step, .. } => self.wake_with_forks(state, step),
            Record::Sent { event, .. } => {
                self.position.event_waiters.remove(event).iter().flatten().for_each(|step| self.wake(step));
            }
            _ => {}
        }
    }

    /// Wakes a step, and each `for_each` around it, which may not have started the step's item.
    fn wake_with_forks(&mut self, state: &State, step: &Name) {
        self.wake(step);
        state.branches.items_around(state.steps.get(step).lane.as_ref()).for_each(|(fork, _)| self.wake(fork));
    }

    /// The steps that have a call in flight.
    pub fn busy_steps(&self) -> impl Iterator<Item = &Name> {
        self.in_flight.steps()
    }

    pub fn next_timer(&self) -> Option<Millis> {
        [&self.position.sleeps, &self.position.deadlines].iter().filter_map(|timers| Some(timers.first()?.0)).min()
    }

    /// Advances the run as far as it goes without the host. If the run can go no further, the last record ends or
    /// releases it.
    pub fn advance(&mut self, recorder: &mut Recorder) {
        while recorder.state.is_owned_by(recorder.writer) {
            // The owner reads the scopes that undoing needs, and then starts the engine over.
            if recorder.state.detail < recorder.state.detail_to_execute() {
                return;
            }
            if recorder.state.is_unwinding() && !self.position.unwinding {
                self.start_over();
                self.position = EnginePosition::default();
                if !self.in_flight.is_empty() {
                    return;
                }
                self.position.unwinding = true;
                self.spawn(Occurrence::root(), None, Some(Box::new(planners::Unwind)));
            }
            self.fire_timers(recorder.now);
            while let Some((frame, is_earliest)) = self.next_frame() {
                // A `for_each` that was woken may have ended with its last item since, and a branch may have lost.
                if self.position.frames.contains_key(&frame) {
                    self.run_planner(frame, None, is_earliest, recorder);
                }
            }
            match self.closing_record(recorder.now) {
                Some(record @ Record::Released { waiting: true, .. }) => {
                    self.mark_asking_items(recorder.state);
                    recorder.record(record);
                }
                Some(record) => recorder.record(record),
                None => return,
            }
        }
    }

    /// Returns the frame to run next, and whether that is because its wait was the earliest to end in a race.
    fn next_frame(&mut self) -> Option<(FrameId, bool)> {
        loop {
            if let Some(frame) = self.position.ready.pop_front().or_else(|| self.admit_held_back()) {
                return Some((frame, false));
            }
            let EnginePosition { race_order, draining, .. } = &mut self.position;
            let is_held = |race: &Name| {
                self.in_flight.is_ending_a_wait(race) || draining.iter().any(|(_, held)| held.as_ref() == Some(race))
            };
            if let Some(frame) = race_order.next(is_held) {
                return Some((frame, true));
            }
            let fork = self.position.may_have_room.pop()?;
            let EnginePosition { frames, waiting, held_back, .. } = &mut self.position;
            // While a `for_each` around it is full, its items would make no call, and so leave room for ever more.
            match waiting.get(&fork).and_then(|id| Some((*id, self.in_flight.full(&frames[id].occurrence.slots)?))) {
                Some((id, outer)) => held_back.entry(outer.fork.clone()).or_default().push_back(id),
                None => self.wake(&fork),
            }
        }
    }

    /// Marks the items of `for_each` steps that wait for nothing but answers and children. Nothing is in flight or
    /// ready.
    fn mark_asking_items(&self, state: &mut State) {
        let EnginePosition { frames, waiting, sleeps, .. } = &self.position;
        // Each item's earliest deadline, and whether it only asks.
        let mut items = HashMap::<_, (Option<Millis>, bool)>::new();
        for Frame { occurrence, timer, .. } in waiting.values().map(|id| &frames[id]) {
            let sleeps = timer.is_some_and(|until| sleeps.contains(&(until, occurrence.id.clone())));
            let asks = (!sleeps || occurrence.is_in_meanwhile)
                && self.plan.nodes[occurrence.node].spec.behaviour.kind() != Kind::WaitFor;
            for slot in occurrence.slots.iter() {
                let (until, only_asks) = items.entry((&slot.fork, slot.index)).or_insert((None, true));
                (*until, *only_asks) = (until.iter().chain(timer).copied().min(), *only_asks && asks);
            }
        }
        for ((fork, index), (until, _)) in items.into_iter().filter(|(_, (_, only_asks))| *only_asks) {
            state.branches.mark_idle(fork, index, Idle::Asking(until));
        }
    }

    fn closing_record(&mut self, now: Millis) -> Option<Record> {
        let EnginePosition { ending, pending_failure, sleeps, unwinding, .. } = &self.position;
        let is_sleeping =
            ending.is_none() && sleeps.first().is_some_and(|(until, _)| *until <= now + LONGEST_INLINE_SLEEP);
        if !self.in_flight.is_empty() || is_sleeping {
            return None;
        }
        Some(match (ending.as_ref().map_or(pending_failure, |failure| failure), ending) {
            (Some(failure), _) => Record::Failed { failure: failure.clone(), unwind: self.plan.unwinds_on_failure() },
            (None, Some(_)) if *unwinding => Record::Released { waiting: false, wake_at: None },
            (None, Some(_)) => Record::Completed { output_key: self.plan.nodes[0].spec.output_key.clone() },
            (None, None) => Record::Released { waiting: true, wake_at: self.next_timer() },
        })
    }

    fn spawn(&mut self, occurrence: Occurrence, parent: Option<(FrameId, u32)>, planner: Option<Box<dyn Planner>>) {
        let planner = planner.unwrap_or_else(|| planners::for_node(&self.plan.nodes[occurrence.node]));
        let position = &mut self.position;
        position.frames_ever += 1;
        if let Some(parent) = parent.and_then(|(id, _)| position.frames.get_mut(&id))
            && (occurrence.can_be_dropped() || parent.occurrence.can_be_dropped())
        {
            parent.droppable.push(position.frames_ever);
        }
        position
            .frames
            .insert(position.frames_ever, Frame { occurrence, planner, parent, timer: None, droppable: Vec::new() });
        // The order is depth first, so that branches and items begin in the order in which they were declared.
        position.ready.push_front(position.frames_ever);
    }

    fn wake(&mut self, step: &Name) {
        if let Some(id) = self.stop_waiting(step) {
            self.position.ready.push_back(id);
        }
    }

    /// Returns the step's frame if it was waiting, and drops its timer.
    fn stop_waiting(&mut self, step: &Name) -> Option<FrameId> {
        let position = &mut self.position;
        let id = position.waiting.remove(step)?;
        if let Some(until) = position.frames.get_mut(&id).and_then(|frame| frame.timer.take()) {
            position.sleeps.remove(&(until, step.clone()));
            position.deadlines.remove(&(until, step.clone()));
        }
        Some(id)
    }

    fn fire_timers(&mut self, now: Millis) {
        let timers = [&self.position.sleeps, &self.position.deadlines];
        let due = timers.into_iter().flat_map(|timers| timers.iter().take_while(|(until, _)| *until <= now));
        due.map(|(_, step)| step.clone()).collect::<Vec<_>>().iter().for_each(|step| self.wake(step));
    }

    /// Returns a held-back frame that now has a free slot. These come after all ready frames, so that an item under way
    /// keeps its slot for its next step.
    fn admit_held_back(&mut self) -> Option<FrameId> {
        let EnginePosition { freed, held_back, frames, .. } = &mut self.position;
        while let Some(fork) = freed.last() {
            let has_room = |id: &mut FrameId| {
                frames
                    .get(id)
                    .and_then(|frame| self.in_flight.full(&frame.occurrence.slots))
                    .is_none_or(|slot| slot.fork != *fork)
            };
            if let Some(id) = held_back.get_mut(fork).and_then(|queue| queue.pop_front_if(has_room)) {
                return Some(id);
            }
            freed.pop();
        }
        None
    }

    fn run_planner(
        &mut self,
        id: FrameId,
        ended: Option<(u32, Option<StepFailure>)>,
        is_earliest: bool,
        recorder: &mut Recorder,
    ) {
        let EnginePosition { frames, pending_failure, progress, .. } = &mut self.position;
        let Frame { occurrence, planner, .. } =
            frames.get_mut(&id).expect("a frame outlives its children and its waits");
        let (plan, in_flight, drives_children) = (&*self.plan, &self.in_flight, self.drives_children);
        let mut context = PlannerContext {
            plan,
            occurrence,
            recorder,
            pending_failure,
            progress,
            in_flight,
            drives_children,
            is_earliest,
        };
        let mut next =
            ended.and_then(|(tag, failure)| planner.child_ended(&mut context, tag, failure)).unwrap_or(Next::Again);
        while let Next::Again = next {
            let step = context.step();
            next = match &step.details().failure {
                _ if step.finished => Next::Finish,
                Some((error, _)) if step.has_stopped() => {
                    Next::Fail(StepFailure { step: occurrence.id.clone(), error: error.clone() })
                }
                // The engine has started over while this step's call is still in flight, so the step waits for that
                // call.
                _ if self.in_flight.contains(&occurrence.id) => Next::Wait { until: None },
                _ => planner.advance(&mut context),
            };
        }
        match next {
            Next::Again => unreachable!("the loop above ends on anything else"),
            Next::Call(kind) => self.call(id, kind, recorder.state, recorder.now),
            Next::Start(children) => self.start(id, children),
            Next::StartAndWait { children, until } => {
                self.start(id, children);
                self.wait(id, until, false);
            }
            Next::StartAndPace { children, until, has_more } => {
                let fork = self.position.frames[&id].occurrence.id.clone();
                self.position.may_have_room.extend(has_more.then(|| fork.clone()));
                self.position.pacing.insert(fork);
                self.start(id, children);
                self.wait(id, until, false);
            }
            Next::DropChildren => {
                self.drop_children(id);
                // The events that the dropped steps had taken are in their queues again.
                if recorder.state.events.queued().next().is_some() {
                    std::mem::take(&mut self.position.event_waiters)
                        .values()
                        .flatten()
                        .for_each(|step| self.wake(step));
                }
                self.position.ready.push_front(id);
            }
            Next::Drain => {
                let occurrence = &self.position.frames[&id].occurrence;
                self.position.draining.push((occurrence.id.clone(), occurrence.race.clone().filter(|_| is_earliest)));
                self.wait(id, None, false);
            }
            Next::AwaitEarlier(at) => {
                let race = self.position.frames[&id]
                    .occurrence
                    .race
                    .as_ref()
                    .expect("only a step in a race waits for earlier ones");
                self.position.race_order.add(race, at, id);
            }
            Next::Delegate(child, planner) => self.spawn(child.occurrence, Some((id, child.tag)), Some(planner)),
            Next::Wait { until } => self.wait(id, until, false),
            Next::Sleep(until) => self.wait(id, Some(until), true),
            Next::Finish => self.end(id, None, recorder),
            Next::Fail(failure) => self.end(id, Some(failure), recorder),
        }
    }

    fn start(&mut self, parent: FrameId, children: Vec<Child>) {
        children.into_iter().rev().for_each(|child| self.spawn(child.occurrence, Some((parent, child.tag)), None));
    }

    fn drop_children(&mut self, id: FrameId) {
        let children = self.position.frames.get_mut(&id).map(|frame| std::mem::take(&mut frame.droppable));
        for child in children.into_iter().flatten() {
            let Some(step) = self.position.frames.get(&child).map(|frame| frame.occurrence.id.clone()) else {
                continue;
            };
            self.drop_children(child);
            self.stop_waiting(&step);
            self.position.frames.remove(&child);
            if let Some(unmade) = self.calls.iter().position(|call| call.step == step).map(|at| self.calls.remove(at)) {
                self.call_ended(&unmade);
            }
        }
    }

    fn end(&mut self, id: FrameId, failure: Option<StepFailure>, recorder: &mut Recorder) {
        self.stop_waiting(&self.position.frames[&id].occurrence.id.clone());
        self.drop_children(id);
        let frame = self.position.frames.remove(&id).expect("a frame ends once");
        match frame.parent {
            Some((parent, tag)) => self.run_planner(parent, Some((tag, failure)), false, recorder),
            None => self.position.ending = Some(failure),
        }
    }

    fn wait(&mut self, id: FrameId, until: Option<Millis>, is_sleep: bool) {
        self.stop_waiting(&self.position.frames[&id].occurrence.id.clone());
        let position = &mut self.position;
        let frame = position.frames.get_mut(&id).expect("only a live frame waits");
        let step = &frame.occurrence.id;
        frame.timer = until;
        position.waiting.insert(step.clone(), id);
        if let Some(until) = until {
            if is_sleep { &mut position.sleeps } else { &mut position.deadlines }.insert((until, step.clone()));
        }
        if let Behaviour::WaitFor { event, .. } = &self.plan.nodes[frame.occurrence.node].spec.behaviour {
            position.event_waiters.entry(event.clone()).or_default().insert(step.clone());
        }
    }

    fn call(&mut self, id: FrameId, kind: CallKind, state: &State, now: Millis) {
        let occurrence = &self.position.frames[&id].occurrence;
        let race = occurrence.race.as_ref().filter(|_| matches!(kind, CallKind::Accept { .. } | CallKind::Default));
        if let Some(slot) = self.in_flight.full(&occurrence.slots).filter(|_| race.is_none()) {
            return self.position.held_back.entry(slot.fork.clone()).or_default().push_back(id);
        }
        let details = state.steps.get(&occurrence.id).details();
        let timeout = match (self.plan.nodes[occurrence.node].spec.behaviour.policy(), &kind) {
            (Some(policy), CallKind::Run | CallKind::Plan(_) | CallKind::Undo { .. }) => policy.timeout,
            _ => None,
        };
        let undo = match &kind {
            CallKind::Undo { step, .. } => state.undo.iter().rfind(|undo| undo.step == *step),
            _ => None,
        };
        let scope = undo.map_or_else(|| state.branches.scope(occurrence.lane.as_ref()), |undo| undo.scope.clone());
        let around = state.branches.questions_around(occurrence.lane.as_ref()).next();
        match race {
            Some(race) => self.in_flight.start_ending_a_wait(&occurrence.id, race),
            None => self.in_flight.start(&occurrence.id, &occurrence.slots),
        }
        self.calls.push(Call {
            step: occurrence.id.clone(),
            node: occurrence.node,
            indices: occurrence.indices.clone(),
            lane: occurrence.lane.clone(),
            // `on_error` sees the attempt that failed last.
            attempt: details.failures + u32::from(!matches!(kind, CallKind::Recover(_))),
            failures_ever: details.failures_ever,
            argument: occurrence.argument.clone(),
            made_at: now,
            tokens: state.tokens,
            kind,
            concurrent: occurrence.concurrent,
            collected: occurrence.collected,
            timeout,
            scope,
            notes: details.notes.clone(),
            questions: state.questions_of(&occurrence.id).cloned().collect(),
            open_question: around.and_then(|id| state.questions.get(id)).cloned().map(Box::new),
            slots: occurrence.slots.clone(),
            race: occurrence.race.clone(),
        });
        self.wait(id, None, false);
    }
}
