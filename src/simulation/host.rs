//! Answers calls as the Python driver does, and reports a call that should not have been made.

use async_trait::async_trait;

use super::{
    code::{self, DEFAULT, Datum, LOG, SUBSTITUTE, UNUSABLE, int},
    invariants::{Fact, ensure},
    world::Process,
};
use crate::{
    engine::{AgentPolicy, Ask, Behaviour, CallKind, Fault, Plan, QuestionDraft, Reply},
    error::{Error, Result},
    journal::{Change, ErrorInfo, Name, Resolution, State, Write},
    runner::{Host, SchemaMismatch, Task},
    value::{Blob, Value},
};

type Verdict = std::result::Result<(), String>;

#[async_trait]
impl Host for Process {
    fn call(&self, task: Task) {
        let (call, process) = (&task.call, self.clone());
        self.sim.trace(|| format!("{} calls {} {:?}, attempt {}", self.name, call.step, call.kind, call.attempt));
        let digest = code::digest(&call.step, &code::read(&call.scope));
        let is_repeat = self.check_is_new(&task);
        // A predicate that is asked again answers otherwise.
        let reply = self.reply(&task, digest + i64::from(is_repeat.is_err()));
        self.sim.check(is_repeat.and(self.check_preconditions(&task)).and(self.note_call(&task, digest)));
        match (task.call.timeout, reply) {
            // A timed agent hangs or answers at once, so that a freeze cannot change its outcome.
            (Some(_), Reply::Failed { .. }) => self.sim.cover("timeout"),
            (Some(_), reply) => task.reply(reply),
            (None, reply) => self.sim.spawn(async move { drop(process.perform(&task, reply).await) }),
        }
    }

    // Like a thread, a revoked call runs on.
    fn revoke(&self, _: u64) {}

