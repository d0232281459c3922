//! Answers calls as the Python driver does, and reports a call that should not have been made.

use std::{ops::Range, sync::Arc};

use async_trait::async_trait;

use super::{
    code::{self, DEFAULT, Datum, LOG, SUBSTITUTE, UNUSABLE, int},
    invariants::{Fact, ensure},
    run::Run,
    world::Process,
};
use crate::{
    engine::{AgentPolicy, Ask, Behaviour, CallKind, Fault, Plan, QuestionDraft, Reply},
    error::{Error, Result},
    journal::{Change, ErrorInfo, Form, Millis, Name, Resolution, Round, State, Write},
    runner::{ExecutionContext, Host, LifecycleEvent, SchemaMismatch, Task},
    value::{Blob, Value},
};

type Verdict = std::result::Result<(), String>;

#[async_trait]
impl Host for Process {
    fn call(&self, task: Task) {
        let (call, process) = (&task.call, self.clone());
        let run = self.run_of(&task);
        self.sim.trace(|| format!("{} calls {} {} {:?} #{}", self.name, run.id, call.step, call.kind, call.attempt));
        let seen: Vec<_> = match (&call.kind, &run.program().0[call.node].spec.behaviour) {
            (CallKind::Plan(rounds), _) => rounds.values().map(read_round).collect(),
            (_, Behaviour::Agent(_)) => call.argument.iter().map(Datum::of).collect(),
            _ => Vec::new(),
        };
        let digest = code::mix(code::digest(&call.step, &code::read(&call.scope)), &seen);
        let is_repeat = self.check_is_new(&task).and(self.sim.check_places(&task));
        // A predicate that is asked again answers otherwise.
        let reply = self.reply(&task, digest + i64::from(is_repeat.is_err()));
        self.sim.check(is_repeat.and(self.check_preconditions(&task)).and(self.note_call(&task, digest)));
        match (call.timeout.filter(|_| !run.program().0[call.node].races_its_timeout()), reply) {
            // A timed agent hangs or answers at once, so that a freeze cannot change its outcome.
            (Some(timeout), Reply::Failed { .. }) => {
                self.sim.cover("timeout");
                run.progress.lock().excuse_until(self.sim.now() + timeout);
            }
            (Some(_), reply) => self.reply_to(&task, reply),
            (None, reply) => self.sim.spawn(async move { drop(process.perform(&task, reply).await) }),
        }
    }

    // Like a thread, a revoked call runs on.
    fn revoke(&self, number: u64) {
        self.sim.note_end_of_call(number);
    }

    fn observe(&self, context: &Arc<ExecutionContext>, event: LifecycleEvent) {
        if let LifecycleEvent::Began = event {
            self.sim.run(&context.start.run_id).progress.lock().began(self, context.token);
            if let Some(parent) = &context.start.parent {
                let is_here =
                    self.sim.run(&parent.run_id).stored.lock().owner().is_some_and(|it| it.process == self.name);
                self.sim.notes.lock().covered.extend(
                    is_here.then_some("child in place").into_iter().chain((parent.depth > 1).then_some("grandchild")),
                );
            }
        } else if let LifecycleEvent::Ended(_) = event {
            self.sim.run(&context.start.run_id).progress.lock().ended(self);
        }
    }

    fn report(&self, id: Option<Name>, outcome: Result<State>) {
        self.sim.trace(|| format!("{} stops executing {id:?}: {:?}", self.name, outcome.as_ref().map(State::status)));
        id.iter().for_each(|id| self.sim.run(id).progress.lock().ended(self));
        match outcome {
            Err(Error::RunBusy(message)) if message.contains("took run") => self.sim.cover("fenced"),
            // A worker that scans the store reports a run whose loads fail while others succeed, and tries it again.
            Err(Error::Store(message)) if !self.sim.has_index && message.contains("cannot be loaded") => {}
            Ok(_) | Err(Error::RunBusy(_) | Error::Unavailable(_) | Error::Blocked(_) | Error::NoSuchRun(_)) => {}
            Err(error) => self.sim.check(Err(format!("an owner ended with {error:?}"))),
        }
    }

