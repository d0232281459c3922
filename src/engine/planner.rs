//! The interface between the engine and each kind of step.
//!
//! A planner keeps nothing that matters outside the journal. It reads its step's records, adds to them, and says what
//! happens next. Recovery is therefore not a separate path: a new planner over the old records arrives at the same
//! place. One that chooses at run time asks the host ([`Next::Call`]), finds the choice among its records when it next
//! runs, and runs the chosen children.

use std::sync::Arc;

use super::{
    CallKind, Node, Plan,
    in_flight::{InFlightCalls, Slot},
};
use crate::{
    journal::{AfterFailure, ErrorInfo, Lane, Millis, Name, Pick, Record, State, Step, StepFailure},
    value::Blob,
};

pub trait Planner: Send + Sync {
    /// Decides what happens next. It is called on entry and whenever what the step waits for may have happened, unless
    /// the step has finished.
    fn advance(&mut self, context: &mut PlannerContext) -> Next;

    /// Handles the end of the child that was started with this `tag`. It is called before `advance`.
    fn child_ended(&mut self, context: &mut PlannerContext, tag: u32, failure: Option<StepFailure>) -> Option<Next> {
        let _ = (context, tag);
        failure.map(Next::Fail)
    }
}

pub enum Next {
    Call(CallKind),
    Start(Vec<Child>),
    /// Starts children, and is run again when an answer comes for one that has not been started, or at `until`.
    StartAndWait {
        children: Vec<Child>,
        until: Option<Millis>,
    },
    /// Acts like `StartAndWait`, and is also run again whenever a call in one of its items ends. With `has_more`, it is
    /// run again as soon as these children have gone as far as they can.
    StartAndPace {
        children: Vec<Child>,
        until: Option<Millis>,
        has_more: bool,
    },
    /// Forgets the children that are under way, with the calls that they have not yet made, and is run again.
    DropChildren,
    /// Is run again whenever any call ends. If its wait was the earliest to end in a race, the later ones stand back.
    Drain,
    /// What the step waits for came at this time. It is run again once its race has taken in all that came earlier.
    AwaitEarlier(Millis),
    /// Starts a child under a planner other than its kind's.
    Delegate(Child, Box<dyn Planner>),
    /// Waits for children, an answer or an event, at the longest `until` this time.
    Wait {
        until: Option<Millis>,
    },
    /// Waits only for a time. The owner keeps the run during a short sleep.
    Sleep(Millis),
    /// The planner has recorded something, and wants to be run again.
    Again,
    Finish,
    Fail(StepFailure),
}

pub struct Child {
    pub tag: u32,
    pub occurrence: Occurrence,
}

/// A step of the plan in one pass, item or pick.
#[derive(Clone)]
pub struct Occurrence {
    pub node: usize,
    pub id: Name,
    pub indices: Vec<u32>,
    pub lane: Option<Lane>,
    pub slots: Arc<[Slot]>,
    pub concurrent: bool,
    /// Whether a failure here becomes an item's result instead of failing the run.
    pub collected: bool,
    /// The argument from the planner that picked this step.
    pub argument: Option<Blob>,
    /// The outermost race that the step is in.
    pub race: Option<Name>,
    pub is_in_meanwhile: bool,
}

impl Occurrence {
    pub fn root() -> Self {
        let (id, indices, slots) = (Name::default(), Vec::new(), Arc::default());
        Self {
            node: 0,
            id,
            indices,
            lane: None,
            slots,
            concurrent: false,
            collected: false,
            argument: None,
            race: None,
            is_in_meanwhile: false,
        }
    }

    /// Whether the step may be given up while it is under way.
    pub fn can_be_dropped(&self) -> bool {
        self.race.is_some() || self.is_in_meanwhile
    }

    /// Returns the occurrence of `node` within this one, in the pass or item `index` if there is one.
    pub fn inner(&self, plan: &Plan, node: usize, index: Option<u32>) -> Self {
        let mut occurrence = Self { node, argument: None, ..self.clone() };
        occurrence.indices.extend(index);
        let identity = &plan.nodes[node].identity;
        occurrence.id = if identity.is_empty() { identity.clone() } else { identity.indexed(&occurrence.indices) };
        occurrence
    }

