//! Keeps an owner's state and the stored journal consistent.
//!
//! Replies are applied at once and the engine runs on, so that all the records that need no further call share one
//! entry. No call starts until that entry is durable. If another writer took its number, the missed entries are folded
//! in when their order does not matter. Otherwise the state is read again, and the same replies are applied to it.
//!
//! Several entries may compete for the next number: the owner's own, and those offered to calls' transactions. Each
//! begins with all the unsaved records, and no input is applied until the number is taken. Every wait on the store can
//! be dropped, and the next one goes on from there.

use std::{ops::ControlFlow, time::Duration};

use bytes::Bytes;
use tokio::{sync::oneshot, time::Instant};

use super::{
    Journal, StoreClient,
    leases::RETRY_PAUSE,
    reading::JournalReader,
    retries::{OwnerRetries, SHORT_RETRY_DEADLINE},
    store_client::{RefusedAppends, unreadable},
    weights::Weights,
};
use crate::{
    engine::{Call, Engine, Recorder, Reply, record_reply},
    error::{Error, Result},
    journal::{Entry, Gate, HistoryEvent, Millis, Record, State, Summary},
    store::Append,
};

const BURST: Duration = Duration::from_millis(500);
const SHORTEST_GAP: Duration = Duration::from_millis(10);

pub(super) enum Input {
    Reply(Box<(Call, Reply)>),
    Note {
        record: Record,
        saved: oneshot::Sender<()>,
    },
    Record(Record),
    Release,
    /// Releases the run until one of these gates has room, unless it has found something else to do.
    WaitBehind(Vec<Gate>),
}

/// An entry that was handed to a call, and may be in its transaction.
pub(super) struct Offered {
    pub number: u64,
    pub bytes: Bytes,
    /// The entry without the unsaved records, which the state already includes.
    pub step: Entry,
    /// Whether the call's commit succeeded. It may still have been empty, if other code rolled the connection back.
    pub is_committed: bool,
}

pub(super) struct Saver {
    pub client: StoreClient,
    pub engine: Engine,
    pub journal: Journal,
    /// A recent journal that holds nothing unsaved, from which the state is read again.
    base: Journal,
    /// Whether the state has taken in records in another order or at another time than the journal has them. It is then
    /// good to go on with, but not to be kept for others.
    is_reordered: bool,
    /// The durable history events that the host has not been told of, and how many events have come this far.
    unreported: Vec<HistoryEvent>,
    events_collected: u64,
    pub token: u64,
    retries: OwnerRetries,
    /// The inputs since the last entry. The state includes the first `applied` of them.
    inputs: Vec<Input>,
    applied: usize,
    /// The records that the state includes and the journal does not, and their time.
    pub unsaved: Vec<Record>,
    unsaved_at: Millis,
    /// The owner's own entry, while it is not known whether that is stored, and the weights if it is.
    sent: Option<(Append, Weights)>,
    pub offered: Vec<Offered>,
    /// The calls whose offered entries have been found in the journal.
    pub recorded_calls: Vec<u64>,
    /// Whether others have written entries that cannot be folded in.
    pub must_read_again: bool,
    indexed: Option<Summary>,
    /// Whether an offered entry, which leaves the index alone, has changed the summary.
    is_index_stale: bool,
    /// Whether the store has taken a heartbeat in place of the unsaved records.
    was_rejected: bool,
    heartbeat_at: Instant,
    /// When the current burst of entries began, and when its latest entry was stored.
    burst: (Instant, Instant),
}

/// Whether it makes no difference if answers and events come before or after this record.
fn commutes_with_external_input(record: &Record) -> bool {
    !matches!(
        record,
        Record::Expired { .. }
            | Record::Released { .. }
            | Record::Completed { .. }
            | Record::Failed { .. }
            | Record::Won { .. }
            | Record::MeanwhileEnded { .. }
            | Record::Limited { .. }
    )
}

