//! Keeps an owner's state and the stored journal consistent.
//!
//! Replies are applied at once and the engine runs on, so that all the records that need no further call share one
//! entry. No call starts until that entry is durable. If another writer took its number, the missed entries are folded
//! in when their order does not matter. Otherwise the state is read again, and the same replies are applied to it.

use std::{sync::Arc, time::Duration};

use tokio::{sync::oneshot, time::Instant};

use super::{
    Journal, StoreClient,
    store_client::{Refusals, retry, unreadable},
};
use crate::{
    engine::{Call, Engine, Plan, Recorder, Reply, record_reply},
    error::{Error, Result},
    journal::{Entry, Record, State, Summary},
    store::Append,
};

const BURST: Duration = Duration::from_millis(500);
const SHORTEST_GAP: Duration = Duration::from_millis(10);

pub(super) enum Input {
    Reply(Box<(Call, Reply)>),
    Note { record: Record, saved: oneshot::Sender<()> },
    Record(Record),
    Release,
}

pub(super) struct Saver {
    pub client: StoreClient,
    pub engine: Engine,
    pub journal: Journal,
    pub token: u64,
    /// The inputs since the last entry. The state includes the first `applied` of them.
    inputs: Vec<Input>,
    applied: usize,
    pub unsaved: Vec<Record>,
    pub indexed: Option<Summary>,
    lease_kept_at: Instant,
    /// When the current burst of entries began, and when its latest entry was stored.
    burst: (Instant, Instant),
}

/// Whether it makes no difference if answers and events come before or after this record.
fn commutes_with_external_input(record: &Record) -> bool {
    !matches!(
        record,
        Record::Expired { .. } | Record::Released { .. } | Record::Completed { .. } | Record::Failed { .. }
    )
}

fn is_external_input(record: &Record) -> bool {
    matches!(record, Record::Answered { .. } | Record::Sent { .. } | Record::Heartbeat)
}

impl Saver {
    pub fn new(client: StoreClient, journal: Journal, plan: Arc<Plan>, token: u64) -> Self {
        let (engine, indexed) = (Engine::new(plan), Some(journal.state.summary()));
        let (inputs, unsaved) = Default::default();
        let now = Instant::now();
        Self {
            client,
            engine,
            journal,
            token,
            inputs,
            applied: 0,
            unsaved,
            indexed,
            lease_kept_at: now,
            burst: (now, now),
        }
    }

    pub fn state(&self) -> &State {
        &self.journal.state
    }

    pub fn into_state(self) -> State {
        self.journal.state
    }

    pub fn owns_run(&self) -> bool {
        self.state().is_owned_by(self.token)
    }

    pub fn push(&mut self, input: Input) {
        if let Input::Reply(reply) = &input {
            self.engine.call_ended(&reply.0);
        }
        self.inputs.push(input);
    }

    /// Returns once the inputs, and all that the engine makes of them, are durable.
    pub async fn save(&mut self) -> Result<()> {
        let (at, retry_deadline) = (self.client.world.now(), self.client.store.retry_deadline());
        let mut refusals = Refusals::default();
        loop {
            self.apply_inputs(at);
            if self.unsaved.is_empty() {
                break;
            }
            let entry =
                Entry { nonce: self.state().nonce, at, writer: self.token, records: std::mem::take(&mut self.unsaved) };
            let append = self.client.prepare(self.state(), &entry, self.journal.len, self.indexed.as_ref());
            let began = Instant::now();
            if self.client.append(&append, retry_deadline).await? {
                self.journal.len += 1;
                if append.summary.is_some() || self.client.store.index().is_none() {
                    self.lease_kept_at = Instant::now();
                }
                self.indexed = append.summary.or(self.indexed.take());
                self.yield_to_other_writers(began).await;
                break;
            }
            refusals.note(&append)?;
            self.unsaved = entry.records;
            let missed = retry(retry_deadline, || self.client.store.load(&append.start.run_id, append.seq)).await?;
            if missed.is_empty() || !self.fold_in(&missed)? {
                self.read_again().await?;
            }
        }
        self.applied = 0;
        for input in self.inputs.drain(..) {
            if let Input::Note { saved, .. } = input {
                // The call may have stopped listening.
                let _ = saved.send(());
            }
        }
        Ok(())
    }

    /// Pauses after a long burst of writes. An answer or a cancellation needs the next number too, and would lose every
    /// race to an owner that never pauses.
    async fn yield_to_other_writers(&mut self, write_began: Instant) {
        let (gap, (burst_began, last_stored)) = (SHORTEST_GAP.max(write_began.elapsed() * 4).min(BURST), self.burst);
        let has_paused = write_began - last_stored >= gap;
        let must_pause = !has_paused && burst_began.elapsed() >= BURST.max(gap * 20) && self.owns_run();
        if must_pause {
            tokio::time::sleep(gap).await;
        }
        self.burst = (if has_paused || must_pause { Instant::now() } else { burst_began }, Instant::now());
    }

