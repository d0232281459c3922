//! A process's store, which appends through the production group commit.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use bytes::Bytes;

use super::{
    database::StoredRun,
    run::Run,
    world::{Process, Sim, pause},
};
use crate::{
    error::Result,
    journal::{Detail, Millis, Name, Nonce, Summary},
    store::{
        Append, Candidate, Filter, FoundRun, Head, HeldRun, Hint, HintReceiver, Index, Page, Places, Queued, Room,
        Store, Tally, WorkflowKey,
        group_commit::{BatchWriter, GroupCommit},
    },
};

pub struct SimulatedStore {
    process: Process,
    queue: Arc<GroupCommit<Process>>,
}

#[async_trait]
impl BatchWriter for Process {
    type Permit = ();

    async fn permit(&self) -> Result<()> {
        self.spend(0..6).await;
        Ok(())
    }

    async fn commit(&self, (): (), appends: &[&Append]) -> Result<Vec<bool>> {
        let send = |fault| {
            let appends: Vec<Append> = appends.iter().copied().cloned().collect();
            self.deliver(fault, |sim| async move { sim.write_batch(&appends).await })
        };
        let names = [
            ["failed write", "late write", "lost reply"],
            ["silently lost write", "silently late write", "silently lost reply"],
        ];
        let outcome = self.send_until_answered(names, send).await;
        if appends.iter().any(|append| append.nonce != appends[0].nonce) {
            self.sim.cover(if outcome.is_ok() { "shared commit" } else { "failed batch" });
        }
        outcome
    }

    fn give_back(&self, (): ()) {}

    fn concurrency(&self) -> Option<usize> {
        self.sim.has_index.then_some(4)
    }
}

impl SimulatedStore {
    pub fn new(process: &Process) -> Self {
        Self { process: process.clone(), queue: GroupCommit::new(Arc::new(process.clone())) }
    }
}

impl Process {
    /// Returns what `select` makes of each run of the wanted workflows.
    async fn select<T>(
        &self,
        wanted: &[WorkflowKey],
        select: impl Fn(Candidate, &StoredRun) -> Option<T>,
    ) -> Result<Vec<T>> {
        let row = |run: &Run| {
            let (kind, stored) =
                (wanted.iter().find(|kind| *kind.workflow == *run.plan.workflow())?.clone(), run.stored.lock());
            select(
                Candidate { id: run.id.clone(), kind, seq: stored.entries.len() as u64, ordinal: 0, queued: None },
                &stored,
            )
        };
        self.read(|sim| sim.runs.iter().filter_map(&row).collect()).await
    }
}

#[async_trait]
impl Store for SimulatedStore {
    async fn append(&self, append: &Append) -> Result<bool> {
        self.queue.append(append.clone()).await
    }

    async fn load(&self, id: &str, start: u64) -> Result<Vec<Bytes>> {
        let entries = |run: &Run| run.stored.lock().entries_from(start);
        self.process.read(|sim| sim.runs.iter().find(|run| *run.id == *id).map(entries).unwrap_or_default()).await
    }

    async fn delete(&self, _: &str) -> Result<()> {
        unreachable!("no schedule deletes a run")
    }

    async fn run_ids(&self) -> Result<Vec<Name>> {
        let id = |run: &Run| run.stored.lock().entries.first().map(|_| run.id.clone());
        self.process.read(|sim| sim.runs.iter().filter_map(id).collect()).await
    }

    fn index(&self) -> Option<&dyn Index> {
        self.process.sim.has_index.then_some(&self.process)
    }

    fn checks_nonce(&self) -> bool {
        self.process.sim.has_index
    }

    fn retry_deadline(&self) -> Duration {
        Duration::from_secs(if self.process.sim.has_index { 600 } else { 2 })
    }
}

#[async_trait]
impl Index for Process {
    async fn find(&self, id: &str, detail: Detail) -> Result<Option<FoundRun>> {
        self.read(|sim| sim.find_run(&self.name, id, detail)).await
    }

    async fn entries(&self, nonce: Nonce, start: u64, rows: usize) -> Result<Page> {
        self.read(|sim| sim.page_of_entries(nonce, start, rows)).await
    }

    async fn page(&self, _: &Filter, _: usize) -> Result<Vec<(FoundRun, Option<Page>)>> {
        // Only the search for deleted children lists runs, and no schedule deletes one.
        Ok(Vec::new())
    }

    async fn count(&self, _: &Filter) -> Result<u64> {
        unreachable!("no schedule prunes")
    }

    async fn delete_matching(&self, _: &Filter, _: usize) -> Result<u64> {
        unreachable!("no schedule prunes")
    }

