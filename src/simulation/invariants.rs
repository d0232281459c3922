//! Checks each entry against the promises as it becomes durable. It does not use the fold.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    code::{DEFAULT, Datum},
    program::Program,
    reference::Ending,
};
use crate::journal::{
    AfterFailure, Change, ChildOutcome, Choice, Entry, Lanes, Millis, Name, Record, ValueSource, Write,
};

macro_rules! ensure {
    ($holds:expr, $($message:tt)+) => {
        if $holds {} else { return Err(format!($($message)+)) }
    };
}
pub(super) use ensure;

/// Something that may be recorded only once.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fact {
    Finished(String),
    Chose(String),
    Continued(String, u32, Option<Name>),
    Failed(String, u32),
    Noted(String),
    Undone(String),
    Sent(String),
    Spawned(String),
    /// The question of this pass of a `meanwhile` has closed.
    PassClosed(String),
    Unwinding,
}

pub struct Question {
    pub step: String,
    pub deadline: Option<Millis>,
    /// Every answer that was recorded, rejected ones too.
    pub answers: Vec<Datum>,
    pub quorum: u32,
    /// Each person's latest answer since the question opened.
    votes: BTreeMap<String, Datum>,
}

/// How far a planner has come.
#[derive(Clone, Copy, Default)]
pub struct Rounds {
    decided: u32,
    pub picked: u32,
    /// Whether the latest round's picks run at once.
    pub is_parallel: bool,
    pub returned: u32,
}

#[derive(Default)]
pub struct InvariantChecker {
    pub owner: Option<u64>,
    /// Each recorded fact, with the number of the entry that holds it.
    pub facts: BTreeMap<Fact, u64>,
    pub results: BTreeMap<String, Datum>,
    pub failures: BTreeMap<String, u32>,
    pub rounds: BTreeMap<String, Rounds>,
    pub questions: BTreeMap<Name, Question>,
    pub endings: BTreeMap<String, Ending>,
    /// The event that each step waits for, and its deadline.
    pub awaited: BTreeMap<String, (Name, Option<Millis>)>,
    pub undoable: BTreeSet<String>,
    /// The steps that remain to be undone, oldest first.
    pub to_undo: Vec<String>,
    pub covered: BTreeSet<&'static str>,
    /// The first step of the branch that has won each race, and the steps that were dropped for those.
    pub winners: BTreeMap<String, String>,
    pub dropped: BTreeSet<String>,
    /// Each pass of a `meanwhile`, as its step's id with one more index, and whether it has ended.
    pub passes: BTreeMap<String, bool>,
    /// The steps whose children are known to exist.
    pub started_children: BTreeSet<String>,
    /// The owners that have recorded more than their claims. A worker whose claim was stored unbeknown to it, and was
    /// then replaced, goes on trying like any other.
    active_owners: BTreeSet<u64>,
    /// The events in each queue, in the order in which they were sent, each with the step that has taken it.
    events: BTreeMap<Name, Vec<(Datum, Option<String>)>>,
    /// The latest finished `wait_for`, and the value that it took.
    taken: Option<(String, Datum)>,
}

fn is_in_pass(step: &str, pass: &str) -> bool {
    let split = |id: &str| id.split_once('[').map(|(name, indices)| (format!("{name}/"), indices.to_owned()));
    split(step)
        .zip(split(pass))
        .is_some_and(|(step, pass)| step.0 != pass.0 && step.0.starts_with(&pass.0) && step.1.starts_with(&pass.1))
}

impl InvariantChecker {
    pub fn has_lost(&self, program: &Program, step: &str) -> bool {
        self.winners.iter().any(|(race, winner)| program.has_lost(step, race, winner))
            || self.passes_around(step).any(|pass| self.passes[pass])
    }

    pub fn passes_around(&self, step: &str) -> impl Iterator<Item = &String> {
        self.passes.keys().filter(move |pass| is_in_pass(step, pass))
    }

    fn open_pass(&self, step: &str) -> Option<String> {
        let is_own = |pass: &String| pass.rsplit_once('[').is_some_and(|(asking, _)| asking == step);
        self.passes.iter().find(|(pass, has_ended)| is_own(pass) && !**has_ended).map(|(pass, _)| pass.clone())
    }

