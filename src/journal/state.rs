//! The fold: a run's state after each record. It needs none of the workflow's code.

use std::{
    collections::{HashSet, VecDeque},
    mem::take,
    sync::Arc,
};

use super::*;
use crate::value::Blob;

#[derive(Clone, Debug)]
pub struct State {
    pub nonce: Nonce,
    pub start: Arc<Start>,
    pub created_at: Millis,
    pub updated_at: Millis,
    pub outline: Vec<OutlineNode>,
    pub version: Option<Name>,

    pub owner: Option<Owner>,
    /// When the owner last wrote.
    pub owner_seen_at: Millis,
    /// How often the run has been taken over from a lost owner since it last made progress.
    pub recoveries: u32,
    /// Whether the previous owner may have left steps half done.
    pub was_interrupted: bool,
    was_claimed: bool,
    pub(super) waiting: bool,
    pub(super) wake_at: Option<Millis>,

    pub completed: bool,
    pub output: Option<Stored>,
    pub cancelled: bool,
    pub failure: Option<StepFailure>,
    unwinds_after_failure: bool,
    /// Finished steps that can be undone, oldest first.
    pub undo: Vec<Undo>,
    pub undo_failure: Option<StepFailure>,

    pub branches: Branches,
    pub steps: Steps,
    pub questions: Questions,
    pub events: EventQueues,
    /// The classes whose schema mismatch was accepted.
    pub opaque: Vec<String>,
    pub history: Vec<HistoryEvent>,
    pub checkpoints: Vec<Checkpoint>,
    pub tokens: Tokens,
    /// The run that this is a fork of, and its answers that have not been used yet.
    pub origin: Option<Name>,
    pub carried: Vec<Carried>,
    records: u64,
}

#[derive(Clone, Debug)]
pub struct Undo {
    pub step: Name,
    pub result: Option<Stored>,
    /// The scope just after the step.
    pub scope: Arc<Scope>,
}

impl State {
    /// The state after a run's first entry.
    pub fn begin(first: &Entry) -> Result<Self, Inconsistent> {
        let Some((Record::Started(start), rest)) = first.records.split_first() else {
            return Err(Inconsistent("it does not start a run".into()));
        };
        let mut state = Self {
            nonce: first.nonce,
            start: Arc::new(Start::clone(start)),
            created_at: first.at,
            updated_at: first.at,
            outline: start.outline.clone(),
            version: start.version.clone(),
            owner: None,
            owner_seen_at: first.at,
            recoveries: 0,
            was_interrupted: false,
            was_claimed: false,
            waiting: false,
            wake_at: Some(0),
            completed: false,
            output: None,
            cancelled: false,
            failure: None,
            unwinds_after_failure: false,
            undo: Vec::new(),
            undo_failure: None,
            branches: Branches::default(),
            steps: Steps::default(),
            questions: Questions::default(),
            events: EventQueues::default(),
            opaque: Vec::new(),
            history: Vec::new(),
            checkpoints: Vec::new(),
            tokens: Tokens::default(),
            origin: None,
            carried: Vec::new(),
            records: 0,
        };
        let set = |(key, value): &(Name, Blob)| Write { key: key.clone(), change: Change::Set(value.clone()) };
        state.branches.write(None, &start.inputs.iter().map(set).collect::<Vec<_>>())?;
        rest.iter().try_for_each(|record| state.apply(record, first.at, first.writer))?;
        Ok(state)
    }

    /// Whether the run is being undone or has been, after a cancellation or a failure. It never goes forward again.
    pub fn is_unwinding(&self) -> bool {
        self.cancelled || self.unwinds_after_failure
    }

    pub fn is_owned_by(&self, token: u64) -> bool {
        self.owner.as_ref().is_some_and(|owner| owner.token == token)
    }

    /// The questions that this step has asked, oldest first.
    pub fn questions_of(&self, step: &str) -> impl DoubleEndedIterator<Item = &Asked> {
        self.steps.get(step).details().questions.iter().filter_map(|id| self.questions.get(id))
    }

    /// Returns the summary that an entry from a writer other than the owner would lead to. The cost does not grow with
    /// the run's steps.
    pub fn summary_after(&mut self, entry: &Entry) -> Result<Summary, Inconsistent> {
        let bulk =
            (take(&mut self.history), take(&mut self.checkpoints), take(&mut self.steps), take(&mut self.branches));
        let mut sketch = self.clone();
        (self.history, self.checkpoints, self.steps, self.branches) = bulk;
        sketch.apply_entry(entry).map(|()| sketch.summary())
    }