    fn apply_inputs(&mut self, now: i64) {
        let mut log = Recorder {
            state: &mut self.journal.state,
            unsaved: &mut self.unsaved,
            now,
            writer: self.token,
            tentative: false,
        };
        for input in &self.inputs[self.applied..] {
            match input {
                Input::Reply(reply) => record_reply(&mut log, self.engine.plan(), &reply.0, reply.1.clone()),
                Input::Note { record, .. } | Input::Record(record) => log.record(record.clone()),
                Input::Release => {}
            }
        }
        self.applied = self.inputs.len();
        self.engine.advance(&mut log);
        if matches!(self.inputs.last(), Some(Input::Release)) && log.state.is_owned_by(log.writer) {
            log.record(Record::Released { waiting: false, wake_at: None });
        }
    }

    /// Applies entries that others wrote. Returns false, and applies none, if their order relative to the unsaved
    /// records would matter.
    fn fold_in(&mut self, missed: &[bytes::Bytes]) -> Result<bool> {
        let (run_id, nonce) = (self.state().start.run_id.clone(), self.state().nonce);
        let mut entries = Vec::new();
        for (seq, bytes) in (self.journal.len..).zip(missed) {
            match self.client.decode(&run_id, seq, bytes, Some(nonce))? {
                Some(entry) if entry.records.iter().all(is_external_input) => entries.push(entry),
                _ => return Ok(false),
            }
        }
        if !self.unsaved.iter().all(commutes_with_external_input) {
            return Ok(false);
        }
        for entry in entries {
            self.journal.state.apply_entry(&entry).map_err(|cause| unreadable(&run_id, self.journal.len, cause))?;
            entry.records.iter().for_each(|record| self.engine.notice(&self.journal.state, record));
            self.journal.len += 1;
        }
        self.indexed = None;
        Ok(true)
    }

    async fn read_again(&mut self) -> Result<()> {
        let run_id = self.state().start.run_id.clone();
        let found = self.client.find(&run_id, self.client.store.retry_deadline()).await?;
        let found = found.filter(|journal| journal.state.nonce == self.state().nonce);
        let found = found.ok_or(Error::NoSuchRun(run_id.to_string()))?;
        if found.len < self.journal.len {
            return Err(Error::Store(format!(
                "the store has lost entries of run {run_id:?}: it accepted {}, and now shows {}. If it was restored \
                 from a backup, resume the run to go on from there",
                self.journal.len, found.len
            )));
        }
        self.journal = found;
        if !self.owns_run() {
            return Err(Error::RunBusy(format!(
                "another owner took run {run_id:?} over, because this one went silent for longer than its lease; \
                 what this one had not yet recorded was dropped"
            )));
        }
        (self.applied, self.indexed) = (0, Some(self.state().summary()));
        self.unsaved.clear();
        self.engine.start_over();
        Ok(())
    }

    /// Reads what others have appended to the journal. If the store is unavailable, that is left for the next poll.
    pub async fn poll_journal(&mut self) -> Result<()> {
        let (store, run_id) = (&self.client.store, self.state().start.run_id.clone());
        // The read includes the last known entry, whose absence shows that the run was deleted.
        let Ok(entries) = store.load(&run_id, self.journal.len - 1).await else { return Ok(()) };
        if entries.len() != 1 && (entries.is_empty() || !self.fold_in(&entries[1..])?) {
            self.read_again().await?;
        }
        Ok(())
    }

    pub fn heartbeat(&self) -> Append {
        let (nonce, at) = (self.state().nonce, self.client.world.now());
        let entry = Entry { nonce, at, writer: self.token, records: vec![Record::Heartbeat] };
        self.client.prepare(self.state(), &entry, self.journal.len, None)
    }

    pub fn lease_due(&self) -> Instant {
        self.lease_kept_at + Duration::from_millis(self.client.lease as u64 / 3)
    }

    /// Renews the lease if that is due. A failure is left for the next renewal: at worst the run is taken over, and the
    /// fence still holds.
    pub async fn keep_lease(&mut self) {
        let Some(owner) = self.state().owner.as_ref().filter(|_| Instant::now() >= self.lease_due()) else { return };
        let store = &self.client.store;
        match store.index() {
            Some(index) => drop(index.renew_lease(self.state().nonce, owner).await),
            None => {
                if store.append(&self.heartbeat()).await == Ok(true) {
                    self.journal.len += 1;
                }
            }
        }
        self.lease_kept_at = Instant::now();
    }
}
