//! Finds and executes runs that are queued, answered, due or orphaned.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use tokio::{task::JoinSet, time::Instant};

use super::{
    Health, Host, Intent, SHORT_RETRY_DEADLINE, Stopper, StoreClient, Timetable,
    acquire::LAST_CHANCE,
    backoff::BackoffTable,
    listing::PROBE_ID,
    retry,
    search::{Depth, FoundWork, Search, room},
    signals::Topic,
    suspects::Suspects,
    work_hints::WorkHints,
};
use crate::{
    engine::Plan,
    error::{Error, Result, catch_panic},
    journal::{Name, Owner, State},
    store::{Candidate, FreePlaces, HeldRun, WorkflowKey},
};

/// The interval between searches for runs that other processes have made due. A slow search is repeated less often.
const POLL: Duration = Duration::from_millis(75);
const SLOWEST_POLL: Duration = Duration::from_secs(2);
const ORPHAN_POLL: Duration = Duration::from_secs(1);
/// After a burst, hints add only this many searches to each interval between polls.
const HINTS_PER_POLL: u32 = 4;

#[derive(Clone, Copy)]
pub struct WorkerOptions {
    pub concurrency: usize,
    pub max_recoveries: u32,
}

pub struct Worker {
    client: StoreClient,
    plans: HashMap<WorkflowKey, Arc<Plan>>,
    options: WorkerOptions,
    until_idle: bool,
    host: Arc<dyn Host>,
    stopper: Stopper,
    search: Search,
    backoff: BackoffTable,
    /// The runs that have been found and not yet started.
    backlog: VecDeque<Candidate>,
    searched_at: Instant,
    tasks: JoinSet<(Candidate, Result<State>)>,
    /// The runs that have been started, each with the number of executions that had ended by then.
    running: HashMap<Name, u64>,
    refused: HashMap<Name, NotAdmitted>,
    health: Health,
    suspects: Arc<Suspects>,
    next_orphan_search: Instant,
    /// Ended leases are ignored until this time, so that live owners can renew theirs after an outage.
    leases_count_from: Instant,
    /// The workflows that have `transaction=` steps, and how often each lost owner of theirs has been seen, by its
    /// token.
    transactional: Vec<WorkflowKey>,
    times_seen_lost: HashMap<u64, u8>,
    next_unblocking: Instant,
    next_outage_report: Instant,
    runs_executed: u64,
}

/// What a worker remembers of a run that was not admitted.
struct NotAdmitted {
    /// The time at which to ask again, unless an execution ends before.
    until: Instant,
    is_in_conversation: bool,
}

impl Worker {
    pub fn new(
        client: StoreClient,
        plans: &[Arc<Plan>],
        options: WorkerOptions,
        host: Arc<dyn Host>,
        stopper: Stopper,
    ) -> Result<Self> {
        let mut by_kind = HashMap::new();
        for plan in plans {
            for name in plan.workflow_names() {
                let kind = WorkflowKey { workflow: name.as_str().into(), version: plan.version().cloned() };
                if by_kind.insert(kind, plan.clone()).is_some() {
                    return Err(Error::InvalidArgument(format!(
                        "the worker has two workflows named {name:?} with the same version; give each its own version="
                    )));
                }
            }
        }
        for plan in plans.iter().flat_map(|plan| plan.descendants()) {
            for name in plan.workflow_names() {
                by_kind
                    .entry(WorkflowKey { workflow: name.as_str().into(), version: plan.version().cloned() })
                    .or_insert_with(|| plan.clone());
            }
        }
        let common_keys = |(kind, plan): (&WorkflowKey, &Arc<Plan>)| {
            (kind.clone(), plan.common_gate().iter().map(|it| it.key).collect())
        };
        let common_keys = by_kind.iter().map(common_keys).collect();
        let mut wanted: Vec<_> = by_kind.keys().cloned().collect();
        wanted.sort_by(|a, b| (&a.workflow, &a.version).cmp(&(&b.workflow, &b.version)));
        let lease = client.lease_duration();
        Ok(Self {
            client,
            transactional: wanted.iter().filter(|kind| by_kind[kind].has_transactions()).cloned().collect(),
            times_seen_lost: HashMap::new(),
            next_unblocking: Instant::now() + LAST_CHANCE,
            plans: by_kind,
            options,
            until_idle: false,
            host,
            stopper,
            search: Search::new(wanted, common_keys),
            backoff: BackoffTable::new(lease),
            backlog: VecDeque::new(),
            tasks: JoinSet::new(),
            searched_at: Instant::now(),
            running: HashMap::new(),
            refused: HashMap::new(),
            health: Health::default(),
            suspects: Suspects::new(options.max_recoveries),
            next_orphan_search: Instant::now(),
            leases_count_from: Instant::now(),
            next_outage_report: Instant::now(),
            runs_executed: 0,
        })
    }

