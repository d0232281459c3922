//! Finding runs and questions, through an index where the store has one.

use std::sync::Arc;

use super::{
    Host, StoreClient,
    store_client::{SHORT_RETRY_DEADLINE, retry},
};
use crate::{
    engine::Plan,
    error::Result,
    journal::{Asked, Name, Nonce, Start, State, Status, check_labels},
    store::Filter,
};

pub(super) const PAGE: usize = 200;

/// A run that today's code no longer fits.
#[derive(serde::Serialize)]
pub struct Changed {
    pub run_id: Name,
    pub problems: Vec<String>,
}

/// Goes through the matching runs a page at a time, holding nothing open in between.
pub(super) struct Pages<'a> {
    client: &'a StoreClient,
    /// The filter for the next page, or `None` after the last one.
    filter: Option<Filter>,
}

impl Pages<'_> {
    /// Returns about `wanted` more runs, or `None` at the end.
    pub async fn next(&mut self, wanted: usize) -> Result<Option<Vec<State>>> {
        let (Some(mut filter), client) = (self.filter.take(), self.client) else { return Ok(None) };
        check_labels(&filter.labels)?;
        let mut states = Vec::new();
        match client.store.index() {
            Some(index) => {
                let size = wanted.clamp(1, PAGE);
                for (id, entries) in retry(SHORT_RETRY_DEADLINE, || index.page(&filter, size)).await? {
                    states.extend(client.fold(&id, &entries)?.map(|journal| journal.state));
                }
                filter.after = states.last().map(|state| state.nonce);
                self.filter = (states.len() == size).then_some(filter);
            }
            None => {
                for id in retry(SHORT_RETRY_DEADLINE, || client.store.run_ids()).await? {
                    states.extend(
                        client
                            .find(&id, SHORT_RETRY_DEADLINE)
                            .await?
                            .map(|journal| journal.state)
                            .filter(|state| filter.matches(state)),
                    );
                }
                states.sort_by_key(|state| state.nonce);
                if filter.newest_first {
                    states.reverse();
                }
            }
        }
        Ok(Some(states))
    }
}

impl StoreClient {
    pub(super) fn pages(&self, filter: Filter) -> Pages<'_> {
        Pages { client: self, filter: Some(filter) }
    }

    pub async fn runs(&self, filter: Filter, limit: usize) -> Result<Vec<State>> {
        let (mut pages, mut runs) = (self.pages(filter), Vec::new());
        while runs.len() < limit
            && let Some(page) = pages.next(limit - runs.len()).await?
        {
            runs.extend(page);
        }
        runs.truncate(limit);
        Ok(runs)
    }

    /// Returns the questions that can be answered now, by run and oldest first, starting just after `after`.
    pub async fn pending(
        &self,
        mut filter: Filter,
        after: Option<(Nonce, u64)>,
        limit: usize,
    ) -> Result<Vec<(Arc<Start>, Nonce, Asked)>> {
        // The run that the last page ended in may have more questions.
        filter.after = after.map(|(nonce, _)| Nonce(u128::from_be_bytes(nonce.0).saturating_sub(1).to_be_bytes()));
        filter.asking = true;
        let (mut pages, mut questions, now) = (self.pages(filter), Vec::new(), self.world.now());
        while questions.len() < limit
            && let Some(page) = pages.next(limit.saturating_add(1)).await?
        {
            for state in page {
                let asked = state
                    .questions
                    .answerable(now)
                    .filter(|asked| after.is_none_or(|after| (state.nonce, asked.number) > after));
                questions.extend(asked.map(|asked| (state.start.clone(), state.nonce, asked.clone())));
            }
        }
        questions.truncate(limit);
        Ok(questions)
    }

    /// Deletes the matching runs a batch at a time, so that no other writer waits long. Returns how many.
    pub async fn prune(&self, filter: Filter, dry_run: bool) -> Result<u64> {
        check_labels(&filter.labels)?;
        let mut count = 0;
        let Some(index) = self.store.index() else {
            for state in self.runs(filter.clone(), usize::MAX).await? {
                let id = &state.start.run_id;
                if self.find(id, SHORT_RETRY_DEADLINE).await?.is_some_and(|journal| filter.matches(&journal.state)) {
                    if !dry_run {
                        self.delete(id).await?;
                    }
                    count += 1;
                }
            }
            return Ok(count);
        };
        if dry_run {
            return retry(SHORT_RETRY_DEADLINE, || index.count(&filter)).await;
        }
        while let deleted @ 1.. = retry(SHORT_RETRY_DEADLINE, || index.delete_matching(&filter, PAGE)).await? {
            count += deleted;
        }
        Ok(count)
    }

    /// The unfinished runs of this workflow and version that resuming would refuse.
    pub async fn check(&self, plan: &Arc<Plan>, host: &dyn Host) -> Result<Vec<Changed>> {
        let statuses = vec![Status::Queued, Status::Running, Status::Waiting, Status::Compensating, Status::Failed];
        let mut pages =
            self.pages(Filter { statuses, workflows: plan.workflow_names().cloned().collect(), ..Filter::default() });
        let mut changed = Vec::new();
        while let Some(page) = pages.next(PAGE).await? {
            let can_go_on = |state: &&State| !(state.is_unwinding() && state.status().has_ended());
            for state in page.iter().filter(can_go_on).filter(|state| state.version.as_ref() == plan.version()) {
                let (_, problems, _) = self.examine(&plan.for_run(&state.outline), state, host).await?;
                if !problems.is_empty() {
                    changed.push(Changed { run_id: state.start.run_id.clone(), problems });
                }
            }
        }
        Ok(changed)
    }
}