    async fn schema_mismatches(&self, _: &Plan, _: Vec<(Name, Blob)>, _: Vec<String>) -> Result<Vec<SchemaMismatch>> {
        Ok(Vec::new())
    }
}

fn done(result: i64) -> Reply {
    Reply::Done { result: int(result), writes: Vec::new() }
}

fn read_round(Round { memo, results, .. }: &Round) -> Datum {
    code::round(
        Datum::of(memo),
        results.iter().map(|result| result.value.as_ref().map(|value| Datum::of(&value.blob()))),
    )
}

fn draft(name: Option<Name>, has_quorum: bool) -> QuestionDraft {
    let form = has_quorum.then(|| Box::new(Form { quorum: Some(2), ..Form::default() }));
    QuestionDraft { name, prompt: String::new(), data: Vec::new(), schema: "{}".into(), answer_type: None, form }
}

impl Process {
    pub fn run_of(&self, task: &Task) -> &Run {
        self.sim.run(&task.context.start.run_id)
    }

    /// Spends time in the user's code, during which the run need not move.
    pub async fn compute(&self, task: &Task, millis: Range<Millis>) {
        let length = self.sim.pick(millis);
        self.run_of(task).progress.lock().excuse_until(self.sim.now() + length);
        self.spend(length..length + 1).await;
    }

    /// Whether the task's owner must have known the fact. An owner that has been replaced and cannot know it yet may
    /// make a call that was due when it last wrote.
    fn should_know(&self, task: &Task, fact: &Fact) -> bool {
        let checker = self.run_of(task).checker.lock();
        let is_owner = checker.owner == Some(task.context.token);
        checker.facts.get(fact).is_some_and(|seq| {
            *seq <= task.durable_seq || (is_owner && !matches!(fact, Fact::Unwinding | Fact::PassClosed(_)))
        })
    }

    fn check_is_new(&self, task: &Task) -> Verdict {
        let (call, id) = (&task.call, || task.call.step.to_string());
        let mut ends = vec![Fact::Finished(id()), Fact::Unwinding, Fact::Spawned(id())];
        let (run, winners) = (self.run_of(task), self.run_of(task).checker.lock().winners.clone());
        let lost = winners.into_iter().filter(|(race, winner)| run.program().has_lost(&call.step, race, winner));
        ends.extend(lost.map(|(race, _)| Fact::Chose(race)));
        if !matches!(call.kind, CallKind::Undo { .. }) {
            ends.extend(run.checker.lock().passes_around(&call.step).map(|pass| Fact::PassClosed(pass.clone())));
        }
        match &call.kind {
            CallKind::Run => ends.push(Fact::Failed(id(), call.attempt)),
            CallKind::Plan(_) => ends
                .extend([Fact::Failed(id(), call.attempt), Fact::Finished(call.step.without_last_index().to_string())]),
            CallKind::Choose => ends.push(Fact::Chose(id())),
            CallKind::Test { pass, after, ends_pass } => {
                ends.push(Fact::Continued(id(), pass + 1, None));
                ends.extend((!ends_pass).then(|| Fact::Continued(id(), *pass, after.clone())));
            }
            CallKind::Undo { step, .. } => {
                ends = vec![Fact::Undone(step.to_string()), Fact::Failed(id(), call.attempt)]
            }
            _ => {}
        }
        if matches!(call.kind, CallKind::Run | CallKind::Plan(_)) && call.notes.is_empty() {
            ends.push(Fact::Noted(id()));
        }
        match ends.iter().find(|fact| self.should_know(task, fact)) {
            Some(fact) => Err(format!("{} was called ({:?}) after {fact:?} was durable", call.step, call.kind)),
            None => Ok(()),
        }
    }

