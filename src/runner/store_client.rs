//! Reads and writes journals, converting between a store's bytes and states and records.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;

use super::{
    leases::Leases,
    retries::{SHORT_RETRY_DEADLINE, retry},
    signals::Signals,
};
use crate::{
    error::{Error, Result},
    journal::{Entry, Keyring, Millis, Name, Nonce, Record, Start, State, Summary, Unreadable, check_text},
    store::{Append, Store},
    world::World,
};

#[derive(Clone)]
pub struct StoreClient {
    pub store: Arc<dyn Store>,
    pub world: Arc<dyn World>,
    pub lease: Millis,
    pub keys: Arc<Keyring>,
    pub(super) signals: Signals,
    pub(super) leases: Leases,
}

/// A run's state after its first `len` entries.
#[derive(Clone)]
pub struct Journal {
    pub state: State,
    pub len: u64,
}

pub(super) fn unreadable(run_id: &str, seq: u64, cause: impl std::fmt::Display) -> Error {
    Error::Store(format!("entry {seq} of run {run_id:?} cannot be read: {cause}"))
}

impl StoreClient {
    pub fn new(store: Arc<dyn Store>, world: Arc<dyn World>, lease: Millis) -> Self {
        Self { store, world, lease, keys: Arc::default(), signals: Signals::default(), leases: Leases::default() }
    }

    /// Returns the same client with another handle to its store.
    pub fn through(&self, store: Arc<dyn Store>) -> Self {
        Self { store, ..self.clone() }
    }

    pub(super) fn decode(&self, run_id: &str, seq: u64, bytes: &[u8], nonce: Option<Nonce>) -> Result<Option<Entry>> {
        match Entry::open(bytes, &self.keys, run_id, seq, nonce) {
            // An entry with another run's nonce can exist only in a store that cannot check nonces.
            Ok(None) if self.store.checks_nonce() && !self.keys.is_empty() => Err(Unreadable::Forged),
            outcome => outcome,
        }
        .map_err(|cause| unreadable(run_id, seq, cause))
    }

    pub fn fold(&self, run_id: &str, entries: &[Bytes]) -> Result<Option<Journal>> {
        let Some((first, rest)) = entries.split_first() else { return Ok(None) };
        let first = self.decode(run_id, 0, first, None)?.expect("any nonce will do for the first entry");
        let state = State::begin(&first).map_err(|cause| unreadable(run_id, 0, cause))?;
        if *state.start.run_id != *run_id {
            let cause = format!("it belongs to run {:?}; the store must compare ids exactly", state.start.run_id);
            return Err(unreadable(run_id, 0, cause));
        }
        let mut journal = Journal { state, len: 1 };
        self.fold_more(&mut journal, rest).map(|()| Some(journal))
    }

    pub(super) fn fold_more(&self, journal: &mut Journal, entries: &[Bytes]) -> Result<()> {
        let Journal { state, len } = journal;
        let run_id = &state.start.run_id.clone();
        for bytes in entries {
            if let Some(entry) = self.decode(run_id, *len, bytes, Some(state.nonce))? {
                state.apply_entry(&entry).map_err(|cause| unreadable(run_id, *len, cause))?;
            }
            *len += 1;
        }
        Ok(())
    }

    /// Returns the run's current journal. Only the entries that `known` lacks are read.
    pub(super) async fn refresh(&self, run_id: &str, known: Option<Journal>) -> Result<Option<Journal>> {
        if let Some(mut journal) = known {
            let entries = retry(SHORT_RETRY_DEADLINE, || self.store.load(run_id, journal.len - 1)).await?;
            if entries.first().and_then(|last_known| Entry::nonce_of(last_known)) == Some(journal.state.nonce) {
                return self.fold_more(&mut journal, &entries[1..]).map(|()| Some(journal));
            }
        }
        self.find(run_id, SHORT_RETRY_DEADLINE).await
    }

    pub(super) async fn find(&self, run_id: &str, retry_deadline: Duration) -> Result<Option<Journal>> {
        check_text("a run's id", run_id)?;
        self.fold(run_id, &retry(retry_deadline, || self.store.load(run_id, 0)).await?)
    }

    pub async fn get(&self, run_id: &str) -> Result<Journal> {
        self.find(run_id, SHORT_RETRY_DEADLINE).await?.ok_or_else(|| Error::NoSuchRun(run_id.into()))
    }

    pub async fn delete(&self, run_id: &Name) -> Result<()> {
        check_text("a run's id", run_id)?;
        if let Some(index) = self.store.index() {
            // Those transactions can never commit, and a frozen owner would keep them open.
            drop(index.end_open_transactions(run_id).await);
        }
        retry(SHORT_RETRY_DEADLINE, || self.store.delete(run_id)).await?;
        self.signals.send(Some(run_id.clone()));
        Ok(())
    }

