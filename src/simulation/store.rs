//! A database of one run, and each process's unreliable way to it.

use async_trait::async_trait;
use bytes::Bytes;

use super::world::{LEASE, Process, RUN, Sim, pause};
use crate::{
    error::{Error, Result},
    journal::{Entry, Millis, Name, Nonce, Owner, Summary},
    store::{Append, Candidate, Filter, HeldRun, Index, Store, WorkflowKey},
};

#[derive(Default)]
pub struct Database {
    pub entries: Vec<Bytes>,
    /// The business table: the steps whose transactions committed.
    pub rows: Vec<String>,
    pub summary: Option<Summary>,
    lease_ends: Millis,
}

impl Sim {
    /// Commits both the entry and the row, or neither.
    fn commit(&self, append: &Append, row: Option<String>) -> bool {
        let mut database = self.database.lock();
        if database.entries.len() as u64 != append.seq {
            return false;
        }
        database.entries.push(append.bytes.clone());
        database.rows.extend(row);
        if append.summary.is_some() {
            database.summary.clone_from(&append.summary);
            if append.by_owner {
                database.lease_ends = self.now() + LEASE;
            }
        }
        let entry = Entry::decode(&append.bytes, append.seq, None).unwrap().unwrap();
        self.trace(|| format!("entry {} by {:x}: {:?}", append.seq, entry.writer, entry.records));
        let verdict = self.checker.lock().observe(&entry, append.seq);
        self.check(verdict);
        true
    }
}

fn unavailable<T>() -> Result<T> {
    Err(Error::Unavailable("the connection was lost".into()))
}

impl Process {
    fn has_fault(&self) -> bool {
        self.sim.is_injecting_faults() && self.sim.chance(self.sim.fault_rate)
    }

    async fn connect(&self) -> Result<()> {
        self.spend(1..8).await;
        if self.health.lock().offline_until > self.sim.now() { unavailable() } else { Ok(()) }
    }

    /// Appends an entry. An error says nothing about whether it has been stored, or will be.
    pub async fn write(&self, append: &Append, row: Option<String>) -> Result<bool> {
        self.connect().await?;
        let (sim, append) = (self.sim.clone(), append.clone());
        let fault = self.has_fault().then(|| sim.pick(0..3) as usize);
        let names = match row {
            Some(_) => ["failed commit", "late commit", "lost commit reply"],
            None => ["failed write", "late write", "lost reply"],
        };
        fault.into_iter().for_each(|fault| sim.cover(names[fault]));
        let outcome = match fault {
            None => Ok(sim.commit(&append, row)),
            Some(0) => unavailable(),
            Some(1) => {
                let delay = if sim.chance(70) { sim.pick(1..40) } else { sim.pick(40..3_000) };
                self.sim.spawn(async move {
                    pause(delay).await;
                    sim.commit(&append, row);
                });
                unavailable()
            }
            Some(_) => {
                sim.commit(&append, row);
                unavailable()
            }
        };
        self.spend(1..8).await;
        outcome
    }

    /// Reads from the database. The answer may be stale by the time it arrives.
    async fn query<T>(&self, query: impl FnOnce(&mut Database) -> T) -> Result<T> {
        self.connect().await?;
        if self.has_fault() {
            self.sim.cover("failed read");
            return unavailable();
        }
        let found = query(&mut self.sim.database.lock());
        self.spend(1..8).await;
        Ok(found)
    }
}

#[async_trait]
impl Store for Process {
    async fn append(&self, append: &Append) -> Result<bool> {
        self.write(append, None).await
    }

    async fn load(&self, _: &str, start: u64) -> Result<Vec<Bytes>> {
        self.query(|database| database.entries.get(start as usize..).unwrap_or_default().to_vec()).await
    }

    async fn delete(&self, _: &str) -> Result<()> {
        unimplemented!("no schedule deletes its run")
    }

    async fn run_ids(&self) -> Result<Vec<Name>> {
        self.query(|database| database.entries.first().map(|_| RUN.into()).into_iter().collect()).await
    }

    fn index(&self) -> Option<&dyn Index> {
        self.sim.has_index.then_some(self)
    }

    fn checks_nonce(&self) -> bool {
        self.sim.has_index
    }
}

impl Database {
    fn candidate(&self, wanted: &[WorkflowKey]) -> Candidate {
        Candidate { id: RUN.into(), kind: wanted[0].clone(), seq: self.entries.len() as u64 }
    }

    fn owner(&self) -> Option<&Owner> {
        self.summary.as_ref()?.owner.as_ref()
    }
}

#[async_trait]
impl Index for Process {
    async fn page(&self, _: &Filter, _: usize) -> Result<Vec<(Name, Vec<Bytes>)>> {
        unreachable!("no schedule lists runs")
    }

    async fn count(&self, _: &Filter) -> Result<u64> {
        unreachable!("no schedule prunes")
    }

    async fn delete_matching(&self, _: &Filter, _: usize) -> Result<u64> {
        unreachable!("no schedule prunes")
    }

    async fn due(&self, wanted: &[WorkflowKey], now: Millis, _: usize, _: bool) -> Result<Vec<Candidate>> {
        self.query(|database| {
            let due = database.summary.as_ref().and_then(|summary| summary.wake_at).filter(|at| *at <= now);
            due.map(|_| database.candidate(wanted)).into_iter().collect()
        })
        .await
    }

    async fn reserve(&self, runs: Vec<Candidate>, _: usize) -> Result<Vec<Candidate>> {
        Ok(runs)
    }

    async fn held(&self, wanted: &[WorkflowKey]) -> Result<Vec<HeldRun>> {
        self.query(|database| {
            let (run, lease_has_ended) = (database.candidate(wanted), database.lease_ends <= self.sim.now());
            database.owner().map(|owner| HeldRun { run, owner: owner.clone(), lease_has_ended }).into_iter().collect()
        })
        .await
    }

    async fn renew_lease(&self, _: Nonce, owner: &Owner) -> Result<()> {
        self.query(|database| {
            if database.owner() == Some(owner) {
                database.lease_ends = self.sim.now() + owner.lease;
            }
        })
        .await
    }

    async fn lease_has_ended(&self, _: Nonce) -> Result<bool> {
        self.query(|database| database.lease_ends <= self.sim.now()).await
    }
}