    pub fn apply_entry(&mut self, entry: &Entry) -> Result<(), Inconsistent> {
        entry.records.iter().try_for_each(|record| self.apply(record, entry.at, entry.writer))
    }

    pub fn apply(&mut self, record: &Record, at: Millis, writer: u64) -> Result<(), Inconsistent> {
        self.records += 1;
        self.updated_at = at;
        match record {
            Record::Started(_) => return Err(Inconsistent("it starts the run again".into())),
            Record::Claimed { process, lease, retry } => {
                let was_stopped = self.was_claimed && !self.waiting && self.failure.is_none();
                (self.was_interrupted, self.was_claimed) = (self.owner.is_some() || was_stopped, true);
                self.recoveries += u32::from(self.owner.is_some());
                self.owner = Some(Owner { token: writer, process: process.clone(), lease: *lease });
                if *retry {
                    self.reset_failures();
                }
            }
            Record::Heartbeat => {}
            Record::Released { waiting, wake_at } => {
                (self.owner, self.waiting) = (None, *waiting);
                self.wake_at = if *waiting { *wake_at } else { Some(0) };
            }
            Record::Completed { output_key } => {
                let scope = self.branches.scope(None);
                self.output = output_key.as_ref().map_or(self.branches.last_result(), |key| scope.get(key)).cloned();
                (self.completed, self.owner) = (true, None);
                self.questions.withdraw_all();
            }
            Record::Failed { failure, .. } if self.is_unwinding() => {
                (self.undo_failure, self.owner) = (Some(failure.clone()), None);
            }
            Record::Failed { failure, unwind } => {
                (self.failure, self.unwinds_after_failure) = (Some(failure.clone()), *unwind);
                if *unwind {
                    self.recoveries = 0;
                    self.questions.withdraw_all();
                } else {
                    self.owner = None;
                }
            }
            Record::Cancelled => {
                (self.cancelled, self.wake_at, self.recoveries) = (true, Some(0), 0);
                self.questions.withdraw_all();
            }
            Record::Replanned { outline, version, accepted } => {
                self.version.clone_from(version);
                self.outline.clone_from(outline);
                let undoable: HashSet<&str> =
                    outline.iter().filter(|node| node.undoable == Some(true)).map(|node| &**node.identity()).collect();
                self.undo.retain(|undo| undoable.contains(undo.step.split_indices().0));
                if let Some(accepted) = accepted {
                    self.accept(accepted)?;
                }
            }

            Record::Done { step, lane, writes, result, undoable } => {
                self.branches.write(lane.as_ref(), writes)?;
                let result =
                    result.as_ref().map(|result| self.branches.set_result(lane.as_ref(), result)).transpose()?;
                let scope = self.branches.scope(lane.as_ref());
                let writes = writes.iter().map(|write| (write.key.clone(), scope.get(&write.key).cloned())).collect();
                if *undoable {
                    self.undo.push(Undo { step: step.clone(), result: result.clone(), scope });
                }
                self.log(step, HistoryEventKind::Completed { result, writes });
                self.finish(step, lane);
            }
            Record::Skipped { step, lane, missing } => {
                self.log(step, HistoryEventKind::Skipped { missing: missing.clone() });
                let step = self.finish(step, lane);
                step.skipped = true;
                // A step that an accepted change skips is recorded late, so its position among the records means
                // nothing.
                step.displaced |= missing.is_none();
            }
            Record::AttemptFailed { failure: StepFailure { step, error }, then, expired } => {
                self.log(step, HistoryEventKind::Failed(Box::new(error.clone())));
                self.recoveries = 0;
                let details = self.steps.entry(step).details_mut();
                details.failures += 1;
                details.failures_ever += 1;
                details.failure = Some((error.clone(), *then));
                details.questions.retain(|id| !expired.iter().flatten().any(|expired| expired == id));
            }
            Record::Noted { step, lane, name, value, is_failure } => {
                let (name, value) = (name.clone(), value.clone());
                let entry = if *is_failure == Some(true) { self.steps.entry(step) } else { self.advance(step, lane) };
                let details = entry.details_mut();
                details.notes.insert(name.clone(), value.clone());
                let attempt = details.failures + 1;
                self.checkpoints.push(Checkpoint { step: step.clone(), name, at, attempt, value });
            }
            Record::Decided { step, lane, choice } => self.decide(step, lane, choice),
            Record::Undone { step } => {
                if let Some(index) = self.undo.iter().rposition(|undo| undo.step == *step) {
                    self.undo.remove(index);
                }
                self.recoveries = 0;
                self.log(step, HistoryEventKind::Undone);
            }

            Record::Forked { step, lane, lanes } => {
                let count = self.branches.fork(step, lane.as_ref(), lanes)?;
                self.advance(step, lane).details_mut().lanes = Some(count as u32);
            }
            Record::Abandoned { step, index, error } => {
                self.branches.abandon(step, *index, error);
                self.steps.entry(step).details_mut().abandoned.insert(*index);
            }
            Record::Joined { step, lane, join } => {
                let result = self.branches.join(step, lane.as_ref(), join)?;
                if let Join::Collect { output_key, .. } = join {
                    let writes = output_key.iter().map(|key| (key.clone(), result.clone())).collect();
                    self.log(step, HistoryEventKind::Completed { result, writes });
                }
                self.finish(step, lane);
            }

            Record::Asked { step, lane, question, writes } => {
                self.branches.write(lane.as_ref(), writes)?;
                if question.asked_as.is_none() || !self.steps.get(step).details().awaited.contains(&question.id) {
                    self.withdraw_questions(step);
                    self.steps.entry(step).details_mut().awaited = vec![question.id.clone()];
                }
                let asked = &mut self.advance(step, lane).details_mut().questions;
                asked.retain(|id| *id != question.id);
                asked.push(question.id.clone());
                self.questions.ask(step, question, at);
                self.log(
                    step,
                    HistoryEventKind::Asked { question: question.id.clone(), prompt: question.prompt.clone() },
                );
            }
            Record::Answered { question, value, by } => {
                let kind = HistoryEventKind::Answered { value: Stored::Whole(value.clone()), by: by.clone() };
                self.resolve(question, Resolution::Answered(value.clone()), kind)?;
                self.carried.retain(|carried| carried.question.id != *question);
                self.wake_at = Some(0);
            }
            Record::Rejected { question, reason } => {
                let kind = HistoryEventKind::Rejected { reason: reason.clone() };
                self.resolve(question, Resolution::Open, kind)?.rejected = Some(reason.clone());
            }
            Record::Expired { question } => {
                self.resolve(question, Resolution::Expired, HistoryEventKind::Expired)?;
            }

            Record::Waiting { step, lane, wait } => {
                if let Some(event) = &wait.event {
                    *self.events.awaited.entry(event.clone()).or_default() += 1;
                }
                if let Some(Awaited { open, withdrawn }) = &wait.questions {
                    withdrawn.iter().for_each(|id| self.questions.withdraw_if_open(id));
                    self.steps.entry(step).details_mut().awaited.clone_from(open);
                }
                self.advance(step, lane).details_mut().wait = Some(wait.clone());
            }
            Record::Sent { event, value, key } => {
                self.events.queues.entry(event.clone()).or_default().push_back((value.clone(), at));
                self.events.keys.extend(key.clone().map(|key| (event.clone(), key)));
                if self.events.awaited.get(event).is_some_and(|steps| *steps > 0) {
                    self.wake_at = Some(0);
                }
            }
            Record::Received { event } => drop(self.events.queues.get_mut(event).and_then(VecDeque::pop_front)),

            Record::Planned { step, lane, memo, picks, writes } => {
                self.branches.write(lane.as_ref(), writes)?;
                self.branches.take_result(lane.as_ref())?;
                self.begin_round(step, lane, Round { memo: memo.clone(), picks: picks.clone(), results: Vec::new() });
            }
            Record::Returned { step, lane } => {
                let result = self.branches.take_result(lane.as_ref())?;
                let round = self.advance(step, lane).details_mut().rounds.last_mut();
                let round = round.filter(|round| round.results.len() < round.picks.len());
                Arc::make_mut(round.ok_or_else(|| Inconsistent(format!("{step:?} has picked nothing")))?)
                    .results
                    .push(result);
            }
            Record::Branched { origin, lane, writes, answers } => {
                self.branches.write(lane.as_ref(), writes)?;
                (self.origin, self.carried) = (Some(origin.clone()), answers.clone());
            }
            Record::Used { step, tokens, .. } => {
                self.tokens.add(*tokens);
                self.steps.entry(step).details_mut().unlogged.get_or_insert_default().add(*tokens);
            }
        }
        if self.is_owned_by(writer) {
            self.owner_seen_at = at;
        }
        Ok(())
    }

