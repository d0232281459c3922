//! Where a worker finds runs: in the store's index, or by reading every journal that has grown.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use tokio::time::Instant;

use super::{Journal, SHORT_RETRY_DEADLINE, StoreClient, admission::conversation_of};
use crate::{
    error::{Error, Result},
    journal::{Entry, Millis, Name, Nonce, QueueEntry, State, Status, Summary},
    store::{Candidate, FreePlaces, HeldRun, Index, Queued, WorkflowKey},
};

/// While the queue of runs with priorities and gates is empty, it is looked at only this often.
const EMPTY_QUEUE_PAUSE: Duration = Duration::from_millis(50);

/// Returns for how many more runs a gate has room. Of a quota that nobody holds, all places are free.
pub(super) fn room(free: &FreePlaces, gate: &[(i64, u32)]) -> usize {
    gate.iter().map(|(key, capacity)| *free.get(key).unwrap_or(capacity) as usize).min().unwrap_or(usize::MAX)
}

/// What is kept of a run between scans.
struct Seen {
    len: u64,
    last_stamp: i64,
    /// What the search needs of the run's state, or `None` if the run cannot be read.
    status: Option<Scanned>,
}

struct Scanned {
    workflow: Name,
    nonce: Nonce,
    parent: Option<(Name, Nonce)>,
    created_at: Millis,
    summary: Summary,
    owner_seen_at: Millis,
    /// The conversation in which the run takes turns.
    conversation: Option<String>,
    /// The children that the run waits for and has started, each as its step and its id.
    children: Vec<(Name, Name)>,
}

impl Scanned {
    fn of(state: &State) -> Self {
        Self {
            workflow: state.start.workflow.clone(),
            nonce: state.nonce,
            parent: state.start.parent.as_ref().map(|parent| (parent.run_id.clone(), parent.nonce)),
            created_at: state.created_at,
            summary: state.summary(),
            owner_seen_at: state.owner_seen_at,
            conversation: conversation_of(state).filter(|_| !state.is_over()).map(String::from),
            children: state.children.started().collect(),
        }
    }

    /// Returns a candidate for each reason for which the run is due.
    fn due(&self, run: &Candidate, now: Millis) -> Vec<Candidate> {
        let queued = |entry: &QueueEntry| Candidate {
            ordinal: entry.ordinal(self.owner_seen_at),
            queued: Some(Queued::new(self.nonce, &entry.gate)),
            ..run.clone()
        };
        match (self.summary.queue.as_deref().unwrap_or_default(), self.summary.wake_at) {
            ([], Some(wake_at)) if wake_at <= now => {
                vec![Candidate { ordinal: wake_at.max(self.owner_seen_at), ..run.clone() }]
            }
            (entries, _) => entries.iter().filter(|entry| entry.wake_at <= now).map(queued).collect(),
        }
    }
}

/// A run that the store fails to load, though it answers for others.
struct Failing {
    since: Instant,
    next_attempt: Instant,
}

#[derive(Default)]
pub(super) struct FoundWork {
    /// The due runs, in the order in which to take them. Their gates may be full.
    pub due: Vec<Candidate>,
    pub free: FreePlaces,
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
    /// The keys of the quotas that all runs of a kind need.
    common_keys: HashMap<WorkflowKey, Vec<i64>>,
    next_look_at_queue: Instant,
}

impl Search {
    pub fn new(wanted: Vec<WorkflowKey>, common_keys: HashMap<WorkflowKey, Vec<i64>>) -> Self {
        Self { wanted, seen: HashMap::new(), failing: HashMap::new(), common_keys, next_look_at_queue: Instant::now() }
    }

    /// `failing` is how many of the first runs behind a gate may be ones that this worker cannot execute.
    pub async fn find(
        &mut self,
        client: &StoreClient,
        limit: usize,
        failing: usize,
        depth: Depth,
    ) -> Result<FoundWork> {
        let (limit, now) = (limit + failing, client.world.now());
        let mut found = match client.store.index() {
            None => FoundWork { free: client.places().await?.free(now).await?, ..self.scan(client, depth).await? },
            Some(index) => {
                let mut found = FoundWork {
                    due: index.due(&self.wanted, now, limit, depth == Depth::Everything).await?,
                    ..FoundWork::default()
                };
                if depth == Depth::Everything || Instant::now() >= self.next_look_at_queue {
                    if index.has_queued(now).await? {
                        found.free = client.places().await?.free(now).await?;
                        found.due.extend(self.queued(index, &found.free, limit, failing).await?);
                    } else {
                        self.next_look_at_queue = Instant::now() + EMPTY_QUEUE_PAUSE;
                    }
                }
                found.held = if depth == Depth::Due { Vec::new() } else { index.held(&self.wanted).await? };
                found
            }
        };
        found.due.sort_by_key(|run| (run.ordinal, run.queued.as_ref().map(|queued| queued.nonce)));
        Ok(found)
    }

    /// Searches the queue of runs with priorities and gates, and passes over each kind whose common limit is full.
    async fn queued(
        &self,
        index: &dyn Index,
        free: &FreePlaces,
        limit: usize,
        failing: usize,
    ) -> Result<Vec<Candidate>> {
        let is_full = |keys: &Vec<i64>| keys.iter().any(|key| free.get(key) == Some(&0));
        let is_open = |kind: &&WorkflowKey| !self.common_keys.get(kind).is_some_and(is_full);
        let open: Vec<_> = self.wanted.iter().filter(is_open).cloned().collect();
        let room = |gate: &[(i64, u32)]| match room(free, gate) {
            0 => 0,
            room => room.saturating_add(failing),
        };
        index.queued(&open, limit, &room).await
    }

