//! The actions that anyone can take on a run without owning it. Each is one entry, checked against the state just
//! before it.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{
    Journal, NewRun, Participant, StoreClient,
    answers::{self, Answer},
    retries::SHORT_RETRY_DEADLINE,
    starting::check_same_run,
    store_client::RefusedAppends,
};
use crate::{
    engine::Plan,
    error::{Error, Result},
    journal::{CONVERSATION, Detail, Millis, Name, Nonce, Record, SCHEDULE, Start, State, Status, check_text},
    store::Append,
    value::Blob,
};

/// How long a cancellation waits for an owner with open transactions to release the run.
const RELEASE_WAIT: Duration = Duration::from_secs(2);

pub enum Action {
    Start(Arc<Plan>, NewRun),
    /// Answers questions of one run, all of them or none.
    Answer(Vec<Answer>),
    Send {
        event: Name,
        value: Blob,
        key: Option<String>,
    },
    Cancel {
        by: Option<String>,
        reason: Option<String>,
    },
    /// Cancels the run if it is the child of this step. The id may have been taken by another run.
    CancelChild {
        parent: Nonce,
        step: Name,
    },
    /// Queues a failed run again. A parent gives its nonce, its step, and the ending of the `child` that it means.
    Retry {
        child: Option<(Nonce, Name, u64)>,
    },
    /// Adds those of these records from a parent or a child that change the run with this nonce.
    Notify(Nonce, Vec<Record>),
    /// Notes in a schedule's journal that its runs up to this time have been started.
    MarkStarted(Millis),
    /// Adds to a conversation's memory, which comes to exist with its first entry.
    Remember {
        memory: Name,
        value: Blob,
        key: String,
        by: Participant,
    },
}

#[expect(clippy::large_enum_variant, reason = "the large variant is the usual one")]
pub enum Proposal {
    /// The journal after the action, and the append that records it unless the action has been taken already.
    Ready(Box<Journal>, Option<Append>),
    /// The action refers to something that the state has dropped.
    NeedsWholeJournal,
}

impl StoreClient {
    /// Returns the run's state after the action.
    pub async fn act(&self, run_id: &Name, action: &Action) -> Result<State> {
        let (state, _) = self.act_once(run_id, action).await?;
        if action.cancels() {
            // The cancellation stands whatever becomes of this, and keeps the run due until it has been passed on.
            drop(self.deliver_outbox(&state).await);
        }
        Ok(state)
    }

    /// Returns the run's state after the action, and whether the action changed it. It delivers no outbox.
    pub(super) async fn act_once(&self, run_id: &Name, action: &Action) -> Result<(State, bool)> {
        check_text("a run's id", run_id)?;
        let (mut refusals, mut known, mut detail) = (RefusedAppends::default(), None, Detail::Overview);
        loop {
            known = self.reader(run_id).read(detail, known).await?;
            let Proposal::Ready(journal, append) = self.propose(run_id, action, known.clone())? else {
                detail = Detail::Whole;
                continue;
            };
            if let Some(append) = &append {
                // The server ends a frozen owner's open transaction within that owner's lease.
                let lease = journal.state.owner.as_ref().map_or(0, |owner| owner.lease as u64);
                if !self.append_past_locks(append, Duration::from_millis(lease)).await? {
                    refusals.note(append)?;
                    continue;
                }
                self.keep(&journal);
            }
            let state = journal.state;
            self.announce(&state);
            if action.cancels() && state.status().has_ended() && state.owner.is_some() {
                // The cancellation stands, whatever becomes of this.
                drop(self.end_transactions_of_silent_owner(run_id).await);
            }
            return Ok((state, append.is_some()));
        }
    }

    /// Nobody takes over a run that has ended, so a frozen owner's open transactions would stay. A live owner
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

