//! Answers calls as the Python driver does, and objects to one that should not have been made.

use async_trait::async_trait;

use super::{
    code::{self, DEFAULT, Datum, LOG, SUBSTITUTE, UNUSABLE, int},
    witness::{Fact, ensure},
    world::Process,
};
use crate::{
    engine::{AgentPolicy, Ask, Behaviour, Draft, Fault, Plan, Reply, Task},
    error::{Error, Result},
    journal::{Change, ErrorInfo, Name, Resolution, State, Write},
    runner::{Host, Misfit, Ticket},
    value::{Blob, Value},
};

type Verdict = std::result::Result<(), String>;

#[async_trait]
impl Host for Process {
    fn call(&self, ticket: Ticket) {
        let (call, process) = (&ticket.call, self.clone());
        self.sim.trace(|| format!("{} calls {} {:?}, attempt {}", self.name, call.step, call.task, call.attempt));
        let digest = code::digest(&call.step, &code::read(&call.scope));
        let is_repeat = self.check_is_new(&ticket);
        // A predicate that is asked again answers otherwise.
        let reply = self.reply(&ticket, digest + i64::from(is_repeat.is_err()));
        self.sim.check(is_repeat.and(self.check_grounds(&ticket)).and(self.note_call(&ticket, digest)));
        match (ticket.call.timeout, reply) {
            // A timed agent hangs or answers at once, so that a freeze cannot change its outcome.
            (Some(_), Reply::Failed { .. }) => self.sim.meet("timeout"),
            (Some(_), reply) => ticket.reply(reply),
            (None, reply) => self.sim.spawn(async move { drop(process.perform(&ticket, reply).await) }),
        }
    }

    // Like a thread, a revoked call runs on.
    fn revoke(&self, _: u64) {}

    fn report(&self, _: Option<Name>, outcome: Result<State>) {
        self.sim.trace(|| format!("{} ends its turn: {:?}", self.name, outcome.as_ref().map(State::status)));
        match outcome {
            Err(Error::RunBusy(message)) if message.contains("took run") => self.sim.meet("fenced"),
            Ok(_) | Err(Error::RunBusy(_) | Error::Unavailable(_) | Error::NoSuchRun(_)) => {}
            Err(error) => self.sim.check(Err(format!("an owner ended with {error:?}"))),
        }
    }

    async fn misfits(&self, _: &Plan, _: Vec<(Name, Blob)>, _: Vec<String>) -> Result<Vec<Misfit>> {
        Ok(Vec::new())
    }
}

fn done(result: i64) -> Reply {
    Reply::Done { result: int(result), writes: Vec::new() }
}

fn draft(name: Option<Name>) -> Draft {
    Draft { name, prompt: String::new(), data: Vec::new(), schema: "{}".into(), answer_type: None }
}

impl Process {
    /// An owner that has been replaced and cannot know it yet may make a call that was due when it last wrote.
    fn should_know(&self, ticket: &Ticket, fact: &Fact) -> bool {
        let witness = self.sim.witness.lock();
        let is_owner = witness.owner == Some(ticket.tenure.token);
        witness.facts.get(fact).is_some_and(|seq| *seq <= ticket.durable_seq || (is_owner && *fact != Fact::Unwinding))
    }

    fn check_is_new(&self, ticket: &Ticket) -> Verdict {
        let (call, id) = (&ticket.call, || ticket.call.step.to_string());
        let mut ends = vec![Fact::Finished(id()), Fact::Unwinding];
        match &call.task {
            Task::Run => ends.push(Fact::Failed(id(), call.attempt)),
            Task::Choose => ends.push(Fact::Chose(id())),
            Task::Test { pass, after, ends_pass } => {
                ends.push(Fact::Continued(id(), pass + 1, None));
                ends.extend((!ends_pass).then(|| Fact::Continued(id(), *pass, after.clone())));
            }
            Task::Undo { step, .. } => ends = vec![Fact::Undone(step.to_string()), Fact::Failed(id(), call.attempt)],
            _ => {}
        }
        if matches!(call.task, Task::Run) && call.notes.is_empty() {
            ends.push(Fact::Noted(id()));
        }
        match ends.iter().find(|fact| self.should_know(ticket, fact)) {
            Some(fact) => Err(format!("{} was called ({:?}) after {fact:?} was durable", call.step, call.task)),
            None => Ok(()),
        }
    }

    /// What a call depends on must be durable before it begins.
    fn check_grounds(&self, ticket: &Ticket) -> Verdict {
        let (call, steps, witness) = (&ticket.call, &self.sim.program.0, self.sim.witness.lock());
        if let Task::Undo { step, result } = &call.task {
            let is_newest = witness.to_undo.last().is_some_and(|newest| *newest == **step);
            ensure!(is_newest || witness.owner != Some(ticket.tenure.token), "{step} is undone out of turn");
            let given = result.as_ref().map(|result| Datum::of(&result.blob()));
            let recorded = witness.results.get(&**step);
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
            ensure!(witness.facts.contains_key(&decision), "{} began before {decision:?} was durable", call.step);
        }
        Ok(())
    }