    /// Builds the append of `entry` at `seq`. `state` already includes the entry, and `indexed` is the summary that the
    /// index holds.
    pub(super) fn prepare(&self, state: &State, entry: &Entry, seq: u64, indexed: Option<&Summary>) -> Append {
        let bytes = entry.seal(&self.keys, &state.start.run_id, seq);
        Append {
            start: state.start.clone(),
            nonce: state.nonce,
            seq,
            stamp: Entry::stamp(&bytes),
            bytes,
            at: entry.at,
            summary: Some(state.summary()).filter(|summary| Some(summary) != indexed),
            by_owner: state.is_owned_by(entry.writer),
        }
    }

    /// Applies `records` to the journal, and returns the append that would make them durable.
    pub(super) fn extend(&self, journal: &mut Journal, writer: u64, records: Vec<Record>) -> Result<Append> {
        let Journal { state, len } = journal;
        let entry = Entry { nonce: state.nonce, at: self.world.now(), writer, records };
        let indexed = state.summary();
        state.apply_entry(&entry).map_err(|cause| unreadable(&state.start.run_id, *len, cause))?;
        *len += 1;
        Ok(self.prepare(state, &entry, *len - 1, Some(&indexed)))
    }

    /// Appends an entry, and returns whether it is in the journal. After an uncertain commit the same bytes are sent to
    /// the same number again, so a refusal may mean that the first attempt succeeded.
    pub(super) async fn append(&self, append: &Append, retry_deadline: Duration) -> Result<bool> {
        let run_id = &append.start.run_id;
        let stored = retry(retry_deadline, || self.store.append(append)).await?
            || self.is_stored(append, retry_deadline).await?;
        if !stored || append.seq == 0 || self.store.checks_nonce() {
            return Ok(stored);
        }
        // The run may have been deleted and its id used again. The fold then skips this entry, and its writer must
        // know.
        let before = retry(retry_deadline, || self.store.load(run_id, append.seq - 1)).await?;
        match before.first() {
            Some(entry) if Entry::nonce_of(entry) == Some(append.nonce) => Ok(true),
            // The previous entry may itself belong to the deleted run, so the first entry decides.
            _ => {
                Ok(self.find(run_id, retry_deadline).await?.is_some_and(|journal| journal.state.nonce == append.nonce))
            }
        }
    }

    pub(super) async fn is_stored(&self, append: &Append, retry_deadline: Duration) -> Result<bool> {
        let entries = retry(retry_deadline, || self.store.load(&append.start.run_id, append.seq)).await?;
        Ok(entries.first() == Some(&append.bytes))
    }

    /// Implements `append` of the custom store interface, for stores that wrap a built-in one. It accepts any bytes,
    /// and updates the index from those that are Perdure's own entries.
    pub async fn append_bytes(&self, run_id: &Name, seq: u64, bytes: Bytes) -> Result<bool> {
        check_text("a run's id", run_id)?;
        let mut entries = retry(SHORT_RETRY_DEADLINE, || self.store.load(run_id, 0)).await?;
        if entries.len() as u64 != seq {
            return Ok(false);
        }
        entries.push(bytes.clone());
        let (at, stamp) = (self.world.now(), self.world.token() as i64);
        let state = self.fold(run_id, &entries).ok().flatten().map(|journal| journal.state).unwrap_or_else(|| {
            let by_id = Nonce(xxhash_rust::xxh3::xxh3_128(run_id.as_bytes()).to_be_bytes());
            let nonce = Entry::checked_nonce(&entries[0]).unwrap_or(by_id);
            let records = vec![
                Record::Started(Box::new(Start { run_id: run_id.clone(), ..Start::default() })),
                Record::Cancelled,
            ];
            State::begin(&Entry { nonce, at, writer: 0, records }).expect("the entry begins with a start")
        });
        let append = Append {
            start: state.start.clone(),
            nonce: state.nonce,
            seq,
            bytes,
            stamp,
            at,
            summary: Some(state.summary()),
            by_owner: true,
        };
        retry(SHORT_RETRY_DEADLINE, || self.store.append(&append)).await
    }

    /// Tells this process's waiters that a run has changed.
    pub(super) fn announce(&self, state: &State) {
        self.signals.send(Some(state.start.run_id.clone()));
        if state.summary().wake_at.is_some() {
            self.signals.send(None);
        }
    }
}

/// Notices a store that refuses an append although nothing has been added, which would otherwise loop for ever.
#[derive(Default)]
pub(super) struct Refusals {
    at: Option<(Nonce, u64)>,
    count: u32,
}

impl Refusals {
    pub fn note(&mut self, append: &Append) -> Result<()> {
        let at = Some((if append.seq == 0 { Nonce([0; 16]) } else { append.nonce }, append.seq));
        self.count = if std::mem::replace(&mut self.at, at) == at { self.count + 1 } else { 0 };
        if self.count < 10 {
            return Ok(());
        }
        Err(Error::Store(format!(
            "the store keeps refusing entry {0} of run {1:?}, yet load() shows {0} entries; \
             append must return True when the run has exactly seq entries",
            append.seq, append.start.run_id
        )))
    }
}