fn is_external_input(record: &Record) -> bool {
    matches!(record, Record::Answered { .. } | Record::Voted { .. } | Record::Sent { .. } | Record::Heartbeat)
        || is_from_child(record)
}

fn is_from_child(record: &Record) -> bool {
    matches!(record, Record::ChildEnded { .. } | Record::ChildDropped { .. })
}

impl Saver {
    pub fn new(client: StoreClient, journal: Journal, engine: Engine, token: u64, retries: OwnerRetries) -> Self {
        let now = Instant::now();
        Self {
            engine,
            client,
            base: journal.clone(),
            unreported: Vec::new(),
            events_collected: journal.state.history.count(),
            is_reordered: false,
            indexed: Some(journal.state.summary()),
            journal,
            token,
            retries,
            inputs: Vec::new(),
            applied: 0,
            unsaved: Vec::new(),
            unsaved_at: 0,
            sent: None,
            offered: Vec::new(),
            recorded_calls: Vec::new(),
            must_read_again: false,
            is_index_stale: false,
            was_rejected: false,
            heartbeat_at: now,
            burst: (now, now),
        }
    }

    pub fn state(&self) -> &State {
        &self.journal.state
    }

    /// Returns the journal of a run that has been released or has ended, and caches it.
    pub fn into_journal(self) -> Journal {
        if !self.is_reordered {
            self.client.keep(&self.journal);
        }
        self.journal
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

    /// Finds out which of the offered entries is stored, if any. Where that is unknown, the owner appends an entry of
    /// its own at the same number, since only one can be stored.
    pub async fn settle(&mut self) -> Result<()> {
        if self.offered.iter().any(|offered| offered.is_committed) {
            let entries = self.load(self.journal.len).await?;
            if !entries.is_empty() {
                return self.catch_up(&entries);
            }
        }
        self.append_own(&mut RefusedAppends::default()).await.map(drop)
    }

    /// Returns once the inputs, and all that the engine makes of them, are durable. No offered entry may be unsettled.
    pub async fn save(&mut self) -> Result<()> {
        let mut refusals = RefusedAppends::default();
        loop {
            if self.is_saved() && self.owns_run() {
                self.compact();
            }
            if self.must_read_again {
                self.read_again().await?;
                continue;
            }
            let is_complete = self.is_saved();
            if is_complete {
                // Inputs can arrive while the entry that releases the run is on its way. Their calls are revoked.
                if !self.owns_run() {
                    return Ok(());
                }
                self.apply_inputs();
                if self.unsaved.is_empty() {
                    self.finish_inputs();
                    return Ok(());
                }
            }
            let began = Instant::now();
            if self.append_own(&mut refusals).await? && is_complete && !self.lacks_detail() {
                self.yield_to_other_writers(began).await;
                return Ok(());
            }
        }
    }

    fn is_saved(&self) -> bool {
        self.unsaved.is_empty() && self.sent.is_none()
    }

    fn lacks_detail(&self) -> bool {
        self.owns_run() && self.state().detail < self.state().detail_to_execute()
    }

    fn collect_events(&mut self) {
        let history = &self.journal.state.history;
        self.unreported.extend(history.since(std::mem::replace(&mut self.events_collected, history.count())).cloned());
    }

    /// Takes the history events since the last call. Everything must have been saved.
    pub fn take_events(&mut self) -> Vec<HistoryEvent> {
        self.collect_events();
        std::mem::take(&mut self.unreported)
    }

    /// Moves the base up and trims the state, each when it is due. It may ask for the state to be read again first.
    fn compact(&mut self) {
        self.collect_events();
        let is_due = self.journal.weights.total - self.base.weights.total >= self.client.thresholds.snapshot;
        self.must_read_again |= self.lacks_detail() || (is_due && self.is_reordered);
        if self.must_read_again {
            return;
        }
        if self.journal.is_due_for_trimming(self.client.thresholds.trim) && !self.may_get_late_reply() {
            let detail = self.state().detail_to_execute();
            self.client.trim_if_due(&mut self.journal, detail);
        }
        if is_due {
            self.base = self.journal.clone();
        }
    }

    /// Whether a finished step may yet get a reply. It is ignored only if the state still shows the step as finished.
    fn may_get_late_reply(&self) -> bool {
        let replied = self.inputs.iter().filter_map(|input| match input {
            Input::Reply(reply) if !matches!(reply.1, Reply::Again) => Some(&reply.0.step),
            _ => None,
        });
        replied.chain(self.engine.busy_steps()).any(|step| self.state().steps.get(step).finished)
    }

    /// Appends the unsaved records, or a heartbeat if there are none. Returns whether that entry took the next number.
    async fn append_own(&mut self, refusals: &mut RefusedAppends) -> Result<bool> {
        let sent = self.sent.take().unwrap_or_else(|| self.own_append());
        let append = self.sent.insert(sent).0.clone();
        if self.append(&append).await? {
            self.accept_own();
            return Ok(true);
        }
        self.sent = None;
        refusals.note(&append)?;
        let missed = self.load(append.seq).await?;
        self.catch_up(&missed).map(|()| false)
    }

    fn own_append(&self) -> (Append, Weights) {
        let mut append = match self.unsaved.is_empty() {
            true => self.heartbeat(),
            false => {
                let entry = self.entry(self.unsaved_at, self.unsaved.clone());
                self.client.prepare(self.state(), &entry, self.journal.len, self.indexed.as_ref())
            }
        };
        let weights = match self.is_reordered || self.unsaved.is_empty() {
            true => self.journal.weights.after(&append.bytes),
            false => self.client.add_snapshots(&self.journal, &mut append),
        };
        (append, weights)
    }

    /// A custom store's errors all count as transient, yet it may never accept some entry. So when the store has failed
    /// for a lease, an owner without a retry limit tries a heartbeat in the entry's place. If that is stored and the
    /// entry fails again, it gives up, or else the run would keep its place in the worker for ever.
    async fn append(&mut self, append: &Append) -> Result<bool> {
        let (client, retries) = (&self.client, &self.retries);
        let may_be_rejected = retries.limit.is_none() && client.store.index().is_none();
        let limit = if self.was_rejected { SHORT_RETRY_DEADLINE.min(retries.lease) } else { retries.lease };
        loop {
            let is_hopeless = |elapsed| may_be_rejected && elapsed > limit;
            match retries.run(|| client.append(append, Duration::ZERO), is_hopeless).await {
                Err(error) if may_be_rejected && error.is_store_failure() && !retries.stopper.is_stopping() => {
                    if client.store.append(&self.heartbeat()).await == Ok(true) {
                        return if std::mem::replace(&mut self.was_rejected, true) { Err(error) } else { Ok(false) };
                    }
                }
                outcome => return outcome,
            }
        }
    }

    async fn load(&self, start: u64) -> Result<Vec<Bytes>> {
        self.retries.run(|| self.client.store.load(&self.state().start.run_id, start), |_| false).await
    }

    pub fn entry(&self, at: Millis, records: Vec<Record>) -> Entry {
        Entry { nonce: self.state().nonce, at, writer: self.token, records }
    }

    fn heartbeat(&self) -> Append {
        let entry = self.entry(self.client.world.now(), vec![Record::Heartbeat]);
        Append { summary: None, ..self.client.prepare(self.state(), &entry, self.journal.len, None) }
    }

    fn apply_heartbeat(&mut self, append: &Append) {
        self.journal.state.apply(&Record::Heartbeat, append.at, self.token).expect("any state allows a heartbeat");
    }

    fn accept_own(&mut self) {
        let (append, weights) = self.sent.take().expect("only an entry that was sent is accepted");
        if self.unsaved.is_empty() {
            self.apply_heartbeat(&append);
        }
        self.journal.count_append(&append, weights);
        if let Some(summary) = append.summary {
            (self.indexed, self.is_index_stale) = (Some(summary), false);
        }
        self.accept();
    }

    /// Notes that the next number was taken by an entry that holds the unsaved records.
    fn accept(&mut self) {
        (self.sent, self.was_rejected, self.heartbeat_at) = (None, false, Instant::now());
        self.offered.clear();
        self.unsaved.clear();
        self.finish_inputs();
    }

    fn finish_inputs(&mut self) {
        for input in self.inputs.drain(..std::mem::take(&mut self.applied)) {
            if let Input::Note { saved, .. } = input {
                // The call may have stopped listening.
                let _ = saved.send(());
            }
        }
    }

    /// Takes in the journal's entries from the next number on. An empty list means that the journal is gone or shorter.
    pub fn catch_up(&mut self, entries: &[Bytes]) -> Result<()> {
        let (first, len) = (entries.first(), self.journal.len);
        if self.sent.as_ref().is_some_and(|(sent, _)| Some(&sent.bytes) == first) {
            self.accept_own();
        } else if let Some(index) = self.offered.iter().position(|offered| Some(&offered.bytes) == first) {
            let Offered { number, step, bytes, .. } = self.offered.swap_remove(index);
            self.is_reordered |= !self.unsaved.is_empty();
            self.journal.count(Entry::stamp(&bytes), &bytes);
            self.accept();
            self.journal.state.apply_entry(&step).expect("the entry was made for this state");
            self.recorded_calls.push(number);
            self.is_index_stale = self.indexed != Some(self.state().summary());
        }
        self.sent = None;
        self.offered.clear();
        self.must_read_again |= entries.is_empty() || !self.fold_in(&entries[(self.journal.len - len) as usize..])?;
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

    fn apply_inputs(&mut self) {
        self.unsaved_at = self.client.world.now();
        let mut recorder = Recorder {
            state: &mut self.journal.state,
            unsaved: &mut self.unsaved,
            now: self.unsaved_at,
            writer: self.token,
            tentative: false,
        };
        for input in &self.inputs {
            match input {
                Input::Reply(reply) => record_reply(&mut recorder, self.engine.plan(), &reply.0, reply.1.clone()),
                Input::Note { record, .. } | Input::Record(record) => recorder.record(record.clone()),
                Input::Release | Input::WaitBehind(_) => {}
            }
        }
        self.applied = self.inputs.len();
        self.engine.advance(&mut recorder);
        if self.inputs.iter().any(|input| matches!(input, Input::Release))
            && recorder.state.is_owned_by(recorder.writer)
        {
            recorder.record(Record::Released { waiting: false, wake_at: None });
        }
        let is_blocked = recorder.state.is_owned_by(recorder.writer)
            && !recorder.state.is_unwinding()
            && !self.engine.has_calls()
            && !self.engine.is_draining();
        if let Some(Input::WaitBehind(gates)) = self.inputs.last().filter(|_| is_blocked) {
            recorder.record(Record::Limited { gates: gates.clone() });
            recorder.record(Record::Released { waiting: true, wake_at: self.engine.next_timer() });
        }
        if self.is_index_stale && recorder.unsaved.is_empty() {
            recorder.record(Record::Heartbeat);
        }
        self.indexed.take_if(|_| self.is_index_stale);
    }

    /// Applies entries that others wrote. Returns false, and applies none, if their order relative to the unsaved
    /// records would matter.
    fn fold_in(&mut self, missed: &[Bytes]) -> Result<bool> {
        let (run_id, nonce) = (self.state().start.run_id.clone(), self.state().nonce);
        let mut entries = Vec::new();
        for (seq, bytes) in (self.journal.len..).zip(missed) {
            match self.client.decode(&run_id, seq, bytes, Some(nonce))? {
                Some(entry) if entry.records.iter().all(is_external_input) => entries.push(entry),
                _ => return Ok(false),
            }
        }
        // A worker that started over for each report would never get to release a parent of many children. It releases
        // the run all the same, to be woken for those reports.
        let only_reports = entries.iter().flat_map(|entry| &entry.records).all(is_from_child);
        let unsaved = match &self.unsaved[..] {
            [before @ .., Record::Released { waiting: true, .. }] if only_reports && !self.engine.drives_children() => {
                before
            }
            all => all,
        };
        if !unsaved.iter().all(commutes_with_external_input) {
            return Ok(false);
        }
        self.is_reordered |= !self.unsaved.is_empty() && !entries.is_empty();
        for (entry, bytes) in entries.into_iter().zip(missed) {
            self.journal.state.apply_entry(&entry).map_err(|cause| unreadable(&run_id, self.journal.len, cause))?;
            entry.records.iter().for_each(|record| self.engine.notice(&self.journal.state, record));
            self.journal.count(Entry::stamp(bytes), bytes);
            self.indexed = None;
        }
        if let Some(Record::Released { wake_at, .. }) = self.unsaved.last_mut() {
            *wake_at = self.journal.state.wake_at;
        }
        Ok(true)
    }

    async fn read_again(&mut self) -> Result<()> {
        let run_id = self.state().start.run_id.clone();
        let reader = JournalReader { client: &self.client, run_id: &run_id, retries: Some(&self.retries) };
        let detail = self.state().detail_to_execute();
        // What a later owner has written may be long, and is of no use here.
        let while_owned = |journal: &mut Journal, _: &Entry| match journal.state.is_owned_by(self.token) {
            true => ControlFlow::Continue(()),
            false => ControlFlow::Break(()),
        };
        let from_base = match self.base.state.detail >= detail {
            true => reader.fold(self.state().nonce, Some(self.base.clone()), while_owned).await?.ok().flatten(),
            false => None,
        };
        let found = match from_base {
            None => reader.read(detail, None).await?,
            found => found,
        };
        let found = found.filter(|journal| journal.state.nonce == self.state().nonce);
        let found = found.ok_or(Error::NoSuchRun(run_id.to_string()))?;
        if found.len < self.journal.len {
            return Err(Error::Store(format!(
                "the store has lost entries of run {run_id:?}: it accepted {}, and now shows {}. If it was restored \
                 from a backup, resume the run to go on from there",
                self.journal.len, found.len
            )));
        }
        (self.base, self.journal, self.is_reordered) = (found.clone(), found, false);
        if !self.owns_run() {
            return Err(Error::RunBusy(format!(
                "another owner took run {run_id:?} over, because this one went silent for longer than its lease; \
                 what this one had not yet recorded was dropped"
            )));
        }
        (self.applied, self.indexed, self.must_read_again) = (0, Some(self.state().summary()), false);
        self.unsaved.clear();
        self.engine.start_over();
        Ok(())
    }

    /// Returns when the owner has to show that it is alive, in a store that has no index to keep leases in.
    pub fn heartbeat_due(&self) -> Option<Instant> {
        let interval = Duration::from_millis(self.client.lease as u64 / 3);
        self.client.store.index().is_none().then(|| self.heartbeat_at + interval)
    }

    /// Appends a heartbeat if one is due. Everything must have been saved. After a failure the next one is due soon: at
    /// worst the run is taken over, and the fence still holds.
    pub async fn keep_lease(&mut self) {
        let Some(due) = self.heartbeat_due().filter(|due| Instant::now() >= *due) else { return };
        let heartbeat = self.heartbeat();
        let is_stored = self.client.store.append(&heartbeat).await == Ok(true);
        let interval = due - self.heartbeat_at;
        if is_stored {
            self.apply_heartbeat(&heartbeat);
            self.journal.count(heartbeat.stamp, &heartbeat.bytes);
        }
        self.heartbeat_at =
            Instant::now() - if is_stored { Duration::ZERO } else { interval.saturating_sub(RETRY_PAUSE) };
    }
}