    /// Counts an answer, and checks that it closes its question exactly if it completes the quorum.
    fn count(
        &mut self,
        question: &Name,
        value: Datum,
        by: Option<&String>,
        closes: bool,
        at: Millis,
    ) -> Result<String, String> {
        let Question { step, deadline, answers, quorum, votes } =
            self.questions.get_mut(question).ok_or("nobody asked")?;
        ensure!(deadline.is_none_or(|deadline| at < deadline), "{question} took a late answer");
        ensure!(!self.endings.contains_key(step), "{question} took an answer after it had closed");
        answers.push(value.clone());
        votes.insert(by.cloned().unwrap_or_default(), value.clone());
        let agreeing = votes.values().filter(|vote| **vote == value).count();
        ensure!((agreeing >= *quorum as usize) == closes, "{agreeing} people agree on {question}; closed: {closes}");
        self.covered.extend((closes && *quorum > 1).then_some("quorum"));
        Ok(step.clone())
    }

    /// Whether the step is the newest to be undone, in the run or among the losers of a race.
    pub fn may_undo(&self, program: &Program, step: &str) -> bool {
        let is_newest =
            |counts: &dyn Fn(&&String) -> bool| self.to_undo.iter().rfind(counts).is_some_and(|it| it == step);
        (self.facts.contains_key(&Fact::Unwinding) && is_newest(&|_| true))
            || self.winners.iter().any(|(race, winner)| is_newest(&|id| program.has_lost(id, race, winner)))
    }

    pub fn observe(&mut self, program: &Program, entry: &Entry, seq: u64) -> Result<(), String> {
        for record in &entry.records {
            self.check_writer(record, entry.writer)?;
            if record.writes().iter().any(|write| matches!(write.change, Change::Patch(_))) {
                self.covered.insert(match record {
                    Record::Planned { .. } => "patch in a round",
                    Record::Done { lane: Some(_), .. } => "patch in a lane",
                    _ => "patch",
                });
            }
            if let Some(fact) = self.note(program, record, entry.at)?
                && let Some(first) = self.facts.insert(fact.clone(), seq)
            {
                return Err(format!("{fact:?} is recorded twice, in entries {first} and {seq}"));
            }
        }
        ensure!(self.taken.is_none(), "a step took {:?}, and left the event in its queue", self.taken);
        Ok(())
    }

    fn check_writer(&mut self, record: &Record, writer: u64) -> Result<(), String> {
        let is_outsider = self.owner != Some(writer) && !self.active_owners.contains(&writer);
        match record {
            Record::Started(_) | Record::Answered { .. } | Record::Sent { .. } | Record::Cancelled => {}
            Record::Voted { .. }
            | Record::CancelledBy { .. }
            | Record::ChildEnded { .. }
            | Record::ChildDropped { .. }
            | Record::Reported { .. } => {}
            // A worker puts a run behind a gate without claiming it.
            Record::Limited { .. } | Record::Released { waiting: false, .. } if is_outsider => {
                self.covered.insert("run behind a gate");
            }
            // A worker appends a heartbeat before it takes a run over.
            Record::Heartbeat if is_outsider => self.covered.extend(["last chance"]),
            Record::Claimed { .. } => {
                self.covered.extend(self.owner.replace(writer).map(|_| "takeover"));
            }
            _ => {
                ensure!(self.owner == Some(writer), "an owner that was replaced recorded {record:?}");
                self.active_owners.insert(writer);
            }
        }
        Ok(())
    }

