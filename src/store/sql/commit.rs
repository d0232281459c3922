//! Group commit: the appends that arrive during one commit share the next.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::session::Session;
use crate::{
    database::{Column, Dialect, Lease},
    error::{Error, Result},
    process::spawn_eagerly,
    store::Append,
};

const BATCH_ENTRIES: usize = 256;
const BATCH_BYTES: usize = 1 << 20;
/// On a server a batch can be stuck behind someone's open transaction. Later appends wait this long for it.
const STALL: Duration = Duration::from_millis(100);

type Waiter = (Append, oneshot::Sender<Result<bool>>);

#[derive(Default)]
pub struct Queue(Mutex<Waiting>);

#[derive(Default)]
struct Waiting {
    appends: VecDeque<Waiter>,
    committers: usize,
}

impl Session {
    pub async fn append(self: &Arc<Self>, append: Append) -> Result<bool> {
        self.ready().await?;
        let (sender, mut outcome) = oneshot::channel();
        self.queue.0.lock().appends.push_back((append, sender));
        self.start_committer(|waiting| waiting.committers == 0);
        let outcome = match tokio::time::timeout(STALL, &mut outcome).await {
            Ok(outcome) => outcome,
            Err(_) => {
                self.start_committer(|waiting| self.tables.dialect != Dialect::Sqlite && !waiting.appends.is_empty());
                outcome.await
            }
        };
        outcome.unwrap_or_else(|_| Err(Error::Unavailable("the write was interrupted".into())))
    }

    /// Starts a committer if one is needed. It is a task of its own, so that no caller's cancellation can drop a commit
    /// half way.
    fn start_committer(self: &Arc<Self>, is_needed: impl FnOnce(&Waiting) -> bool) {
        let mut waiting = self.queue.0.lock();
        if is_needed(&waiting) {
            waiting.committers += 1;
            drop(waiting);
            spawn_eagerly(self.clone().commit_until_empty());
        }
    }

    async fn commit_until_empty(self: Arc<Self>) {
        loop {
            let lease = self.writer().await;
            let batch = self.next_batch();
            if batch.is_empty() {
                return lease.into_iter().for_each(|lease| self.writers().give_back(lease));
            }
            let appends: Vec<_> = batch.iter().map(|(append, _)| append).collect();
            match async { self.commit(lease?, &appends).await }.await {
                Ok(accepted) => {
                    batch.into_iter().zip(accepted).for_each(|((_, waiter), accepted)| drop(waiter.send(Ok(accepted))))
                }
                // SQLite has no row locks, so what stops a batch stops each part of it.
                Err(error) if batch.len() == 1 || self.tables.dialect == Dialect::Sqlite => {
                    batch.into_iter().for_each(|(_, waiter)| drop(waiter.send(Err(error.clone()))));
                }
                Err(_) => batch.into_iter().for_each(|waiter| drop(tokio::spawn(self.clone().commit_alone(waiter)))),
            }
            // The task yields before the next batch. A caller's thread should not commit other callers' appends, and a
            // commit on a runtime thread has kept other tasks waiting.
            if !self.queue.0.lock().appends.is_empty() {
                tokio::task::yield_now().await;
            }
        }
    }

    async fn commit_alone(self: Arc<Self>, (append, waiter): Waiter) {
        let accepted = self.commit(self.writers().lease().await, &[&append]).await;
        drop(waiter.send(accepted.map(|accepted| accepted[0])));
    }

    /// Takes the next batch from the queue. An empty batch ends the committer.
    fn next_batch(&self) -> Vec<Waiter> {
        let mut waiting = self.queue.0.lock();
        let (mut batch, mut bytes) = (Vec::new(), 0);
        while batch.len() < BATCH_ENTRIES && bytes < BATCH_BYTES {
            let Some(waiter) = waiting.appends.pop_front() else { break };
            bytes += waiter.0.bytes.len();
            batch.push(waiter);
        }
        waiting.committers -= usize::from(batch.is_empty());
        // Processes that take their locks in one order do not deadlock.
        batch.sort_by_key(|(append, _)| append.nonce);
        batch
    }

    async fn commit(&self, lease: Lease, appends: &[&Append]) -> Result<Vec<bool>> {
        let mut statements = self.tables.append_statements(appends);
        if self.tables.dialect == Dialect::Postgres {
            statements.sql.insert(0, "SET LOCAL lock_timeout = '2s'".into());
            statements.decisive = statements.decisive.start + 1..statements.decisive.end + 1;
        }
        let affected = self.transact(lease, statements.sql).await?;
        if affected.get(statements.decisive).is_some_and(|counts| counts.iter().sum::<u64>() == appends.len() as u64) {
            return Ok(vec![true; appends.len()]);
        }
        let stored = self.read(self.tables.stored_query(appends), &[Column::Int]).await?.rows;
        Ok(appends.iter().map(|append| stored.iter().any(|row| row.int(0) == Some(append.stamp))).collect())
    }
}
