//! What parents and children tell each other: that a child is cancelled, and how it has ended.
//!
//! No write spans two journals. A message follows from the sender's state, and keeps that run due until a record says
//! that it was delivered. Anyone may deliver it, any number of times, since the receiver takes it in only once.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use futures_util::{StreamExt, TryStreamExt, future::BoxFuture, stream};
use parking_lot::Mutex;

use super::{Action, StoreClient};
use crate::{
    error::{Error, Result},
    journal::{Detail, Name, Nonce, Parent, Record, Report, State},
    process::PerProcess,
};

pub(super) const CONCURRENT_ACTIONS: usize = 32;
const CANCELLATIONS_PER_ENTRY: usize = 512;

/// The reports that wait to be appended to each parent. They go in one entry, and so do not race for its numbers.
#[derive(Clone, Default)]
pub(super) struct ReportQueues(Arc<PerProcess<Mutex<ByParent>>>);

type ByParent = HashMap<Nonce, Weak<ReportQueue>>;

#[derive(Default)]
struct ReportQueue {
    /// Each report that has not been appended, by its step.
    waiting: Mutex<indexmap::IndexMap<Name, Record>>,
    writer: tokio::sync::Mutex<()>,
}

impl ReportQueues {
    fn of(&self, parent: Nonce) -> Arc<ReportQueue> {
        let mut queues = self.0.get(Mutex::default).lock();
        queues.retain(|_, queue| queue.strong_count() > 0);
        let queue = queues.get(&parent).and_then(Weak::upgrade).unwrap_or_default();
        queues.insert(parent, Arc::downgrade(&queue));
        queue
    }
}

fn unless_gone<T>(outcome: Result<T>) -> Result<()> {
    match outcome {
        Err(Error::NoSuchRun(_)) => Ok(()),
        outcome => outcome.map(drop),
    }
}

impl StoreClient {
    /// Delivers the run's outbox, and then those of the children that this cancels, a generation at a time.
    pub(super) async fn deliver_outbox(&self, state: &State) -> Result<()> {
        self.deliver_outboxes(Vec::from_iter(state.has_outbox().then(|| state.clone()))).await
    }

    fn deliver_outboxes(&self, mut generation: Vec<State>) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move {
            while !generation.is_empty() {
                let deliveries = stream::iter(generation).map(|state| self.deliver_own_outbox(state));
                generation = deliveries.buffer_unordered(CONCURRENT_ACTIONS).try_concat().await?;
            }
            Ok(())
        })
    }

    /// Returns the children that it has cancelled, so far as they have an outbox of their own now.
    async fn deliver_own_outbox(&self, state: State) -> Result<Vec<State>> {
        let unwanted: Vec<_> = state.children.unwanted().map(|(step, id)| (step.clone(), id.clone())).collect();
        let mut cancelled = Vec::new();
        for some in unwanted.chunks(CANCELLATIONS_PER_ENTRY) {
            cancelled.extend(self.cancel_children(&state, some.to_vec()).await?);
            self.notify(&state, some.iter().map(|(step, _)| Record::ChildDropped { step: step.clone() }).collect())
                .await?;
        }
        if let (Some(parent), true) = (&state.start.parent, state.is_unreported())
            && let Some(report) = self.report_of(&state).await?
        {
            let ending = report.ending;
            self.tell_parent(parent, report).await?;
            self.notify(&state, vec![Record::Reported { ending }]).await?;
        }
        Ok(cancelled)
    }

    /// Returns how the run has ended, or `None` if it has not, or is gone.
    pub(super) async fn report_of(&self, state: &State) -> Result<Option<Report>> {
        if !state.completed || state.detail >= Detail::Live {
            return Ok(state.report());
        }
        let found = self.read(&state.start.run_id, Detail::Live).await?;
        Ok(found.filter(|it| it.state.nonce == state.nonce).and_then(|it| it.state.report()))
    }

    async fn notify(&self, state: &State, records: Vec<Record>) -> Result<()> {
        unless_gone(self.act_once(&state.start.run_id, &Action::Notify(state.nonce, records)).await)
    }

    pub(super) async fn tell_parent(&self, parent: &Parent, report: Report) -> Result<()> {
        let (queue, step) = (self.reports.of(parent.nonce), &parent.step);
        let own = Record::ChildEnded { step: step.clone(), report: Box::new(report) };
        queue.waiting.lock().insert(step.clone(), own.clone());
        let _writer = queue.writer.lock().await;
        let batch = queue.waiting.lock().clone();
        match batch.get(step) {
            // Another child's entry has taken it along.
            None => return Ok(()),
            Some(_) => unless_gone(
                self.act_once(&parent.run_id, &Action::Notify(parent.nonce, batch.values().cloned().collect())).await,
            )?,
        }
        queue.waiting.lock().retain(|step, report| batch.get(step) != Some(report));
        Ok(())
    }

    /// Cancels these children of the run, each given as its step and its id. Returns those that have an outbox.
    async fn cancel_children(&self, parent: &State, children: Vec<(Name, Name)>) -> Result<Vec<State>> {
        let reason = format!("its parent run {:?} no longer waits for it", parent.start.run_id);
        let cancel = &Action::Cancel { by: None, reason: Some(reason) };
        let cancel_one = |(step, id): (Name, Name)| async move {
            // The id may have been taken by another run. A child that is yet to be started cancels itself.
            if !self.refresh(&id, None).await?.is_some_and(|child| child.state.is_child_of(parent.nonce, &step)) {
                return Ok(Vec::new());
            }
            match self.act_once(&id, cancel).await {
                Err(Error::NoSuchRun(_)) => Ok(Vec::new()),
                outcome => outcome.map(|(child, _)| Vec::from_iter(child.has_outbox().then_some(child))),
            }
        };
        stream::iter(children).map(cancel_one).buffer_unordered(CONCURRENT_ACTIONS).try_concat().await
    }

    /// Whether the run is a child that its parent no longer waits for.
    pub(super) async fn is_disowned(&self, state: &State) -> Result<bool> {
        let Some(Parent { run_id, nonce, step, .. }) = &state.start.parent else { return Ok(false) };
        let parent = self.refresh(run_id, None).await?.filter(|parent| parent.state.nonce == *nonce);
        Ok(!parent.is_some_and(|parent| parent.state.children.get(step).is_some_and(|link| link.phase.is_awaited())))
    }

    /// Prepares a run for its deletion. One that cannot be read must still be deletable.
    pub(super) async fn detach(&self, run_id: &Name) -> Result<()> {
        let state = match self.refresh(run_id, None).await {
            Ok(Some(journal)) => journal.state,
            Err(error) if error.is_transient() && self.store.index().is_some() => return Err(error),
            _ => return Ok(()),
        };
        self.deliver_outbox(&state).await?;
        let awaited = state.children.iter().filter(|(_, link)| link.phase.is_awaited());
        let awaited = awaited.map(|(step, link)| (step.clone(), link.run_id.clone())).collect();
        self.deliver_outboxes(self.cancel_children(&state, awaited).await?).await?;
        match &state.start.parent {
            Some(parent) if !state.is_over() => {
                self.tell_parent(parent, Report::of_deleted(run_id, self.world.now())).await
            }
            _ => Ok(()),
        }
    }
}
