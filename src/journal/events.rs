//! The events that have been sent to a run.

use minicbor::{Decode, Encode};

use super::{Millis, Name, digests::Digests, map::Map};
use crate::value::Blob;

#[derive(Clone, Debug, Default, Encode, Decode)]
#[rustfmt::skip]
pub struct EventQueues {
    #[n(0)] queues: Map<Name, Queue>,
    #[n(1)] keys: Digests,
    /// How many steps wait for each event.
    #[n(2)] pub(super) awaited: Map<Name, u32>,
}

#[derive(Clone, Debug, Default, Encode, Decode)]
#[rustfmt::skip]
struct Queue {
    #[n(0)] sent: u64,
    /// The values by their number among those sent, each with its time.
    #[n(1)] unused: Map<u64, (Blob, Millis)>,
}

impl EventQueues {
    /// The oldest unused event of this name, and when it was sent.
    pub fn next(&self, event: &str) -> Option<&(Blob, Millis)> {
        self.queues.get(event)?.unused.first().map(|(_, next)| next)
    }

    pub fn unused(&self, event: &str) -> impl DoubleEndedIterator<Item = &Blob> {
        self.queues.get(event).into_iter().flat_map(|queue| queue.unused.values()).map(|(value, _)| value)
    }

    /// How many events of this name have ever been sent.
    pub fn sent(&self, event: &str) -> u64 {
        self.queues.get(event).map_or(0, |queue| queue.sent)
    }

    pub fn any_awaited(&self) -> bool {
        self.awaited.values().any(|steps| *steps > 0)
    }

    pub fn has_seen(&self, event: &Name, key: &str) -> bool {
        self.keys.contains(&[event, key])
    }

    pub(super) fn send(&mut self, event: &Name, value: &Blob, key: Option<&str>, at: Millis) {
        let queue = self.queues.get_or_default(event);
        queue.unused.insert_mut(queue.sent, (value.clone(), at));
        queue.sent += 1;
        if let Some(key) = key {
            self.keys.insert(&[event, key]);
        }
    }

    pub(super) fn receive(&mut self, event: &Name) {
        if let Some(Queue { unused, .. }) = self.queues.get_mut(event)
            && let Some((&oldest, _)) = unused.first()
        {
            unused.remove_mut(&oldest);
        }
    }

    /// Drops the values, except those of Perdure's own events, whose names begin with NUL.
    pub(super) fn drop_values(&mut self) {
        self.queues = self.queues.filter_map(|event, queue| match event.starts_with('\0') {
            true => Some(queue.clone()),
            false => Some(Queue { sent: queue.sent, ..Queue::default() }),
        });
    }
}
