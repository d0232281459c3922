//! The events that have been sent to a run.

use std::collections::{HashMap, HashSet, VecDeque};

use super::{Millis, Name};
use crate::value::Blob;

#[derive(Clone, Debug, Default)]
pub struct EventQueues {
    pub(super) queues: HashMap<Name, VecDeque<(Blob, Millis)>>,
    pub(super) keys: HashSet<(Name, String)>,
    /// How many steps wait for each event.
    pub(super) awaited: HashMap<Name, u32>,
}

impl EventQueues {
    /// The oldest unused event of this name, and when it was sent.
    pub fn next(&self, event: &str) -> Option<&(Blob, Millis)> {
        self.queues.get(event)?.front()
    }

    pub fn unused(&self, event: &str) -> impl Iterator<Item = &Blob> {
        self.queues.get(event).into_iter().flatten().map(|(value, _)| value)
    }

    pub fn any_awaited(&self) -> bool {
        self.awaited.values().any(|steps| *steps > 0)
    }

    pub fn has_seen(&self, event: &Name, key: &str) -> bool {
        self.keys.contains(&(event.clone(), key.to_owned()))
    }
}
