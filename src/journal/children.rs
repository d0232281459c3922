//! What a parent knows of its child runs, and what a child owes its parent.

use minicbor::{Decode, Encode};

use super::{ErrorInfo, Lane, Millis, Name, Nonce, Quota, Record, State, Status, Tokens, lazy_map::LazyMap, map::Map};
use crate::value::Blob;

/// While more children than this are under way, their reports wake the parent only after a delay.
const FEW_CHILDREN: usize = 64;

/// The step that started a run as its child.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
#[rustfmt::skip]
pub struct Parent {
    #[n(0)] pub run_id: Name,
    #[n(1)] pub nonce: Nonce,
    #[n(2)] pub step: Name,
    /// How many ancestors the child has.
    #[n(3)] pub depth: u32,
    /// The `concurrency` of the `for_each` around the step, which counts the children that are being executed.
    #[n(4)] pub quota: Option<Quota>,
    /// Whether the parent, or a run above it, may go on without the child if that fails.
    #[n(5)] pub is_collected: bool,
}

/// How a child has ended.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
#[rustfmt::skip]
pub struct Report {
    /// Which of the child's endings this is. A child that has failed can be retried or cancelled, and then ends again.
    #[n(0)] pub ending: u64,
    #[n(1)] pub at: Millis,
    #[n(2)] pub outcome: ChildOutcome,
    /// All the tokens that the child has used, by model.
    #[n(3)] pub tokens: Vec<(Name, Tokens)>,
    /// Whether children of its own were cancelled, and may still have steps to undo.
    #[n(4)] pub has_cancelled_children: bool,
}

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
#[cbor(flat)]
#[rustfmt::skip]
pub enum ChildOutcome {
    #[n(0)] Completed(#[n(0)] Blob),
    #[n(1)] Failed(#[n(0)] ErrorInfo),
}

#[derive(Clone, Debug, Encode, Decode)]
#[rustfmt::skip]
pub struct ChildLink {
    #[n(0)] pub run_id: Name,
    #[n(1)] pub lane: Option<Lane>,
    #[n(2)] pub phase: Phase,
    /// The latest ending that the child has reported, or 0, and the tokens that it had used by then.
    #[n(3)] pub ending: u64,
    #[n(4)] counted: Vec<(Name, Tokens)>,
}

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
#[cbor(flat)]
#[rustfmt::skip]
pub enum Phase {
    /// The child is to be started with these inputs, and may have been already.
    #[n(0)] Starting(#[n(0)] Vec<(Name, Blob)>),
    #[n(1)] Started,
    /// The child has ended at this time, and its step has yet to take the outcome.
    #[n(2)] Ended(#[n(0)] ChildOutcome, #[n(1)] Millis),
    /// The step has failed with the child.
    #[n(3)] Failed,
    /// The parent was resumed after that failure, so the child is to be retried.
    #[n(4)] Retrying,
    /// The parent has no more use for the child, which is to be cancelled.
    #[n(5)] Unwanted,
    /// The child was cancelled. It has yet to report its tokens, or a run below it may have steps to undo.
    #[n(6)] Cancelled,
}

impl Phase {
    pub fn is_awaited(&self) -> bool {
        matches!(self, Phase::Starting(_) | Phase::Started | Phase::Retrying)
    }

    pub fn is_given_up(&self) -> bool {
        matches!(self, Phase::Unwanted | Phase::Cancelled)
    }

    /// The result of a child that has completed stands, even if the child is deleted before its step has taken it.
    fn has_completed(&self) -> bool {
        matches!(self, Phase::Ended(ChildOutcome::Completed(_), _))
    }

    pub fn has_failed(&self) -> bool {
        matches!(self, Phase::Ended(ChildOutcome::Failed(_), _) | Phase::Failed)
    }
}

/// The children of the steps that have not finished, by step.
#[derive(Clone, Debug, Default, Encode, Decode)]
#[rustfmt::skip]
pub struct Children {
    #[n(0)] links: LazyMap<ChildLink>,
    #[n(1)] awaited: Map<Name, ()>,
    /// The ids of the children that are to be cancelled, by step.
    #[n(2)] unwanted: Map<Name, Name>,
    #[n(3)] failed: Map<Name, ()>,
}

impl Children {
    pub fn get(&self, step: &str) -> Option<&ChildLink> {
        self.links.get(step)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Name, &ChildLink)> {
        self.links.iter()
    }

    pub fn any_awaited(&self) -> bool {
        !self.awaited.is_empty()
    }

