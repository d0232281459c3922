//! The actions that anyone can take on a run without owning it. Each is one entry, checked against the state just
//! before it.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{
    Journal, NewRun, Participant, StoreClient,
    acquire::check_same_run,
    retries::SHORT_RETRY_DEADLINE,
    store_client::{Refusals, unreadable},
};
use crate::{
    engine::Plan,
    error::{Error, Result},
    journal::{CONVERSATION, Entry, Millis, Name, Record, Resolution, Start, State, Status, check_text},
    store::Append,
    value::Blob,
};

/// How long a cancellation waits for an owner with open transactions to release the run.
const RELEASE_WAIT: Duration = Duration::from_secs(2);

pub enum Action {
    Start(Arc<Plan>, NewRun),
    /// Answers a question. A typed question stores the JSON-shaped `plain` form, and an untyped one the `exact` value.
    Answer {
        question: Name,
        exact: std::result::Result<Blob, String>,
        plain: std::result::Result<Blob, String>,
        by: Option<String>,
    },
    Send {
        event: Name,
        value: Blob,
        key: Option<String>,
    },
    Cancel,
    /// Adds to a conversation's memory, which comes to exist with its first entry.
    Remember {
        memory: Name,
        value: Blob,
        key: String,
        by: Participant,
    },
}

/// The append that an action needs.
pub struct Proposal {
    pub append: Append,
    entry: Option<Entry>,
}

impl StoreClient {
    /// Returns the run's state after the action.
    pub async fn act(&self, run_id: &Name, action: &Action) -> Result<State> {
        let (mut refusals, mut known) = (Refusals::default(), None);
        loop {
            let (journal, proposal) = self.propose(run_id, action, self.refresh(run_id, known).await?)?;
            if let Some(Proposal { append, .. }) = &proposal {
                // The server ends a frozen owner's open transaction within that owner's lease.
                let lease = journal.state.owner.as_ref().map_or(0, |owner| owner.lease as u64);
                if !self.append_past_locks(append, Duration::from_millis(lease)).await? {
                    refusals.note(append)?;
                    known = Some(journal);
                    continue;
                }
            }
            let state = Self::state_after(journal, proposal);
            self.announce(&state);
            if matches!(action, Action::Cancel) && state.status().has_ended() && state.owner.is_some() {
                // The cancellation stands, whatever becomes of this.
                drop(self.end_transactions_of_silent_owner(run_id).await);
            }
            return Ok(state);
        }
    }

    /// Nobody takes over a run that has ended, so a frozen owner's open transactions would stay. An owner that lives
    /// releases the run at its next poll, and rolls them back itself.
    async fn end_transactions_of_silent_owner(&self, run_id: &Name) -> Result<()> {
        let Some(index) = self.store.index() else { return Ok(()) };
        let (began, mut known) = (Instant::now(), None);
        while index.has_open_transactions(run_id).await? {
            known = self.refresh(run_id, known).await?;
            if known.as_ref().is_none_or(|journal| journal.state.owner.is_none()) {
                break;
            }
            if began.elapsed() >= RELEASE_WAIT {
                return index.end_open_transactions(run_id).await;
            }
            tokio::time::sleep(RELEASE_WAIT / 20).await;
        }
        Ok(())
    }

    /// Appends an entry, and waits up to `limit` for another transaction that holds its number.
    async fn append_past_locks(&self, append: &Append, limit: Duration) -> Result<bool> {
        let began = Instant::now();
        loop {
            match self.append(append, SHORT_RETRY_DEADLINE).await {
                Err(Error::Blocked(_)) if began.elapsed() < limit => {}
                outcome => return outcome,
            }
        }
    }

    /// Returns the journal, and what the action would add to it. A new run's journal already holds its first entry.
    pub fn propose(
        &self,
        run_id: &Name,
        action: &Action,
        found: Option<Journal>,
    ) -> Result<(Journal, Option<Proposal>)> {
        let mut journal = match (found, action) {
            (Some(journal), _) => journal,
            (None, Action::Start(plan, new)) => {
                let (journal, append) = self.first_entry(plan, run_id, new, None)?;
                return Ok((journal, Some(Proposal { append, entry: None })));
            }
            (None, Action::Remember { memory, value, key, by }) => {
                let start = Start { run_id: run_id.clone(), workflow: CONVERSATION.into(), ..Start::default() };
                let sent = Record::Sent { event: memory.clone(), value: value.clone(), key: Some(key.clone()) };
                let records = [Record::Started(Box::new(start)), sent].into_iter().chain(by.note(None)).collect();
                let (journal, append) = self.new_journal(self.world.token(), records);
                return Ok((journal, Some(Proposal { append, entry: None })));
            }
            (None, _) => return Err(Error::NoSuchRun(run_id.to_string())),
        };
        let (Journal { state, len }, at) = (&mut journal, self.world.now());
        let Some(record) = action.record(state, at)? else { return Ok((journal, None)) };
        let mut records = vec![record];
        if let Action::Remember { by, .. } = action {
            records.extend(by.note(Some(state)));
        }
        let entry = Entry { nonce: state.nonce, at, writer: self.world.token(), records };
        let summary = state.summary_after(&entry).map_err(|cause| unreadable(run_id, *len, cause))?;
        // A conversation's status never changes, but the index has to know when it was last used.
        let is_memory = matches!(action, Action::Remember { .. });
        let summary = Some(summary).filter(|summary| is_memory || *summary != state.summary());
        let append = Append { summary, ..self.prepare(state, &entry, *len, None) };
        Ok((journal, Some(Proposal { append, entry: Some(entry) })))
    }

