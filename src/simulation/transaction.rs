//! A call with `transaction=`, which commits its row and its checkpoint together on a connection of its own.

use std::{ops::Range, sync::Arc, time::Duration};

use tokio::time::timeout;

use super::{
    database::{OpenTransaction, unavailable},
    network::Fate,
    world::{LEASE, Process, Sim, pause},
};
use crate::{
    engine::Reply,
    error::Result,
    journal::{Entry, Millis},
    runner::{Grant, Task},
    store::Append,
    world::World,
};

/// How an attempt ends, if its connection does not fail.
#[derive(PartialEq)]
enum AttemptEnding {
    Committed,
    /// The agent failed or was skipped.
    NoResult,
    /// The owner could offer no entry.
    Refused,
}

/// An open transaction, which is rolled back when this is dropped.
struct Transaction {
    sim: Arc<Sim>,
    id: u64,
}

impl Transaction {
    /// Fails if the server has ended the transaction.
    fn update(&self, change: impl FnOnce(&mut OpenTransaction)) -> Result<()> {
        self.sim.database.transactions.lock().get_mut(&self.id).map(change).map_or_else(unavailable, Ok)
    }

    /// Inserts the entry, and returns false if its number is taken.
    async fn insert(&self, append: &Append) -> Result<bool> {
        let sim = &self.sim;
        sim.wait_for_locks(std::slice::from_ref(append)).await?;
        let len = sim.run(&append.start.run_id).stored.lock().entries.len() as u64;
        // The statement cannot see whether the entry has a predecessor.
        assert!(append.seq <= len, "a transaction was given number {}, which leaves a gap after {len}", append.seq);
        self.update(|open| open.inserted = (append.seq == len).then(|| append.clone()))?;
        Ok(append.seq == len)
    }

    /// Makes the server end the transaction unless it commits within a lease.
    fn limit_idle_time(&self) {
        let timed_out = Self { sim: self.sim.clone(), id: self.id };
        self.sim.spawn(async move {
            pause(LEASE).await;
            drop(timed_out);
        });
    }

    fn commit(self, row: String) -> Result<()> {
        let open = self.sim.database.transactions.lock().remove(&self.id);
        let Some(append) = open.and_then(|open| open.inserted) else { return unavailable() };
        assert!(self.sim.commit(&append, Some(row)), "a locked number was taken");
        Ok(())
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        self.sim.database.transactions.lock().remove(&self.id);
    }
}

impl Process {
    /// Runs the agent in a transaction, and again until its step is recorded or its call has ended.
    pub async fn transact(&self, task: &Task, reply: Reply, duration: Range<Millis>) {
        let row = (task.call.step.to_string(), task.context.token);
        loop {
            let outcome = self.attempt(task, &reply, duration.clone()).await;
            let tests_store = outcome.is_err() && self.sim.chance(50);
            let settled = task.release_commit_lock(outcome == Ok(AttemptEnding::Committed), tests_store).await;
            let has_row = self.run_of(task).stored.lock().rows.contains(&row);
            match settled {
                Ok(true) => assert!(has_row, "{} was told that it is recorded, and is not", task.path()),
                Ok(false) if !task.is_revoked() => {
                    assert!(!has_row, "{} was not told that it is recorded", task.path())
                }
                _ if has_row && task.call.timeout.is_some() => self.sim.cover("revoked call that committed"),
                _ => {}
            }
            match outcome {
                _ if settled != Ok(false) || task.is_revoked() => return task.reply(Reply::Again),
                Ok(AttemptEnding::NoResult) => return task.reply(reply),
                Ok(AttemptEnding::Refused) => self.sim.cover("refused transaction"),
                Err(error) if error.is_transient() => self.spend(5..100).await,
                _ => return task.reply(Reply::Again),
            }
        }
    }

    async fn attempt(&self, task: &Task, reply: &Reply, duration: Range<Millis>) -> Result<AttemptEnding> {
        let sim = &self.sim;
        // Some calls acquire the commit lock before the agent runs, as on SQLite, which has no pooler.
        if sim.database.pool_size.is_none() && sim.chance(30) {
            task.acquire_commit_lock(None, Vec::new()).await?;
        }
        self.travel().await?;
        let transaction = Transaction { sim: sim.clone(), id: self.token() };
        sim.database.begin(transaction.id, self.name.clone(), sim.take_connection().await);
        if self.health.lock().has_crashed {
            return unavailable();
        }
        transaction.update(|open| open.is_in_agent = true)?;
        if sim.chance(40) {
            self.run_of(task).transaction_began.notify_waiters();
        }
        self.compute(task, duration).await;
        transaction.update(|open| open.is_in_agent = false)?;
        if !matches!(reply, Reply::Done { .. }) {
            return Ok(AttemptEnding::NoResult);
        }
        let (mut missed, stored) = (Vec::new(), &self.run_of(task).stored);
        // A transaction that reads from a snapshot does not see the entries that it has missed.
        let has_snapshot = sim.chance(15);
        loop {
            let Grant::Entry(append) = task.acquire_commit_lock(Some(reply.clone()), missed).await? else {
                return Ok(AttemptEnding::Refused);
            };
            if Entry::decode(&append.bytes, append.seq, None).unwrap().unwrap().records.len() > 1 {
                sim.cover("offer with unsaved records");
            }
            self.run_statement().await?;
            if transaction.insert(&append).await? {
                break;
            }
            sim.cover("renumbered transaction");
            self.travel().await?;
            missed = if has_snapshot { Vec::new() } else { stored.lock().entries_from(append.seq) };
            self.travel().await?;
        }
        transaction.limit_idle_time();
        self.travel().await?;
        if task.is_revoked() {
            return Err(task.revoked_error());
        }
        self.run_statement().await?;
        self.send_commit(transaction, task.call.step.to_string()).await.map(|()| AttemptEnding::Committed)
    }

    /// Takes the time of a statement, which now and then is long enough for others to get in its way.
    async fn run_statement(&self) -> Result<()> {
        self.spend(if self.sim.is_injecting_faults() && self.sim.chance(6) { 200..900 } else { 0..10 }).await;
        self.travel().await
    }

    async fn send_commit(&self, transaction: Transaction, row: String) -> Result<()> {
        self.sim.cover("transaction");
        // If other code has rolled the connection back, the commit succeeds and stores nothing.
        if self.sim.is_injecting_faults() && self.sim.chance(3) {
            self.sim.cover("empty commit");
            return Ok(());
        }
        let names = [
            ["failed commit", "late commit", "lost commit reply"],
            ["silently lost commit", "silently late commit", "silently lost commit reply"],
        ];
        let Some(fault) = self.fault(names, true) else {
            let outcome = transaction.commit(row);
            self.spend(1..8).await;
            return outcome;
        };
        let delay = fault.delay(&self.sim);
        self.sim.spawn(async move {
            pause(delay).await;
            if let Fate::Late | Fate::ReplyLost = fault.fate {
                drop(transaction.commit(row));
            }
        });
        self.spend(1..8).await;
        // The call gives up on a commit that goes unanswered, as the Python driver does.
        timeout(Duration::from_millis(LEASE as u64), fault.outcome()).await.unwrap_or_else(|_| unavailable())
    }
}
