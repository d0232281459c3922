//! Wakes this process's own waiters at once. Changes from other processes are found by polling.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::{journal::Name, process::PerProcess};

/// The subscribers by run id. `None` stands for any run that has work to do.
type Subscribers = Mutex<HashMap<Option<Name>, Vec<Arc<Notify>>>>;

/// The subscriptions to one store's runs, which all its handles share.
#[derive(Clone, Default)]
pub struct Signals(Arc<PerProcess<Subscribers>>);

pub struct Subscription {
    signals: Signals,
    topic: Option<Name>,
    notify: Arc<Notify>,
}

impl Signals {
    fn subscribers(&self) -> &Subscribers {
        self.0.get(Mutex::default)
    }

    pub fn subscribe(&self, topic: Option<Name>) -> Subscription {
        let notify = Arc::<Notify>::default();
        self.subscribers().lock().entry(topic.clone()).or_default().push(notify.clone());
        Subscription { signals: self.clone(), topic, notify }
    }

    pub fn send(&self, topic: Option<Name>) {
        self.subscribers().lock().get(&topic).into_iter().flatten().for_each(|notify| notify.notify_one());
    }
}

impl Subscription {
    /// Waits for the next signal. One that was sent since the last call is not lost.
    pub async fn next(&self) {
        self.notify.notified().await;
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
