//! Checks that a live owner keeps its lease, and that every run moves and ends once the faults have stopped.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;

use super::{
    database::StoredRun,
    invariants::ensure,
    run::Run,
    world::{Health, LEASE, Process, Sim},
};
use crate::journal::{AfterFailure, Entry, Millis, Name, Record};

/// The interval between checks.
pub const TICK: Millis = 100;
/// How long a run may stand still between two records of progress, once the faults have stopped. It is one lease, and
/// the pauses between polls and retries, which do not grow with the lease.
const LONGEST_STALL: Millis = LEASE + 4_000;
/// How long a run may take to end after the faults have stopped, with all its sleeps, calls and waits for people.
pub const TIME_TO_END: Millis = 1_200 * LEASE;

/// A process's execution of the run.
struct Execution {
    token: u64,
    began: Millis,
    health: Arc<Mutex<Health>>,
}

#[derive(Default)]
pub struct ProgressChecker {
    /// Until this time the run waits for a timer or for the user's code.
    excused_until: Millis,
    /// How long the run has stood still without such a reason since it last moved.
    stalled_for: Millis,
    executions: BTreeMap<Name, Execution>,
}

impl ProgressChecker {
    pub fn excuse_until(&mut self, time: Millis) {
        self.excused_until = self.excused_until.max(time);
    }

    pub fn began(&mut self, process: &Process, token: u64) {
        let execution = Execution { token, began: process.sim.now(), health: process.health.clone() };
        self.executions.insert(process.name.clone(), execution);
    }

    pub fn ended(&mut self, process: &Process) {
        self.executions.remove(&process.name);
    }

    /// Returns the execution of the owner in the index, if that owner is alive and still at work.
    fn live_owner(&self, sim: &Sim, stored: &StoredRun) -> Option<&Execution> {
        let owner = stored.owner().filter(|_| sim.has_index)?;
        self.executions.get(&owner.process).filter(|it| it.token == owner.token && !it.health.lock().has_crashed)
    }

    /// Checks that an entry takes the run from a live owner only if that owner's lease has ended at some time.
    pub fn check_takeover(&self, sim: &Sim, stored: &StoredRun, entry: &Entry) -> Result<(), String> {
        if let (Some(Record::Claimed { .. }), Some(owner)) = (entry.records.first(), self.live_owner(sim, stored)) {
            let has_lapsed = stored.lease_ends <= sim.now() || stored.renewed_late == Some(owner.token);
            ensure!(has_lapsed, "it was taken from a live owner whose lease had never ended");
        }
        Ok(())
    }

    pub fn observe(&mut self, entry: &Entry) {
        for record in &entry.records {
            match record {
                Record::Heartbeat
                | Record::Claimed { .. }
                | Record::Released { .. }
                | Record::Sent { .. }
                | Record::Voted { .. }
                | Record::RateCounted
                | Record::Limited { .. } => continue,
                Record::AttemptFailed { then: AfterFailure::Retry(at), .. } => self.excuse_until(*at),
                Record::Waiting { wait, .. } if wait.event.is_none() => self.excuse_until(wait.until.unwrap_or(0)),
                _ => {}
            }
            self.stalled_for = 0;
        }
    }
}

impl Run {
    /// Checks the tick that has just passed.
    pub fn check_progress(&self, sim: &Sim) -> Result<(), String> {
        self.check_lease(sim)?;
        if sim.is_injecting_faults() || self.has_ended() {
            return Ok(());
        }
        // A run may wait for a child that it executes, or for a place.
        let is_own_child = |other: &&Run| other.parent.as_ref().is_some_and(|(parent, _)| *parent == self.id);
        let owner = self.stored.lock().owner().map(|owner| owner.token);
        let has_reason =
            sim.runs.iter().filter(is_own_child).any(|child| !child.has_ended()) || sim.others_hold_places(owner);
        let (now, stored, mut progress) = (sim.now(), self.stored.lock(), self.progress.lock());
        let summary = stored.summary.as_ref();
        if has_reason || summary.is_some_and(|it| it.owner.is_none() && it.wake_at.is_none_or(|at| at > now)) {
            progress.stalled_for = 0;
        } else if now > progress.excused_until && !sim.database.is_pool_taken_by_agents() {
            progress.stalled_for += TICK;
        }
        ensure!(progress.stalled_for <= LONGEST_STALL, "it stood still after the faults had stopped: {summary:?}");
        ensure!(now <= sim.faults_end + TIME_TO_END, "it never ended: {summary:?}");
        Ok(())
    }

    /// Checks that a lease in the index has ended only if its owner was unable to renew it. One renewal that fails or
    /// goes silent is no such reason, and neither is anything that happens to the owner's other requests.
    fn check_lease(&self, sim: &Sim) -> Result<(), String> {
        let (stored, progress) = (self.stored.lock(), self.progress.lock());
        let Some(execution) = progress.live_owner(sim, &stored).filter(|_| stored.lease_ends <= sim.now()) else {
            return Ok(());
        };
        let (health, lease_began) = (execution.health.lock(), stored.lease_ends - LEASE);
        let hindered_until = health.frozen_until.max(health.offline_until).max(sim.database.pool_was_full_at());
        ensure!(
            hindered_until >= lease_began
                || execution.began > lease_began + TICK
                || health.failed_renewals.iter().filter(|at| **at >= lease_began - TICK).count() > 1,
            "its lease ended, although its owner was alive and the store answered new requests"
        );
        Ok(())
    }
}
