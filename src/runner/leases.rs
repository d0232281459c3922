//! Renews the leases of all the runs that this process owns in one store, many with each statement.
//!
//! The renewals come from a task of their own, so they go on whatever an owner is waiting for.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{task::JoinSet, time::Instant};

use crate::{journal::Millis, process::PerProcess, store::Store};

/// A renewal that has failed is repeated this soon, so that it comes before any takeover when an outage ends.
pub(super) const RETRY_PAUSE: Duration = Duration::from_millis(250);
/// A statement locks its runs' rows, and on SQLite the whole file, so it has to be brief.
const LEASES_PER_STATEMENT: usize = 500;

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
    let (mut renewals, mut next_for_all) = (JoinSet::new(), Instant::now() + length / 4);
    loop {
        let (mut next, mut failed) = (next_for_all, HashSet::<u64>::new());
        while let Ok(Some(outcome)) = tokio::time::timeout_at(next, renewals.join_next()).await {
            if let Ok(Ok(Err(tokens))) = outcome {
                failed.extend(tokens);
                next = next.min(Instant::now() + RETRY_PAUSE);
            }
        }
        tokio::time::sleep_until(next).await;
        let Some((store, mut tokens)) = owners.lock().due(lease) else { return };
        if Instant::now() < next_for_all {
            tokens.retain(|token| failed.contains(token));
        } else {
            next_for_all = Instant::now() + length / 4;
        }
        renewals.spawn(tokio::time::timeout(length, renew(store, tokens, lease)));
    }
}

/// Renews the leases batch by batch. The error holds the tokens of the batches that failed.
async fn renew(store: Arc<dyn Store>, tokens: Vec<u64>, lease: Millis) -> Result<(), Vec<u64>> {
    let mut failed = Vec::new();
    for batch in tokens.chunks(LEASES_PER_STATEMENT) {
        if store.index().expect("it had one before").renew_leases(batch, lease).await.is_err() {
            failed.extend(batch);
        }
    }
    if failed.is_empty() { Ok(()) } else { Err(failed) }
}
