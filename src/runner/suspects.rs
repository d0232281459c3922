//! Keeps apart the runs that have lost their owners, any of which may be what kills them.
//!
//! The more owners a run has lost without progress, the fewer other suspects share its worker, and on its last chance
//! none does. So an innocent run is not failed with the guilty one, and most recover side by side.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

use crate::journal::Name;

/// By this recovery at the latest, a run shares its worker with no other suspect.
const ALONE_BY: u32 = 5;
/// How many suspects may run together, by the recoveries that are left after this one. With more there is no limit.
const GROUP_SIZES: [usize; 3] = [1, 4, 16];
/// A run that has been recovered this often is not taken by a worker younger than `DELAY`, which may be in a crash loop
/// of its own.
const DELAYED_FROM: u32 = 2;
const DELAY: Duration = Duration::from_secs(1);

pub(super) struct Suspects {
    max_recoveries: u32,
    started: Instant,
    /// Each running suspect, with the most suspects that may run while it does.
    running: Mutex<HashMap<Name, usize>>,
    /// Notified when a suspect has made progress or ended.
    pub cleared: Notify,
}

/// A suspect's place in the worker. It is dropped as soon as the run records progress.
pub struct Suspicion(Arc<Suspects>, Name);

impl Suspects {
    pub fn new(max_recoveries: u32) -> Arc<Self> {
        Arc::new(Self { max_recoveries, started: Instant::now(), running: Mutex::default(), cleared: Notify::new() })
    }

    /// Admits a run that has been recovered this often without progress, or returns `None` if it has to wait.
    pub fn admit(self: &Arc<Self>, run_id: &Name, recoveries: u32) -> Option<Suspicion> {
        let chances_left = self.max_recoveries.min(ALONE_BY).saturating_sub(recoveries.saturating_add(1));
        let suspicion = || Suspicion(self.clone(), run_id.clone());
        if recoveries >= DELAYED_FROM && self.started.elapsed() < DELAY {
            return None;
        }
        // A run with no recovery left is failed without running its step.
        let Some(limit) = GROUP_SIZES.get(chances_left as usize).filter(|_| recoveries < self.max_recoveries) else {
            return Some(suspicion());
        };
        let mut running = self.running.lock();
        let has_room = running.values().chain([limit]).all(|limit| running.len() < *limit);
        has_room.then(|| {
            running.insert(run_id.clone(), *limit);
            suspicion()
        })
    }
}

impl Drop for Suspicion {
    fn drop(&mut self) {
        self.0.running.lock().remove(&self.1);
        self.0.cleared.notify_one();
    }
}
