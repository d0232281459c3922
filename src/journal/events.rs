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

/// An event that has been taken from its queue, with what it needs to go back there.
#[derive(Clone, Debug, Encode, Decode)]
#[rustfmt::skip]
pub struct TakenEvent {
    #[n(0)] pub event: Name,
    #[n(1)] pub(super) number: u64,
    #[n(2)] value: Blob,
    #[n(3)] sent_at: Millis,
}

impl EventQueues {
    /// The oldest unused event of this name, and when it was sent.
    pub fn next(&self, event: &str) -> Option<&(Blob, Millis)> {
        self.queues.get(event)?.unused.first().map(|(_, next)| next)
    }

    pub fn unused(&self, event: &str) -> impl DoubleEndedIterator<Item = &Blob> {
        self.queues.get(event).into_iter().flat_map(|queue| queue.unused.values()).map(|(value, _)| value)
    }

    /// Returns the name and the time of each event that nothing has taken.
    pub fn queued(&self) -> impl Iterator<Item = (&Name, Millis)> {
        self.queues.iter().flat_map(|(event, queue)| queue.unused.values().map(move |(_, at)| (event, *at)))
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

    pub(super) fn receive(&mut self, event: &Name) -> Option<TakenEvent> {
        let unused = &mut self.queues.get_mut(event)?.unused;
        let number = *unused.first()?.0;
        unused.take(&number).map(|(value, sent_at)| TakenEvent { event: event.clone(), number, value, sent_at })
    }

    pub(super) fn put_back(&mut self, TakenEvent { event, number, value, sent_at }: TakenEvent) {
        self.queues.get_or_default(&event).unused.insert_mut(number, (value, sent_at));
    }

    /// Drops the values, except those of Perdure's own events, whose names begin with NUL.
    pub(super) fn drop_values(&mut self) {
        self.queues = self.queues.filter_map(|event, queue| match event.starts_with('\0') {
            true => Some(queue.clone()),
            false => Some(Queue { sent: queue.sent, ..Queue::default() }),
        });
    }
}