    /// Checks that what a call depends on was durable before it began.
    fn check_preconditions(&self, task: &Task) -> Verdict {
        let run = self.run_of(task);
        let (call, steps, checker) = (&task.call, &run.program().0, run.checker.lock());
        if let CallKind::Undo { step, result } = &call.kind {
            let is_newest = checker.may_undo(run.program(), step);
            ensure!(is_newest || checker.owner != Some(task.context.token), "{step} is undone out of order");
            let given = result.as_ref().map(|result| Datum::of(&result.blob()));
            let recorded = checker.results.get(&**step);
            ensure!(recorded.is_none() || recorded == given.as_ref(), "the undo of {step} got {given:?}");
            return Ok(());
        }
        let mut indices = call.indices.clone();
        if steps[call.node].spec.behaviour.kind().has_rounds() {
            indices.pop();
            let rounds = checker.rounds.get(&steps[call.node].id(&indices)).copied().unwrap_or_default();
            let is_owner = checker.owner == Some(task.context.token);
            ensure!(rounds.returned == rounds.picked || !is_owner, "{} began before the picks had returned", call.step);
        }
        for outer in std::iter::successors(steps[call.node].parent, |&inner| steps[inner].parent) {
            let outer = &steps[outer];
            if outer.spec.behaviour.kind().has_rounds() {
                let number = indices.pop().unwrap();
                let rounds = checker.rounds.get(&outer.id(&indices)).copied().unwrap_or_default();
                let is_due = number < rounds.picked && (number <= rounds.returned || rounds.is_parallel);
                ensure!(is_due, "{} began before its turn in a round was durable", call.step);
            }
            let pass = matches!(
                outer.spec.behaviour,
                Behaviour::Loop { .. } | Behaviour::ForEach { .. } | Behaviour::Human { .. }
            )
            .then(|| indices.pop().unwrap());
            let decision = match outer.spec.behaviour {
                Behaviour::When | Behaviour::Switch => Fact::Chose(outer.id(&indices)),
                Behaviour::Loop { .. } => Fact::Continued(outer.id(&indices), pass.unwrap(), None),
                _ => continue,
            };
            ensure!(checker.facts.contains_key(&decision), "{} began before {decision:?} was durable", call.step);
        }
        Ok(())
    }

    fn note_call(&self, task: &Task, digest: i64) -> Verdict {
        let (call, key, mut notes) = (&task.call, task.idempotency_key(), self.sim.notes.lock());
        let run = self.run_of(task);
        let identity = match &call.kind {
            CallKind::Test { pass, after, .. } => format!("{} {} {pass} {after:?}", run.id, call.step),
            _ => format!("{} {}", run.id, call.step),
        };
        if !matches!(call.kind, CallKind::Undo { .. }) {
            let is_new = run.calls.lock().insert((call.step.to_string(), digest));
            notes.covered.extend((!is_new && matches!(call.kind, CallKind::Choose)).then_some("repeated call"));
        }
        let clash = notes.idempotency_keys.iter().find(|(other, its)| (**other == identity) != (**its == key));
        ensure!(clash.is_none(), "{identity} has the idempotency key {key}, after {clash:?}");
        notes.idempotency_keys.insert(identity, key);
        Ok(())
    }

