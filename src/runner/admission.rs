//! Whether a run may be executed now: its limits, and its turn in a conversation.

use super::{Journal, SHORT_RETRY_DEADLINE, StoreClient, retry};
use crate::{
    engine::Plan,
    error::Result,
    journal::{Gate, Quota, Record, State},
    store::{PlaceRequest, Places, Release},
};

/// Returns the quotas of the workflow's limits that an owner needs places of.
pub(super) fn limits_gate(plan: &Plan, state: &State) -> Gate {
    // A cancelled run with nothing to undo calls no code.
    let calls_code = !state.is_unwinding() || !state.undo.is_empty();
    if calls_code { state.still_needed(plan.run_gate(&state.start.labels)) } else { Gate::new() }
}

/// Returns the conversation in which the run takes turns. A child is part of its parent's turn.
pub(super) fn conversation_of(state: &State) -> Option<&str> {
    state.start.conversation().filter(|_| state.start.parent.is_none() && !state.is_unwinding())
}

/// Returns all the quotas that a worker needs places of before it claims the run.
pub(super) fn workers_gate(plan: &Plan, state: &State) -> Gate {
    let siblings = state.start.parent.as_ref().and_then(|parent| parent.quota.clone());
    let turn = conversation_of(state).map(Quota::of_conversation);
    limits_gate(plan, state).into_iter().chain(siblings).chain(turn).collect()
}

/// Returns the records that put a run behind this gate, which are none if workers look for it only there already.
fn holding_back(state: &State, gate: Gate) -> Vec<Record> {
    let has_all = |other: &Gate| gate.iter().all(|quota| other.iter().any(|it| it.key == quota.key));
    let entries = state.summary().queue.unwrap_or_default();
    if !entries.is_empty() && entries.iter().all(|entry| has_all(&entry.gate)) {
        return Vec::new();
    }
    let release = state.owner.is_some().then_some(Record::Released { waiting: false, wake_at: None });
    release.into_iter().chain([Record::Limited { gates: vec![gate] }]).collect()
}

impl StoreClient {
    async fn shared_places(&self) -> Result<Option<&dyn Places>> {
        match self.store.index() {
            Some(index) => retry(SHORT_RETRY_DEADLINE, || index.places()).await,
            None => Ok(None),
        }
    }

    /// Returns the store's places, or else those of this process.
    pub(super) async fn places(&self) -> Result<&dyn Places> {
        Ok(self.shared_places().await?.filter(|_| self.shares_places).unwrap_or(&*self.local_places))
    }

    /// Whether workers find a run that is behind a gate. A store without an index is searched whole.
    async fn can_queue(&self) -> Result<bool> {
        Ok(self.store.index().is_none() || self.shared_places().await?.is_some())
    }

    /// Refuses limits that would hold only within this process, although the store is shared.
    pub(super) async fn check_can_limit(&self, plan: &Plan) -> Result<()> {
        match self.store.as_sql() {
            Some(store) if plan.has_limits() && !self.can_queue().await? => Err(store.lacks_queue()),
            _ => Ok(()),
        }
    }

    pub(super) fn place_request(&self, gate: Gate, holder: u64, owner: u64) -> PlaceRequest {
        PlaceRequest { gate, holder, owner, lease: self.lease, replaces: None, now: self.world.now() }
    }

    /// Takes the run's places for the worker with this token, if it is the run's turn and there is room.
    pub(super) async fn admit(&self, state: &State, gate: Gate, token: u64) -> Result<bool> {
        // A run that has lost its owner has had its turn already.
        if let (Some(index), Some(conversation), None) = (self.store.index(), conversation_of(state), &state.owner) {
            let (started, has_children) = ((state.created_at, state.nonce), state.children.any_awaited());
            let ask = || index.must_wait_for_turn(conversation, started, has_children, self.world.now());
            if retry(SHORT_RETRY_DEADLINE, ask).await? {
                return Ok(false);
            }
        }
        let replaces = state.owner.as_ref().map(|lost| lost.token);
        let (places, request) =
            (self.places().await?, PlaceRequest { replaces, ..self.place_request(gate, token, token) });
        retry(SHORT_RETRY_DEADLINE, || places.take(&request)).await
    }

    /// Puts a run that was not admitted behind its gate. Returns false if the run has changed meanwhile.
    pub(super) async fn hold_back(&self, mut journal: Journal, gate: Gate, token: u64) -> Result<bool> {
        let (records, lost_owner) = (holding_back(&journal.state, gate), journal.state.owner.clone());
        if records.is_empty() || !self.can_queue().await? {
            if let Some(index) = self.store.index() {
                index.unreserve(&journal.state.start.run_id).await?;
            }
            return Ok(true);
        }
        let is_stored = self.append(&self.extend(&mut journal, token, records)?, SHORT_RETRY_DEADLINE).await?;
        if let Some(lost) = lost_owner.filter(|_| is_stored) {
            self.release_places(&Release::Owner(lost.token)).await;
        }
        Ok(is_stored)
    }

    /// A place that cannot be released comes back soon after its owner has left the run.
    pub(super) async fn release_places(&self, which: &Release) {
        if let Ok(places) = self.places().await {
            drop(retry(SHORT_RETRY_DEADLINE, || places.release(which)).await);
        }
        self.signal_work();
    }
}
