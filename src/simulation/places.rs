//! The places of limits in the simulated database, and the check that no call goes without one.

use std::{collections::BTreeSet, sync::Arc};

use async_trait::async_trait;
use parking_lot::Mutex;

use super::{
    database::StoredRun,
    invariants::ensure,
    world::{LEASE, Process, Sim},
};
use crate::{
    engine::CallKind,
    error::Result,
    journal::{Millis, Quota},
    runner::Task,
    store::{FreePlaces, PlaceRequest, Places, Release},
};

struct Row {
    key: i64,
    capacity: u32,
    holder: u64,
    owner: u64,
    /// Until this time the row counts even if its owner has no lease.
    kept_until: Millis,
}

#[derive(Default)]
pub struct PlaceTable {
    rows: Mutex<Vec<Row>>,
    /// The owners whose places have lapsed or been taken over. Their calls no longer count.
    lost: Mutex<BTreeSet<u64>>,
    /// The calls that have begun with a place, and neither ended nor been revoked, as their number, owner and key.
    calls: Mutex<Vec<(u64, u64, i64)>>,
}

impl Sim {
    fn expire_places(&self) {
        let has_lease = |token| {
            let holds = |stored: &StoredRun| {
                stored.owner().is_some_and(|it| it.token == token) && stored.lease_ends > self.now()
            };
            self.runs.iter().any(|run| holds(&run.stored.lock()))
        };
        let mut rows = self.places.rows.lock();
        let expired = rows.extract_if(.., |row| row.kept_until <= self.now() && !has_lease(row.owner));
        self.places.lost.lock().extend(expired.map(|row| row.owner).inspect(|_| self.cover("lapsed place")));
    }

    pub fn any_place_is_held(&self) -> bool {
        self.expire_places();
        !self.places.rows.lock().is_empty()
    }

    /// Whether an owner other than this one holds a place.
    pub fn others_hold_places(&self, owner: Option<u64>) -> bool {
        self.any_place_is_held() && self.places.rows.lock().iter().any(|row| Some(row.owner) != owner)
    }

    /// Checks that the owner of a call that begins has a place for its run, and one for each of its limited calls.
    pub fn check_places(&self, task: &Task) -> std::result::Result<(), String> {
        let (plan, owner, table) = (&task.context.plan, task.context.token, &self.places);
        let is_owner = self.run(&task.context.start.run_id).checker.lock().owner == Some(owner);
        if !is_owner || table.lost.lock().contains(&owner) {
            return Ok(());
        }
        let held = |key| table.rows.lock().iter().filter(|row| (row.key, row.owner) == (key, owner)).count();
        let run_gate = plan.run_gate(&[]);
        ensure!(
            run_gate.iter().all(|quota| held(quota.key) > 0),
            "{} was called without its run's place",
            task.call.step
        );
        for quota in plan.call_gate(&task.call, &[]) {
            let mut calls = table.calls.lock();
            calls.push((task.number, owner, quota.key));
            let count = calls.iter().filter(|call| (call.1, call.2) == (owner, quota.key)).count();
            ensure!(count <= held(quota.key), "{} was called without a place of its own", task.call.step);
            self.cover(if matches!(task.call.kind, CallKind::Run) { "limited call" } else { "limited round" });
        }
        Ok(())
    }

    pub fn note_end_of_call(&self, number: u64) {
        self.places.calls.lock().retain(|call| call.0 != number);
    }

    fn take_places(&self, PlaceRequest { gate, holder, owner, replaces, .. }: &PlaceRequest) -> bool {
        self.expire_places();
        let mut rows = self.places.rows.lock();
        rows.retain(|row| row.holder != *holder);
        let held = |key| rows.iter().filter(|row| row.key == key && Some(row.owner) != *replaces).count();
        let has_room = gate.iter().all(|quota| held(quota.key) < quota.capacity as usize);
        self.cover(if has_room { "place" } else { "full limit" });
        let (holder, owner, kept_until) = (*holder, *owner, self.now() + LEASE);
        let row = |quota: &Quota| Row { key: quota.key, capacity: quota.capacity, holder, owner, kept_until };
        rows.extend(gate.iter().filter(|_| has_room).map(row));
        has_room
    }
}

impl Process {
    async fn change_places<T: Send + 'static>(
        &self,
        change: impl Fn(&Sim) -> T + Clone + Send + Sync + 'static,
    ) -> Result<T> {
        let names = [["failed write of places"; 3], ["silent write of places"; 3]];
        let send = |fault| {
            let change = change.clone();
            self.deliver(fault, |sim: Arc<Sim>| async move { Ok(change(&sim)) })
        };
        self.send_until_answered(names, send).await
    }
}

#[async_trait]
impl Places for Process {
    async fn take(&self, request: &PlaceRequest) -> Result<bool> {
        let request = request.clone();
        self.change_places(move |sim| sim.take_places(&request)).await
    }

    async fn release(&self, which: &Release) -> Result<()> {
        let which = which.clone();
        let is_released = move |row: &Row| match &which {
            Release::Holder(holder, keys) => row.holder == *holder && keys.contains(&row.key),
            Release::Owner(owner) => row.owner == *owner,
        };
        self.change_places(move |sim| sim.places.rows.lock().retain(|row| !is_released(row))).await
    }

    async fn free(&self, _: Millis) -> Result<FreePlaces> {
        self.read(|sim| {
            sim.expire_places();
            let mut free = FreePlaces::new();
            for row in sim.places.rows.lock().iter() {
                let left = free.entry(row.key).or_insert(row.capacity);
                *left = left.saturating_sub(1);
            }
            free
        })
        .await
    }
}