    fn reply(&self, task: &Task, digest: i64) -> Reply {
        let (call, steps) = (&task.call, &self.run_of(task).program().0);
        let step = &steps[call.node];
        let round = if let CallKind::Plan(earlier) = &call.kind { earlier.size() as u32 } else { 0 };
        let failed = || Reply::Failed {
            error: ErrorInfo::new("Flaky", call.attempt.to_string()),
            fault: Fault::Retryable,
            expired: Vec::new(),
        };
        let missing = step.body.needs.as_deref().filter(|key| call.scope.get(key).is_none());
        let answer = call.questions.iter().find_map(|asked| match &asked.resolution {
            Resolution::Answered(answer) => Some(answer),
            _ => None,
        });
        let (what, reply) = match &call.kind {
            CallKind::Run if step.workflow.is_some() => {
                let child = self.sim.run(&self.run_of(task).child_id(&call.step));
                ("child", Reply::Spawn { run_id: child.id.clone(), inputs: child.inputs.clone() })
            }
            CallKind::Time | CallKind::Child(_) => {
                unreachable!("no program has such a sleep, and the runner starts children")
            }
            CallKind::Run if missing.is_some() => ("skip", Reply::Skipped { missing: missing.unwrap().into() }),
            CallKind::Run | CallKind::Plan(_) if step.body.asks && answer.is_none() => (
                "ask",
                Reply::Paused(vec![Ask::New {
                    draft: draft(Some("question".into()), false),
                    timeout: None,
                    rejects: None,
                }]),
            ),
            CallKind::Run | CallKind::Plan(_) if call.attempt <= step.body.failures_in(round) => ("failure", failed()),
            CallKind::Run | CallKind::Plan(_) => {
                let number = code::result(digest, answer.map(Datum::of).as_ref());
                let result = int(number);
                let change = Change::Append(Blob::list_of(std::slice::from_ref(&result)));
                let edit = step.body.edits.as_deref().map(|key| {
                    let document = call.scope.get(key).expect("documents are inputs").blob();
                    Write { key: key.into(), change: Change::Set(code::edit(&document, number)) }
                });
                let append = step.body.appends.then(|| Write { key: LOG.into(), change });
                let writes = append.into_iter().chain(edit).collect();
                if round < step.body.rounds {
                    let picks = code::picks(step, number).map(|(child, argument)| (child, argument.map(int))).collect();
                    let is_parallel = step.body.picks_in_parallel;
                    ("round", Reply::Planned { memo: result, picks, writes, is_parallel, pinned: Vec::new() })
                } else {
                    (if step.body.appends { "append" } else { "result" }, Reply::Done { result, writes })
                }
            }
            CallKind::Recover(_) => ("on_error", done(SUBSTITUTE)),
            CallKind::Undo { .. } if call.attempt <= step.body.failures => ("failure", failed()),
            CallKind::Undo { .. } => ("undo", done(0)),
            CallKind::Choose => ("choice", Reply::Chose(code::arm(step, digest).into())),
            CallKind::Test { pass, .. } => ("test", Reply::Tested(code::is_met(digest, *pass))),
            CallKind::Items => match call.scope.get("tuple").map(|items| items.blob().decode()) {
                Some(Ok(Value::Tuple(items))) => ("items", Reply::Items(Value::List(items).encode(), None)),
                other => panic!("the input has become {other:?}"),
            },
            CallKind::Prompt => ("prompt", Reply::Ask { draft: draft(None, step.body.has_quorum), writes: Vec::new() }),
            CallKind::Accept { answer, .. } if *answer == int(UNUSABLE) => (
                "rejected answer",
                Reply::Rejected { reason: String::new(), again: Some(draft(None, step.body.has_quorum)) },
            ),
            CallKind::Accept { answer, .. } => ("answer", Reply::Done { result: answer.clone(), writes: Vec::new() }),
            CallKind::Default => ("default", done(DEFAULT)),
        };
        self.sim.cover(what);
        let kinds = std::iter::successors(Some(step), |step| step.parent.map(|parent| &steps[parent]));
        let kinds = kinds.filter(|step| step.parent.is_some()).map(|step| step.spec.behaviour.kind().label());
        self.sim.notes.lock().covered.extend(kinds);
        reply
    }

    /// Carries out a call. An error means that the call was revoked.
    async fn perform(&self, task: &Task, reply: Reply) -> Result<()> {
        let (call, run) = (&task.call, self.run_of(task));
        let step = &run.program().0[call.node];
        let duration = if self.sim.chance(8) { 200..2_500 } else { 0..40 };
        let has_transaction = matches!(step.spec.behaviour, Behaviour::Agent(AgentPolicy { transactional: true, .. }));
        if has_transaction && matches!(call.kind, CallKind::Run | CallKind::Undo { .. }) {
            // The owner may end this call before it returns, so its place is checked only as it begins.
            self.sim.note_end_of_call(task.number);
            self.transact(task, reply, duration).await;
            return Ok(());
        }
        self.compute(task, duration).await;
        if step.body.notes && matches!(call.kind, CallKind::Run | CallKind::Plan(_)) {
            if call.notes.is_empty() {
                task.note("once".into(), int(self.sim.pick(0..1_000)), false).await?;
                let is_durable = run.checker.lock().facts.contains_key(&Fact::Noted(call.step.to_string()));
                assert!(is_durable, "the note of {} returned before it was durable", call.step);
                self.compute(task, 0..200).await;
            }
            self.sim.cover(if call.notes.is_empty() { "note" } else { "note reused" });
        }
        self.reply_to(task, reply);
        Ok(())
    }

    fn reply_to(&self, task: &Task, reply: Reply) {
        self.sim.note_end_of_call(task.number);
        task.reply(reply);
    }
}
