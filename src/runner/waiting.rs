//! Waiting for a run that someone else drives.

use std::time::Duration;

use super::StoreClient;
use crate::{
    error::{Error, Result},
    journal::{Millis, Name, State, Status},
};

const POLL: Duration = Duration::from_millis(50);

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
        let (changes, began, mut known) =
            (self.signals.subscribe(Some(run_id.clone())), tokio::time::Instant::now(), None);
        loop {
            let left = timeout.map_or(POLL, |timeout| timeout.saturating_sub(began.elapsed()));
            known = match self.refresh(run_id, known).await {
                Err(error) if error.is_transient() && !left.is_zero() => None,
                Err(error) => return Err(error),
                Ok(None) => return Err(Error::NoSuchRun(run_id.to_string())),
                Ok(Some(journal)) => match is_at_rest(&journal.state, self.world.now()) {
                    false if !left.is_zero() => Some(journal),
                    has_rested => return Ok((self.fill_in_unchanged(journal).await.state, has_rested)),
                },
            };
            drop(tokio::time::timeout(left.min(POLL), changes.next()).await);
        }
    }
}
