//! Where journals are kept. A store needs only compare-and-append; an [`Index`] makes finding runs fast.

pub mod deadline;
mod filter;
pub mod group_commit;
mod memory;
mod places;
pub mod sql;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use bytes::Bytes;
pub use filter::Filter;
pub use memory::MemoryStore;
pub use places::{FreePlaces, LocalPlaces, PlaceRequest, Places, RATE_WINDOW, Release};

use crate::{
    error::Result,
    journal::{Detail, Millis, Name, Nonce, Owner, Position, Quota, Start, Summary},
};

#[derive(Clone, Debug)]
pub struct Append {
    pub start: Arc<Start>,
    pub nonce: Nonce,
    pub seq: u64,
    pub bytes: Bytes,
    /// A number that distinguishes this write from any other at the same `seq`.
    pub stamp: i64,
    pub at: Millis,
    /// The run's new summary for the index, if this entry changes it.
    pub summary: Option<Summary>,
    /// Whether the entry's writer is the owner in `summary`, whose lease then starts anew.
    pub by_owner: bool,
    /// The state after this entry, for a store with an index to keep if it stores the entry.
    pub snapshots: Vec<StoredSnapshot>,
}

#[derive(Clone, Debug)]
pub struct StoredSnapshot {
    pub detail: Detail,
    pub bytes: Bytes,
}

pub struct FoundRun {
    pub id: Name,
    pub nonce: Nonce,
    pub snapshot: Option<(Position, Bytes)>,
}

impl FoundRun {
    /// Where the entries that the snapshot lacks begin.
    pub fn position(&self) -> Position {
        self.snapshot.as_ref().map_or(Position::start(self.nonce), |(position, _)| *position)
    }
}

/// Consecutive entries of one run.
#[derive(Default)]
pub struct Page {
    /// The stamp of the entry before them, if the run has that entry.
    pub previous: Option<i64>,
    /// Each entry after its stamp.
    pub entries: Vec<(i64, Bytes)>,
    /// How many rows to ask for next, or `None` if there are no more.
    pub more: Option<usize>,
}

impl Page {
    pub fn follows(&self, position: Position) -> bool {
        position.len == 0 || self.previous == Some(position.stamp)
    }
}

#[async_trait]
pub trait Store: Send + Sync {
    /// Appends an entry atomically. Returns false, and appends nothing, unless the run has exactly `seq` entries.
    async fn append(&self, append: &Append) -> Result<bool>;

    /// Returns the entries from `start` on, or none for an unknown run.
    async fn load(&self, run_id: &str, start: u64) -> Result<Vec<Bytes>>;

    async fn delete(&self, run_id: &str) -> Result<()>;

    async fn run_ids(&self) -> Result<Vec<Name>>;

    /// Returns the store's index. Without one, runs are found by reading them all, and owners show that they are alive
    /// by appending heartbeats.
    fn index(&self) -> Option<&dyn Index> {
        None
    }

    fn as_sql(&self) -> Option<&sql::SqlStore> {
        None
    }

    /// Whether `append` itself refuses an entry for an earlier run with the same id.
    fn checks_nonce(&self) -> bool {
        true
    }

    /// How long an owner retries a write while the store is unavailable. A worker's owners have no such limit.
    fn retry_deadline(&self) -> Duration {
        Duration::from_secs(2)
    }
}

#[async_trait]
pub trait Index: Send + Sync {
    /// Returns the run with its smallest snapshot that has this detail.
    async fn find(&self, run_id: &str, detail: Detail) -> Result<Option<FoundRun>>;

    /// Returns entries from `start` on, of about `rows` rows and a few megabytes, but at least one if there is one.
    async fn entries(&self, nonce: Nonce, start: u64, rows: usize) -> Result<Page>;

    /// Up to `limit` matching runs in the filter's order. Each has its smallest snapshot, and the entries after that
    /// unless they are many or large.
    async fn page(&self, filter: &Filter, limit: usize) -> Result<Vec<(FoundRun, Option<Page>)>>;

    /// Unowned runs that have work to do, longest due first: up to `limit` of each kind.
    async fn due(
        &self,
        wanted: &[WorkflowKey],
        now: Millis,
        limit: usize,
        reserved_too: bool,
    ) -> Result<Vec<Candidate>>;

    /// Returns the places that all processes share, or `None` if the store lacks the tables for those and for `queued`.
    async fn places(&self) -> Result<Option<&dyn Places>>;

    /// Brings the queue up to this time, and returns whether `queued` may find anything.
    async fn has_queued(&self, now: Millis) -> Result<bool>;

