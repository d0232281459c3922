//! The journals that this process has used last. Each is checked against the store whenever it is used.

use std::sync::Arc;

use hashlink::LinkedHashMap;
use parking_lot::Mutex;

use super::Journal;
use crate::{
    engine::{Engine, Plan},
    journal::{Name, State},
    process::PerProcess,
};

const CAPACITY: u64 = 32 << 20;

#[derive(Clone, Default)]
pub(super) struct Cache(Arc<PerProcess<Mutex<Contents>>>);

#[derive(Default)]
struct Contents {
    /// The least recently used journal comes first.
    runs: LinkedHashMap<Name, (Journal, Option<Parked>)>,
    footprint: u64,
}

/// The engine of an owner that left to wait, with the run's counts of claims and history events at that time.
struct Parked {
    engine: Engine,
    claims: u64,
    events: u64,
}

impl Contents {
    fn remove(&mut self, run_id: &str) -> Option<(Journal, Option<Parked>)> {
        self.runs.remove(run_id).inspect(|(journal, _)| self.footprint -= journal.footprint())
    }
}

impl Cache {
    fn contents(&self) -> parking_lot::MutexGuard<'_, Contents> {
        self.0.get(Mutex::default).lock()
    }

    pub fn get(&self, run_id: &str) -> Option<Journal> {
        self.contents().runs.get(run_id).map(|(journal, _)| journal.clone())
    }

    pub fn remove(&self, run_id: &str) {
        self.contents().remove(run_id);
    }

    /// Keeps a journal, and the `engine` that has just released its run to wait. Without one, an earlier engine stays.
    pub fn put(&self, journal: &Journal, engine: Option<Engine>) {
        let (mut contents, State { start, nonce, claims, history, .. }) = (self.contents(), &journal.state);
        let earlier = contents.remove(&start.run_id).filter(|(earlier, _)| earlier.state.nonce == *nonce);
        if journal.footprint() > CAPACITY {
            return;
        }
        let parked = engine.map(|engine| Parked { engine, claims: *claims, events: history.count() });
        contents.runs.insert(start.run_id.clone(), (journal.clone(), parked.or(earlier.and_then(|(_, it)| it))));
        contents.footprint += journal.footprint();
        while let Some(oldest) = contents.runs.keys().next().filter(|_| contents.footprint > CAPACITY).cloned() {
            contents.remove(&oldest);
        }
    }

    /// Returns the engine of the run's previous owner, ready to go on, if that was this process with the same plan.
    /// It spares walking all the steps that wait.
    pub fn take_engine(&self, state: &State, plan: &Arc<Plan>) -> Option<Engine> {
        let mut contents = self.contents();
        let (_, parked) = contents.runs.get_mut(&state.start.run_id).filter(|(it, _)| it.state.nonce == state.nonce)?;
        let Parked { mut engine, claims, events } = parked.take()?;
        let fits = state.claims == claims + 1 && Arc::ptr_eq(engine.plan(), plan) && state.history.holds_from(events);
        fits.then(|| engine.resume(state, events)).map(|()| engine)
    }
}