    /// Works until it is stopped or, with `until_idle`, runs out of work. Returns how many times it executed a run.
    pub async fn run(mut self, until_idle: bool, mut timetable: Timetable, health: Health) -> Result<u64> {
        (self.until_idle, self.health) = (until_idle, health);
        let (client, host) = (self.client.clone(), self.host.clone());
        if until_idle {
            timetable.start_due(&client).await?;
        }
        let parents = self.plans.iter().filter(|(_, plan)| !plan.descendants().is_empty());
        let parents: Vec<_> = parents.map(|(kind, _)| kind.workflow.to_string()).collect();
        // Without an index, each search notices a missing child.
        let looks_for_children = !until_idle && !parents.is_empty() && client.store.index().is_some();
        let outcome = tokio::select! {
            biased;
            outcome = self.work() => outcome,
            () = timetable.keep(&client, &*host), if !until_idle => unreachable!("a timetable never ends"),
            () = Box::pin(client.watch_for_deleted_children(parents)), if looks_for_children => {
                unreachable!("it never ends")
            }
        };
        while let Some(ended) = self.tasks.join_next().await {
            self.note_end(ended);
        }
        outcome.map(|()| self.runs_executed)
    }

    /// Only a permanent error in the first search ends a worker that is to run until it is stopped. That is a wrong
    /// configuration, whereas a later one may be mended while the worker waits.
    async fn work(&mut self) -> Result<()> {
        let (arrivals, stopper) = (self.client.signals.subscribe(Topic::Work), self.stopper.clone());
        let mut hints = WorkHints::new(&self.client);
        let (until_idle, suspects) = (self.until_idle, self.suspects.clone());
        let (mut down_since, mut has_searched) = (None, false);
        while !stopper.is_stopping() {
            let began = Instant::now();
            let filled = tokio::select! {
                biased;
                () = stopper.stopping() => break,
                filled = self.fill() => filled,
            };
            let mut pause = (began.elapsed() * 20).clamp(POLL, SLOWEST_POLL);
            if let Err(error) = &filled {
                self.health.note_request(Some(error));
            }
            match filled {
                Ok(false) if until_idle && self.tasks.is_empty() => break,
                Ok(_) => {
                    (down_since, has_searched) = (None, true);
                    if let Some(index) = self.client.store.index().filter(|_| !until_idle) {
                        index.listen(&hints.receiver);
                    }
                }
                Err(ref error)
                    if error.is_transient()
                        && until_idle
                        && down_since.is_some_and(|since| began - since > SHORT_RETRY_DEADLINE) =>
                {
                    return filled.map(drop);
                }
                Err(error) if error.is_transient() || (has_searched && !until_idle) => {
                    if down_since.is_none() {
                        self.host.report(None, Err(error));
                    }
                    pause = (began - *down_since.get_or_insert(began)).clamp(POLL, ORPHAN_POLL);
                    self.leases_count_from =
                        Instant::now() + Duration::from_millis(self.client.lease as u64 / 2) + pause;
                }
                Err(error) => {
                    stopper.stop(SHORT_RETRY_DEADLINE);
                    return Err(error);
                }
            }
            tokio::select! {
                biased;
                Some(ended) = self.tasks.join_next() => self.note_end(ended),
                _ = arrivals.next() => {}
                () = hints.next(pause / HINTS_PER_POLL) => {}
                () = suspects.cleared.notified() => self.next_orphan_search = Instant::now(),
                () = stopper.stopping() => {}
                () = tokio::time::sleep(pause) => {}
            }
            while let Some(ended) = self.tasks.try_join_next() {
                self.note_end(ended);
            }
        }
        Ok(())
    }