    fn of_steps<'a>(&'a self, steps: &'a Map<Name, ()>) -> impl Iterator<Item = (&'a Name, &'a ChildLink)> {
        steps.keys().filter_map(|step| Some((step, self.get(step)?)))
    }

    pub fn awaited(&self) -> impl Iterator<Item = (&Name, &ChildLink)> {
        self.of_steps(&self.awaited)
    }

    /// Returns each awaited child that is known to have been started, as its step and its id.
    pub fn started(&self) -> impl Iterator<Item = (Name, Name)> {
        let started = self.awaited().filter(|(_, link)| link.phase == Phase::Started);
        started.map(|(step, link)| (step.clone(), link.run_id.clone()))
    }

    pub fn failed(&self) -> impl Iterator<Item = (&Name, &ChildLink)> {
        self.of_steps(&self.failed)
    }

    /// Returns each child that is to be cancelled, as its step and its id.
    pub fn unwanted(&self) -> impl Iterator<Item = (&Name, &Name)> {
        self.unwanted.iter()
    }

    pub fn any_unwanted(&self) -> bool {
        !self.unwanted.is_empty()
    }

    /// How long a report may wait for the parent. Taking a parent up costs in proportion to its children, so this keeps
    /// the cost of all reports about linear.
    pub(super) fn wake_delay(&self) -> Millis {
        if self.awaited.size() > FEW_CHILDREN { self.awaited.size() as Millis } else { 0 }
    }

    fn replace(&mut self, step: &Name, new: Option<ChildLink>) {
        self.unwanted.remove_mut(step);
        if let Some(link) = new.as_ref().filter(|link| link.phase == Phase::Unwanted) {
            self.unwanted.insert_mut(step.clone(), link.run_id.clone());
        }
        let phase = new.as_ref().map(|link| &link.phase);
        let (is_awaited, has_failed) = (phase.is_some_and(Phase::is_awaited), phase.is_some_and(Phase::has_failed));
        for (steps, belongs) in [(&mut self.awaited, is_awaited), (&mut self.failed, has_failed)] {
            match belongs {
                true => steps.insert_mut(step.clone(), ()),
                false => drop(steps.remove_mut(step)),
            }
        }
        *self.links.entry(step) = new;
    }

    /// Moves the step's child to the phase that `next` returns, if it returns one.
    pub(super) fn change(&mut self, step: &Name, next: impl FnOnce(&Phase) -> Option<Phase>) {
        if let Some((link, phase)) = self.get(step).and_then(|link| Some((link, next(&link.phase)?))) {
            self.replace(step, Some(ChildLink { phase, ..link.clone() }));
        }
    }

    /// A child that could not be started is forgotten, so that the step decides anew when it is retried.
    pub(super) fn fail(&mut self, step: &Name) {
        self.change(step, |phase| phase.has_failed().then_some(Phase::Failed));
        if self.get(step).is_some_and(|link| matches!(link.phase, Phase::Starting(_))) {
            self.remove(step);
        }
    }

    pub(super) fn retry_failed(&mut self) {
        self.failed.clone().keys().for_each(|step| self.change(step, |_| Some(Phase::Retrying)));
    }

    pub(super) fn spawn(&mut self, step: &Name, lane: &Option<Lane>, run_id: &Name, inputs: &[(Name, Blob)]) {
        let (run_id, lane, phase) = (run_id.clone(), lane.clone(), Phase::Starting(inputs.to_vec()));
        self.replace(step, Some(ChildLink { run_id, lane, phase, ending: 0, counted: Vec::new() }));
    }

    pub(super) fn remove(&mut self, step: &Name) {
        if self.get(step).is_some() {
            self.replace(step, None);
        }
    }

    /// A child that has failed is cancelled too, so that its finished steps are undone.
    pub(super) fn give_up(&mut self, step: &Name) {
        self.change(step, |phase| (phase.is_awaited() || phase.has_failed()).then_some(Phase::Unwanted));
        if self.get(step).is_some_and(|link| matches!(link.phase, Phase::Ended(..))) {
            self.remove(step);
        }
    }

    /// Applies `Record::ChildDropped`.
    pub(super) fn drop_child(&mut self, step: &Name) {
        self.change(step, |phase| (*phase == Phase::Unwanted).then_some(Phase::Cancelled));
        if self.failed.contains_key(step) {
            self.remove(step);
        }
    }

    pub(super) fn give_up_all(&mut self) {
        let Self { awaited, failed, .. } = self.clone();
        awaited.keys().chain(failed.keys()).for_each(|step| self.give_up(step));
    }

    /// Takes a report in. Returns the tokens that were not counted before, or `None` if the report is out of date.
    pub(super) fn receive(&mut self, step: &Name, report: &Report) -> Option<Vec<(Name, Tokens)>> {
        let link = self.get(step).filter(|link| report.ending >= link.ending && !link.phase.has_completed())?.clone();
        let uncounted = |(model, all): &(Name, Tokens)| {
            let counted = link.counted.iter().find(|(name, _)| name == model).map_or(Tokens::default(), |it| it.1);
            let (input, output) = (all.input.saturating_sub(counted.input), all.output.saturating_sub(counted.output));
            (model.clone(), Tokens { input, output })
        };
        let new = report.tokens.iter().map(uncounted).collect();
        let phase = match link.phase.is_given_up() {
            true => report.has_cancelled_children.then_some(Phase::Cancelled),
            false => Some(Phase::Ended(report.outcome.clone(), report.at)),
        };
        let (ending, counted) = (report.ending, report.tokens.clone());
        self.replace(step, phase.map(|phase| ChildLink { phase, ending, counted, ..link }));
        Some(new)
    }

    /// Drops the inputs and the outputs, which an overview does not need.
    pub(super) fn drop_values(&mut self) {
        self.links = self.links.filter_map(|_, link| {
            let phase = match &link.phase {
                Phase::Starting(_) => Phase::Starting(Vec::new()),
                Phase::Ended(ChildOutcome::Completed(_), at) => {
                    Phase::Ended(ChildOutcome::Completed(Blob::none()), *at)
                }
                phase => phase.clone(),
            };
            Some(ChildLink { phase, ..link.clone() })
        });
    }
}

