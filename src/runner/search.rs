//! Where a worker finds runs: in the store's index, or by reading every journal that has grown.

use std::collections::HashMap;

use super::{Journal, StoreClient};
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
}

impl Search {
    pub fn new(wanted: Vec<WorkflowKey>) -> Self {
        Self { wanted, seen: HashMap::new() }
    }

    pub async fn find(&mut self, client: &StoreClient, limit: usize, depth: Depth) -> Result<Found> {
        let Some(index) = client.store.index() else { return self.scan(client).await };
        let due = index.due(&self.wanted, client.world.now(), limit, depth == Depth::Everything).await?;
        let held = if depth == Depth::Due { Vec::new() } else { index.held(&self.wanted).await? };
        Ok(Found { due, held, unreadable: Vec::new() })
    }

    async fn scan(&mut self, client: &StoreClient) -> Result<Found> {
        let (mut found, mut due, mut seen) = (Found::default(), Vec::new(), HashMap::new());
        for id in client.store.run_ids().await? {
            let Some(run) = self.refresh_run(client, &id, &mut found).await? else { continue };
            if let Some((workflow, summary, owner_seen_at)) = &run.status {
                let kind = WorkflowKey { workflow: workflow.clone(), version: summary.version.clone() };
                let (run, now) = (Candidate { id: id.clone(), kind, seq: run.len }, client.world.now());
                match (summary.owner.clone(), summary.wake_at) {
                    _ if !self.wanted.contains(&run.kind) => {}
                    (Some(owner), _) => {
                        found.held.push(HeldRun { run, lease_has_ended: now >= owner_seen_at + owner.lease, owner })
                    }
                    (None, Some(wake_at)) if wake_at <= now => due.push((wake_at.max(*owner_seen_at), run)),
                    _ => {}
                }
            }
            seen.insert(id, run);
        }
        self.seen = seen;
        due.sort_by_key(|(since, _)| *since);
        Ok(Found { due: due.into_iter().map(|(_, run)| run).collect(), ..found })
    }

    async fn refresh_run(&mut self, client: &StoreClient, id: &Name, found: &mut Found) -> Result<Option<Seen>> {
        if let Some(seen) = self.seen.remove(id)
            && matches!(&client.store.load(id, seen.len - 1).await?[..], [last] if Entry::stamp(last) == seen.last_stamp)
        {
            return Ok(Some(seen));
        }
        let entries = client.store.load(id, 0).await?;
        let Some(last) = entries.last() else { return Ok(None) };
        let journal = client.fold(id, &entries).map_err(|error| found.unreadable.push((id.clone(), error)));
        let status = |Journal { state, .. }| (state.start.workflow.clone(), state.summary(), state.owner_seen_at);
        Ok(Some(Seen {
            len: entries.len() as u64,
            last_stamp: Entry::stamp(last),
            status: journal.ok().flatten().map(status),
        }))
    }
}
