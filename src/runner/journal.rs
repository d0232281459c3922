//! A run's state at a position in its journal.

use super::weights::Weights;
use crate::{
    journal::{Detail, Entry, Inconsistent, Keyring, Position, Record, State},
    store::Append,
};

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
            self.weights.forget_snapshots();
        }
        self.state.apply_entry(entry)
    }

    /// Counts a stored entry.
    pub(super) fn count(&mut self, stamp: i64, bytes: &[u8]) {
        (self.len, self.stamp) = (self.len + 1, stamp);
        self.weights = self.weights.after(bytes);
    }

    /// Counts a stored append, for which [`Weights::with_snapshots`] gave these weights.
    pub(super) fn count_append(&mut self, append: &Append, weights: Weights) {
        (self.len, self.stamp, self.weights) = (self.len + 1, append.stamp, weights);
    }

    pub(super) fn is_due_for_trimming(&self, limit: u64) -> bool {
        self.weights.total - self.trimmed_at >= limit.max(self.weights.live_size())
    }

    pub(super) fn trim(&mut self, detail: Detail) {
        self.state.trim(detail);
        self.trimmed_at = self.weights.total;
    }

    pub(super) fn footprint(&self) -> u64 {
        self.weights.footprint(self.state.detail, self.trimmed_at)
    }

    /// Returns about how many bytes have to be read to get this run with more detail.
    pub(super) fn load_size(&self, detail: Detail) -> u64 {
        let whole = self.weights.bytes(self.len);
        if detail == Detail::Whole { whole } else { whole.min(self.weights.of_values()) }
    }
}