    fn log(&mut self, step: &Name, kind: HistoryEventKind) {
        let details = self.steps.get(step).details();
        let (attempt, tokens) = (details.failures + 1, details.unlogged);
        if tokens.is_some() {
            self.steps.entry(step).details_mut().unlogged = None;
        }
        self.history.push(HistoryEvent { step: step.clone(), at: self.updated_at, attempt, kind, tokens });
    }

    fn begin_round(&mut self, step: &Name, lane: &Option<Lane>, round: Round) {
        let details = self.steps.get(step).details();
        let number = details.rounds.len() as u32;
        if !round.picks.is_empty() || details.unlogged.is_some() {
            let picks: Vec<_> = round.picks.iter().map(|pick| &*pick.step).collect();
            self.log(step, HistoryEventKind::Chose(picks.join(", ").into()));
        }
        self.finish(&step.indexed(&[number]), lane);
        self.advance(step, lane).details_mut().rounds.push(Arc::new(round));
    }

    fn advance(&mut self, step: &Name, lane: &Option<Lane>) -> &mut Step {
        self.recoveries = 0;
        self.steps.advance(step, lane, self.records)
    }

    fn finish(&mut self, step: &Name, lane: &Option<Lane>) -> &mut Step {
        self.withdraw_questions(step);
        let event = self.steps.get(step).details().wait.as_ref().and_then(|wait| wait.event.as_ref());
        if let Some(steps) = event.and_then(|event| self.events.awaited.get_mut(event)) {
            *steps = steps.saturating_sub(1);
        }
        let step = self.advance(step, lane);
        step.finished = true;
        step
    }

