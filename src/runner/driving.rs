//! Takes a run from its claim, through its execution, to what has to be done after its release.

use std::{sync::Arc, time::Duration};

use tokio::task::JoinSet;

use super::{
    Host, Intent, Journal, Stopper, StoreClient,
    acquire::Claim,
    admission::limits_gate,
    children::ChildDriver,
    executor::{Ownership, RunExecutor},
    retries::OwnerRetries,
    saving::Saver,
};
use crate::{
    engine::{Engine, Plan},
    error::{Error, Result},
    journal::{Detail, Gate, Name, State},
    store::Release,
};

impl StoreClient {
    /// Owns the run until it ends, waits or is stopped, and returns its state then.
    pub async fn drive(
        &self,
        plan: &Arc<Plan>,
        run_id: &Name,
        intent: Intent,
        host: Arc<dyn Host>,
        stopper: Stopper,
    ) -> Result<State> {
        let (mut claim, mut children) = (Claim::new(self), JoinSet::new());
        let (token, is_caller) = (claim.token, !matches!(intent, Intent::Work { .. }));
        let claimed = stopper.within_grace(self.claim(plan, run_id, &intent, &*host, &mut claim)).await;
        let (outcome, release) = match claimed {
            Ok((mut journal, plan)) if journal.state.is_owned_by(token) => {
                claim.keep_renewed();
                let is_endless = matches!(intent, Intent::Work { outlasts_outages: true, .. });
                let limit = (!is_endless).then(|| self.store.retry_deadline());
                let (run_id, lease) = (run_id.clone(), self.lease_duration());
                let (host, stopper) = (host.clone(), stopper.clone());
                let retries = OwnerRetries {
                    run_id,
                    limit,
                    lease,
                    host: host.clone(),
                    stopper: stopper.clone(),
                    is_reported: false.into(),
                };
                // A caller executes every child, so it passes over no item that waits for one.
                if is_caller && journal.state.children.any_awaited() {
                    journal.state.branches.unmark_all();
                }
                let ownership = Ownership {
                    missing_places: match is_caller {
                        true => limits_gate(&plan, &journal.state),
                        false => self.give_up_doubtful_places(&claim).await,
                    },
                    suspicion: claim.suspicion.take(),
                    is_concurrent: matches!(intent, Intent::Child { is_concurrent: true }),
                };
                let release = (plan.has_limits() || !claim.gate.is_empty()).then_some(Release::Owner(token));
                let saver = Saver::new(self.clone(), journal, Engine::new(plan.clone(), is_caller), token, retries);
                (RunExecutor::new(saver, plan, host, stopper, ownership, &mut children).run().await, release)
            }
            // A run that was not claimed after all does not count against a rate either.
            other => (other.map(|(journal, _)| journal), release_all(token, &claim.gate)),
        };
        claim.is_settled = !outcome.as_ref().is_err_and(Error::is_store_failure);
        claim.renewal = None;

        let has_children = |it: &Journal| it.state.has_outbox() || (is_caller && it.state.spawned.count() > 0);
        let journal = if release.is_some() || !children.is_empty() || outcome.as_ref().is_ok_and(has_children) {
            let driver = is_caller.then(|| ChildDriver { client: self.clone(), host, stopper: stopper.clone() });
            stopper.within_grace(self.leave(plan, outcome, release, children, driver)).await?
        } else {
            outcome?
        };
        // Callers often look at an ended run after they have deleted it.
        if journal.state.status().has_ended() && matches!(intent, Intent::Run(_) | Intent::Resume { .. }) {
            return Ok(self.fill_in_unchanged(journal).await.state);
        }
        Ok(journal.state)
    }

    /// A place lasts one lease without a claim behind it. If claiming took much of that time, the owner has to ask
    /// again. Returns the quotas for which it has to.
    async fn give_up_doubtful_places(&self, claim: &Claim<'_>) -> Gate {
        let is_doubtful =
            claim.admitted_at.is_some_and(|at| at.elapsed() >= Duration::from_millis(self.lease as u64 / 2));
        let gate: Gate = claim.gate.iter().filter(|quota| is_doubtful && !quota.is_rate).cloned().collect();
        if let Some(places) = release_all(claim.token, &gate) {
            Box::pin(self.release_places(&places)).await;
        }
        gate
    }

    /// Does what follows an execution: frees its places, delivers the outbox, and waits for the children that it has
    /// executed in place. A caller, who has a `driver`, also undoes those that were cancelled.
    async fn leave(
        &self,
        plan: &Arc<Plan>,
        outcome: Result<Journal>,
        release: Option<Release>,
        mut children: JoinSet<()>,
        driver: Option<ChildDriver>,
    ) -> Result<Journal> {
        if let Some(release) = release {
            self.release_places(&release).await;
        }
        let delivered = match &outcome {
            Ok(journal) => self.deliver_outbox(&journal.state).await,
            Err(_) => Ok(()),
        };
        while children.join_next().await.is_some() {}
        let journal = delivered.and(outcome)?;
        let Some(driver) = driver else { return Ok(journal) };
        if !driver.undo_cancelled(&plan.for_run(&journal.state.outline), &journal.state).await? {
            return Ok(journal);
        }
        // The tokens of those children have been added since.
        Ok(self.read(&journal.state.start.run_id, Detail::Live).await?.unwrap_or(journal))
    }
}

fn release_all(holder: u64, gate: &Gate) -> Option<Release> {
    (!gate.is_empty()).then(|| Release::of_gate(holder, gate))
}
