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
    store::{Candidate, HeldRun, Index, WorkflowKey},
};

/// The index is asked for the runs of this many kinds at a time.
const KINDS_AT_ONCE: usize = 32;
/// A busy worker with more kinds spends at most one part in this many on finding out which of them have work.
const SURVEY_SHARE: u32 = 10;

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
    /// The kinds that have had due runs, in the order of their turns.
    turns: Vec<WorkflowKey>,
    next_survey: Instant,
    seen: HashMap<Name, Seen>,
    failing: HashMap<Name, Failing>,
}

impl Search {
    pub fn new(wanted: Vec<WorkflowKey>) -> Self {
        Self { wanted, turns: Vec::new(), next_survey: Instant::now(), seen: HashMap::new(), failing: HashMap::new() }
    }

    pub async fn find(&mut self, client: &StoreClient, limit: usize, depth: Depth) -> Result<Found> {
        let Some(index) = client.store.index() else { return self.scan(client, depth).await };
        let due = self.due(index, client.world.now(), limit, depth == Depth::Everything).await?;
        let held = if depth == Depth::Due { Vec::new() } else { index.held(&self.wanted).await? };
        Ok(Found { due, held, unreadable: Vec::new() })
    }

    /// Returns at least `limit` due runs, or all. The kinds take turns to come first, so that one's backlog does not hold
    /// up the others.
    async fn due(
        &mut self,
        index: &dyn Index,
        now: Millis,
        limit: usize,
        reserved_too: bool,
    ) -> Result<Vec<Candidate>> {
        let mut due = Vec::new();
        if self.wanted.len() <= KINDS_AT_ONCE {
            due = index.due(&self.wanted, now, limit, reserved_too).await?;
            self.give_turns(&due);
        } else {
            if Instant::now() < self.next_survey {
                due = self.due_in_turn(index, now, limit, reserved_too).await?;
            }
            if due.len() < limit {
                let began = Instant::now();
                self.give_turns(&index.due(&self.wanted, now, 1, reserved_too).await?);
                self.next_survey = began + began.elapsed() * SURVEY_SHARE;
                due = self.due_in_turn(index, now, limit, reserved_too).await?;
            }
        }
        let turn_of = |run: &Candidate| self.turns.iter().position(|kind| *kind == run.kind);
        due.sort_by_cached_key(turn_of);
        if let Some(turn) = due.first().and_then(turn_of) {
            self.turns[turn..].rotate_left(1);
        }
        Ok(due)
    }

    /// Gives the last turns to those of the runs' kinds that have none.
    fn give_turns(&mut self, due: &[Candidate]) {
        let mut known: HashSet<_> = self.turns.iter().collect();
        let new: Vec<_> = due.iter().map(|run| &run.kind).filter(|kind| known.insert(kind)).cloned().collect();
        self.turns.extend(new);
    }

    /// Reads the kinds in turn until it has `limit` runs. A kind that has none loses its turn.
    async fn due_in_turn(
        &mut self,
        index: &dyn Index,
        now: Millis,
        limit: usize,
        reserved_too: bool,
    ) -> Result<Vec<Candidate>> {
        let (mut due, mut start) = (Vec::new(), 0);
        while due.len() < limit && start < self.turns.len() {
            let asked = start..self.turns.len().min(start + KINDS_AT_ONCE);
            let mut kinds = self.turns[asked.clone()].to_vec();
            let found = index.due(&kinds, now, limit, reserved_too).await?;
            kinds.retain(|kind| found.iter().any(|run| run.kind == *kind));
            start += kinds.len();
            self.turns.splice(asked, kinds);
            due.extend(found);
        }
        Ok(due)
    }

    async fn scan(&mut self, client: &StoreClient, depth: Depth) -> Result<Found> {
        let (mut found, mut due, mut seen) = (Found::default(), Vec::new(), HashMap::new());
        let (mut failing, mut last_error) = (HashMap::new(), None);
        let wanted: HashSet<_> = self.wanted.iter().collect();
        // A worker that stops when it is idle must not take a passing error for the end of its work.
        let is_final = depth == Depth::Everything;
        let mut patience = if is_final { SHORT_RETRY_DEADLINE } else { Duration::ZERO };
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
            let mut retry_deadline = patience.saturating_sub(began - since);
            let run = match refresh_run(client, &id, self.seen.remove(&id), &mut retry_deadline, &mut found).await? {
                Ok(Some(run)) => run,
                Ok(None) => continue,
                Err(error) => {
                    if earlier.is_none() {
                        patience = retry_deadline;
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
