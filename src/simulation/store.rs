//! A process's store: the production group commit and deadlines, over an unreliable way to the database.

use std::{future::pending, sync::Arc};

use async_trait::async_trait;
use bytes::Bytes;

use super::{
    database::{StoredRun, unavailable},
    run::Run,
    world::{Process, Sim, pause},
};
use crate::{
    error::Result,
    journal::{Entry, Millis, Name, Nonce, Owner},
    store::{Append, Candidate, Filter, HeldRun, Index, Store, WorkflowKey},
};

/// What becomes of a request that meets a fault.
#[derive(Clone, Copy)]
pub enum Fate {
    Lost,
    Late,
    ReplyLost,
}

#[derive(Clone, Copy)]
pub struct NetworkFault {
    pub fate: Fate,
    /// Whether the sender hears nothing for ever, instead of an error.
    pub is_silent: bool,
}

impl NetworkFault {
    pub async fn outcome<T>(self) -> Result<T> {
        if self.is_silent { pending().await } else { unavailable() }
    }
}

impl Sim {
    pub fn lateness(&self) -> Millis {
        self.pick([1..40, 1..40, 1..40, 40..3_000, 3_000..8_000][self.pick(0..5) as usize].clone())
    }

    async fn write_batch(
        self: Arc<Self>,
        appends: Vec<Append>,
        _connection: super::database::Connection,
    ) -> Result<Vec<bool>> {
        self.wait_for_locks(&appends).await?;
        if appends.iter().any(|append| append.nonce != appends[0].nonce) {
            self.cover("shared commit");
        }
        Ok(appends.iter().map(|append| self.commit(append, None)).collect())
    }
}

impl Process {
    /// Decides whether a request meets a fault. `names` has the name of each fate, with an error and then in silence.
    pub fn fault(&self, names: [[&'static str; 3]; 2]) -> Option<NetworkFault> {
        let sim = &self.sim;
        (sim.is_injecting_faults() && sim.chance(sim.fault_rate)).then(|| {
            let (fate, is_silent) = (sim.pick(0..3) as usize, sim.chance(0));
            sim.cover(names[usize::from(is_silent)][fate]);
            NetworkFault { fate: [Fate::Lost, Fate::Late, Fate::ReplyLost][fate], is_silent }
        })
    }

    pub async fn reach_database(&self) -> Result<()> {
        self.spend(1..8).await;
        if self.health.lock().offline_until > self.sim.now() { unavailable() } else { Ok(()) }
    }

    /// Sends one request. An error or silence says nothing about whether it has been applied, or will be.
    async fn request<T: Send + 'static, F: Future<Output = Result<T>> + Send + 'static>(
        &self,
        fault: Option<NetworkFault>,
        apply: impl FnOnce(Arc<Sim>, super::database::Connection) -> F + Send + 'static,
    ) -> Result<T> {
        self.reach_database().await?;
        let sim = self.sim.clone();
        let Some(fault) = fault else {
            // The server carries a request out even if its sender has given up.
            let (connection, (sender, reply)) = (sim.take_connection().await, tokio::sync::oneshot::channel());
            self.sim.spawn(async move { drop(sender.send(apply(sim, connection).await)) });
            let outcome = reply.await.unwrap_or_else(|_| unavailable());
            self.spend(1..8).await;
            return outcome;
        };
        if let Fate::Late | Fate::ReplyLost = fault.fate {
            let delay = if let Fate::Late = fault.fate { sim.lateness() } else { 0 };
            self.sim.spawn(async move {
                pause(delay).await;
                drop(apply(sim.clone(), sim.take_connection().await).await);
            });
        }
        self.spend(1..8).await;
        fault.outcome().await
    }

    /// Reads from the database. The answer may be stale by the time it arrives.
    async fn read<T>(&self, query: impl Fn(&Sim) -> T) -> Result<T> {
        self.reach_database().await?;
        if let Some(fault) = self.fault([["failed read"; 3], ["silent read"; 3]]) {
            return fault.outcome().await;
        }
        drop(self.sim.take_connection().await);
        let found = query(&self.sim);
        self.spend(1..8).await;
        Ok(found)
    }

    /// Returns what `select` makes of each run of the wanted workflows.
    async fn select<T>(
        &self,
        wanted: &[WorkflowKey],
        select: impl Fn(Candidate, &StoredRun) -> Option<T>,
    ) -> Result<Vec<T>> {
        let row = |run: &Run| {
            let (kind, stored) = (wanted.iter().find(|kind| kind.workflow == run.id)?.clone(), run.stored.lock());
            select(Candidate { id: run.id.clone(), kind, seq: stored.entries.len() as u64 }, &stored)
        };
        self.read(|sim| sim.runs.iter().filter_map(&row).collect()).await
    }
}

#[async_trait]
impl Store for Process {
    async fn append(&self, append: &Append) -> Result<bool> {
        let appends = vec![append.clone()];
        let fault = self.fault([
            ["failed write", "late write", "lost reply"],
            ["silently lost write", "silently late write", "silently lost reply"],
        ]);
        Ok(self.request(fault, |sim, connection| sim.write_batch(appends, connection)).await?[0])
    }

    async fn load(&self, id: &str, start: u64) -> Result<Vec<Bytes>> {
        self.read(|sim| sim.run(id).stored.lock().entries_from(start)).await
    }

    async fn delete(&self, _: &str) -> Result<()> {
        unimplemented!("no schedule deletes a run")
    }

    async fn run_ids(&self) -> Result<Vec<Name>> {
        let id = |run: &Run| run.stored.lock().entries.first().map(|_| run.id.clone());
        self.read(|sim| sim.runs.iter().filter_map(id).collect()).await
    }

    fn index(&self) -> Option<&dyn Index> {
        self.sim.has_index.then_some(self)
    }

    fn checks_nonce(&self) -> bool {
        self.sim.has_index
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
        self.select(wanted, |run, stored| (stored.summary.as_ref()?.wake_at? <= now).then_some(run)).await
    }

    async fn reserve(&self, mut runs: Vec<Candidate>, limit: usize) -> Result<Vec<Candidate>> {
        runs.truncate(limit);
        Ok(runs)
    }

    async fn held(&self, wanted: &[WorkflowKey]) -> Result<Vec<HeldRun>> {
        self.select(wanted, |run, stored| {
            Some(HeldRun { run, owner: stored.owner()?.clone(), lease_has_ended: stored.lease_ends <= self.sim.now() })
        })
        .await
    }

    async fn renew_lease(&self, _: Nonce, owner: &Owner) -> Result<()> {
        let (tokens, lease) = (vec![owner.token], owner.lease);
        let fault = self.fault([["failed renewal"; 3], ["silent renewal"; 3]]);
        self.health.lock().failed_renewals.extend(fault.map(|_| self.sim.now()));
        self.request(fault, move |sim, _| async move {
            for mut stored in sim.runs.iter().map(|run| run.stored.lock()) {
                if stored.owner().is_some_and(|owner| tokens.contains(&owner.token)) {
                    stored.lease_ends = sim.now() + lease;
                }
            }
            Ok(())
        })
        .await
    }

    async fn lease_has_ended(&self, nonce: Nonce) -> Result<bool> {
        let is_live = |run: &Run| {
            let stored = run.stored.lock();
            stored.entries.first().and_then(|first| Entry::nonce_of(first)) == Some(nonce)
                && stored.lease_ends > self.sim.now()
        };
        self.read(|sim| !sim.runs.iter().any(is_live)).await
    }
}
