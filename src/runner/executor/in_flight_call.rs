//! What an owner keeps of a call that it has handed to the host.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::{oneshot, watch},
    time::Instant,
};

use crate::{
    engine::{Call, Reply},
    journal::PublishedEvent,
    runner::Meter,
    store::Release,
};

pub(super) struct InFlightCall {
    pub call: Call,
    pub revoked: watch::Sender<bool>,
    pub deadline: Option<Instant>,
    /// How many queues the call or its parts are waiting in. While there are any, it has no deadline.
    queues: u32,
    /// What remains of the timeout while the call waits in a queue.
    time_left: Option<Duration>,
    /// The reply with which the call ends, unless its offered entry turns out to be stored.
    pub last_reply: Option<Reply>,
    /// Where the call waits to hear whether its step is recorded.
    pub settled: Option<oneshot::Sender<bool>>,
    pub meters: Vec<Arc<Meter>>,
    /// How to give back the places that the call holds.
    pub places: Option<Release>,
    /// The call's events for followers that are not among the saver's inputs yet.
    pub published: Vec<PublishedEvent>,
}

impl InFlightCall {
    pub fn new(call: Call, revoked: watch::Sender<bool>, places: Option<Release>) -> Self {
        let deadline = call.timeout.map(|timeout| Instant::now() + Duration::from_millis(timeout as u64));
        Self {
            call,
            revoked,
            deadline,
            queues: 0,
            time_left: None,
            last_reply: None,
            settled: None,
            meters: Vec::new(),
            places,
            published: Vec::new(),
        }
    }

    pub fn is_revoked(&self) -> bool {
        *self.revoked.borrow()
    }

    pub fn tell_settled(&mut self, is_recorded: bool) {
        // The call may have stopped listening.
        self.settled.take().map(|settled| settled.send(is_recorded));
    }

    pub fn set_queued(&mut self, is_queued: bool, at: Instant) {
        self.queues = if is_queued { self.queues + 1 } else { self.queues.saturating_sub(1) };
        if let Some(deadline) = self.deadline.take_if(|_| self.queues > 0) {
            self.time_left = Some(deadline.saturating_duration_since(at));
        } else if let Some(left) = self.time_left.take_if(|_| self.queues == 0) {
            self.deadline = Some(at + left);
        }
    }
}