    async fn due(&self, wanted: &[WorkflowKey], now: Millis, _: usize, _: bool) -> Result<Vec<Candidate>> {
        let is_due = |summary: &Summary| {
            summary.queue.iter().all(|entries| entries.is_empty()) && summary.wake_at.is_some_and(|at| at <= now)
        };
        self.select(wanted, |run, stored| stored.summary.as_ref().is_some_and(is_due).then_some(run)).await
    }

    async fn places(&self) -> Result<Option<&dyn Places>> {
        Ok(Some(self))
    }

    async fn has_queued(&self, _: Millis) -> Result<bool> {
        let is_queued = |summary: &Summary| summary.queue.iter().any(|entries| !entries.is_empty());
        Ok(self.sim.runs.iter().any(|run| run.stored.lock().summary.as_ref().is_some_and(is_queued)))
    }

    async fn queued(&self, wanted: &[WorkflowKey], _: usize, _: Room<'_>) -> Result<Vec<Candidate>> {
        let entries = |run: Candidate, stored: &StoredRun| {
            let nonce = stored.nonce()?;
            let due = stored.summary.as_ref()?.queue.iter().flatten().filter(|entry| entry.wake_at <= self.sim.now());
            Some(
                due.map(|entry| Candidate { queued: Some(Queued::new(nonce, &entry.gate)), ..run.clone() })
                    .collect::<Vec<_>>(),
            )
        };
        Ok(self.select(wanted, entries).await?.concat())
    }

    async fn must_wait_for_turn(&self, _: &str, _: (Millis, Nonce), _: bool, _: Millis) -> Result<bool> {
        unreachable!("no schedule has conversations")
    }

    async fn tally(&self, _: &Filter) -> Result<Vec<Tally>> {
        unreachable!("no schedule counts runs")
    }

    async fn unreserve(&self, _: &str) -> Result<()> {
        Ok(())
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

    // As in the SQL store, a renewal is sent once and has no deadline.
    async fn renew_leases(&self, tokens: &[u64], lease: Millis) -> Result<()> {
        self.travel().await?;
        let (tokens, fault) = (tokens.to_vec(), self.fault([["failed renewal"; 3], ["silent renewal"; 3]], true));
        self.health.lock().failed_renewals.extend(fault.map(|_| self.sim.now()));
        let renew = move |sim: Arc<Sim>| async move {
            for mut stored in sim.runs.iter().map(|run| run.stored.lock()) {
                if stored.owner().is_some_and(|owner| tokens.contains(&owner.token)) {
                    stored.renew_lease(sim.now(), lease);
                }
            }
            Ok(())
        };
        self.deliver(fault, renew).await
    }

    async fn changed(&self, heads: &[Head]) -> Result<Vec<usize>> {
        let is_at = |run: &Run, head: &Head| {
            let stored = run.stored.lock();
            stored.nonce() == Some(head.nonce) && stored.entries.len() as u64 == head.len
        };
        let has_changed = |sim: &Sim, head| !sim.runs.iter().any(|run| is_at(run, head));
        let changed: Vec<_> =
            self.read(|sim| (0..heads.len()).filter(|at| has_changed(sim, &heads[*at])).collect()).await?;
        if !changed.is_empty() {
            self.sim.cover(if heads.len() > 1 { "change in a shared poll" } else { "polled change" });
        }
        Ok(changed)
    }

    // A hint may be lost or come late, whether or not other faults have stopped.
    fn notify(&self, hint: Hint) {
        let receivers: Vec<_> = self.sim.database.listeners.lock().values().cloned().collect();
        for receiver in receivers.into_iter().filter(|_| self.sim.chance(70)) {
            let sim = self.sim.clone();
            self.sim.spawn(async move {
                pause(if sim.chance(80) { sim.pick(1..8) } else { sim.pick(8..2_000) }).await;
                sim.cover(if hint == Hint::Work { "hint of work" } else { "hint of a change" });
                receiver.receive(hint);
            });
        }
    }

    // As in the SQL store, nothing listens behind a pooler.
    fn listen(&self, receiver: &Arc<dyn HintReceiver>) {
        if self.sim.database.pool_size.is_none() && !self.health.lock().has_crashed {
            self.sim.database.listeners.lock().insert(self.name.clone(), receiver.clone());
        }
    }

    async fn lease_has_ended(&self, nonce: Nonce) -> Result<bool> {
        let is_live = |run: &Run| {
            let stored = run.stored.lock();
            stored.nonce() == Some(nonce) && stored.lease_ends > self.sim.now()
        };
        self.read(|sim| !sim.runs.iter().any(is_live)).await
    }
}
