//! Reads and writes journals, converting between a store's bytes and states and records.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;

use super::{
    Journal, Thresholds,
    cache::Cache,
    leases::Leases,
    outbox::ReportQueues,
    retries::{SHORT_RETRY_DEADLINE, retry},
    signals::Signals,
    weights::Weights,
};
use crate::{
    error::{Error, Result},
    journal::{
        CONVERSATION, Entry, Keyring, Millis, Name, Nonce, Record, Start, State, Summary, Unreadable, check_text,
    },
    store::{Append, LocalPlaces, Store},
    world::World,
};

#[derive(Clone)]
pub struct StoreClient {
    pub store: Arc<dyn Store>,
    pub world: Arc<dyn World>,
    pub lease: Millis,
    pub keys: Arc<Keyring>,
    pub thresholds: Thresholds,
    /// Whether limits go by the store's places, if it has any. A crash test keeps its own.
    pub shares_places: bool,
    pub(super) local_places: Arc<LocalPlaces>,
    pub(super) reports: ReportQueues,
    pub(super) cache: Cache,
    pub(super) signals: Signals,
    pub(super) leases: Leases,
}

pub(super) fn unreadable(run_id: &str, seq: u64, cause: impl std::fmt::Display) -> Error {
    Error::Store(format!("entry {seq} of run {run_id:?} cannot be read: {cause}"))
}

impl StoreClient {
    pub fn new(store: Arc<dyn Store>, world: Arc<dyn World>, lease: Millis) -> Self {
        let (keys, thresholds, local_places, reports, cache, signals, leases) = Default::default();
        Self {
            store,
            world,
            lease,
            keys,
            thresholds,
            shares_places: true,
            local_places,
            reports,
            cache,
            signals,
            leases,
        }
    }

    pub(super) fn lease_duration(&self) -> Duration {
        Duration::from_millis(self.lease as u64)
    }

    /// Returns the same client with other keys. It forgets what the old ones have opened.
    pub fn with_keys(&self, keys: Keyring) -> Self {
        Self { keys: Arc::new(keys), cache: Cache::default(), ..self.clone() }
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
            snapshots: Vec::new(),
        }
    }

    /// Gives an append the snapshots that are due with it, and returns the journal's weights once it is stored. The
    /// journal's state includes the entry.
    pub(super) fn add_snapshots(&self, journal: &Journal, append: &mut Append) -> Weights {
        match self.store.index() {
            Some(_) => journal.weights.with_snapshots(&journal.state, self.thresholds.snapshot, append, &self.keys),
            None => journal.weights.after(&append.bytes),
        }
    }

    /// Counts an entry that the journal's state includes, and returns the append that would make it durable.
    pub(super) fn add(&self, journal: &mut Journal, entry: &Entry, indexed: Option<&Summary>) -> Append {
        let mut append = self.prepare(&journal.state, entry, journal.len, indexed);
        let weights = self.add_snapshots(journal, &mut append);
        journal.count_append(&append, weights);
        append
    }

    /// Applies `records` to the journal, and returns the append that would make them durable.
    pub(super) fn extend(&self, journal: &mut Journal, writer: u64, records: Vec<Record>) -> Result<Append> {
        let entry = Entry { nonce: journal.state.nonce, at: self.world.now(), writer, records };
        // A conversation's status never changes, but the index has to know when it was last used.
        let indexed = Some(journal.state.summary()).filter(|_| *journal.state.start.workflow != *CONVERSATION);
        journal.apply(&entry).map_err(|cause| unreadable(&journal.state.start.run_id, journal.len, cause))?;
        Ok(self.add(journal, &entry, indexed.as_ref()))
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
                let entries = retry(retry_deadline, || self.store.load(run_id, 0)).await?;
                Ok(entries.first().and_then(|first| Entry::nonce_of(first)) == Some(append.nonce))
            }
        }
    }

    pub(super) async fn is_stored(&self, append: &Append, retry_deadline: Duration) -> Result<bool> {
        let Append { start, nonce, seq, bytes, .. } = append;
        let page = retry(retry_deadline, || self.page(&start.run_id, *nonce, *seq, 2)).await?;
        Ok(page.entries.first().is_some_and(|(_, stored)| stored == bytes))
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
            snapshots: Vec::new(),
        };
        retry(SHORT_RETRY_DEADLINE, || self.store.append(&append)).await
    }
}

/// Notices a store that refuses an append although nothing has been added, which would otherwise loop for ever.
#[derive(Default)]
pub(super) struct RefusedAppends {
    at: Option<(Nonce, u64)>,
    count: u32,
}

impl RefusedAppends {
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