    fn withdraw_questions(&mut self, step: &Name) {
        self.steps.get(step).details().questions.iter().for_each(|id| self.questions.withdraw_if_open(id));
    }

    fn decide(&mut self, id: &Name, lane: &Option<Lane>, choice: &Choice) {
        let step = self.advance(id, lane);
        step.details_mut().choice = Some(choice.clone());
        match choice {
            Choice::Arm(arm) => self.log(id, HistoryEventKind::Chose(arm.clone())),
            Choice::Continue { pass, .. } => step.details_mut().pass = *pass,
            Choice::Exit { .. } => step.finished = true,
        }
    }

    fn resolve(
        &mut self,
        id: &Name,
        resolution: Resolution,
        kind: HistoryEventKind,
    ) -> Result<&mut Asked, Inconsistent> {
        if let Some(step) = self.questions.get(id).map(|asked| asked.step.clone()) {
            self.log(&step, kind);
        }
        self.questions.resolve(id, resolution).ok_or_else(|| Inconsistent(format!("{id:?} was never asked")))
    }

    /// Gives failed steps their attempts back, and makes those that timed out wait again.
    fn reset_failures(&mut self) {
        (self.undo_failure, self.recoveries) = (None, 0);
        if !self.is_unwinding() {
            self.failure = None;
        }
        for step in self.steps.iter_mut().filter(|step| step.has_stopped()) {
            let details = step.details_mut();
            (details.failures, details.failure, details.wait) = (0, None, None);
            let is_expired_human_step =
                |asked: &Asked| asked.resolution == Resolution::Expired && asked.question.asked_as.is_none();
            for ids in [&mut details.questions, &mut details.awaited] {
                ids.retain(|id| !self.questions.get(id).is_some_and(is_expired_human_step));
            }
        }
    }

    fn accept(&mut self, accepted: &Accepted) -> Result<(), Inconsistent> {
        let Accepted { moved, removed, replaced, unforked, opaque } = accepted;
        unforked.iter().try_for_each(|fork| self.branches.unfork(fork))?;
        moved.iter().chain(removed).for_each(|step| self.steps.entry(step).displaced = true);
        removed.iter().chain(replaced).for_each(|step| self.withdraw_questions(step));
        replaced.iter().for_each(|step| self.steps.forget(step));
        self.opaque.extend(opaque.iter().cloned());
        self.log(&Name::default(), HistoryEventKind::ChangesAccepted);
        Ok(())
    }
}
