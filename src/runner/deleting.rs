//! Deletes and prunes runs, and tells their parents and children.

use super::{
    StoreClient,
    listing::{PAGE, Skipped},
    retries::{SHORT_RETRY_DEADLINE, retry},
    signals::Topic,
};
use crate::{
    error::Result,
    journal::{Name, Nonce, Report, Status, check_labels, check_text},
    store::Filter,
};

/// In one lease, a worker reads at most this many runs in its search for deleted children.
const READS_PER_LEASE: u32 = 200;

impl StoreClient {
    /// Deletes a run. Its children are cancelled, and a parent that waits for it is told.
    pub async fn delete(&self, run_id: &Name) -> Result<()> {
        check_text("a run's id", run_id)?;
        self.detach(run_id).await?;
        self.delete_journal(run_id).await
    }

    pub(super) async fn delete_journal(&self, run_id: &Name) -> Result<()> {
        if let Some(index) = self.store.index() {
            // Those transactions can never commit, and a frozen owner would keep them open.
            drop(index.end_open_transactions(run_id).await);
        }
        retry(SHORT_RETRY_DEADLINE, || self.store.delete(run_id)).await?;
        self.cache.remove(run_id);
        self.signals.send(Topic::Run(run_id.clone()));
        Ok(())
    }

    /// Deletes the matching runs, except those whose parents or children are yet to be told that they have ended.
    pub async fn prune(&self, filter: Filter, dry_run: bool, skipped: &mut Skipped) -> Result<u64> {
        let filter = Filter { is_settled: true, ..filter };
        let parents = if dry_run { 0 } else { self.prune_failed_parents(&filter).await? };
        Ok(parents + self.delete_matching(filter, dry_run, skipped).await?)
    }

    /// Deletes the matching runs a batch at a time, so that no other writer waits long. Returns how many.
    pub(super) async fn delete_matching(&self, filter: Filter, dry_run: bool, skipped: &mut Skipped) -> Result<u64> {
        check_labels(&filter.labels)?;
        let mut count = 0;
        let Some(index) = self.store.index() else {
            let mut retry_deadline = SHORT_RETRY_DEADLINE;
            for state in self.runs(filter.clone(), usize::MAX, skipped).await? {
                let id = &state.start.run_id;
                let entries = self.load_alone(id, 0, &mut retry_deadline).await?;
                let entries = entries.map_err(|error| skipped.causes.insert(id.clone(), error)).unwrap_or_default();
                if skipped.fold(self, id, &entries).is_some_and(|state| filter.matches(&state)) {
                    if !dry_run {
                        self.delete_journal(id).await?;
                    }
                    count += 1;
                }
            }
            return Ok(count);
        };
        if dry_run {
            return retry(SHORT_RETRY_DEADLINE, || index.count(&filter)).await;
        }
        while let deleted @ 1.. = retry(SHORT_RETRY_DEADLINE, || index.delete_matching(&filter, PAGE)).await? {
            count += deleted;
        }
        Ok(count)
    }

    /// Prepares a run for its deletion. One that cannot be read must still be deletable.
    async fn detach(&self, run_id: &Name) -> Result<()> {
        let state = match self.refresh(run_id, None).await {
            Ok(Some(journal)) => journal.state,
            Err(error) if error.is_transient() && self.store.index().is_some() => return Err(error),
            _ => return Ok(()),
        };
        self.deliver_outbox(&state).await?;
        let awaited = state.children.awaited().map(|(step, link)| (step.clone(), link.run_id.clone())).collect();
        self.deliver_outboxes(self.cancel_children(&state, awaited).await?).await?;
        let Some(parent) = state.start.parent.as_ref().filter(|_| !state.is_over()) else { return Ok(()) };
        self.tell_parent((&parent.run_id, parent.nonce), &parent.step, Report::of_deleted(run_id, self.world.now()))
            .await
    }

    /// Deletes the matching runs that have failed while they await children, who are cancelled. Returns how many.
    async fn prune_failed_parents(&self, filter: &Filter) -> Result<u64> {
        if !filter.statuses.is_empty() && !filter.statuses.contains(&Status::Failed) {
            return Ok(0);
        }
        let mut count = 0;
        let (mut pages, mut skipped) =
            (self.pages(Filter { statuses: vec![Status::Failed], ..filter.clone() }), Skipped::default());
        loop {
            match pages.next(PAGE, &mut skipped).await {
                Ok(Some(page)) => {
                    for state in page.iter().filter(|state| state.children.any_awaited() && filter.matches(state)) {
                        self.delete(&state.start.run_id).await?;
                        count += 1;
                    }
                }
                Err(error) if error.is_transient() => return Err(error),
                // Runs that cannot be read must still be prunable.
                _ => return Ok(count),
            }
        }
    }

    /// Tells the parent if the child of this step is gone, and returns whether it is.
    pub(super) async fn report_if_deleted(&self, parent: (&Name, Nonce), step: Name, child: &Name) -> Result<bool> {
        if self.refresh(child, None).await?.is_some_and(|found| found.state.is_child_of(parent.1, &step)) {
            return Ok(false);
        }
        self.tell_parent(parent, &step, Report::of_deleted(child, self.world.now())).await.map(|()| true)
    }

    /// Slowly goes through the waiting runs of these workflows, again and again. A child's parent is not told if the
    /// child is deleted in plain SQL, by an earlier release, or by a process that cannot read it.
    pub(super) async fn watch_for_deleted_children(&self, workflows: Vec<String>) {
        let (lease, statuses) = (self.lease_duration(), vec![Status::Waiting]);
        let filter = Filter { statuses, workflows, ..Filter::default() };
        loop {
            tokio::time::sleep(lease).await;
            let (mut pages, mut skipped) = (self.pages(filter.clone()), Skipped::default());
            // Whatever fails here is tried again in the next pass.
            while let Ok(Some(page)) = pages.next(READS_PER_LEASE as usize / 10, &mut skipped).await {
                for parent in page {
                    tokio::time::sleep(lease / READS_PER_LEASE).await;
                    for (step, child) in parent.children.started().collect::<Vec<_>>() {
                        tokio::time::sleep(lease / READS_PER_LEASE).await;
                        drop(self.report_if_deleted((&parent.start.run_id, parent.nonce), step, &child).await);
                    }
                }
            }
        }
    }
}