    fn note(&mut self, program: &Program, record: &Record, at: Millis) -> Result<Option<Fact>, String> {
        let is_unwinding = self.facts.contains_key(&Fact::Unwinding);
        match record {
            Record::Released { .. } | Record::Completed { .. } | Record::Failed { unwind: false, .. } => {
                self.owner = None
            }
            Record::Cancelled | Record::Failed { .. } => return Ok(Some(Fact::Unwinding)),
            Record::Done { step, writes, result, undoable, .. } => {
                ensure!(*undoable || !is_unwinding, "{step} went forward in a run that was being undone");
                ensure!(*undoable || !self.has_lost(program, step), "{step} went forward after it had lost");
                ensure!(self.open_pass(step).is_none(), "{step} finished before its meanwhile had ended");
                self.finish(step, writes, result, at)?;
                if *undoable {
                    self.undoable.insert(step.to_string());
                    self.to_undo.push(step.to_string());
                }
                return Ok(Some(Fact::Finished(step.to_string())));
            }
            Record::Joined { step, .. } if self.winners.contains_key(&**step) => {
                let left = self.to_undo.iter().find(|id| program.has_lost(id, step, &self.winners[&**step]));
                ensure!(left.is_none(), "the race {step} ended before {left:?} was undone");
                return Ok(Some(Fact::Finished(step.to_string())));
            }
            Record::Won { step, winner, dropped, .. } => {
                ensure!(
                    !is_unwinding && !self.has_lost(program, step),
                    "{step} was decided after it had been given up"
                );
                let has_lost = |id: &str| program.has_lost(id, step, winner);
                self.awaited.retain(|id, _| !has_lost(id));
                for (_, taker) in self.events.values_mut().flatten() {
                    self.covered.extend(taker.take_if(|id| has_lost(id)).map(|_| "returned event"));
                }
                self.dropped.extend(dropped.iter().map(Name::to_string));
                self.winners.insert(step.to_string(), winner.to_string());
                return Ok(Some(Fact::Chose(step.to_string())));
            }
            Record::Forked { step, lanes: Lanes::Meanwhile(_), .. } => {
                ensure!(self.open_pass(step).is_none(), "{step} began a pass of its meanwhile during another");
                let pass = (0..).map(|pass| format!("{step}[{pass}]")).find(|pass| !self.passes.contains_key(pass));
                self.covered.insert(if self.passes.contains_key(&format!("{step}[0]")) {
                    "later pass"
                } else {
                    "meanwhile"
                });
                self.passes.extend(pass.map(|pass| (pass, false)));
            }
            Record::MeanwhileEnded { step, dropped, .. } => {
                let pass = self.open_pass(step).ok_or("a meanwhile ended that was not under way")?;
                ensure!(self.endings.contains_key(&**step), "the meanwhile of {step} ended while it was asking");
                self.awaited.retain(|id, _| !is_in_pass(id, &pass));
                self.covered.extend((!dropped.is_empty()).then_some("stopped meanwhile"));
                self.dropped.extend(dropped.iter().map(Name::to_string));
                self.passes.insert(pass, true);
            }
            Record::Spawned { step, .. } => return Ok(Some(Fact::Spawned(step.to_string()))),
            Record::ChildStarted { step } => drop(self.started_children.insert(step.to_string())),
            Record::ChildEnded { step, report } => {
                let ending = match &report.outcome {
                    ChildOutcome::Completed(output) => Ending::Given(Datum::of(output)),
                    ChildOutcome::Failed(error) => {
                        self.covered.insert(if error.message.contains("was cancelled") {
                            "cancelled child"
                        } else {
                            "failed child"
                        });
                        Ending::TimedOut
                    }
                };
                let earlier = self.endings.insert(step.to_string(), ending.clone());
                ensure!(earlier.is_none_or(|earlier| earlier == ending), "the child of {step} ended in two ways");
            }
            Record::Skipped { step, .. }
            | Record::Joined { step, .. }
            | Record::Decided { step, choice: Choice::Exit { .. }, .. } => {
                return Ok(Some(Fact::Finished(step.to_string())));
            }
            Record::Decided { step, choice: Choice::Arm(_), .. } => return Ok(Some(Fact::Chose(step.to_string()))),
            Record::Decided { step, choice: Choice::Continue { pass, after }, .. } => {
                return Ok(Some(Fact::Continued(step.to_string(), *pass, after.clone())));
            }
            Record::Planned { step, picks, is_parallel, .. } => {
                let rounds = self.rounds.entry(step.to_string()).or_default();
                ensure!(rounds.returned == rounds.picked, "{step} began a round before its picks had returned");
                ensure!(!is_unwinding, "{step} began a round in a run that was being undone");
                rounds.is_parallel = is_parallel.is_some();
                let decision = format!("{step}[{}]", rounds.decided);
                (rounds.decided, rounds.picked) = (rounds.decided + 1, rounds.picked + picks.len() as u32);
                return Ok(Some(Fact::Finished(decision)));
            }
            Record::Returned { step, .. } => {
                let rounds = self.rounds.entry(step.to_string()).or_default();
                ensure!(rounds.returned < rounds.picked, "more returned to {step} than it had picked");
                rounds.returned = if rounds.is_parallel { rounds.picked } else { rounds.returned + 1 };
                self.covered.extend(rounds.is_parallel.then_some("parallel round"));
            }
            Record::AttemptFailed { failure, then, .. } => {
                let step = failure.step.to_string();
                self.covered.extend(matches!(then, AfterFailure::Retry(_)).then_some("retry"));
                if let Some((_, until)) = self.awaited.remove(&step) {
                    self.time_out(&step, until, at)?;
                }
                let count = self.failures.entry(step.clone()).or_default();
                *count += 1;
                // The host's errors say which attempt they ended.
                return Ok(Some(Fact::Failed(step, failure.error.message.parse().unwrap_or(*count))));
            }
            Record::Noted { step, .. } => return Ok(Some(Fact::Noted(step.to_string()))),
            Record::Undone { step } => {
                ensure!(self.may_undo(program, step), "{step} was undone out of its turn among {:?}", self.to_undo);
                self.to_undo.retain(|id| *id != **step);
                self.covered.extend((!is_unwinding).then_some("undone loser"));
                return Ok(Some(Fact::Undone(step.to_string())));
            }
            Record::Abandoned { .. } => self.covered.extend(["collected failure"]),
            Record::Asked { step, question, .. } => {
                ensure!(!self.endings.contains_key(&**step), "{step} asked again after its wait had ended");
                let answers = self.questions.remove(&question.id).map(|old| old.answers).unwrap_or_default();
                let (deadline, quorum) = (question.deadline, question.quorum());
                let asked = Question { step: step.to_string(), deadline, answers, quorum, votes: BTreeMap::new() };
                self.questions.insert(question.id.clone(), asked);
            }
            Record::Voted { question, value, by } => {
                drop(self.count(question, Datum::of(value), Some(by), false, at)?)
            }
            Record::Answered { question, value, by, .. } => {
                let step = self.count(question, Datum::of(value), by.as_ref(), true, at)?;
                ensure!(!self.has_lost(program, &step), "{question} took an answer after it had lost");
                self.end_wait(&step, Ending::Given(Datum::of(value)))?;
                return Ok(self.open_pass(&step).map(Fact::PassClosed));
            }
            Record::Rejected { question, .. } => drop(self.endings.remove(&self.questions[question].step)),
            Record::Expired { question } => {
                let Question { step, deadline, .. } = &self.questions[question];
                self.covered.insert("expiry");
                let step = step.clone();
                self.time_out(&step, *deadline, at)?;
                return Ok(self.open_pass(&step).map(Fact::PassClosed));
            }
            Record::Waiting { step, wait, .. } => {
                self.awaited.extend(wait.event.clone().map(|event| (step.to_string(), (event, wait.until))));
            }
            Record::Sent { event, value, key } => {
                self.events.entry(event.clone()).or_default().push((Datum::of(value), None));
                return Ok(key.clone().map(Fact::Sent));
            }
            Record::Received { event, .. } => {
                let oldest = self.events.get_mut(event).into_iter().flatten().find(|(_, taker)| taker.is_none());
                let (Some((oldest, taker)), Some((step, taken))) = (oldest, self.taken.take()) else {
                    return Err(format!("an event {event} was received that nobody sent, or nobody took"));
                };
                ensure!(*oldest == taken, "the oldest {event} is {oldest:?}; a step took {taken:?}");
                *taker = Some(step);
                self.covered.insert("event");
            }
            _ => {}
        }
        Ok(None)
    }

