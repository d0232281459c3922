//! Tells those who wait for a run that it has changed, so that they need not wait for their next poll.

use super::{StoreClient, signals::Topic};
use crate::{journal::State, store::Hint};

impl StoreClient {
    /// Announces an action from outside the run, such as an answer, to this process and to the others.
    pub(super) fn announce(&self, state: &State) {
        self.announce_locally(state);
        let Some(index) = self.store.index().filter(|_| state.start.internal_kind().is_none()) else { return };
        if state.owner.is_some() {
            index.notify(Hint::Changed(state.nonce));
        } else if state.summary().wake_at.is_some_and(|at| at <= self.world.now()) {
            index.notify(Hint::Work);
        }
    }

    pub(super) fn announce_locally(&self, state: &State) {
        self.signals.send(Topic::Run(state.start.run_id.clone()));
        if state.summary().wake_at.is_some() {
            self.signal_work();
        }
    }

    pub(super) fn signal_work(&self) {
        self.signals.send(Topic::Work);
    }
}
