//! Keeps suspects apart. A suspect is a run that has lost its owner, and whose own step may have killed that owner.
//!
//! The more owners a run has lost without progress, the fewer other suspects share its worker, and on its last chance
//! none does. So a run is not failed for the crashes that another causes, and most recover side by side.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

use crate::{
    error::{Error, Result},
    journal::Name,
};

/// By this recovery at the latest, a run shares its worker with no other suspect.
const ALONE_BY: u32 = 5;
/// How many suspects may run together, by the recoveries that are left after this one. With more there is no limit.
const GROUP_SIZES: [usize; 3] = [1, 4, 16];
/// A run that has been recovered this often is not taken by a worker younger than `DELAY`, which may be in a crash loop
/// of its own.
const DELAYED_FROM: u32 = 2;
const DELAY: Duration = Duration::from_secs(1);

pub struct Suspects {
    max_recoveries: u32,
    started: Instant,
    /// Each running suspect, with the most suspects that may run while it does.
    running: Mutex<HashMap<Name, usize>>,
    /// The recoveries of each run that was not admitted, so that its journal is not read again while it has to wait.
    deferred: Mutex<HashMap<Name, u32>>,
    /// Notified when a suspect has made progress or ended while others wait.
    pub(super) cleared: Notify,
}

/// A suspect's place in the worker. It is dropped as soon as the run records progress.
pub(super) struct Suspicion(Arc<Suspects>, Name);

impl Suspects {
    pub(super) fn new(max_recoveries: u32) -> Arc<Self> {
        let (running, deferred, cleared) = Default::default();
        Arc::new(Self { max_recoveries, started: Instant::now(), running, deferred, cleared })
    }

    /// Admits an orphan that has been recovered this often without progress, or fails if it has to wait.
    pub(super) fn admit(self: &Arc<Self>, run_id: &Name, recoveries: u32) -> Result<Suspicion> {
        let mut running = self.running.lock();
        if !self.has_room(&running, recoveries) {
            self.deferred.lock().insert(run_id.clone(), recoveries);
            return Err(Error::RunBusy(format!("run {run_id:?} waits for other runs that may have ended its owner")));
        }
        self.deferred.lock().remove(run_id);
        running.extend(self.group_size(recoveries).map(|size| (run_id.clone(), size)));
        Ok(Suspicion(self.clone(), run_id.clone()))
    }

    pub(super) fn is_deferred(&self, run_id: &Name) -> bool {
        self.deferred.lock().contains_key(run_id)
    }

    pub(super) fn must_wait(&self, run_id: &Name) -> bool {
        let recoveries = self.deferred.lock().get(run_id).copied();
        recoveries.is_some_and(|recoveries| !self.has_room(&self.running.lock(), recoveries))
    }

    pub(super) fn forget_all_but(&self, held: HashSet<&Name>) {
        self.deferred.lock().retain(|run_id, _| held.contains(run_id));
    }

    fn has_room(&self, running: &HashMap<Name, usize>, recoveries: u32) -> bool {
        let fits = |size| running.values().chain([&size]).all(|size| running.len() < *size);
        (recoveries < DELAYED_FROM || self.started.elapsed() >= DELAY) && self.group_size(recoveries).is_none_or(fits)
    }

    /// A run with no recovery left needs no group, since it is failed without running its step.
    fn group_size(&self, recoveries: u32) -> Option<usize> {
        let left_afterwards = self.max_recoveries.min(ALONE_BY).saturating_sub(recoveries.saturating_add(1));
        GROUP_SIZES.get(left_afterwards as usize).copied().filter(|_| recoveries < self.max_recoveries)
    }
}

impl Drop for Suspicion {
    fn drop(&mut self) {
        let was_running = self.0.running.lock().remove(&self.1).is_some();
        if was_running && !self.0.deferred.lock().is_empty() {
            self.0.cleared.notify_one();
        }
    }
}
