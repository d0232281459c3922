//! What operators do with many runs at once: count, retry and erase them.

use std::{collections::BTreeMap, time::Duration};

use futures_util::{StreamExt, TryStreamExt, stream};

use super::{
    Action, SHORT_RETRY_DEADLINE, StoreClient,
    listing::{PAGE, Skipped},
    outbox::CONCURRENT_ACTIONS,
    polling::Interest,
    retry,
};
use crate::{
    error::{Error, Result},
    journal::{Millis, Name, State, Status, check_labels},
    store::{Filter, Tally},
};

#[derive(serde::Serialize)]
pub struct Stats {
    pub tallies: Vec<Tally>,
    pub open_questions: u64,
    /// For how long the run that has been due longest has been waiting for a worker.
    pub oldest_due: Option<Millis>,
}

/// What a caller needs counted. Questions cost a read of each run that asks, and runs a scan of the index.
#[derive(Clone, Copy, PartialEq, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Counted {
    All,
    Runs,
    Questions,
}

impl StoreClient {
    pub async fn stats(&self, filter: Filter, wanted: Counted, skipped: &mut Skipped) -> Result<Stats> {
        check_labels(&filter.labels)?;
        let (index, mut open_questions, mut counted) =
            (self.store.index().filter(|_| filter.is_exact_in_sql()), 0, BTreeMap::<_, (u64, Option<Millis>)>::new());
        // An index counts all but the questions.
        let mut pages = self.pages(Filter { asking: index.is_some(), ..filter.clone() });
        while (wanted != Counted::Runs || index.is_none())
            && let Some(page) = pages.next(PAGE, skipped).await?
        {
            for state in page {
                open_questions += state.questions.answerable(self.world.now()).count() as u64;
                let (count, earliest) =
                    counted.entry((state.start.workflow.clone(), state.status().label())).or_default();
                let due_at = state.summary().wake_at.map(|at| if at == 0 { state.updated_at } else { at });
                (*count, *earliest) = (*count + 1, due_at.into_iter().chain(*earliest).min());
            }
        }
        let tally = |((workflow, status), (count, due_at)): ((Name, &str), _)| Tally {
            workflow: workflow.to_string(),
            status: status.into(),
            count,
            due_at,
        };
        let tallies = match index {
            Some(_) if wanted == Counted::Questions => Vec::new(),
            Some(index) => retry(SHORT_RETRY_DEADLINE, || index.tally(&filter)).await?,
            None => counted.into_iter().map(tally).collect(),
        };
        let now = self.world.now();
        let oldest_due = tallies.iter().filter_map(|tally| Some(now - tally.due_at?)).max().filter(|age| *age >= 0);
        Ok(Stats { tallies, open_questions, oldest_due })
    }

    /// Queues the matching runs that have failed again, and returns how many.
    pub async fn retry_failed(&self, filter: Filter, skipped: &mut Skipped) -> Result<u64> {
        let queue = |id: Name| async move {
            match self.act_once(&id, &Action::Retry { child: None }).await {
                Err(Error::NoSuchRun(_)) => Ok(0),
                outcome => outcome.map(|(_, was_queued)| u64::from(was_queued)),
            }
        };
        // Children come before their parents, or a parent could retry one that then fails and is retried again here.
        let statuses = vec![Status::Failed, Status::Compensating];
        let (mut pages, mut count) = (self.pages(Filter { statuses, newest_first: true, ..filter }), 0);
        while let Some(page) = pages.next(PAGE, skipped).await? {
            let mut failed: Vec<_> = page.into_iter().filter(State::can_be_retried).collect();
            // Nobody would take such a child's result. A parent that does need it retries it itself.
            failed.retain(|state| {
                state.is_unwinding() || state.start.parent.as_ref().is_none_or(|parent| !parent.is_collected)
            });
            let depth = |state: &State| state.start.parent.as_ref().map_or(0, |parent| parent.depth);
            failed.sort_by_key(|state| std::cmp::Reverse(depth(state)));
            let generations = failed.chunk_by(|a, b| depth(a) == depth(b));
            let ids = |states: &[State]| states.iter().map(|state| state.start.run_id.clone()).collect::<Vec<_>>();
            for ids in generations.map(ids).collect::<Vec<_>>() {
                let counts: Vec<u64> =
                    stream::iter(ids).map(queue).buffer_unordered(CONCURRENT_ACTIONS).try_collect().await?;
                count += counts.iter().sum::<u64>();
            }
        }
        Ok(count)
    }

    /// Queues one run again if it has failed and matches, and returns whether it did.
    pub async fn retry_one(&self, run_id: &Name, filter: Filter) -> Result<bool> {
        let state = self.overview(run_id).await?.state;
        if state.has_failed() && !state.can_be_retried() {
            return Err(Error::RunConflict(format!(
                "run {run_id:?} has failed and its finished steps were undone, so it cannot go on; start a new one"
            )));
        }
        Ok(filter.matches(&state) && self.act_once(run_id, &Action::Retry { child: None }).await?.1)
    }

    /// Deletes the runs that have these labels, and the conversations that such runs have added to. Returns how many
    /// runs.
    ///
    /// Children have their parent's labels, so they match too, and no run is left to be told.
    pub async fn erase(&self, labels: Vec<(String, String)>, skipped: &mut Skipped) -> Result<u64> {
        check_labels(&labels)?;
        if labels.is_empty() {
            return Err(Error::InvalidArgument(
                "erase needs labels=, such as {\"tenant\": \"acme\"}; without any it would delete every run".into(),
            ));
        }
        let (filter, mut count) = (Filter { labels, ..Filter::default() }, 0);
        loop {
            // The conversations go first, since the runs may be needed to tell whose they are.
            self.erase_conversations(&filter, skipped).await?;
            let owned = Filter { statuses: vec![Status::Running, Status::Compensating], ..filter.clone() };
            let running = self.runs(owned, usize::MAX, skipped).await?;
            for state in &running {
                self.delete_journal(&state.start.run_id).await?;
            }
            let deleted = running.len() as u64 + self.delete_matching(filter.clone(), false, skipped).await?;
            if deleted == 0 {
                return Ok(count);
            }
            count += deleted;
            // Until their owners have noticed, those runs may still start a child or add to a conversation.
            if !running.is_empty() {
                tokio::time::sleep(Interest::Cancellation.interval() + Duration::from_millis(250)).await;
            }
        }
    }
}