    /// Starts as many runs as there are free slots. Returns whether it saw any run that it could take.
    async fn fill(&mut self) -> Result<bool> {
        if self.free_slots() == 0 {
            // A health check has to know whether the store still answers.
            if self.searched_at.elapsed() >= SLOWEST_POLL {
                self.client.store.load(PROBE_ID, 0).await?;
                self.searched_at = Instant::now();
                self.health.note_request(None);
                self.backlog.clear();
            }
            self.end_lost_transactions().await?;
            return Ok(true);
        }
        let mut deferred_any = false;
        // A run with a higher priority may have come since the last search, and gates fill and empty.
        let has_gates =
            self.backlog.iter().any(|run| run.queued.as_ref().is_some_and(|queued| !queued.gate.is_empty()));
        if self.backlog.is_empty() || has_gates || self.searched_at.elapsed() >= POLL {
            let depth = match Instant::now() >= self.next_orphan_search {
                _ if self.until_idle && self.tasks.is_empty() => Depth::Everything,
                true => Depth::AlsoHeld,
                false => Depth::Due,
            };
            // The search asks for more runs than there are slots, since other workers find the same ones.
            let limit = self.options.concurrency + self.free_slots() * 2 + self.refused.len();
            let failing = self.backoff.failing_runs();
            let FoundWork { due, free, held, unreadable } =
                self.search.find(&self.client, limit, failing, depth).await?;
            self.searched_at = Instant::now();
            self.health.note_request(None);
            unreadable.into_iter().for_each(|(id, error)| self.host.report(Some(id), Err(error)));
            if depth != Depth::Due {
                self.next_orphan_search = Instant::now() + ORPHAN_POLL;
                self.backoff.remove_expired();
                self.refused.retain(|_, refusal| Instant::now() < refusal.until + ORPHAN_POLL);
                self.suspects.forget_all_but(held.iter().map(|held| &held.run.id).collect());
            }
            deferred_any = self.adopt(held);
            self.backlog = self.admissible(due, free);
        }
        if deferred_any {
            self.end_lost_transactions().await?;
        }
        let saw_any = deferred_any || !self.backlog.is_empty();
        let (free_slots, store) = (self.free_slots(), self.client.store.clone());
        let chosen = match store.index() {
            Some(index) if free_slots > 0 => {
                // On MySQL a reservation can lose a deadlock, which is no outage.
                let found = Vec::from(std::mem::take(&mut self.backlog));
                retry(POLL, || index.reserve(found.clone(), free_slots)).await?
            }
            _ => self.backlog.drain(..free_slots.min(self.backlog.len())).collect(),
        };
        chosen.into_iter().for_each(|run| self.start_run(run));
        Ok(saw_any)
    }

    /// Keeps the runs that this worker may take, and for which their gates have room after those before them.
    fn admissible(&self, due: Vec<Candidate>, mut free: FreePlaces) -> VecDeque<Candidate> {
        let (mut chosen, mut blocked_gates) = (HashSet::new(), HashSet::new());
        let is_admissible = |run: &Candidate| {
            let Some(queued) = &run.queued else { return self.may_take(run) };
            // A run that this worker cannot execute must not keep the others of its gate waiting.
            if self.backoff.is_failing(run)
                || room(&free, &queued.gate) == 0
                || blocked_gates.contains(&queued.gate)
                || !chosen.insert(run.id.clone())
            {
                return false;
            }
            // A run that was refused may be waiting for its turn, so it must not use up the room of the run ahead of
            // it.
            if self.refused.get(&run.id).is_some_and(|refusal| refusal.is_in_conversation) {
                blocked_gates.extend((!queued.gate.is_empty()).then(|| queued.gate.clone()));
                return self.may_take(run);
            }
            queued.gate.iter().for_each(|(key, capacity)| {
                let left = free.entry(*key).or_insert(*capacity);
                *left = left.saturating_sub(1);
            });
            self.may_take(run)
        };
        due.into_iter().filter(is_admissible).collect()
    }

