//! Claims a run, new or existing, with every check that comes before the claim.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{
    Host, Journal, NewRun, StoreClient,
    admission::{conversation_of, workers_gate},
    code_changes::{detail_to_examine, workflow_changed},
    leases::Renewal,
    retries::{SHORT_RETRY_DEADLINE, retry},
    starting::check_same_run,
    store_client::RefusedAppends,
    suspects::{Suspects, Suspicion},
};
use crate::{
    engine::Plan,
    error::{Error, Result},
    journal::{Detail, ErrorInfo, Gate, Name, Owner, Record, State, StepFailure, check_text},
    store::Release,
};

/// The most time that an owner gets to show that it is alive, once the store is known to accept writes.
pub(super) const LAST_CHANCE: Duration = Duration::from_secs(1);

/// What it takes to execute a run.
enum Claiming {
    /// The records to append. There are none if the run has nothing to do or is claimed already.
    Records(Vec<Record>),
    /// The state has too little detail to decide, and this much is needed.
    Needs(Detail),
}

pub enum Intent {
    /// Creates the run, or continues it. A failed run stays failed.
    Run(NewRun),
    /// Continues the run, and retries what failed.
    Resume { accept_changes: bool },
    /// Continues the run for the caller who executes its parent. Other calls may be in flight beside its own.
    Child { is_concurrent: bool },
    /// Continues the run as a worker. A run that has been recovered this often in a row without progress is failed.
    /// With `outlasts_outages`, its owner retries the store without a time limit.
    Work { max_recoveries: u32, outlasts_outages: bool, suspects: Arc<Suspects> },
}

/// Marks its token as abandoned when it is dropped unsettled. The claim may then still stand in the store, and this
/// process must not have to wait for its lease.
pub(super) struct Claim<'a> {
    client: &'a StoreClient,
    pub token: u64,
    pub is_settled: bool,
    pub suspicion: Option<Suspicion>,
    pub renewal: Option<Renewal>,
    /// The quotas of which a worker has taken places, or may have, before claiming the run, and when it got them.
    pub gate: Gate,
    pub admitted_at: Option<Instant>,
}

impl<'a> Claim<'a> {
    pub fn new(client: &'a StoreClient) -> Self {
        let (suspicion, renewal, gate, admitted_at) = Default::default();
        Self { client, token: client.world.token(), is_settled: false, suspicion, renewal, gate, admitted_at }
    }

    pub fn keep_renewed(&mut self) {
        let Self { client, token, renewal, .. } = self;
        *renewal = renewal.take().or_else(|| client.leases.keep(&client.store, client.lease, *token));
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        if !self.is_settled {
            self.client.world.abandon(self.token);
        }
        self.client.local_places.release_now(&Release::Owner(self.token));
    }
}

impl StoreClient {
    pub(super) fn claim_record(&self, retry: bool) -> Record {
        Record::Claimed { process: self.world.process(), lease: self.lease, retry }
    }