    fn note_call(&self, ticket: &Ticket, digest: i64) -> Verdict {
        let (call, key, mut notes) = (&ticket.call, ticket.idempotency_key(), self.sim.notes.lock());
        let identity = match &call.task {
            Task::Test { pass, after, .. } => format!("{} {pass} {after:?}", call.step),
            _ => call.step.to_string(),
        };
        if !matches!(call.task, Task::Undo { .. }) {
            let is_new = notes.calls.insert((call.step.to_string(), digest));
            notes.met.extend((!is_new && matches!(call.task, Task::Choose)).then_some("repeated call"));
        }
        let clash = notes.idempotency_keys.iter().find(|(other, its)| (**other == identity) != (**its == key));
        ensure!(clash.is_none(), "{identity} has the idempotency key {key}, after {clash:?}");
        notes.idempotency_keys.insert(identity, key);
        Ok(())
    }

    fn reply(&self, ticket: &Ticket, digest: i64) -> Reply {
        let (call, step) = (&ticket.call, &self.sim.program.0[ticket.call.node]);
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
        let (what, reply) = match &call.task {
            Task::Run if missing.is_some() => ("skip", Reply::Skipped { missing: missing.unwrap().into() }),
            Task::Run if step.body.asks && answer.is_none() => (
                "ask",
                Reply::Paused(vec![Ask::New { draft: draft(Some("question".into())), timeout: None, rejects: None }]),
            ),
            Task::Run if call.attempt <= step.body.failures => ("failure", failed()),
            Task::Run => {
                let result = int(code::result(digest, answer.map(Datum::of).as_ref()));
                let change = Change::Append(Blob::list_of(std::slice::from_ref(&result)));
                let writes = step.body.appends.then(|| Write { key: LOG.into(), change }).into_iter().collect();
                (if step.body.appends { "append" } else { "result" }, Reply::Done { result, writes })
            }
            Task::Recover(_) => ("on_error", done(SUBSTITUTE)),
            Task::Undo { .. } if call.attempt <= step.body.failures => ("failure", failed()),
            Task::Undo { .. } => ("undo", done(0)),
            Task::Choose => ("choice", Reply::Chose(code::arm(step, digest).into())),
            Task::Test { pass, .. } => ("test", Reply::Tested(code::is_met(digest, *pass))),
            Task::Items => match call.scope.get("tuple").map(|items| items.blob().decode()) {
                Some(Ok(Value::Tuple(items))) => ("items", Reply::Items(Value::List(items).encode())),
                other => panic!("the input has become {other:?}"),
            },
            Task::Prompt => ("prompt", Reply::Ask { draft: draft(None), writes: Vec::new() }),
            Task::Accept { answer, .. } if *answer == int(UNUSABLE) => {
                ("rejected answer", Reply::Rejected { reason: String::new(), again: Some(draft(None)) })
            }
            Task::Accept { answer, .. } => ("answer", Reply::Done { result: answer.clone(), writes: Vec::new() }),
            Task::Plan(_) => unreachable!("no program works in rounds"),
            Task::Default => ("default", done(DEFAULT)),
        };
        self.sim.meet(what);
        let steps = &self.sim.program.0;
        let kinds = std::iter::successors(Some(step), |step| step.parent.map(|parent| &steps[parent]));
        let kinds = kinds.filter(|step| step.parent.is_some()).map(|step| step.spec.behaviour.kind().label());
        self.sim.notes.lock().met.extend(kinds);
        reply
    }

    /// An error means that the call was revoked.
    async fn perform(&self, ticket: &Ticket, reply: Reply) -> Result<()> {
        let (call, step) = (&ticket.call, &self.sim.program.0[ticket.call.node]);
        self.spend(if self.sim.chance(8) { 200..2_500 } else { 0..40 }).await;
        if step.body.notes && matches!(call.task, Task::Run) {
            if call.notes.is_empty() {
                ticket.note("once".into(), int(self.sim.pick(0..1_000)), false).await?;
                let is_durable = self.sim.witness.lock().facts.contains_key(&Fact::Noted(call.step.to_string()));
                assert!(is_durable, "the note of {} returned before it was durable", call.step);
                self.spend(0..200).await;
            }
            self.sim.meet(if call.notes.is_empty() { "note" } else { "note reused" });
        }
        let has_transaction = matches!(step.spec.behaviour, Behaviour::Agent(AgentPolicy { transactional: true, .. }));
        match (&call.task, &reply) {
            (Task::Run | Task::Undo { .. }, Reply::Done { .. }) if has_transaction => {
                if !matches!(self.transact(ticket, reply).await, Ok(true)) {
                    ticket.reply(Reply::Again);
                }
            }
            _ => ticket.reply(reply),
        }
        Ok(())
    }

    async fn transact(&self, ticket: &Ticket, reply: Reply) -> Result<bool> {
        // As on SQLite, where the turn comes before the agent.
        if self.sim.chance(30) {
            ticket.take_turn(None).await?;
            self.spend(0..40).await;
        }
        loop {
            let append = ticket.take_turn(Some(reply.clone())).await?.expect("a reply gets an entry");
            self.spend(if self.sim.chance(8) { 200..900 } else { 0..20 }).await;
            if ticket.is_revoked() {
                return Ok(false);
            }
            match self.write(&append, Some(ticket.call.step.to_string())).await {
                Ok(false) => self.sim.meet("renumbered transaction"),
                outcome => {
                    self.sim.meet("transaction");
                    return ticket.end_turn(outcome.is_ok()).await;
                }
            }
        }
    }
}