    /// Returns the occurrence of this step's `meanwhile` in one of its passes, if it has one.
    pub fn meanwhile(&self, plan: &Plan, pass: u32) -> Option<Self> {
        let occurrence = self.inner(plan, *plan.nodes[self.node].children.first()?, Some(pass));
        let occurrence = Self { is_in_meanwhile: true, concurrent: true, collected: true, ..occurrence };
        Some(occurrence.in_lane(self, pass.to_string().into()))
    }

    /// The name of the lane in which the pick with this number runs, if its round is parallel.
    pub fn lane_for(&self, pick: &Pick, number: u32) -> Name {
        pick.step.indexed(&[&self.indices[..], &[number]].concat())
    }

    /// Returns the same occurrence in a lane of `fork`.
    pub fn in_lane(mut self, fork: &Occurrence, name: Name) -> Self {
        self.lane = Some(Lane { fork: fork.id.clone(), name });
        self
    }
}

/// Applies records to the state at once, and keeps them for the next entry.
pub struct Recorder<'a> {
    pub state: &'a mut State,
    pub unsaved: &'a mut Vec<Record>,
    pub now: Millis,
    pub writer: u64,
    /// Whether the state is left unchanged, because the records may yet be rolled back.
    pub tentative: bool,
}

impl Recorder<'_> {
    pub fn record(&mut self, record: Record) {
        if !self.tentative {
            self.state.apply(&record, self.now, self.writer).expect("the engine records only what the state allows");
        }
        self.unsaved.push(record);
    }

    pub fn stop(&mut self, step: &Name, error: ErrorInfo) {
        self.record(Record::AttemptFailed {
            failure: StepFailure { step: step.clone(), error },
            then: AfterFailure::Stop,
            expired: None,
            took: None,
        });
    }
}

/// For each `for_each` that has advanced, how many of its items have ended and how many it has.
pub type Progress = indexmap::IndexMap<Name, (u32, u32)>;

pub struct PlannerContext<'a, 'r> {
    pub plan: &'a Plan,
    pub occurrence: &'a Occurrence,
    pub recorder: &'a mut Recorder<'r>,
    /// A failure that will fail the run once nothing else can go on.
    pub pending_failure: &'a mut Option<StepFailure>,
    pub progress: &'a mut Progress,
    pub in_flight: &'a InFlightCalls,
    /// Whether the owner executes the run's children itself, and does not leave them to workers.
    pub drives_children: bool,
    /// Whether the step is run because its wait was the earliest to end in its race.
    pub is_earliest: bool,
}

impl<'a> PlannerContext<'a, '_> {
    pub fn node(&self) -> &'a Node {
        &self.plan.nodes[self.occurrence.node]
    }

    pub fn step(&self) -> &Step {
        self.recorder.state.steps.get(&self.occurrence.id)
    }

    /// The `step` and `lane` that most records begin with.
    pub fn address(&self) -> (Name, Option<Lane>) {
        (self.occurrence.id.clone(), self.occurrence.lane.clone())
    }

    pub fn record(&mut self, record: Record) -> Next {
        self.recorder.record(record);
        Next::Again
    }

    pub fn stop(&mut self, class: &str, message: String) -> Next {
        self.recorder.stop(&self.occurrence.id, ErrorInfo::new(class, message));
        Next::Again
    }

    /// Returns what a step has to do before it may end its wait with something that came at this time, if anything.
    pub fn await_earlier(&self, came_at: Millis) -> Option<Next> {
        (self.occurrence.race.is_some() && !self.is_earliest).then_some(Next::AwaitEarlier(came_at))
    }

    /// Returns the items of this `for_each` that wait for a child run.
    pub fn items_with_awaited_children(&self) -> impl Iterator<Item = u32> {
        let State { children, branches, .. } = &*self.recorder.state;
        let items = children.awaited().flat_map(|(_, link)| branches.items_around(link.lane.as_ref()));
        items.filter(|(fork, _)| **fork == self.occurrence.id).map(|(_, index)| index)
    }

    pub fn start(&self, node: usize, index: Option<u32>) -> Next {
        Next::Start(vec![Child { tag: 0, occurrence: self.occurrence.inner(self.plan, node, index) }])
    }
}