    /// Claims the run, unless it has nothing to do. Returns its journal, and the plan with renames resolved.
    ///
    /// A worker claims a heavy run by its overview, and then reads the rest. If that kills the process, the next worker
    /// counts a recovery, as it would for a step that does.
    pub(super) async fn claim(
        &self,
        plan: &Arc<Plan>,
        run_id: &Name,
        intent: &Intent,
        host: &dyn Host,
        claim: &mut Claim<'_>,
    ) -> Result<(Journal, Arc<Plan>)> {
        let token = claim.token;
        let mut refusals = RefusedAppends::default();
        // Most ids given to `run` are new, so the first entry is appended before the journal is read.
        let mut may_be_new = true;
        let is_worker = matches!(intent, Intent::Work { .. });
        let (mut has_waited, mut detail) = (!is_worker, if is_worker { Detail::Overview } else { Detail::Live });
        let mut has_asked_parent = false;
        check_text("a run's id", run_id)?;
        self.check_can_limit(plan).await?;
        loop {
            if let (Intent::Run(new), true) = (intent, may_be_new) {
                let (journal, append) = self.first_entry(plan, run_id, new, Some(token))?;
                if self.append(&append, SHORT_RETRY_DEADLINE).await? {
                    return Ok((journal, plan.clone()));
                }
                refusals.note(&append)?;
            }
            let found = self.read(run_id, detail).await?;
            may_be_new = found.is_none();
            let mut journal = match (found, intent) {
                (Some(journal), _) => journal,
                (None, Intent::Run(_)) => continue,
                (None, _) => return Err(Error::NoSuchRun(run_id.to_string())),
            };
            let asks_parent = journal.state.start.parent.is_some() && !std::mem::replace(&mut has_asked_parent, true);
            if asks_parent && Box::pin(self.cancel_if_orphaned(&journal.state)).await? {
                continue;
            }
            let resolved = plan.for_run(&journal.state.outline);
            let (state, is_claimed) = (&journal.state, journal.state.is_owned_by(token));
            let records = match self.records_to_claim(&resolved, state, intent, host, is_claimed).await {
                Ok(Claiming::Records(records)) => records,
                Ok(Claiming::Needs(needed)) => {
                    detail = needed;
                    let is_heavy = journal.load_size(needed) >= self.thresholds.heavy;
                    if !is_worker || !is_heavy || is_claimed || !(state.owner.is_some() || self.is_due(state)) {
                        continue;
                    }
                    [self.claim_record(false)]
                        .into_iter()
                        .chain(failure_after_recoveries(plan, state, intent))
                        .collect()
                }
                Err(error) if is_claimed && !error.is_store_failure() => {
                    let release = vec![Record::Released { waiting: false, wake_at: None }];
                    let append = self.extend(&mut journal, token, release)?;
                    if self.append(&append, SHORT_RETRY_DEADLINE).await? {
                        return Err(error);
                    }
                    refusals.note(&append)?;
                    continue;
                }
                Err(error) => return Err(error),
            };
            if records.is_empty() {
                return Ok((journal, resolved));
            }
            let other_owner = journal.state.owner.as_ref().filter(|_| !is_claimed);
            if let (Intent::Work { suspects, .. }, Some(_), None) = (intent, other_owner, &claim.suspicion) {
                claim.suspicion = Some(suspects.admit(run_id, journal.state.recoveries)?);
            }
            let silent_owner = other_owner.filter(|owner| !self.world.is_dead(owner));
            if let Some(lease) = silent_owner.filter(|_| !has_waited).map(|owner| owner.lease as u64) {
                // The owner may be silent only because the store has refused its writes. A write of this worker's shows
                // that they can go through again, and the owner then has a moment to renew its lease.
                self.append(&self.extend(&mut journal, token, vec![Record::Heartbeat])?, Duration::ZERO).await?;
                tokio::time::sleep(LAST_CHANCE.min(Duration::from_millis(lease / 2))).await;
                has_waited = true;
                continue;
            }
            let lost_owner = other_owner.map(|owner| owner.token);
            let gate = if is_worker && !is_claimed { workers_gate(&resolved, &journal.state) } else { Gate::new() };
            let had_places = |_: &u64| resolved.has_limits() || !workers_gate(&resolved, &journal.state).is_empty();
            let lost_places = lost_owner.filter(had_places).map(Release::Owner);
            if !gate.is_empty() && claim.admitted_at.is_none() {
                let asked_at = Instant::now();
                claim.gate.clone_from(&gate);
                if !Box::pin(self.admit(&journal.state, gate.clone(), token)).await? {
                    claim.gate.clear();
                    // A delivery needs no place, and a run with an outbox cannot be put behind a gate.
                    if journal.state.has_outbox() {
                        Box::pin(self.deliver_outbox(&journal.state)).await?;
                        continue;
                    }
                    let is_in_conversation = conversation_of(&journal.state).is_some();
                    match Box::pin(self.hold_back(journal, gate, token)).await? {
                        true => return Err(Error::Limited { is_in_conversation }),
                        false => continue,
                    }
                }
                claim.admitted_at = Some(asked_at);
            }
            let counted = gate.iter().any(|quota| quota.is_rate).then_some(Record::RateCounted);
            let append = self.extend(&mut journal, token, records.into_iter().chain(counted).collect())?;
            if self.append(&append, SHORT_RETRY_DEADLINE).await? {
                if let Some(places) = lost_places {
                    Box::pin(self.release_places(&places)).await;
                }
                if let Some(index) = self.store.index().filter(|_| lost_owner.is_some() && resolved.has_transactions())
                {
                    // The store's role may not be allowed to, and the step's next attempt then does it.
                    drop(index.end_open_transactions(run_id).await);
                }
                if journal.state.detail >= detail || !journal.state.is_owned_by(token) {
                    return Ok((journal, resolved));
                }
                claim.keep_renewed();
                continue;
            }
            refusals.note(&append)?;
        }
    }

