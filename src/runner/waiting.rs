//! Waiting for a run that someone else drives.

use std::time::Duration;

use tokio::time::Instant;

use super::{Journal, StoreClient, polling::Interest, signals::Topic};
use crate::{
    error::{Error, Result},
    journal::{Millis, Name, State, Status},
    store::Head,
};

/// Whether the run will stay as it is until someone acts on it or a deadline passes.
fn is_at_rest(state: &State, now: Millis) -> bool {
    let needs_someone = state.questions.any_open() || state.events.any_awaited();
    let is_due = state.summary().wake_at.is_some_and(|at| at <= now);
    state.status().has_ended() || state.has_failed() || (state.status() == Status::Waiting && needs_someone && !is_due)
}

impl StoreClient {
    /// Returns the run and true once it has ended, or waits for a person or an event. After `timeout` it returns the
    /// run as it stands, and false.
    pub async fn wait(&self, run_id: &Name, timeout: Option<Duration>) -> Result<(State, bool)> {
        let (mut changes, began) = (self.signals.subscribe(Topic::Run(run_id.clone())), Instant::now());
        let (mut known, mut permit) = (None, None);
        loop {
            let left = timeout.map_or(Duration::MAX, |timeout| timeout.saturating_sub(began.elapsed()));
            known = match self.refresh(run_id, known).await {
                Err(error) if error.is_transient() && !left.is_zero() => None,
                Err(error) => return Err(error),
                Ok(None) => return Err(Error::NoSuchRun(run_id.to_string())),
                Ok(Some(journal)) => match is_at_rest(&journal.state, self.world.now()) {
                    false if !left.is_zero() => Some(journal),
                    has_rested => return Ok((self.fill_in_unchanged(journal).await.state, has_rested)),
                },
            };
            drop(permit);
            let pause = match &known {
                Some(Journal { state, len, .. }) => {
                    changes.poll_beyond(&self.store, Head { nonce: state.nonce, len: *len }, Interest::Progress);
                    timeout.map_or(Duration::MAX, |timeout| timeout.saturating_sub(began.elapsed()))
                }
                None => left.min(Interest::Progress.interval()),
            };
            permit = tokio::time::timeout(pause, changes.next()).await.ok().flatten();
        }
    }
}
