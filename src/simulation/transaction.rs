//! A call with `transaction=`, which commits its row and its checkpoint together on a connection of its own.

use std::{ops::Range, sync::Arc};

use super::{
    database::{OpenTransaction, unavailable},
    store::Fate,
    world::{LEASE, Process, Sim, pause},
};
use crate::{engine::Reply, error::Result, journal::Millis, runner::Task, store::Append, world::World};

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
        loop {
            let outcome = self.attempt(task, &reply, duration.clone()).await;
            match (task.release_commit_lock(outcome.is_ok()).await, outcome) {
                (Ok(false), Ok(())) if !task.is_revoked() => panic!("{} committed, and was not recorded", task.path()),
                (Ok(false), Err(_)) if !task.is_revoked() && !matches!(reply, Reply::Done { .. }) => {
                    return task.reply(reply);
                }
                (Ok(false), Err(crate::error::Error::Unavailable(_))) if !task.is_revoked() => self.spend(5..100).await,
                _ => return task.reply(Reply::Again),
            }
        }
    }

    async fn attempt(&self, task: &Task, reply: &Reply, duration: Range<Millis>) -> Result<()> {
        let sim = &self.sim;
        // Some calls acquire the commit lock before the agent runs, as on SQLite, which has no pooler.
        if sim.database.pool_size.is_none() && sim.chance(30) {
            task.acquire_commit_lock(None).await?;
        }
        self.reach_database().await?;
        let transaction = Transaction { sim: sim.clone(), id: self.token() };
        sim.database.begin(transaction.id, self.name.clone(), sim.take_connection().await);
        if self.health.lock().has_crashed {
            return unavailable();
        }
        transaction.update(|open| open.is_in_agent = true)?;
        self.compute(task, duration).await;
        transaction.update(|open| open.is_in_agent = false)?;
        if !matches!(reply, Reply::Done { .. }) {
            return unavailable();
        }
        loop {
            let append = task.acquire_commit_lock(Some(reply.clone())).await?.expect("a reply gets an entry");
            self.dawdle().await?;
            if transaction.insert(&append).await? {
                break;
            }
            sim.cover("renumbered transaction");
        }
        transaction.limit_idle_time();
        self.dawdle().await?;
        if task.is_revoked() {
            return Err(task.revoked_error());
        }
        self.commit(transaction, task.call.step.to_string()).await
    }

    /// Takes the time of a statement, which now and then is long enough for others to get in its way.
    async fn dawdle(&self) -> Result<()> {
        self.spend(if self.sim.is_injecting_faults() && self.sim.chance(6) { 200..900 } else { 0..10 }).await;
        self.reach_database().await
    }

    async fn commit(&self, transaction: Transaction, row: String) -> Result<()> {
        self.sim.cover("transaction");
        let names = [
            ["failed commit", "late commit", "lost commit reply"],
            ["silently lost commit", "silently late commit", "silently lost commit reply"],
        ];
        let Some(fault) = self.fault(names) else {
            let outcome = transaction.commit(row);
            self.spend(1..8).await;
            return outcome;
        };
        let delay = if let Fate::ReplyLost = fault.fate { 0 } else { self.sim.lateness() };
        self.sim.spawn(async move {
            pause(delay).await;
            if let Fate::Late | Fate::ReplyLost = fault.fate {
                drop(transaction.commit(row));
            }
        });
        self.spend(1..8).await;
        fault.outcome().await
    }
}
