//! Group commit: the appends that arrive during one commit share the next.
//!
//! A commit that stalls, on a silent connection or behind someone's open transaction, holds up only its own batch.

use std::{
    collections::{HashMap, VecDeque},
    pin::Pin,
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::{
    sync::{Semaphore, oneshot},
    time::{Instant, Sleep},
};

use super::Append;
use crate::{
    caller_runs::spawn_eagerly,
    error::{Error, Result},
    journal::Nonce,
};

const BATCH_ENTRIES: usize = 256;
const BATCH_BYTES: usize = 1 << 20;
/// Later appends wait this long for a commit, and then go on without it.
const STALL: Duration = Duration::from_millis(100);
/// For this long after a failed append, a run's appends join no batch, since they may be what blocked it.
const ISOLATION: Duration = Duration::from_secs(5);

#[async_trait]
pub trait BatchWriter: Send + Sync + 'static {
    /// The right to write, such as a connection from a pool.
    type Permit: Send;

    /// Waits until a batch can be written.
    async fn permit(&self) -> Result<Self::Permit>;

    /// Writes the appends in one transaction, and returns whether each is stored.
    async fn commit(&self, permit: Self::Permit, appends: &[&Append]) -> Result<Vec<bool>>;

    /// Takes back a permit that was not needed.
    fn give_back(&self, permit: Self::Permit);

    /// How many commits can be under way at once, or `None` if they share one lock. What stops a batch then stops each
    /// part of it, and every other batch too.
    fn concurrency(&self) -> Option<usize>;
}

type Waiter = (Append, oneshot::Sender<Result<bool>>);

pub struct GroupCommit<W> {
    writer: Arc<W>,
    queue: Mutex<Queue>,
    /// Keeps the appends of blocked runs from taking every connection.
    isolated_commits: Semaphore,
    /// The timer for `STALL` stays set between commits. Putting it off is free, and setting a new one wakes the
    /// runtime.
    stall_timer: Mutex<Option<Pin<Box<Sleep>>>>,
}

#[derive(Default)]
struct Queue {
    appends: VecDeque<Waiter>,
    /// Whether a task is taking batches. One whose commit has stalled does not count.
    has_committer: bool,
    failed_at: HashMap<Nonce, Instant>,
}

impl<W: BatchWriter> GroupCommit<W> {
    pub fn new(writer: Arc<W>) -> Arc<Self> {
        let isolated_commits = Semaphore::new(writer.concurrency().unwrap_or(1).div_ceil(2));
        Arc::new(Self { writer, queue: Mutex::default(), isolated_commits, stall_timer: Mutex::default() })
    }

    /// Each commit is a task of its own, so that no caller's cancellation can drop it half way.
    pub async fn append(self: &Arc<Self>, append: Append) -> Result<bool> {
        let (sender, outcome) = oneshot::channel();
        self.enqueue((append, sender));
        outcome.await.unwrap_or_else(|_| Err(Error::Unavailable("the write was interrupted".into())))
    }

    fn enqueue(self: &Arc<Self>, waiter: Waiter) {
        let mut queue = self.queue.lock();
        if queue.failed_at.get(&waiter.0.nonce).is_some_and(|at| at.elapsed() < ISOLATION) {
            return drop(tokio::spawn(self.clone().commit_alone(waiter, true)));
        }
        queue.appends.push_back(waiter);
        if !std::mem::replace(&mut queue.has_committer, true) {
            drop(queue);
            self.start_committer();
        }
    }

    fn start_committer(self: &Arc<Self>) {
        spawn_eagerly(self.clone().commit_until_empty());
    }

    async fn commit_until_empty(self: Arc<Self>) {
        loop {
            let permit = self.writer.permit().await;
            let batch = self.next_batch();
            if batch.is_empty() {
                return permit.into_iter().for_each(|permit| self.writer.give_back(permit));
            }
            let mut commit = std::pin::pin!(self.commit(permit, batch));
            if self.writer.concurrency().is_none() {
                commit.await;
            } else if self.stalls(commit.as_mut()).await {
                self.start_committer();
                return commit.await;
            }
            // The task yields before the next batch. A caller's thread should not commit other callers' appends, and a
            // commit on a runtime thread has kept other tasks waiting.
            if !self.queue.lock().appends.is_empty() {
                tokio::task::yield_now().await;
            }
        }
    }

    /// Waits for the commit, and returns true if it has not ended within `STALL`.
    async fn stalls(&self, commit: impl Future<Output = ()>) -> bool {
        let mut timer = self.stall_timer.lock().take().unwrap_or_else(|| Box::pin(tokio::time::sleep(STALL)));
        timer.as_mut().reset(Instant::now() + STALL);
        let has_stalled = tokio::select! {
            biased;
            () = commit => false,
            () = &mut timer => true,
        };
        *self.stall_timer.lock() = Some(timer);
        has_stalled
    }

    /// Takes the next batch from the queue. An empty batch ends the committer.
    fn next_batch(&self) -> Vec<Waiter> {
        let mut queue = self.queue.lock();
        let (mut batch, mut bytes) = (Vec::new(), 0);
        while batch.len() < BATCH_ENTRIES && bytes < BATCH_BYTES {
            let Some(waiter) = queue.appends.pop_front() else { break };
            bytes += waiter.0.bytes.len() + waiter.0.snapshots.iter().map(|it| it.bytes.len()).sum::<usize>();
            batch.push(waiter);
        }
        queue.has_committer = !batch.is_empty();
        // Processes that take their locks in one order do not deadlock.
        batch.sort_by_cached_key(|(append, _)| append.nonce);
        batch
    }

    async fn commit(self: &Arc<Self>, permit: Result<W::Permit>, batch: Vec<Waiter>) {
        let appends: Vec<_> = batch.iter().map(|(append, _)| append).collect();
        match async { self.writer.commit(permit?, &appends).await }.await {
            Err(_) if batch.len() > 1 && self.writer.concurrency().is_some() => {
                batch.into_iter().for_each(|waiter| self.retry_alone(waiter));
            }
            outcome => self.answer(batch, outcome),
        }
    }

    fn retry_alone(self: &Arc<Self>, waiter: Waiter) {
        tokio::spawn(self.clone().commit_alone(waiter, false));
    }

    async fn commit_alone(self: Arc<Self>, waiter: Waiter, has_failed: bool) {
        let _place = if has_failed { self.isolated_commits.acquire().await.ok() } else { None };
        let outcome = async { self.writer.commit(self.writer.permit().await?, &[&waiter.0]).await }.await;
        if outcome.is_ok() {
            self.queue.lock().failed_at.remove(&waiter.0.nonce);
        }
        self.answer(vec![waiter], outcome);
    }

    fn answer(&self, batch: Vec<Waiter>, outcome: Result<Vec<bool>>) {
        if let Err(Error::Blocked(_) | Error::Store(_)) = outcome
            && self.writer.concurrency().is_some()
        {
            let failed_at = &mut self.queue.lock().failed_at;
            failed_at.retain(|_, at| at.elapsed() < ISOLATION);
            failed_at.extend(batch.iter().map(|(append, _)| (append.nonce, Instant::now())));
        }
        for (index, (_, waiter)) in batch.into_iter().enumerate() {
            // The caller may have stopped listening.
            let _ = waiter.send(outcome.as_ref().map(|stored| stored[index]).map_err(Error::clone));
        }
    }
}
