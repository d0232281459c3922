//! When a run gets a snapshot.
//!
//! Work is counted in bytes: an entry weighs its size and a fixed amount. A snapshot is due once the entries since the
//! last one weigh a multiple of that snapshot. So reading a run costs in proportion to its state, and writing snapshots
//! adds a bounded share to the cost of its entries.

use minicbor::{Decode, Encode};

use crate::{
    journal::{CONVERSATION, Detail, Keyring, Position, State},
    store::{Append, StoredSnapshot},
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

impl Weights {
    /// What reading a run's values weighs: its live snapshot and the entries since.
    pub fn of_values(&self) -> u64 {
        self.live.size + (self.total - self.live.at)
    }

    pub fn live_size(&self) -> u64 {
        self.live.size
    }

    /// Returns the size of a journal of this weight and length.
    pub fn bytes(&self, len: u64) -> u64 {
        self.total - len * ENTRY_WEIGHT
    }

    /// Returns a rough upper bound of the memory of a state that was last trimmed at this weight.
    pub fn footprint(&self, detail: Detail, trimmed_at: u64) -> u64 {
        let since = |mark: Mark| 4 * mark.size + self.total - mark.at.min(trimmed_at);
        match detail {
            Detail::Overview => since(self.overview),
            Detail::Live => since(self.live),
            Detail::Whole => self.total,
        }
    }

    pub fn forget_snapshots(&mut self) {
        (self.overview.at, self.live.at) = (0, 0);
    }

    pub fn after(self, entry: &[u8]) -> Self {
        Self { total: self.total + ENTRY_WEIGHT + entry.len() as u64, ..self }
    }

    /// Gives the append the snapshots that are due with it, and returns the weights once it is stored. `state` includes
    /// the entry, and `least` is the least weight between two snapshots.
    pub fn with_snapshots(mut self, state: &State, least: u64, append: &mut Append, keys: &Keyring) -> Self {
        self = self.after(&append.bytes);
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
            append
                .snapshots
                .push(StoredSnapshot { detail, bytes: encoded.seal(&self, &state.start.run_id, position, keys) });
        }
        self
    }
}