impl Report {
    pub fn of_deleted(run_id: &Name, at: Millis) -> Self {
        let message = format!("its child run {run_id:?} was deleted; fork this run from that step to start another");
        let outcome = ChildOutcome::Failed(ErrorInfo::new("ChildFailed", message));
        Self { ending: u64::MAX, at, outcome, tokens: Vec::new(), has_cancelled_children: false }
    }
}

impl State {
    pub fn is_child_of(&self, parent: Nonce, step: &Name) -> bool {
        self.start.parent.as_ref().is_some_and(|own| own.nonce == parent && own.step == *step)
    }

    /// Whether a record from a parent or a child would tell the run anything new.
    pub fn is_changed_by(&self, record: &Record) -> bool {
        match record {
            Record::ChildEnded { step, report } => {
                self.children.get(step).is_some_and(|link| report.ending > link.ending && !link.phase.has_completed())
            }
            Record::ChildDropped { step } => self.children.unwanted.contains_key(step),
            Record::Reported { ending } => *ending > self.reported,
            _ => true,
        }
    }

    pub fn is_unreported(&self) -> bool {
        self.start.parent.is_some() && self.reported < self.ending && self.is_over()
    }

    /// Whether the run has something to tell its parent or its children. Anyone may deliver that.
    pub fn has_outbox(&self) -> bool {
        self.children.any_unwanted() || self.is_unreported()
    }

    /// Returns what the parent is to know, once the run is over. For a completed run the state must have its values.
    pub fn report(&self) -> Option<Report> {
        let run_id = &self.start.run_id;
        let again = "fork this run from that step to start another";
        let outcome = match self.undo_failure.as_ref().or(self.failure.as_ref()) {
            _ if !self.is_over() => return None,
            _ if self.completed => {
                ChildOutcome::Completed(self.output.as_ref().map_or_else(Blob::none, |it| it.blob()))
            }
            Some(failure) if self.status() != Status::Cancelled => {
                let (ErrorInfo { class, message, traceback }, step) = (&failure.error, &failure.step);
                let message = match self.is_unwinding() && self.undo_failure.is_none() {
                    true => format!(
                        "its child run {run_id:?} was undone ({again}) after {step:?} raised {class}: {message}"
                    ),
                    // The cause at the end of a chain of children is told once, and not with each generation.
                    false if class == "ChildFailed" => {
                        format!("below its child run {run_id:?}, {}", innermost(message))
                    }
                    false => format!("its child run {run_id:?} failed at {step:?}: {class}: {message}"),
                };
                ChildOutcome::Failed(ErrorInfo { class: "ChildFailed".into(), message, traceback: traceback.clone() })
            }
            _ => {
                let message = format!("its child run {run_id:?} was cancelled; {again}");
                ChildOutcome::Failed(ErrorInfo::new("ChildFailed", message))
            }
        };
        let tokens = self.tokens_by_model.iter().map(|(model, tokens)| (model.clone(), *tokens)).collect();
        let has_cancelled_children = self.children.iter().any(|(_, link)| link.phase.is_given_up());
        Some(Report { ending: self.ending, at: self.updated_at, outcome, tokens, has_cancelled_children })
    }
}

/// Returns a `ChildFailed` message without the generation that it begins with, if it has several.
fn innermost(message: &str) -> &str {
    message.strip_prefix("below ").and_then(|rest| rest.split_once("\", ")).map_or(message, |(_, inner)| inner)
}
