//! The fold: what each record does to a run's state. It needs none of the workflow's code.

use std::{collections::HashSet, sync::Arc};

use super::{outline::has_undoable_race, *};

fn never_asked(id: &Name) -> Inconsistent {
    Inconsistent(format!("{id:?} was never asked"))
}

impl State {
    pub fn apply_entry(&mut self, entry: &Entry) -> Result<(), Inconsistent> {
        entry.records.iter().try_for_each(|record| self.apply(record, entry.at, entry.writer))
    }

    pub fn apply(&mut self, record: &Record, at: Millis, writer: u64) -> Result<(), Inconsistent> {
        self.records += u64::from(*record != Record::Heartbeat);
        self.updated_at = at;
        let result = if self.detail == Detail::Overview { None } else { self.apply_to_scopes(record)? };
        match record {
            Record::Started(_) => return Err(Inconsistent("it starts the run again".into())),
            Record::Claimed { process, lease, retry } => {
                let was_stopped = self.was_claimed && !self.waiting && self.failure.is_none();
                // The steps that an interruption left half done may have been held back since.
                let is_still_interrupted = self.was_interrupted && !self.limited.is_empty();
                self.was_interrupted = self.owner.is_some() || was_stopped || is_still_interrupted;
                (self.was_claimed, self.limited) = (true, Vec::new());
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
            Record::Completed { .. } => {
                (self.completed, self.owner, self.output) = (true, None, result);
                self.stop_waiting();
            }
            Record::Failed { failure, .. } if self.is_unwinding() => {
                (self.undo_failure, self.owner) = (Some(failure.clone()), None);
            }
            Record::Failed { failure, unwind } => {
                (self.failure, self.unwinds_after_failure) = (Some(failure.clone()), *unwind);
                if *unwind {
                    self.recoveries = 0;
                    self.stop_waiting();
                } else {
                    self.owner = None;
                }
            }
            Record::Cancelled => {
                (self.cancelled, self.wake_at, self.recoveries) = (true, Some(0), 0);
                (self.cancellation.at, self.ending) = (at, self.ending + 1);
                self.stop_waiting();
            }
            Record::CancelledBy { by, reason } => {
                (self.cancellation.by, self.cancellation.reason) = (by.clone(), reason.clone());
            }
            Record::Limited { gates } => (self.limited, self.was_limited, self.wake_at) = (gates.clone(), true, None),
            Record::RateCounted => self.is_rate_counted = true,
            Record::Published { .. } => {}
            Record::Replanned { .. } if self.detail < Detail::Whole => {
                return Err(Inconsistent("it changes the plan, which takes all that came before".into()));
            }
            Record::Replanned { outline, version, accepted } => {
                self.branches.unmark_all();
                self.version.clone_from(version);
                self.outline = outline.clone().into();
                let undoable: HashSet<&str> =
                    outline.iter().filter(|node| node.undoable == Some(true)).map(|node| &**node.identity()).collect();
                (self.has_undoable_steps, self.has_undoable_race) = (!undoable.is_empty(), has_undoable_race(outline));
                self.undo.retain(|step| undoable.contains(step.split_indices().0));
                if let Some(accepted) = accepted {
                    self.accept(accepted)?;
                }
            }

            Record::Done { step, lane, writes, undoable, is_declined, took, .. } => {
                let scope = self.branches.scope(lane.as_ref());
                let writes = writes.iter().map(|write| (write.key.clone(), scope.get(&write.key).cloned())).collect();
                if *undoable {
                    self.undo.push(Undo { step: step.clone(), result: result.clone(), scope });
                }
                let not_done = is_declined.map(|_| match self.questions_of(step).any(Asked::declines_a_call) {
                    true => NotDone::Declined,
                    false => NotDone::ToolError,
                });
                self.log_call(step, HistoryEventKind::Completed { result, writes, not_done }, *took);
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
            Record::AttemptFailed { failure: StepFailure { step, error }, then, expired, took } => {
                self.log_call(step, HistoryEventKind::Failed(Box::new(error.clone())), *took);
                self.recoveries = 0;
                self.children.fail(step);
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
                let place = details.notes.get(&name).map_or(details.notes.size(), |(place, _)| *place);
                details.notes.insert_mut(name.clone(), (place, value.clone()));
                let attempt = details.failures + 1;
                self.checkpoints.push(Checkpoint { step: step.clone(), name, at, attempt, value });
            }
            Record::Decided { step, lane, choice } => self.decide(step, lane, choice),
            Record::Undone { step } => {
                self.undo.remove(step);
                self.recoveries = 0;
                self.log(step, HistoryEventKind::Undone);
            }

            Record::Forked { step, lane, .. } | Record::Returned { step, lane } => drop(self.advance(step, lane)),
            Record::Abandoned { step, index, .. } => {
                self.steps.entry(step).details_mut().abandoned.insert(*index);
            }
            Record::Joined { step, lane, join } => {
                if let Join::Collect { output_key, .. } = join {
                    let writes = output_key.iter().map(|key| (key.clone(), result.clone())).collect();
                    self.log(step, HistoryEventKind::Completed { result, writes, not_done: None });
                }
                self.finish(step, lane);
            }

            Record::Won { step, lane, label, dropped, .. } => {
                dropped.iter().for_each(|step| self.drop_step(step));
                self.advance(step, lane);
                self.log(step, HistoryEventKind::Chose(label.clone()));
            }

            Record::MeanwhileEnded { step, lane, dropped } => {
                dropped.iter().for_each(|step| self.drop_step(step));
                self.branches.discard(dropped.iter().chain([step]));
                self.advance(step, lane).details_mut().pass += 1;
            }

            Record::Spawned { step, lane, run_id, inputs } => {
                self.children.spawn(step, lane, run_id, inputs);
                self.spawned.push(run_id.clone());
                self.advance(step, lane);
            }
            Record::ChildStarted { step } => {
                self.children.change(step, |phase| phase.is_awaited().then_some(Phase::Started));
            }
            Record::ChildEnded { step, report } => self.receive_report(step, report),
            Record::ChildDropped { step } => self.children.drop_child(step),
            Record::Reported { ending } => self.reported = self.reported.max(*ending),

            Record::Asked { step, lane, question, .. } => {
                if question.asked_as.is_none() && self.steps.get(step).details().wait.is_some() {
                    self.steps.entry(step).details_mut().wait = None;
                }
                if question.asked_as.is_none() || !self.steps.get(step).details().awaited.contains(&question.id) {
                    self.withdraw_questions(step);
                    self.steps.entry(step).details_mut().awaited = vec![question.id.clone()];
                }
                let asked = &mut self.advance(step, lane).details_mut().questions;
                asked.retain(|id| *id != question.id);
                asked.push(question.id.clone());
                self.questions.ask(step, question, at);
                self.log(step, HistoryEventKind::Asked { prompt: question.prompt.clone() });
            }
            Record::Voted { question, value, by } => {
                let asked = self.questions.get_mut(question).ok_or_else(|| never_asked(question))?;
                asked.vote(Vote { by: by.clone(), value: value.clone(), at });
                let step = asked.step.clone();
                self.log(&step, HistoryEventKind::Voted { value: Stored::Whole(value.clone()), by: by.clone() });
            }
            Record::Answered { question, value, by, with, .. } => {
                let kind = HistoryEventKind::Answered { value: Stored::Whole(value.clone()), by: by.clone() };
                let asked = self.resolve(question, Resolution::Answered(value.clone()), kind)?;
                (asked.answered_at, asked.by) = (at, with.iter().flatten().chain(by).cloned().collect());
                if self.carried.iter().any(|carried| carried.question.id == *question) {
                    Arc::make_mut(&mut self.carried).retain(|carried| carried.question.id != *question);
                }
                self.wake_at = Some(0);
            }
            Record::Rejected { question, reason } => {
                let kind = HistoryEventKind::Rejected { reason: reason.clone() };
                let answer = self.questions.get(question).and_then(Asked::answer).cloned();
                let asked = self.resolve(question, Resolution::Open, kind)?;
                asked.rejected_answer = answer.map(|answer| (answer, std::mem::take(&mut asked.by)));
                (asked.rejected, asked.votes) = (Some(reason.clone()), Vec::new());
            }
            Record::Expired { question } => {
                self.resolve(question, Resolution::Expired, HistoryEventKind::Expired)?;
            }

            Record::Waiting { step, lane, wait } => {
                if let Some(event) = &wait.event {
                    *self.events.awaited.get_or_default(event) += 1;
                }
                if let Some(Awaited { open, withdrawn }) = &wait.questions {
                    withdrawn.iter().for_each(|id| self.questions.withdraw_if_open(id));
                    self.steps.entry(step).details_mut().awaited.clone_from(open);
                }
                self.advance(step, lane).details_mut().wait = Some(wait.clone());
            }
            Record::Sent { event, value, key } => {
                self.events.send(event, value, key.as_deref(), at);
                if self.events.awaited.get(event).is_some_and(|steps| *steps > 0) {
                    self.wake_at = Some(0);
                }
            }
            Record::Received { event, lane } => {
                self.events.receive(event).iter().for_each(|taken| self.branches.note_taken(lane.as_ref(), taken));
            }

            Record::Planned { step, lane, memo, picks, is_parallel, pinned, took, .. } => {
                let scope = self.branches.scope(lane.as_ref());
                let pinned = pinned.iter().flatten().filter_map(|key| Some((key.clone(), scope.get(key)?.clone())));
                let (memo, picks, is_parallel) = (memo.clone(), picks.clone(), *is_parallel == Some(true));
                let round = Round {
                    memo,
                    picks,
                    results: Vec::new(),
                    is_parallel,
                    pinned: pinned.collect(),
                    conflicts: Vec::new(),
                };
                self.begin_round(step, lane, round, *took);
            }
            Record::Branched { origin, answers, .. } => {
                (self.origin, self.carried) = (Some(origin.clone()), answers.clone().into());
            }
            Record::Used { step, model, tokens } => self.count_tokens(step, &model.as_str().into(), *tokens),
        }
        if self.is_owned_by(writer) {
            self.owner_seen_at = at;
        }
        Ok(())
    }

    /// Applies the part of a record that an overview leaves out. Returns the result of the step or run that it ends.
    fn apply_to_scopes(&mut self, record: &Record) -> Result<Option<Stored>, Inconsistent> {
        let Self { branches, steps, events, questions, .. } = self;
        match record {
            Record::Completed { output_key } => {
                let scope = branches.scope(None);
                return Ok(output_key.as_ref().map_or(branches.last_result(), |key| scope.get(key)).cloned());
            }
            Record::Done { step, lane, writes, result, is_declined, .. } => {
                branches.write(lane.as_ref(), writes)?;
                let asked = steps.get(step).details().questions.iter().filter_map(|id| questions.get(id));
                let changed_arguments = asked.rev().find_map(Asked::changed_arguments);
                let details = LastResult { value: None, is_declined: *is_declined == Some(true), changed_arguments };
                return result.as_ref().map(|result| branches.set_result(lane.as_ref(), result, details)).transpose();
            }
            Record::Joined { step, lane, join } => return branches.join(step, lane.as_ref(), join),
            Record::Forked { step, lane, lanes } => {
                let details = steps.entry(step).details_mut();
                details.lanes = Some(branches.fork(step, lane.as_ref(), lanes, details.rounds_ever > 0)? as u32);
            }
            Record::Abandoned { step, index, error } => branches.abandon(step, *index, error),
            Record::Won { step, winner, writes, dropped, .. } => {
                branches.win(step, winner, dropped)?.into_iter().for_each(|event| events.put_back(event));
                branches.write(Some(&Lane { fork: step.clone(), name: winner.clone() }), writes)?;
            }
            Record::Asked { lane, writes, .. } => branches.write(lane.as_ref(), writes)?,
            Record::Branched { lane, writes, rebased, .. } => {
                branches.write(lane.as_ref(), writes)?;
                rebased.iter().for_each(|fork| branches.rebase(fork));
            }
            Record::Planned { lane, writes, .. } => {
                branches.write(lane.as_ref(), writes)?;
                branches.take_result(lane.as_ref())?;
            }
            Record::Returned { step, lane } => {
                let details = steps.entry(step).details_mut();
                let round = details.rounds_ever.checked_sub(1).and_then(|last| details.rounds.get_mut(&last));
                let round = round.filter(|round| round.results.len() < round.picks.len());
                let round = round.ok_or_else(|| Inconsistent(format!("{step:?} has picked nothing")))?;
                if round.is_parallel {
                    (round.results, round.conflicts) = branches.gather(step, lane.as_ref())?;
                } else {
                    round.results.push(branches.take_result(lane.as_ref())?);
                }
            }
            _ => {}
        }
        Ok(None)
    }

    fn log(&mut self, step: &Name, kind: HistoryEventKind) {
        self.log_call(step, kind, None);
    }

    fn log_call(&mut self, step: &Name, kind: HistoryEventKind, took: Option<Millis>) {
        let details = self.steps.get(step).details();
        let (attempt, tokens) = (details.failures + 1, details.unlogged);
        if tokens.is_some() {
            self.steps.entry(step).details_mut().unlogged = None;
        }
        self.history.push(HistoryEvent { step: step.clone(), at: self.updated_at, attempt, kind, tokens, took });
    }

    fn count_tokens(&mut self, step: &Name, model: &Name, tokens: Tokens) {
        self.tokens.add(tokens);
        self.tokens_by_model.get_or_default(model).add(tokens);
        self.steps.entry(step).details_mut().unlogged.get_or_insert_default().add(tokens);
    }

    fn receive_report(&mut self, step: &Name, report: &Report) {
        let Some(tokens) = self.children.receive(step, report) else { return };
        tokens.iter().for_each(|(model, tokens)| self.count_tokens(step, model, *tokens));
        if let Some(link) = self.children.get(step) {
            self.branches.unmark_items_around(link.lane.as_ref());
            let delay = self.children.wake_delay();
            let due = if delay == 0 { 0 } else { self.updated_at + delay };
            self.wake_at = Some(self.wake_at.map_or(due, |at| at.min(due)));
        }
    }

    /// Gives up all that the run waits for, because it will not go forward again.
    fn stop_waiting(&mut self) {
        self.questions.withdraw_all();
        self.children.give_up_all();
        self.limited.clear();
    }

    /// Gives up all that a step waits for, because its lane has lost a race or its `meanwhile` has ended.
    fn drop_step(&mut self, step: &Name) {
        self.withdraw_questions(step);
        self.stop_awaiting_event(step);
        self.children.give_up(step);
        let details = self.steps.entry(step).details_mut();
        (details.wait, details.failure, details.awaited) = (None, None, Vec::new());
    }

    fn stop_awaiting_event(&mut self, step: &Name) {
        let event = self.steps.get(step).details().wait.as_ref().and_then(|wait| wait.event.as_ref());
        if let Some(steps) = event.and_then(|event| self.events.awaited.get_mut(event)) {
            *steps = steps.saturating_sub(1);
        }
    }

    fn begin_round(&mut self, step: &Name, lane: &Option<Lane>, round: Round, took: Option<Millis>) {
        let details = self.steps.get(step).details();
        let number = details.rounds_ever;
        if !round.picks.is_empty() || details.unlogged.is_some() {
            let picks: Vec<_> = round.picks.iter().map(|pick| &*pick.step).collect();
            self.log_call(step, HistoryEventKind::Chose(picks.join(", ").into()), took);
        }
        self.finish(&step.indexed(&[number]), lane);
        let details = self.advance(step, lane).details_mut();
        details.rounds.insert_mut(number, round);
        details.rounds_ever += 1;
    }

    fn advance(&mut self, step: &Name, lane: &Option<Lane>) -> &mut Step {
        self.recoveries = 0;
        self.branches.unmark_items_around(lane.as_ref());
        self.steps.advance(step, lane, self.records)
    }

    fn finish(&mut self, step: &Name, lane: &Option<Lane>) -> &mut Step {
        self.withdraw_questions(step);
        self.stop_awaiting_event(step);
        self.children.remove(step);
        let step = self.advance(step, lane);
        step.finished = true;
        if !step.details().notes.is_empty() {
            step.details_mut().notes = Notes::default();
        }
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
            self.branches.unmark_items_around(self.steps.get(&step).lane.as_ref());
            self.log(&step, kind);
        }
        self.questions.resolve(id, resolution).ok_or_else(|| never_asked(id))
    }

    /// Gives failed steps their attempts back, and makes those that timed out wait again.
    fn reset_failures(&mut self) {
        (self.undo_failure, self.recoveries, self.ending) = (None, 0, self.ending + 1);
        self.branches.unmark_all();
        if !self.is_unwinding() {
            self.failure = None;
            self.children.retry_failed();
        }
        for (id, _) in self.steps.clone().iter().filter(|(_, step)| step.has_stopped()) {
            let details = self.steps.entry(id).details_mut();
            (details.failures, details.failure, details.wait) = (0, None, None);
            details.forgiven = details.abandoned.len() as u32;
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
        removed.iter().chain(replaced).for_each(|step| self.children.give_up(step));
        replaced.iter().for_each(|step| self.steps.forget(step));
        self.opaque.extend(opaque.iter().cloned());
        self.log(&Name::default(), HistoryEventKind::ChangesAccepted);
        Ok(())
    }
}