    pub fn state_after(Journal { mut state, .. }: Journal, proposal: Option<Proposal>) -> State {
        if let Some(entry) = proposal.and_then(|proposal| proposal.entry) {
            state.apply_entry(&entry).expect("the entry was tried when it was proposed");
        }
        state
    }
}

impl Action {
    /// Returns the action's record, or `None` if the action has been taken already.
    fn record(&self, state: &State, now: Millis) -> Result<Option<Record>> {
        match self {
            Action::Start(plan, new) => check_same_run(plan, state, Some(new)).map(|()| None),
            Action::Answer { question, exact, plain, by } => {
                let value = admit_answer(state, question, exact, plain, now)?;
                Ok(value.map(|value| Record::Answered { question: question.clone(), value, by: by.clone() }))
            }
            Action::Send { event, value, key } => {
                check_text("an event's name", event)?;
                if key.as_ref().is_some_and(|key| state.events.has_seen(event, key)) {
                    return Ok(None);
                }
                if state.completed || state.is_unwinding() {
                    let (run_id, status) = (&state.start.run_id, state.status().label());
                    return Err(Error::RunConflict(format!(
                        "run {run_id:?} is {status}, so nothing will use the event {event:?}; send it to a run that is under way"
                    )));
                }
                Ok(Some(Record::Sent { event: event.clone(), value: value.clone(), key: key.clone() }))
            }
            Action::Remember { memory, value, key, .. } => Ok((!state.events.has_seen(memory, key))
                .then(|| Record::Sent { event: memory.clone(), value: value.clone(), key: Some(key.clone()) })),
            Action::Cancel => {
                Ok((state.status() != Status::Completed && !state.is_unwinding()).then_some(Record::Cancelled))
            }
        }
    }
}

type Form = std::result::Result<Blob, String>;

fn admit_answer(state: &State, id: &Name, exact: &Form, plain: &Form, now: Millis) -> Result<Option<Blob>> {
    let run_id = &state.start.run_id;
    let Some(asked) = state.questions.get(id).filter(|asked| asked.resolution != Resolution::Withdrawn) else {
        let open: Vec<_> = state.questions.answerable(now).take(10).map(|asked| &asked.question.id).collect();
        let (what, status) =
            (if state.questions.get(id).is_some() { "has withdrawn" } else { "has not asked" }, state.status().label());
        return Err(Error::NoSuchPending(format!(
            "run {run_id:?} {what} {id:?}; it is {status}, and its open questions are {open:?}"
        )));
    };
    let schema: serde_json::Value = serde_json::from_str(&asked.question.schema).unwrap_or_default();
    let is_typed = schema.as_object().is_some_and(|schema| !schema.is_empty());
    let checked = if is_typed {
        plain.clone().and_then(|plain| check_schema(&schema, &plain).map(|()| plain))
    } else {
        exact.clone()
    };
    match &asked.resolution {
        Resolution::Answered(earlier)
            if checked.as_ref().is_ok_and(|new| new.canonical().ok() == earlier.canonical().ok()) =>
        {
            Ok(None)
        }
        Resolution::Answered(_) => Err(Error::AlreadyAnswered(format!(
            "{id:?} of run {run_id:?} already has another answer, which stands; the run's history shows it"
        ))),
        Resolution::Open if !asked.is_overdue(now) => checked.map(Some).map_err(|cause| {
            Error::InvalidAnswer(format!(
                "that does not answer {id:?} of run {run_id:?}: {cause}. It is still open; its schema says what fits"
            ))
        }),
        _ => Err(Error::QuestionExpired(format!(
            "the deadline of {id:?} in run {run_id:?} has passed, so the run goes on without an answer"
        ))),
    }
}

fn check_schema(schema: &serde_json::Value, answer: &Blob) -> std::result::Result<(), String> {
    let answer = answer.to_json().ok_or("it cannot be written as JSON")?;
    // A pattern that only Python understands is left to the check that runs with the workflow's code.
    let Ok(validator) = jsonschema::options().should_validate_formats(true).build(schema) else { return Ok(()) };
    validator.validate(&answer).map_err(|error| {
        let cause: String = error.to_string().chars().take(300).collect();
        match error.instance_path().as_str() {
            "" => cause,
            path => format!("at {path}, {cause}"),
        }
    })
}
