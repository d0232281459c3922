//! Renews the leases of all the runs that this process owns in one store, with one statement.
//!
//! The renewals come from a task of their own, so they go on whatever an owner is waiting for.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{task::JoinSet, time::Instant};

use crate::{journal::Millis, process::PerProcess, store::Store};

/// A renewal that has failed is repeated this soon, so that it comes before any takeover when an outage ends.
pub(super) const RETRY_PAUSE: Duration = Duration::from_millis(250);

#[derive(Clone, Default)]
pub(super) struct Leases(Arc<PerProcess<Arc<Mutex<Owners>>>>);

#[derive(Default)]
struct Owners {
    /// The owners by their lease and token. The list for a lease exists for as long as the task that renews it.
    by_lease: BTreeMap<Millis, BTreeMap<u64, Arc<dyn Store>>>,
}

/// Keeps an owner's lease renewed until it is dropped.
pub(super) struct Renewal {
    owners: Arc<Mutex<Owners>>,
    lease: Millis,
    token: u64,
}

impl Leases {
    /// Starts renewing an owner's lease. It returns `None` if the store has no index, which is where leases are kept.
    pub fn keep(&self, store: &Arc<dyn Store>, lease: Millis, token: u64) -> Option<Renewal> {
        store.index()?;
        let owners = self.0.get(Arc::default);
        let start = || {
            tokio::spawn(renew_until_none_is_left(owners.clone(), lease));
            BTreeMap::new()
        };
        owners.lock().by_lease.entry(lease).or_insert_with(start).insert(token, store.clone());
        Some(Renewal { owners: owners.clone(), lease, token })
    }
}

impl Drop for Renewal {
    fn drop(&mut self) {
        self.owners.lock().by_lease.get_mut(&self.lease).map(|owners| owners.remove(&self.token));
    }
}

impl Owners {
    /// Returns the store and the tokens to renew. If there are none, the next owner will start a new task.
    fn due(&mut self, lease: Millis) -> Option<(Arc<dyn Store>, Vec<u64>)> {
        let owners = self.by_lease.remove(&lease)?;
        let due = (owners.values().next()?.clone(), owners.keys().copied().collect());
        self.by_lease.insert(lease, owners);
        Some(due)
    }
}

/// A renewal does not wait for the one before, whose connection may be silent. Nor does it end that one, which may only
/// be queued in a pooler.
async fn renew_until_none_is_left(owners: Arc<Mutex<Owners>>, lease: Millis) {
    let length = Duration::from_millis(lease as u64);
    let (mut renewals, mut next) = (JoinSet::new(), Instant::now() + length / 4);
    loop {
        while let Ok(Some(outcome)) = tokio::time::timeout_at(next, renewals.join_next()).await {
            if let Ok(Ok(Err(_))) = outcome {
                next = next.min(Instant::now() + RETRY_PAUSE);
            }
        }
        tokio::time::sleep_until(next).await;
        let Some((store, tokens)) = owners.lock().due(lease) else { return };
        let renew = async move { store.index().expect("it had one before").renew_leases(&tokens, lease).await };
        renewals.spawn(tokio::time::timeout(length, renew));
        next = Instant::now() + length / 4;
    }
}