    fn finish(&mut self, step: &str, writes: &[Write], result: &Option<ValueSource>, at: Millis) -> Result<(), String> {
        let value = match result {
            Some(ValueSource::Value(value)) => Some(value),
            Some(ValueSource::Key(key)) => writes.iter().find_map(|write| match &write.change {
                Change::Set(value) if write.key == *key => Some(value),
                _ => None,
            }),
            None => None,
        };
        let value = value.map(Datum::of);
        self.results.extend(value.clone().map(|value| (step.to_owned(), value)));
        match (self.awaited.remove(step), value) {
            (None, _) => Ok(()),
            // Events are all different, so only a default can equal what the key held before.
            (Some((_, until)), None | Some(Datum::Int(DEFAULT))) => self.time_out(step, until, at),
            (Some(_), Some(value)) => {
                self.taken = Some((step.into(), value.clone()));
                self.end_wait(step, Ending::Given(value))
            }
        }
    }

    fn time_out(&mut self, step: &str, deadline: Option<Millis>, at: Millis) -> Result<(), String> {
        // The owner that records a default may have a slower clock than the one that saw the deadline pass.
        ensure!(deadline.is_some_and(|deadline| at + super::world::MOST_SKEW >= deadline), "{step} timed out early");
        self.end_wait(step, Ending::TimedOut)
    }

    fn end_wait(&mut self, step: &str, ending: Ending) -> Result<(), String> {
        let earlier = self.endings.insert(step.into(), ending.clone());
        ensure!(earlier.is_none(), "the wait of {step} ended twice: {earlier:?}, then {ending:?}");
        Ok(())
    }
}