    /// Ends the open transactions of lost owners whose runs have to wait, once the loss has been seen twice in a row.
    /// The runs that they wait for may be waiting for those transactions' rows.
    async fn end_lost_transactions(&mut self) -> Result<()> {
        let store = self.client.store.clone();
        let Some(index) =
            store.index().filter(|_| !self.transactional.is_empty() && Instant::now() >= self.next_unblocking)
        else {
            return Ok(());
        };
        self.next_unblocking = Instant::now() + LAST_CHANCE;
        let held = self.orphans(index.held(&self.transactional).await?);
        let earlier = std::mem::take(&mut self.times_seen_lost);
        for HeldRun { run, owner, .. } in held {
            let times = earlier.get(&owner.token).map_or(1, |times| times.saturating_add(1));
            self.times_seen_lost.insert(owner.token, times);
            if times == 2 {
                // If the store's role may not do it, the run's next owner does.
                drop(index.end_open_transactions(&run.id).await);
            }
        }
        Ok(())
    }

    /// Keeps the runs whose owners are lost. Another process may hold thousands, so each process is checked only once.
    fn orphans(&self, mut held: Vec<HeldRun>) -> Vec<HeldRun> {
        let (world, leases_count) = (&self.client.world, Instant::now() >= self.leases_count_from);
        let (this_process, mut deaths) = (world.process(), HashMap::new());
        let mut is_dead = |owner: &Owner| match owner.process == this_process {
            true => world.is_dead(owner),
            false => *deaths.entry(owner.process.clone()).or_insert_with(|| world.is_dead(owner)),
        };
        held.retain(|held| {
            !self.running.contains_key(&held.run.id) && ((held.lease_has_ended && leases_count) || is_dead(&held.owner))
        });
        held
    }

    fn free_slots(&self) -> usize {
        self.options.concurrency - self.tasks.len()
    }

    fn may_take(&self, run: &Candidate) -> bool {
        let was_refused = self.refused.get(&run.id).is_some_and(|refusal| Instant::now() < refusal.until);
        !self.running.contains_key(&run.id) && !was_refused && !self.backoff.is_backing_off(run)
    }

    /// Starts the runs whose owners are lost. Returns whether it left one of them for later.
    fn adopt(&mut self, held: Vec<HeldRun>) -> bool {
        let mut deferred_any = false;
        for held in self.orphans(held) {
            if !self.may_take(&held.run) {
                continue;
            }
            if self.free_slots() == 0 {
                self.next_orphan_search = Instant::now();
                break;
            }
            match self.suspects.must_wait(&held.run.id) {
                true => deferred_any = true,
                false => self.start_run(held.run),
            }
        }
        deferred_any
    }

    fn start_run(&mut self, run: Candidate) {
        let (client, plan) = (self.client.clone(), self.plans[&run.kind].clone());
        let (host, stopper) = (self.host.clone(), self.stopper.clone());
        let intent = Intent::Work {
            max_recoveries: self.options.max_recoveries,
            outlasts_outages: !self.until_idle,
            suspects: self.suspects.clone(),
        };
        self.running.insert(run.id.clone(), self.runs_executed);
        self.health.note_load(self.running.len());
        self.tasks.spawn(async move {
            let outcome = catch_panic(client.drive(&plan, &run.id, intent, host, stopper)).await;
            (run, outcome)
        });
    }

    fn note_end(&mut self, ended: std::result::Result<(Candidate, Result<State>), tokio::task::JoinError>) {
        let (run, outcome) = ended.expect("the task catches its panics, and is never aborted");
        let executed_before = self.running.remove(&run.id);
        self.health.note_load(self.running.len());
        match outcome {
            // An execution that has ended meanwhile may have been the one in its way.
            Err(Error::Limited { .. }) if executed_before != Some(self.runs_executed) => return,
            Err(Error::Limited { is_in_conversation }) => {
                self.refused.insert(run.id, NotAdmitted { until: Instant::now() + POLL, is_in_conversation });
                return;
            }
            Ok(_) => self.refused.clear(),
            Err(_) => {}
        }
        if self.suspects.is_deferred(&run.id) && matches!(outcome, Err(Error::RunBusy(_))) {
            return;
        }
        self.runs_executed += u64::from(outcome.is_ok());
        let is_new = self.backoff.record_outcome(&run, outcome.as_ref().err());
        // In an outage every run fails alike, so one report in each lease stands for all.
        if outcome.as_ref().is_err_and(Error::is_transient) {
            if Instant::now() >= self.next_outage_report {
                self.next_outage_report = Instant::now() + self.client.lease_duration();
                self.host.report(Some(run.id), outcome);
            }
        } else if is_new {
            self.host.report(Some(run.id), outcome);
        }
    }
}
