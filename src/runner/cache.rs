//! The journals that this process has used last. Each is checked against the store whenever it is used.

use std::sync::Arc;

use hashlink::LinkedHashMap;
use parking_lot::{Mutex, MutexGuard};

use super::Journal;
use crate::{journal::Name, process::PerProcess};

const CAPACITY: u64 = 32 << 20;

#[derive(Clone, Default)]
pub(super) struct Cache(Arc<PerProcess<Mutex<Contents>>>);

#[derive(Default)]
struct Contents {
    /// The least recently used journal comes first.
    runs: LinkedHashMap<Name, Journal>,
    footprint: u64,
}

impl Contents {
    fn remove(&mut self, run_id: &str) {
        self.footprint -= self.runs.remove(run_id).map_or(0, |journal| journal.footprint());
    }
}

impl Cache {
    fn contents(&self) -> MutexGuard<'_, Contents> {
        self.0.get(Mutex::default).lock()
    }

    pub fn get(&self, run_id: &str) -> Option<Journal> {
        self.contents().runs.get(run_id).cloned()
    }

    pub fn remove(&self, run_id: &str) {
        self.contents().remove(run_id);
    }

    pub fn put(&self, journal: &Journal) {
        let (mut contents, run_id) = (self.contents(), &journal.state.start.run_id);
        contents.remove(run_id);
        if journal.footprint() > CAPACITY {
            return;
        }
        contents.runs.insert(run_id.clone(), journal.clone());
        contents.footprint += journal.footprint();
        while let Some(oldest) = contents.runs.keys().next().filter(|_| contents.footprint > CAPACITY).cloned() {
            contents.remove(&oldest);
        }
    }
}
