//! Wakes this process's owners, waiters and workers: at once for its own changes, and for those of other processes
//! when a poll or a hint shows them.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::polling::{Interest, Poller, Polling, ReadPermit};
use crate::{
    journal::Name,
    process::PerProcess,
    store::{Head, Hint, HintReceiver, Store},
};

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Topic {
    /// The run with this id has changed.
    Run(Name),
    /// This process has given some run work to do.
    Work,
    /// Another process says that it has given some run work to do.
    HintedWork,
}

type Subscribers = Mutex<HashMap<Topic, Vec<Arc<Notify>>>>;

/// The subscriptions to one store's runs, which all its handles share.
#[derive(Clone, Default)]
pub struct Signals {
    subscribers: Arc<PerProcess<Subscribers>>,
    poller: Poller,
}

pub struct Subscription {
    signals: Signals,
    topic: Topic,
    notify: Arc<Notify>,
    polling: Polling,
}

impl Signals {
    fn subscribers(&self) -> &Subscribers {
        self.subscribers.get(Mutex::default)
    }

    pub fn subscribe(&self, topic: Topic) -> Subscription {
        let notify = Arc::<Notify>::default();
        self.subscribers().lock().entry(topic.clone()).or_default().push(notify.clone());
        Subscription { signals: self.clone(), topic, polling: self.poller.subscribe(notify.clone()), notify }
    }

    pub fn send(&self, topic: Topic) {
        self.subscribers().lock().get(&topic).into_iter().flatten().for_each(|notify| notify.notify_one());
    }
}

impl HintReceiver for Signals {
    fn receive(&self, hint: Hint) {
        match hint {
            Hint::Work => self.send(Topic::HintedWork),
            Hint::Changed(nonce) => self.poller.wake(nonce),
        }
    }
}

impl Subscription {
    /// Has the run polled, so that a signal also comes when its stored journal differs from `head`.
    pub fn poll_beyond(&mut self, store: &Arc<dyn Store>, head: Head, interest: Interest) {
        self.polling.update(store, head, interest, &self.signals);
    }

    /// Waits for the next signal. One that was sent since the last call is not lost. The caller keeps the result until
    /// it has read the run.
    pub async fn next(&self) -> Option<ReadPermit> {
        self.polling.next().await
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let mut subscribers = self.signals.subscribers().lock();
        let mut others = subscribers.remove(&self.topic).unwrap_or_default();
        others.retain(|notify| !Arc::ptr_eq(notify, &self.notify));
        if !others.is_empty() {
            subscribers.insert(self.topic.clone(), others);
        }
    }
}
