//! Waiting for a run that someone else drives.

use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::time::Instant;

use super::{
    Journal, StoreClient,
    polling::{Interest, ReadPermit},
    signals::{Subscription, Topic},
};
use crate::{
    error::{Error, Result},
    journal::{Name, State, Status},
    store::Head,
};

/// A parent's journal does not show that its children have begun to wait, so those are looked at this often.
const CHILDREN_POLL: Duration = Duration::from_millis(100);

/// The waits at which a run is at rest.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Rest {
    ForSomeone,
    AlsoForTimers,
}

type Test = for<'a> fn(&'a StoreClient, &'a State) -> BoxFuture<'a, Result<bool>>;

impl StoreClient {
    /// Whether the run will stay as it is until someone acts on it or a time comes. A parent does if its children do.
    pub(super) async fn is_at_rest(&self, state: &State, rest: Rest) -> Result<bool> {
        if state.is_over() {
            return Ok(true);
        }
        let (mut run, mut unread) = (state.clone(), Vec::<Name>::new());
        loop {
            let has_later_start = !run.was_claimed && run.start.not_before.is_some();
            // A child that has ended is about to wake its parent.
            if run.is_over() || (run.status() != Status::Waiting && !has_later_start) || self.is_due(&run) {
                return Ok(false);
            }
            match run.questions.any_open() || run.events.any_awaited() {
                true => {}
                false if run.children.any_awaited() => {
                    unread.extend(run.children.awaited().map(|(_, link)| link.run_id.clone()))
                }
                false if rest == Rest::AlsoForTimers => {}
                false => return Ok(false),
            }
            let Some(id) = unread.pop() else { return Ok(true) };
            let Some(child) = self.refresh(&id, None).await? else { return Ok(false) };
            run = child.state;
        }
    }

    /// Waits until the journal may have grown, or the run may have come to rest. `looked` is how long the last look
    /// took.
    pub(super) async fn next_change(
        &self,
        changes: &mut Subscription,
        journal: &Journal,
        looked: Duration,
    ) -> Option<ReadPermit> {
        let Journal { state, len, .. } = journal;
        changes.poll_beyond(&self.store, Head { nonce: state.nonce, len: *len }, Interest::Progress);
        let pause = if state.children.any_awaited() { CHILDREN_POLL.max(looked * 10) } else { Duration::MAX };
        tokio::time::timeout(pause, changes.next()).await.ok().flatten()
    }

    /// Returns the run and true once it has ended, or waits for a person or an event. After `timeout` it returns the
    /// run as it stands, and false.
    pub async fn wait(&self, run_id: &Name, timeout: Option<Duration>) -> Result<(State, bool)> {
        let (journal, has_rested) = self
            .wait_until(run_id, timeout, |client, state| Box::pin(client.is_at_rest(state, Rest::ForSomeone)))
            .await?;
        Ok((self.fill_in_unchanged(journal).await.state, has_rested))
    }

    pub(super) async fn wait_while_owned(&self, run_id: &Name, timeout: Duration) -> Result<()> {
        let is_free: Test = |_, state| Box::pin(async { Ok(state.summary().owner.is_none()) });
        self.wait_until(run_id, Some(timeout), is_free).await.map(drop)
    }

    async fn wait_until(&self, run_id: &Name, timeout: Option<Duration>, is_over: Test) -> Result<(Journal, bool)> {
        let (mut changes, began) = (self.signals.subscribe(Topic::Run(run_id.clone())), Instant::now());
        let left = || timeout.map_or(Duration::MAX, |timeout| timeout.saturating_sub(began.elapsed()));
        let (mut known, mut permit) = (None, None);
        loop {
            let (is_last_look, looked_at) = (left().is_zero(), Instant::now());
            let look = async {
                let journal = self.refresh(run_id, known).await?.ok_or_else(|| Error::NoSuchRun(run_id.to_string()))?;
                let has_come = is_over(self, &journal.state).await?;
                Ok::<_, Error>((journal, has_come))
            };
            known = match look.await {
                Err(error) if error.is_transient() && !is_last_look => None,
                Ok((journal, false)) if !is_last_look => Some(journal),
                outcome => return outcome,
            };
            drop(permit);
            let change = match &known {
                Some(journal) => {
                    tokio::time::timeout(left(), self.next_change(&mut changes, journal, looked_at.elapsed())).await
                }
                None => tokio::time::timeout(left().min(Interest::Progress.interval()), changes.next()).await,
            };
            permit = change.ok().flatten();
        }
    }
}