    /// Due runs with a priority or a gate, which `due` need not return. Of each kind it returns at least the first
    /// `limit` for which their gates have `room`, and it may return others. Reserved runs are among them.
    async fn queued(&self, wanted: &[WorkflowKey], limit: usize, room: Room<'_>) -> Result<Vec<Candidate>>;

    /// Whether a run of this conversation that was started before the given one is being executed, or is due. Unless
    /// the given run has children itself, any child run in the conversation counts too, since it keeps its parent's
    /// turn.
    async fn must_wait_for_turn(
        &self,
        conversation: &str,
        started: (Millis, Nonce),
        has_children: bool,
        now: Millis,
    ) -> Result<bool>;

    /// Counts the matching runs by workflow and status. With each count comes the earliest time at which one of those
    /// runs has work to do.
    async fn tally(&self, filter: &Filter) -> Result<Vec<Tally>>;

    /// Lets other workers have a run that was reserved and has not been claimed.
    async fn unreserve(&self, run_id: &str) -> Result<()>;

    /// Reserves up to `limit` of `runs`, which other workers then skip for a moment. That only saves them lost races;
    /// safety does not depend on it.
    async fn reserve(&self, runs: Vec<Candidate>, limit: usize) -> Result<Vec<Candidate>>;

    async fn held(&self, wanted: &[WorkflowKey]) -> Result<Vec<HeldRun>>;

    async fn count(&self, filter: &Filter) -> Result<u64>;

    /// Deletes up to `limit` runs that match at that moment, and returns how many.
    async fn delete_matching(&self, filter: &Filter, limit: usize) -> Result<u64>;

    /// Starts the leases of the owners with these tokens anew. It waits for no run's lock, but renews the
    /// others and then fails.
    async fn renew_leases(&self, tokens: &[u64], lease: Millis) -> Result<()>;

    /// Returns the positions in `heads` of the runs whose journals have another length, or are gone. It reads no entry.
    async fn changed(&self, heads: &[Head]) -> Result<Vec<usize>>;

    /// Sends a hint to the processes that listen, if the store can. It does not wait, and the hint may be lost.
    fn notify(&self, hint: Hint);

    /// Passes hints to `receiver` for the next five seconds at least, if the store can. Every call must give an
    /// equivalent receiver.
    fn listen(&self, receiver: &Arc<dyn HintReceiver>);

    /// Whether a step of the run has a transaction open, in any process.
    async fn has_open_transactions(&self, _run_id: &str) -> Result<bool> {
        Ok(false)
    }

    /// Ends the sessions of those transactions, so that their rows are free again. The store's role may not be allowed
    /// to.
    async fn end_open_transactions(&self, _run_id: &str) -> Result<()> {
        Ok(())
    }

    /// Whether the run's lease has ended, by the database's clock.
    async fn lease_has_ended(&self, nonce: Nonce) -> Result<bool>;
}

/// How far a journal is known: its run, and its number of entries.
#[derive(Clone, Copy, Debug)]
pub struct Head {
    pub nonce: Nonce,
    pub len: u64,
}

/// Tells another process to look before its next poll. Nothing depends on a hint's arrival, or on its truth.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Hint {
    /// Some run without an owner has work to do.
    Work,
    Changed(Nonce),
}

pub trait HintReceiver: Send + Sync + 'static {
    fn receive(&self, hint: Hint);
}

/// A workflow's name and version, which select the runs that one plan can execute.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct WorkflowKey {
    pub workflow: Name,
    pub version: Option<Name>,
}

#[derive(Clone, Debug)]
pub struct Candidate {
    pub id: Name,
    pub kind: WorkflowKey,
    /// A number that changes once the run has moved on.
    pub seq: u64,
    /// Where a due run stands in the order in which runs are taken.
    pub ordinal: i64,
    /// The run's entry in the queue, or `None` for a run that has never had a priority or a gate.
    pub queued: Option<Queued>,
}

#[derive(Clone, Debug)]
pub struct Queued {
    /// The nonce orders runs that have the same ordinal.
    pub nonce: Nonce,
    /// The key and the capacity of each quota that the run needs a place of.
    pub gate: Vec<(i64, u32)>,
}

impl Queued {
    pub fn new(nonce: Nonce, gate: &[Quota]) -> Self {
        Self { nonce, gate: gate.iter().map(|quota| (quota.key, quota.capacity)).collect() }
    }
}

/// Says for how many more runs a gate has room.
pub type Room<'a> = &'a (dyn Fn(&[(i64, u32)]) -> usize + Sync);

#[derive(serde::Serialize)]
pub struct Tally {
    pub workflow: String,
    pub status: String,
    pub count: u64,
    pub due_at: Option<Millis>,
}

pub struct HeldRun {
    pub run: Candidate,
    pub owner: Owner,
    pub lease_has_ended: bool,
}
