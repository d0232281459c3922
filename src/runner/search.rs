//! Where a worker finds runs: in the store's index, or by reading every journal that has grown.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use tokio::time::Instant;

use super::{Journal, SHORT_RETRY_DEADLINE, StoreClient};
use crate::{
    error::{Error, Result},
    journal::{Entry, Millis, Name, Summary},
    store::{Candidate, HeldRun, WorkflowKey},
};

/// What is kept of a run between scans.
struct Seen {
    len: u64,
    last_stamp: i64,
    /// The run's workflow, its summary and when its owner last wrote. It is `None` for a run that cannot be read.
    status: Option<(Name, Summary, Millis)>,
}

/// A run that the store fails to load, though it answers for others.
struct Failing {
    since: Instant,
    next_attempt: Instant,
}

#[derive(Default)]
pub(super) struct Found {
    pub due: Vec<Candidate>,
    pub held: Vec<HeldRun>,
    pub unreadable: Vec<(Name, Error)>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Depth {
    Due,
    AlsoHeld,
    /// Finds due and held runs, and also those that another worker has reserved.
    Everything,
}

pub(super) struct Search {
    wanted: Vec<WorkflowKey>,
    seen: HashMap<Name, Seen>,
    failing: HashMap<Name, Failing>,
}

impl Search {
    pub fn new(wanted: Vec<WorkflowKey>) -> Self {
        Self { wanted, seen: HashMap::new(), failing: HashMap::new() }
    }

    pub async fn find(&mut self, client: &StoreClient, limit: usize, depth: Depth) -> Result<Found> {
        let Some(index) = client.store.index() else { return self.scan(client, depth).await };
        let due = index.due(&self.wanted, client.world.now(), limit, depth == Depth::Everything).await?;
        let held = if depth == Depth::Due { Vec::new() } else { index.held(&self.wanted).await? };
        Ok(Found { due, held, unreadable: Vec::new() })
    }

    async fn scan(&mut self, client: &StoreClient, depth: Depth) -> Result<Found> {
        let (mut found, mut due, mut seen) = (Found::default(), Vec::new(), HashMap::new());
        let (mut failing, mut last_error) = (HashMap::new(), None);
        let wanted: HashSet<_> = self.wanted.iter().collect();
        // A worker that stops when it is idle must not take a passing error for the end of its work.
        let is_final = depth == Depth::Everything;
        let mut retry_budget = if is_final { SHORT_RETRY_DEADLINE } else { Duration::ZERO };
        for id in client.store.run_ids().await? {
            let (earlier, began) = (self.failing.get(&id), Instant::now());
            let since = earlier.map_or(began, |earlier| earlier.since);
            if let Some(&Failing { next_attempt, .. }) = earlier
                && began < next_attempt
                && !is_final
            {
                failing.insert(id, Failing { since, next_attempt });
                continue;
            }
            let mut retry_deadline = retry_budget.saturating_sub(began - since);
            let run = match refresh_run(client, &id, self.seen.remove(&id), &mut retry_deadline, &mut found).await? {
                Ok(Some(run)) => run,
                Ok(None) => continue,
                Err(error) => {
                    if earlier.is_none() {
                        retry_budget = retry_deadline;
                        found.unreadable.push((id.clone(), error.clone()));
                    }
                    let pause = since.elapsed().min(Duration::from_millis(client.lease as u64 / 2));
                    failing.insert(id, Failing { since, next_attempt: Instant::now() + pause });
                    last_error = Some(error);
                    continue;
                }
            };
            if let Some((workflow, summary, owner_seen_at)) = &run.status {
                let kind = WorkflowKey { workflow: workflow.clone(), version: summary.version.clone() };
                let (run, now) = (Candidate { id: id.clone(), kind, seq: run.len }, client.world.now());
                match (summary.owner.clone(), summary.wake_at) {
                    _ if !wanted.contains(&run.kind) => {}
                    (Some(owner), _) => {
                        found.held.push(HeldRun { run, lease_has_ended: now >= owner_seen_at + owner.lease, owner })
                    }
                    (None, Some(wake_at)) if wake_at <= now => due.push((wake_at.max(*owner_seen_at), run)),
                    _ => {}
                }
            }
            seen.insert(id, run);
        }
        // If no run can be loaded, the store is at fault.
        if let Some(error) = last_error.filter(|_| seen.is_empty()) {
            return Err(Error::Unavailable(error.to_string()));
        }
        (self.seen, self.failing) = (seen, failing);
        due.sort_by_key(|(since, _)| *since);
        Ok(Found { due: due.into_iter().map(|(_, run)| run).collect(), ..found })
    }
}

/// Reads a run unless it is as it was `seen`. The inner error means that this run alone cannot be loaded.
async fn refresh_run(
    client: &StoreClient,
    id: &Name,
    seen: Option<Seen>,
    retry_deadline: &mut Duration,
    found: &mut Found,
) -> Result<Result<Option<Seen>>> {
    if let Some(seen) = seen
        && let Ok([last]) = client.store.load(id, seen.len - 1).await.as_deref()
        && Entry::stamp(last) == seen.last_stamp
    {
        return Ok(Ok(Some(seen)));
    }
    Ok(client.load_alone(id, 0, retry_deadline).await?.map(|entries| {
        let last_stamp = Entry::stamp(entries.last()?);
        let journal = client.fold(id, &entries).map_err(|error| found.unreadable.push((id.clone(), error)));
        let status = |Journal { state, .. }| (state.start.workflow.clone(), state.summary(), state.owner_seen_at);
        Some(Seen { len: entries.len() as u64, last_stamp, status: journal.ok().flatten().map(status) })
    }))
}