    pub(super) fn is_due(&self, state: &State) -> bool {
        state.summary().wake_at.is_some_and(|at| at <= self.world.now())
    }

    async fn records_to_claim(
        &self,
        plan: &Plan,
        state: &State,
        intent: &Intent,
        host: &dyn Host,
        is_claimed: bool,
    ) -> Result<Claiming> {
        let new = if let Intent::Run(new) = intent { Some(new) } else { None };
        if new.is_some_and(|new| !new.can_be_compared_with(state)) {
            return Ok(Claiming::Needs(Detail::Whole));
        }
        check_same_run(plan, state, new)?;
        let (run_id, status) = (&state.start.run_id, state.status());
        let has_failed = state.can_be_retried();
        let retry = has_failed && matches!(intent, Intent::Resume { .. });
        let is_early = !state.was_claimed && !self.is_due(state);
        if ((status.has_ended() || has_failed) && !retry) || is_early {
            return Ok(Claiming::Records(Vec::new()));
        }
        if let Some(owner) = state.owner.as_ref().filter(|_| !is_claimed)
            && !self.is_lost(state, owner).await?
        {
            let (pid, lease) = (owner.process.split(':').nth(1).unwrap_or("?"), owner.lease as f64 / 1000.0);
            return Err(Error::RunBusy(format!(
                "run {run_id:?} is held by a live owner (process {pid}); let it finish, or if it has died, \
                 try again when its lease of {lease} s has ended"
            )));
        }

        let needed = detail_to_examine(plan, state);
        if state.detail < needed {
            return Ok(Claiming::Needs(needed));
        }
        let (audit, problems, opaque) = self.examine(plan, state, host).await?;
        let accepts = matches!(intent, Intent::Resume { accept_changes: true });
        if !problems.is_empty() && !accepts {
            return Err(workflow_changed(run_id, &problems));
        }
        let is_replanned = !problems.is_empty() || plan.outline() != *state.outline;
        if is_replanned && state.detail < Detail::Whole {
            return Ok(Claiming::Needs(Detail::Whole));
        }
        let settled = if is_replanned { audit.settle(plan, opaque) } else { Vec::new() };
        // A caller executes the children, which may have been answered or be due.
        let drives_children = !matches!(intent, Intent::Work { .. }) && state.children.any_awaited();
        if is_claimed || !(state.owner.is_some() || self.is_due(state) || retry || is_replanned || drives_children) {
            return Ok(Claiming::Records(settled));
        }
        let records = [self.claim_record(retry)].into_iter().chain(settled);
        Ok(Claiming::Records(records.chain(failure_after_recoveries(plan, state, intent)).collect()))
    }

    pub(super) async fn is_lost(&self, state: &State, owner: &Owner) -> Result<bool> {
        match self.store.index() {
            _ if self.world.is_dead(owner) => Ok(true),
            Some(index) => retry(SHORT_RETRY_DEADLINE, || index.lease_has_ended(state.nonce)).await,
            None => Ok(self.world.now() >= state.owner_seen_at + owner.lease),
        }
    }
}

/// Returns the record that fails a run, if a worker takes it over after as many recoveries as it allows.
fn failure_after_recoveries(plan: &Plan, state: &State, intent: &Intent) -> Option<Record> {
    let is_spent = matches!(intent, Intent::Work { max_recoveries, .. } if state.recoveries >= *max_recoveries);
    (is_spent && state.owner.is_some()).then(|| {
        let message = format!(
            "its owner died {} times in a row without finishing a step; mend the step that kills the process{}{}",
            state.recoveries + 1,
            if state.detail < Detail::Whole { ", or give it the memory to load the run" } else { "" },
            if plan.unwinds_on_failure() && !state.is_unwinding() { "" } else { ", then resume" }
        );
        let failure = StepFailure { step: Name::default(), error: ErrorInfo::new("TooManyRecoveries", message) };
        Record::Failed { failure, unwind: plan.unwinds_on_failure() }
    })
}
