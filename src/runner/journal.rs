//! A run's state at a position, and the policy for when it is trimmed and when it gets a snapshot.
//!
//! Work is counted in bytes: an entry weighs its size and a fixed amount. A snapshot is due once the entries since the
//! last one weigh a multiple of that snapshot. So reading a run costs in proportion to its state, and writing snapshots
//! adds a bounded share to the cost of its entries.

use minicbor::{Decode, Encode};

use crate::{
    journal::{CONVERSATION, Detail, Entry, Inconsistent, Keyring, Position, Record, State},
    store::{Append, Snapshot},
};

const ENTRY_WEIGHT: u64 = 1 << 10;
/// While a run has an owner it is seldom read, so its snapshots are this many times further apart.
const WHILE_OWNED: u64 = 8;
const LARGEST_SNAPSHOT: u64 = 64 << 20;

/// The weights at which a client changes how it treats a journal. The simulation makes them small.
#[derive(Clone, Copy)]
pub struct Thresholds {
    /// A lighter journal is read again sooner than cached.
    pub cached: u64,
    /// The least weight between two snapshots. A live snapshot of half this size serves as the overview too, as does
    /// one of twice the overview's size.
    pub snapshot: u64,
    /// A lighter journal is read with its history by `get`.
    pub short: u64,
    /// A state is trimmed when it has taken in this much.
    pub trim: u64,
    /// Reading more might exhaust the memory, so it is done only on demand, or after the run has been claimed.
    pub heavy: u64,
}

impl Default for Thresholds {
    fn default() -> Self {
        Self { cached: 16 << 10, snapshot: 64 << 10, short: 1 << 20, trim: 8 << 20, heavy: 16 << 20 }
    }
}

/// The journal's weight at its latest snapshot of one detail, and the size that such a snapshot last had.
#[derive(Clone, Copy, Default, Encode, Decode)]
#[rustfmt::skip]
struct Mark {
    #[n(0)] at: u64,
    #[n(1)] size: u64,
}

#[derive(Clone, Copy, Default, Encode, Decode)]
#[rustfmt::skip]
pub(super) struct Weights {
    #[n(0)] pub total: u64,
    #[n(1)] overview: Mark,
    #[n(2)] live: Mark,
}

/// A run's state after its first `len` entries.
#[derive(Clone)]
pub struct Journal {
    pub state: State,
    pub len: u64,
    pub(super) stamp: i64,
    pub(super) weights: Weights,
    /// The total weight when the state was last trimmed.
    trimmed_at: u64,
}

impl Weights {
    /// What reading a run's values weighs: its live snapshot and the entries since.
    pub fn of_values(&self) -> u64 {
        self.live.size + (self.total - self.live.at)
    }

    /// Gives the append the snapshots that are due with it, and returns the weights once it is stored. `source` is the
    /// state after the entry, and the least weight between two snapshots. Without it there are none.
    pub fn with_snapshots(mut self, source: Option<(&State, u64)>, append: &mut Append, keys: &Keyring) -> Self {
        self.total += ENTRY_WEIGHT + append.bytes.len() as u64;
        let Some((state, least)) = source else { return self };
        let (total, spacing) = (self.total, if append.by_owner { WHILE_OWNED } else { 1 });
        let is_due = |mark: Mark| total - mark.at >= spacing * least.max(2 * mark.size);
        let live_will_do = |weights: Self| weights.live.size <= (least / 2).max(2 * weights.overview.size);
        // Nobody executes a conversation, and its messages are read from its last entries.
        let can_be_live = state.detail >= Detail::Live && *state.start.workflow != *CONVERSATION;
        let tries_live = can_be_live && (is_due(self.live) || (is_due(self.overview) && live_will_do(self)));
        if !tries_live && !is_due(self.overview) {
            return self;
        }
        let overview = state.encoded(Detail::Overview);
        self.overview = Mark { at: total, size: overview.size() };
        let mut due = vec![(Detail::Overview, overview)];
        if tries_live {
            let live = state.encoded(Detail::Live);
            self.live.size = live.size();
            if live_will_do(self) {
                (self.live.at, due) = (total, vec![(Detail::Live, live)]);
            } else if is_due(self.live) {
                self.live.at = total;
                due.extend((live.size() <= LARGEST_SNAPSHOT).then_some((Detail::Live, live)));
            }
        }
        let position = Position { nonce: append.nonce, len: append.seq + 1, stamp: append.stamp };
        for (detail, encoded) in due {
            append.snapshots.push(Snapshot { detail, bytes: encoded.seal(&self, &state.start.run_id, position, keys) });
        }
        self
    }
}

impl Journal {
    /// Returns a journal whose state includes its first entry, which is yet to be counted.
    pub(super) fn begin(first: &Entry) -> Result<Self, Inconsistent> {
        Ok(Self { state: State::begin(first)?, len: 0, stamp: 0, weights: Weights::default(), trimmed_at: 0 })
    }

    pub fn from_snapshot(bytes: &[u8], run_id: &str, position: Position, keys: &Keyring) -> Option<Self> {
        let (state, weights): (State, Weights) = State::from_snapshot(bytes, run_id, position, keys)?;
        Some(Self { state, len: position.len, stamp: position.stamp, weights, trimmed_at: weights.total })
    }

    pub fn position(&self) -> Position {
        Position { nonce: self.state.nonce, len: self.len, stamp: self.stamp }
    }

    /// Applies an entry that is yet to be counted.
    pub(super) fn apply(&mut self, entry: &Entry) -> Result<(), Inconsistent> {
        // No snapshot from before a change of plan can be brought up to date.
        if entry.records.iter().any(|record| matches!(record, Record::Replanned { .. })) {
            (self.weights.overview.at, self.weights.live.at) = (0, 0);
        }
        self.state.apply_entry(entry)
    }

    /// Counts a stored entry.
    pub(super) fn count(&mut self, stamp: i64, bytes: &[u8]) {
        (self.len, self.stamp) = (self.len + 1, stamp);
        self.weights.total += ENTRY_WEIGHT + bytes.len() as u64;
    }

    /// Counts a stored append, for which [`Weights::with_snapshots`] gave these weights.
    pub(super) fn count_append(&mut self, append: &Append, weights: Weights) {
        (self.len, self.stamp, self.weights) = (self.len + 1, append.stamp, weights);
    }

    pub(super) fn is_due_for_trimming(&self, limit: u64) -> bool {
        self.weights.total - self.trimmed_at >= limit.max(self.weights.live.size)
    }

    pub(super) fn trim(&mut self, detail: Detail) {
        self.state.trim(detail);
        self.trimmed_at = self.weights.total;
    }

    /// A rough upper bound of the memory that the state takes.
    pub(super) fn footprint(&self) -> u64 {
        let Weights { total, overview, live } = self.weights;
        match self.state.detail {
            Detail::Overview => 4 * overview.size + total - overview.at.min(self.trimmed_at),
            Detail::Live => 4 * live.size + total - live.at.min(self.trimmed_at),
            Detail::Whole => total,
        }
    }
}