    /// Returns what the action would make of the journal that was `found`.
    pub fn propose(&self, run_id: &Name, action: &Action, found: Option<Journal>) -> Result<Proposal> {
        let created = |(journal, append)| Ok(Proposal::Ready(Box::new(journal), Some(append)));
        let mut journal = match (found, action) {
            (Some(journal), _) => Box::new(journal),
            (None, Action::Start(plan, new)) => return created(self.first_entry(plan, run_id, new, None)?),
            (None, Action::Remember { memory, value, key, by }) => {
                let start = Start { run_id: run_id.clone(), workflow: CONVERSATION.into(), ..Start::default() };
                let sent = Record::Sent { event: memory.clone(), value: value.clone(), key: Some(key.clone()) };
                let records = [Record::Started(Box::new(start)), sent].into_iter().chain(by.note(None)).collect();
                return created(self.new_journal(self.world.token(), records));
            }
            (None, Action::MarkStarted(time)) => {
                let start = Start { run_id: run_id.clone(), workflow: SCHEDULE.into(), ..Start::default() };
                return created(
                    self.new_journal(self.world.token(), vec![Record::Started(Box::new(start)), mark(*time)]),
                );
            }
            (None, _) => return Err(Error::NoSuchRun(run_id.to_string())),
        };
        if !action.can_be_judged_by(&journal.state) {
            return Ok(Proposal::NeedsWholeJournal);
        }
        let records = action.records(self, &journal.state)?;
        if records.is_empty() {
            return Ok(Proposal::Ready(journal, None));
        }
        let append = self.extend(&mut journal, self.world.token(), records)?;
        Ok(Proposal::Ready(journal, Some(append)))
    }
}

impl Action {
    fn cancels(&self) -> bool {
        matches!(self, Action::Cancel { .. } | Action::CancelChild { .. })
    }

    fn can_be_judged_by(&self, state: &State) -> bool {
        match self {
            _ if state.detail == Detail::Whole => true,
            Action::Start(_, new) => new.can_be_compared_with(state),
            Action::Answer(answers) => answers.iter().all(|answer| answer.can_be_judged_by(state)),
            _ => true,
        }
    }

    /// Returns the action's records, which are none if the action has been taken already.
    fn records(&self, client: &StoreClient, state: &State) -> Result<Vec<Record>> {
        let (run_id, status) = (&state.start.run_id, state.status());
        Ok(match self {
            Action::Start(plan, new) => check_same_run(plan, state, Some(new)).map(|()| Vec::new())?,
            Action::Answer(answers) => answers::records(state, answers, client.world.now())?,
            Action::Send { event, value, key } => {
                check_text("an event's name", event)?;
                if key.as_ref().is_some_and(|key| state.events.has_seen(event, key)) {
                    return Ok(Vec::new());
                }
                if state.completed || state.is_unwinding() {
                    return Err(Error::RunConflict(format!(
                        "run {run_id:?} is {}, so nothing will use the event {event:?}; send it to a run that is under \
                         way",
                        status.label()
                    )));
                }
                vec![Record::Sent { event: event.clone(), value: value.clone(), key: key.clone() }]
            }
            Action::Remember { memory, value, key, by } if !state.events.has_seen(memory, key) => {
                let sent = Record::Sent { event: memory.clone(), value: value.clone(), key: Some(key.clone()) };
                [sent].into_iter().chain(by.note(Some(state))).collect()
            }
            Action::Cancel { by, reason } if status != Status::Completed && !state.is_unwinding() => {
                let details = Record::CancelledBy { by: by.clone(), reason: reason.clone() };
                [Record::Cancelled].into_iter().chain((by.is_some() || reason.is_some()).then_some(details)).collect()
            }
            Action::CancelChild { parent, step } => match &state.start.parent {
                Some(own) if state.is_child_of(*parent, step) => {
                    let reason = Some(format!("its parent run {:?} no longer waits for it", own.run_id));
                    Action::Cancel { by: None, reason }.records(client, state)?
                }
                _ => Vec::new(),
            },
            Action::Retry { child }
                if state.can_be_retried()
                    && child.as_ref().is_none_or(|(parent, step, ending)| {
                        state.is_child_of(*parent, step) && state.ending == *ending
                    }) =>
            {
                vec![client.claim_record(true), Record::Released { waiting: false, wake_at: None }]
            }
            Action::Notify(nonce, records) if *nonce == state.nonce => {
                records.iter().filter(|record| state.is_changed_by(record)).cloned().collect()
            }
            Action::MarkStarted(time) if state.summary().wake_at < Some(*time) => vec![mark(*time)],
            Action::Remember { .. } | Action::Cancel { .. } | Action::Retry { .. } => Vec::new(),
            Action::Notify(..) | Action::MarkStarted(_) => Vec::new(),
        })
    }
}

/// A schedule's journal keeps its time where a run keeps its timer.
fn mark(time: Millis) -> Record {
    Record::Released { waiting: true, wake_at: Some(time) }
}