    async fn scan(&mut self, client: &StoreClient, depth: Depth) -> Result<FoundWork> {
        let (mut found, mut seen) = (FoundWork::default(), HashMap::new());
        let (mut failing, mut last_error) = (HashMap::new(), None);
        // A worker that stops when it is idle must not take a transient error for the end of its work.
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
            seen.insert(id, run);
        }
        // If no run can be loaded, the store is at fault.
        if let Some(error) = last_error.filter(|_| seen.is_empty()) {
            return Err(Error::Unavailable(error.to_string()));
        }
        (self.seen, self.failing) = (seen, failing);
        Box::pin(self.report_deleted_children(client)).await?;
        Box::pin(self.cancel_orphans(client)).await?;
        self.add_candidates(client.world.now(), &mut found);
        Ok(found)
    }

    fn scanned(&self) -> impl Iterator<Item = (&Name, u64, &Scanned)> {
        self.seen.iter().filter_map(|(id, seen)| Some((id, seen.len, seen.status.as_ref()?)))
    }

    /// Whether a run below this one is being executed or is due. One that has ended is about to wake its parent, and
    /// one that was not listed has just been started.
    fn has_active_child(&self, parent: &Scanned, now: Millis) -> bool {
        parent.children.iter().any(|(_, id)| match self.seen.get(id) {
            None => self.is_missing(id),
            Some(seen) => seen.status.as_ref().is_some_and(|child| {
                let Summary { status, owner, wake_at, .. } = &child.summary;
                let is_active = status.has_ended() || owner.is_some() || wake_at.is_some_and(|at| at <= now);
                child.parent.as_ref().is_some_and(|(_, nonce)| *nonce == parent.nonce)
                    && (is_active || self.has_active_child(child, now))
            }),
        })
    }

    fn add_candidates(&self, now: Millis, found: &mut FoundWork) {
        let (wanted, mut conversations) = (self.wanted.iter().collect::<HashSet<_>>(), HashSet::new());
        let mut runs: Vec<_> = self.scanned().collect();
        runs.sort_by_key(|(.., run)| (run.created_at, run.nonce));
        let running = runs.iter().filter(|(.., run)| run.summary.owner.is_some());
        conversations.extend(running.filter_map(|(.., run)| run.conversation.as_ref()));
        let in_conversation = runs.iter().filter_map(|(.., run)| Some((run.conversation.as_ref()?, run)));
        let kept_by_children: HashSet<_> =
            in_conversation.filter(|(_, run)| self.has_active_child(run, now)).map(|(id, _)| id).collect();
        for (id, seq, scanned) in &runs {
            let kind = WorkflowKey { workflow: scanned.workflow.clone(), version: scanned.summary.version.clone() };
            let run = Candidate { id: (*id).clone(), kind, seq: *seq, ordinal: 0, queued: None };
            let due = scanned.due(&run, now);
            let takes_turn =
                |id| (!scanned.children.is_empty() || !kept_by_children.contains(id)) && conversations.insert(id);
            let has_turn = !due.is_empty() && scanned.conversation.as_ref().is_none_or(takes_turn);
            match scanned.summary.owner.clone() {
                _ if !wanted.contains(&run.kind) => {}
                Some(owner) => {
                    found.held.push(HeldRun { run, lease_has_ended: now >= scanned.owner_seen_at + owner.lease, owner })
                }
                None if has_turn => found.due.extend(due),
                None => {}
            }
        }
    }

    fn is_missing(&self, id: &Name) -> bool {
        !self.seen.contains_key(id) && !self.failing.contains_key(id)
    }

    /// Cancels the waiting children of deleted runs, since a custom store's own `delete` does not.
    async fn cancel_orphans(&self, client: &StoreClient) -> Result<()> {
        let is_orphaned = |run: &Scanned| {
            run.summary.status == Status::Waiting && run.parent.as_ref().is_some_and(|(id, _)| self.is_missing(id))
        };
        for id in self.scanned().filter(|(.., run)| is_orphaned(run)).map(|(id, ..)| id).collect::<Vec<_>>() {
            if let Some(child) = client.refresh(id, None).await? {
                client.cancel_if_orphaned(&child.state).await?;
            }
        }
        Ok(())
    }

    /// Tells parents of their deleted children, since a custom store's own `delete` does not.
    async fn report_deleted_children(&mut self, client: &StoreClient) -> Result<()> {
        let mut missing = Vec::new();
        for (run_id, _, Scanned { nonce, children, .. }) in self.scanned() {
            let is_missing = |(_, id): &&(Name, Name)| self.is_missing(id);
            missing.extend(children.iter().filter(is_missing).map(|child| (run_id.clone(), *nonce, child.clone())));
        }
        for (run_id, nonce, (step, child)) in missing {
            // The child may have been started after the runs were listed.
            if client.report_if_deleted((&run_id, nonce), step, &child).await?
                && let Ok(Some(seen)) =
                    refresh_run(client, &run_id, None, &mut Duration::default(), &mut FoundWork::default()).await?
            {
                self.seen.insert(run_id, seen);
            }
        }
        Ok(())
    }
}

/// Reads a run unless it is as it was `seen`. The inner error means that this run alone cannot be loaded.
async fn refresh_run(
    client: &StoreClient,
    id: &Name,
    seen: Option<Seen>,
    retry_deadline: &mut Duration,
    found: &mut FoundWork,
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
        let status = |Journal { state, .. }| Scanned::of(&state);
        Some(Seen { len: entries.len() as u64, last_stamp, status: journal.ok().flatten().map(status) })
    }))
}