    fn report(&self, _: Option<Name>, outcome: Result<State>) {
        self.sim.trace(|| format!("{} stops executing the run: {:?}", self.name, outcome.as_ref().map(State::status)));
        match outcome {
            Err(Error::RunBusy(message)) if message.contains("took run") => self.sim.cover("fenced"),
            Ok(_) | Err(Error::RunBusy(_) | Error::Unavailable(_) | Error::NoSuchRun(_)) => {}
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

fn draft(name: Option<Name>) -> QuestionDraft {
    QuestionDraft { name, prompt: String::new(), data: Vec::new(), schema: "{}".into(), answer_type: None }
}

impl Process {
    /// Whether the task's owner must have known the fact. An owner that has been replaced and cannot know it yet may
    /// make a call that was due when it last wrote.
    fn should_know(&self, task: &Task, fact: &Fact) -> bool {
        let checker = self.sim.checker.lock();
        let is_owner = checker.owner == Some(task.context.token);
        checker.facts.get(fact).is_some_and(|seq| *seq <= task.durable_seq || (is_owner && *fact != Fact::Unwinding))
    }

    fn check_is_new(&self, task: &Task) -> Verdict {
        let (call, id) = (&task.call, || task.call.step.to_string());
        let mut ends = vec![Fact::Finished(id()), Fact::Unwinding];
        match &call.kind {
            CallKind::Run => ends.push(Fact::Failed(id(), call.attempt)),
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
        if matches!(call.kind, CallKind::Run) && call.notes.is_empty() {
            ends.push(Fact::Noted(id()));
        }
        match ends.iter().find(|fact| self.should_know(task, fact)) {
            Some(fact) => Err(format!("{} was called ({:?}) after {fact:?} was durable", call.step, call.kind)),
            None => Ok(()),
        }
    }

    /// Checks that what a call depends on was durable before it began.
    fn check_preconditions(&self, task: &Task) -> Verdict {
        let (call, steps, checker) = (&task.call, &self.sim.program.0, self.sim.checker.lock());
        if let CallKind::Undo { step, result } = &call.kind {
            let is_newest = checker.to_undo.last().is_some_and(|newest| *newest == **step);
            ensure!(is_newest || checker.owner != Some(task.context.token), "{step} is undone out of order");
            let given = result.as_ref().map(|result| Datum::of(&result.blob()));
            let recorded = checker.results.get(&**step);
            ensure!(recorded.is_none() || recorded == given.as_ref(), "the undo of {step} got {given:?}");
            return Ok(());
        }
        let mut indices = call.indices.clone();
        for outer in std::iter::successors(steps[call.node].parent, |&inner| steps[inner].parent) {
            let outer = &steps[outer];
            let pass = matches!(outer.spec.behaviour, Behaviour::Loop { .. } | Behaviour::ForEach { .. })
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
        let identity = match &call.kind {
            CallKind::Test { pass, after, .. } => format!("{} {pass} {after:?}", call.step),
            _ => call.step.to_string(),
        };
        if !matches!(call.kind, CallKind::Undo { .. }) {
            let is_new = notes.calls.insert((call.step.to_string(), digest));
            notes.covered.extend((!is_new && matches!(call.kind, CallKind::Choose)).then_some("repeated call"));
        }
        let clash = notes.idempotency_keys.iter().find(|(other, its)| (**other == identity) != (**its == key));
        ensure!(clash.is_none(), "{identity} has the idempotency key {key}, after {clash:?}");
        notes.idempotency_keys.insert(identity, key);
        Ok(())
    }

    fn reply(&self, task: &Task, digest: i64) -> Reply {
        let (call, step) = (&task.call, &self.sim.program.0[task.call.node]);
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
            CallKind::Run if missing.is_some() => ("skip", Reply::Skipped { missing: missing.unwrap().into() }),
            CallKind::Run if step.body.asks && answer.is_none() => (
                "ask",
                Reply::Paused(vec![Ask::New { draft: draft(Some("question".into())), timeout: None, rejects: None }]),
            ),
            CallKind::Run if call.attempt <= step.body.failures => ("failure", failed()),
            CallKind::Run => {
                let result = int(code::result(digest, answer.map(Datum::of).as_ref()));
                let change = Change::Append(Blob::list_of(std::slice::from_ref(&result)));
                let writes = step.body.appends.then(|| Write { key: LOG.into(), change }).into_iter().collect();
                (if step.body.appends { "append" } else { "result" }, Reply::Done { result, writes })
            }
            CallKind::Recover(_) => ("on_error", done(SUBSTITUTE)),
            CallKind::Undo { .. } if call.attempt <= step.body.failures => ("failure", failed()),
            CallKind::Undo { .. } => ("undo", done(0)),
            CallKind::Choose => ("choice", Reply::Chose(code::arm(step, digest).into())),
            CallKind::Test { pass, .. } => ("test", Reply::Tested(code::is_met(digest, *pass))),
            CallKind::Items => match call.scope.get("tuple").map(|items| items.blob().decode()) {
                Some(Ok(Value::Tuple(items))) => ("items", Reply::Items(Value::List(items).encode())),
                other => panic!("the input has become {other:?}"),
            },
            CallKind::Prompt => ("prompt", Reply::Ask { draft: draft(None), writes: Vec::new() }),
            CallKind::Accept { answer, .. } if *answer == int(UNUSABLE) => {
                ("rejected answer", Reply::Rejected { reason: String::new(), again: Some(draft(None)) })
            }
            CallKind::Accept { answer, .. } => ("answer", Reply::Done { result: answer.clone(), writes: Vec::new() }),
            CallKind::Plan(_) => unreachable!("no program works in rounds"),
            CallKind::Default => ("default", done(DEFAULT)),
        };
        self.sim.cover(what);
        let steps = &self.sim.program.0;
        let kinds = std::iter::successors(Some(step), |step| step.parent.map(|parent| &steps[parent]));
        let kinds = kinds.filter(|step| step.parent.is_some()).map(|step| step.spec.behaviour.kind().label());
        self.sim.notes.lock().covered.extend(kinds);
        reply
    }

    /// Carries out a call. An error means that the call was revoked.
    async fn perform(&self, task: &Task, reply: Reply) -> Result<()> {
        let (call, step) = (&task.call, &self.sim.program.0[task.call.node]);
        self.spend(if self.sim.chance(8) { 200..2_500 } else { 0..40 }).await;
        if step.body.notes && matches!(call.kind, CallKind::Run) {
            if call.notes.is_empty() {
                task.note("once".into(), int(self.sim.pick(0..1_000)), false).await?;
                let is_durable = self.sim.checker.lock().facts.contains_key(&Fact::Noted(call.step.to_string()));
                assert!(is_durable, "the note of {} returned before it was durable", call.step);
                self.spend(0..200).await;
            }
            self.sim.cover(if call.notes.is_empty() { "note" } else { "note reused" });
        }
        let has_transaction = matches!(step.spec.behaviour, Behaviour::Agent(AgentPolicy { transactional: true, .. }));
        match (&call.kind, &reply) {
            (CallKind::Run | CallKind::Undo { .. }, Reply::Done { .. }) if has_transaction => {
                if !matches!(self.transact(task, reply).await, Ok(true)) {
                    task.reply(Reply::Again);
                }
            }
            _ => task.reply(reply),
        }
        Ok(())
    }

    async fn transact(&self, task: &Task, reply: Reply) -> Result<bool> {
        // Some calls acquire the commit lock before the agent runs, as on SQLite.
        if self.sim.chance(30) {
            task.acquire_commit_lock(None).await?;
            self.spend(0..40).await;
        }
        loop {
            let append = task.acquire_commit_lock(Some(reply.clone())).await?.expect("a reply gets an entry");
            self.spend(if self.sim.chance(8) { 200..900 } else { 0..20 }).await;
            if task.is_revoked() {
                return Ok(false);
            }
            match self.write(&append, Some(task.call.step.to_string())).await {
                Ok(false) => self.sim.cover("renumbered transaction"),
                outcome => {
                    self.sim.cover("transaction");
                    return task.release_commit_lock(outcome.is_ok()).await;
                }
            }
        }
    }
}
