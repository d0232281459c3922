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
    waiting: Mutex<indexmap::IndexMap<Name, Report>>,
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

    pub(super) fn deliver_outboxes(&self, mut generation: Vec<State>) -> BoxFuture<'_, Result<()>> {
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
            self.tell_parent((&parent.run_id, parent.nonce), &parent.step, report).await?;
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

    /// Tells the parent, which is given as its id and its nonce, how the child of this step has ended.
    pub(super) async fn tell_parent(&self, (parent, nonce): (&Name, Nonce), step: &Name, report: Report) -> Result<()> {
        let queue = self.reports.of(nonce);
        let keep_later = |queued: &mut Report| {
            if queued.ending < report.ending {
                *queued = report.clone();
            }
        };
        queue.waiting.lock().entry(step.clone()).and_modify(keep_later).or_insert(report);
        let _writer = queue.writer.lock().await;
        let batch = queue.waiting.lock().clone();
        // Another child's entry may have taken it along.
        if batch.contains_key(step) {
            let record = |(step, report)| Record::ChildEnded { step, report: Box::new(report) };
            let records = batch.clone().into_iter().map(record).collect();
            unless_gone(self.act_once(parent, &Action::Notify(nonce, records)).await)?;
            queue.waiting.lock().retain(|step, report| batch.get(step) != Some(report));
        }
        Ok(())
    }

    /// Cancels these children of the run, each given as its step and its id. Returns those that have an outbox.
    pub(super) async fn cancel_children(&self, parent: &State, children: Vec<(Name, Name)>) -> Result<Vec<State>> {
        let cancel_one = |(step, id): (Name, Name)| async move {
            match self.act_once(&id, &Action::CancelChild { parent: parent.nonce, step: step.clone() }).await {
                // A child that is yet to be started cancels itself.
                Err(Error::NoSuchRun(_)) => Ok(Vec::new()),
                outcome => outcome.map(|(child, _)| {
                    Vec::from_iter((child.is_child_of(parent.nonce, &step) && child.has_outbox()).then_some(child))
                }),
            }
        };
        stream::iter(children).map(cancel_one).buffer_unordered(CONCURRENT_ACTIONS).try_concat().await
    }

    /// Cancels a child whose parent is gone or has given it up, and has not told it so. Returns whether it did.
    ///
    /// An owner that was replaced may even start a child after its parent has forgotten it.
    pub(super) async fn cancel_if_orphaned(&self, child: &State) -> Result<bool> {
        let Some(Parent { run_id, nonce, step, .. }) = &child.start.parent else { return Ok(false) };
        if child.is_over() || child.is_unwinding() {
            return Ok(false);
        }
        let parent = match self.refresh(run_id, None).await {
            // An unreadable run holds up no other.
            Err(error) if !error.is_transient() => return Ok(false),
            found => found?.filter(|parent| parent.state.nonce == *nonce),
        };
        let is_orphaned = parent.is_none_or(|parent| match parent.state.children.get(step) {
            Some(link) => link.phase.is_given_up(),
            // Otherwise its failure was collected, and someone has retried it by hand.
            None => !child.was_claimed,
        });
        if is_orphaned {
            self.act(&child.start.run_id, &Action::CancelChild { parent: *nonce, step: step.clone() }).await?;
        }
        Ok(is_orphaned)
    }
}
