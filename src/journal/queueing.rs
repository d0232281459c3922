//! What decides when a worker may take a run: its priority, and the limits that it waits behind.

use minicbor::{Decode, Encode};

use super::{Millis, Name, Start, State, digests::digest};

/// The label that puts a run in a conversation.
pub const CONVERSATION_LABEL: &str = "conversation_id";
/// The greatest priority, and the negative of the least. An ordinal has room for these.
pub const HIGHEST_PRIORITY: i32 = 1_000_000;
const ORDINAL_TIME_BITS: u32 = 42;
/// The bits of an ordinal that hold its time.
pub const ORDINAL_TIME_MASK: i64 = (1 << ORDINAL_TIME_BITS) - 1;
const CONVERSATION_QUOTA: &str = "conversation";

/// A number of places that runs or calls share.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
#[rustfmt::skip]
pub struct Quota {
    #[n(0)] pub key: i64,
    #[n(1)] pub capacity: u32,
    /// Whether a place is held for a minute, and not for as long as its holder is at work.
    #[n(2)] pub is_rate: bool,
    /// What people know the limit by.
    #[n(3)] pub name: Name,
}

impl Quota {
    /// Quotas with the same `identity` share their places. The key is a digest, so a store's tables show no label.
    pub fn new(name: Name, identity: &[&str], capacity: u32, is_rate: bool) -> Self {
        let digest = digest(&[identity, &[if is_rate { "rate" } else { "concurrent" }]].concat());
        let key = i64::from_be_bytes(*digest.first_chunk().expect("a digest is longer than a key")) & i64::MAX;
        Self { key, capacity, is_rate, name }
    }

    pub fn of_conversation(id: &str) -> Self {
        Self::new(CONVERSATION_QUOTA.into(), &[CONVERSATION_LABEL, id], 1, false)
    }
}

/// Quotas that must all have a free place.
pub type Gate = Vec<Quota>;

/// One reason for a worker to take a run up.
#[derive(Clone, Debug, PartialEq)]
pub struct QueueEntry {
    pub gate: Gate,
    /// The time from which the run is due, or 0 for at once.
    pub wake_at: Millis,
    pub priority: i32,
}

impl QueueEntry {
    /// Returns a number by which higher priorities come first, and then earlier times. Without a priority it is the
    /// time.
    pub fn ordinal(&self, written_at: Millis) -> i64 {
        let time = if self.wake_at == 0 { written_at } else { self.wake_at };
        time.clamp(0, ORDINAL_TIME_MASK) - (i64::from(self.priority) << ORDINAL_TIME_BITS)
    }
}

impl Start {
    pub fn conversation(&self) -> Option<&str> {
        self.labels.iter().find(|(name, _)| name == CONVERSATION_LABEL).map(|(_, id)| id.as_str())
    }
}

impl State {
    /// Returns the quotas of a workflow's `gate` that the run still needs. A rate counts a run only once.
    pub fn still_needed(&self, mut gate: Gate) -> Gate {
        gate.retain(|quota| !(quota.is_rate && self.is_rate_counted));
        gate
    }

    /// Returns `None` for a run that has never had a priority or a gate, which a store may index more cheaply.
    pub(super) fn queue_entries(&self, is_idle: bool) -> Option<Vec<QueueEntry>> {
        if !self.was_limited && self.start.priority.is_none() && self.start.gate.is_none() {
            return None;
        }
        let priority = self.start.priority.unwrap_or(0);
        let own_gate = || self.still_needed(self.start.gate.clone().unwrap_or_default());
        let own = self.wake_at.map(|wake_at| QueueEntry { gate: own_gate(), wake_at, priority });
        let turn = self.start.conversation().filter(|_| !self.limited.is_empty()).map(Quota::of_conversation);
        // A run that was held back keeps its place in the order. In a conversation, nothing may overtake it.
        let held_back = self.limited.iter().map(|gate| QueueEntry {
            gate: gate.clone(),
            wake_at: self.created_at,
            priority: if turn.as_ref().is_some_and(|turn| gate.contains(turn)) { 0 } else { priority },
        });
        Some(held_back.chain(own).filter(|_| is_idle).collect())
    }
}
