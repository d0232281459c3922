//! Finding runs and questions, through an index where the store has one.
//!
//! A run that cannot be read is left out and noted in [`Skipped`]. A store that is down, or that none of the keys
//! opens, is an error.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use bytes::Bytes;

use super::{
    StoreClient,
    reading::Folded,
    retries::{SHORT_RETRY_DEADLINE, retry},
    store_client::unreadable,
};
use crate::{
    error::{Error, Result},
    journal::{Asked, Detail, Entry, Name, Nonce, Start, State, Unreadable, check_labels},
    store::{Filter, FoundRun, Index, Page},
};

pub(super) const PAGE: usize = 200;
/// Loading this id shows whether a store answers at all.
pub(super) const PROBE_ID: &str = "perdure/probe";
/// How long a load is retried once another run's has failed for good, so that many such runs do not add up to minutes.
const BRIEF_RETRY_DEADLINE: Duration = Duration::from_millis(50);

/// The runs that one operation could not read.
#[derive(Default)]
pub struct Skipped {
    pub(super) causes: BTreeMap<Name, Error>,
    has_read_any: bool,
    /// An error that is the fault of the whole store, unless some run can be read.
    store_fault: Option<Error>,
}

impl Skipped {
    pub(super) fn absorb(&mut self, other: Self) {
        self.causes.extend(other.causes);
    }

    /// Returns an empty list for another search of the same store.
    pub(super) fn nested(&self) -> Self {
        Self { has_read_any: self.has_read_any, ..Self::default() }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.causes.is_empty()
    }

    pub(super) fn fold(&mut self, client: &StoreClient, id: &Name, entries: &[Bytes]) -> Option<State> {
        self.note(client, id, entries.first(), client.fold(id, entries))
    }

    /// Takes the outcome of reading a run. Its `first` entry tells whether the store lacks a key.
    fn note(&mut self, client: &StoreClient, id: &Name, first: Option<&Bytes>, outcome: Folded) -> Option<State> {
        let error = match outcome {
            Ok(journal) => {
                self.has_read_any |= journal.is_some();
                return journal.map(|journal| journal.state);
            }
            Err(error) => error,
        };
        if let Some(Err(Unreadable::NoKey | Unreadable::Plain)) =
            first.map(|it| Entry::open(it, &client.keys, id, 0, None))
        {
            self.store_fault.get_or_insert_with(|| error.clone());
        }
        self.causes.insert(id.clone(), error);
        None
    }
}

/// Gives each run's id, and why it cannot be read.
impl From<Skipped> for Vec<(String, String)> {
    fn from(skipped: Skipped) -> Self {
        skipped.causes.into_iter().map(|(id, error)| (id.to_string(), error.to_string())).collect()
    }
}

/// Goes through the matching runs a page at a time, holding nothing open in between.
pub(super) struct Pages<'a> {
    client: &'a StoreClient,
    /// The filter for the next page, or `None` after the last one.
    filter: Option<Filter>,
}

impl Pages<'_> {
    /// Returns about `wanted` more runs, or `None` at the end. A page before the end may be empty.
    pub async fn next(&mut self, wanted: usize, skipped: &mut Skipped) -> Result<Option<Vec<State>>> {
        let Some(filter) = self.filter.take() else { return Ok(None) };
        check_labels(&filter.labels)?;
        let states = match self.client.store.index() {
            Some(index) => self.read_page(index, filter, wanted, skipped).await?,
            None => self.read_all(&filter, skipped).await?,
        };
        if let (None, Some(fault), false) = (&self.filter, &skipped.store_fault, skipped.has_read_any) {
            if !self.can_read_any_run().await? {
                return Err(Error::Store(format!("no run in this store can be read; for example, {fault}")));
            }
            skipped.has_read_any = true;
        }
        Ok(Some(states))
    }

    async fn read_page(
        &mut self,
        index: &dyn Index,
        filter: Filter,
        wanted: usize,
        skipped: &mut Skipped,
    ) -> Result<Vec<State>> {
        // Pages grow with the number of unreadable runs, so that a small limit does not cost a request for each.
        let size = wanted.saturating_add(skipped.causes.len()).clamp(1, PAGE);
        let page = retry(SHORT_RETRY_DEADLINE, || index.page(&filter, size)).await?;
        self.filter = page.get(size - 1).map(|(run, _)| Filter { after: Some(run.nonce), ..filter.clone() });
        let mut states = Vec::new();
        for (run, rest) in page {
            let outcome = self.client.read_listed(&run, rest).await?;
            let first = match outcome {
                Err(_) => self.client.reader(&run.id).page(run.nonce, 0, 1).await?.entries.pop(),
                Ok(_) => None,
            };
            states.extend(skipped.note(self.client, &run.id, first.as_ref().map(|(_, bytes)| bytes), outcome));
        }
        // A run may have moved on between the search and the reading of its entries.
        let changing = Filter { updated_before: None, ..filter };
        states.retain(|state| changing.matches(state));
        Ok(states)
    }

    async fn read_all(&self, filter: &Filter, skipped: &mut Skipped) -> Result<Vec<State>> {
        let (client, mut states, mut empty) = (self.client, Vec::new(), Vec::new());
        let mut retry_deadline = SHORT_RETRY_DEADLINE;
        for id in retry(SHORT_RETRY_DEADLINE, || client.store.run_ids()).await? {
            match client.load_alone(&id, 0, &mut retry_deadline).await? {
                Ok(entries) if entries.is_empty() => empty.push(id),
                Ok(entries) => match skipped.fold(client, &id, &entries) {
                    Some(state) => states.extend(filter.matches(&state).then_some(state)),
                    None if client.is_ruled_out(&id, &entries, filter) => drop(skipped.causes.remove(&id)),
                    None => {}
                },
                Err(error) => {
                    skipped.store_fault.get_or_insert_with(|| error.clone());
                    skipped.causes.insert(id, error);
                }
            }
        }
        for id in client.without_entries(empty).await? {
            let error = unreadable(&id, 0, "the store lists the run, yet has no entries for it");
            skipped.causes.insert(id, error);
        }
        states.sort_by_key(|state| state.nonce);
        if filter.newest_first {
            states.reverse();
        }
        Ok(states)
    }

    /// Looks beyond the filter for a readable run. A store without an index has been read whole already.
    async fn can_read_any_run(&self) -> Result<bool> {
        let Some(index) = self.client.store.index() else { return Ok(false) };
        let mut pages = self.client.pages(Filter { newest_first: true, ..Filter::default() });
        let mut skipped = Skipped::default();
        while !skipped.has_read_any
            && let Some(filter) = pages.filter.take()
        {
            pages.read_page(index, filter, 1, &mut skipped).await?;
        }
        Ok(skipped.has_read_any)
    }
}

impl StoreClient {
    pub(super) fn pages(&self, filter: Filter) -> Pages<'_> {
        Pages { client: self, filter: Some(filter) }
    }

    /// Returns at least the overview of a run that a page has listed, with the `rest` of its entries if they came too.
    async fn read_listed(&self, run: &FoundRun, rest: Option<Page>) -> Result<Folded> {
        let snapshot = self.open_snapshot(run);
        let rest = rest.filter(|_| snapshot.is_some() == run.snapshot.is_some());
        let mut journal = match rest.map(|rest| self.fold_page(&run.id, snapshot, rest)) {
            Some(Ok(Some(journal))) => Some(journal),
            _ => match self.refresh(&run.id, None).await {
                Err(error) if error.is_transient() => return Err(error),
                Err(error) => return Ok(Err(error)),
                Ok(journal) => journal.filter(|journal| journal.state.nonce == run.nonce),
            },
        };
        if let Some(journal) = journal.as_mut().filter(|journal| journal.footprint() > self.thresholds.short) {
            journal.trim(Detail::Overview);
        }
        Ok(Ok(journal))
    }

    /// Loads a run's entries, and tells a failure of this run alone, the inner error, from one of the store, the outer.
    /// A failure shortens `retry_deadline` for the runs that follow.
    pub(super) async fn load_alone(
        &self,
        id: &str,
        start: u64,
        retry_deadline: &mut Duration,
    ) -> Result<Result<Vec<Bytes>>> {
        if let Ok(entries) = retry(*retry_deadline, || self.store.load(id, start)).await {
            return Ok(Ok(entries));
        }
        retry(BRIEF_RETRY_DEADLINE.min(*retry_deadline), || self.store.load(PROBE_ID, 0)).await?;
        // The store may have come back just before the probe, so only a failure after it counts.
        Ok(self.store.load(id, start).await.map_err(|cause| {
            *retry_deadline = BRIEF_RETRY_DEADLINE.min(*retry_deadline);
            Error::Store(format!("run {id:?} cannot be loaded: {cause}"))
        }))
    }

    /// Narrows ids that had no entries to those that the store still lists, and that still have none. The others were
    /// being deleted or created.
    async fn without_entries(&self, mut ids: Vec<Name>) -> Result<Vec<Name>> {
        ids.retain(|id| **id != *PROBE_ID);
        let mut empty = Vec::new();
        if !ids.is_empty() {
            ids.sort();
            for id in retry(SHORT_RETRY_DEADLINE, || self.store.run_ids()).await? {
                if ids.binary_search(&id).is_ok() && self.store.load(&id, 0).await.is_ok_and(|found| found.is_empty()) {
                    empty.push(id);
                }
            }
        }
        Ok(empty)
    }

    /// Whether the first entry of an unreadable run shows that the filter does not select it.
    fn is_ruled_out(&self, id: &str, entries: &[Bytes], filter: &Filter) -> bool {
        let fixed = Filter {
            statuses: Vec::new(),
            asking: false,
            updated_before: None,
            updated_since: None,
            is_settled: false,
            ..filter.clone()
        };
        matches!(self.fold(id, &entries[..1]), Ok(Some(start)) if !fixed.matches(&start.state))
    }

    pub async fn runs(&self, filter: Filter, limit: usize, skipped: &mut Skipped) -> Result<Vec<State>> {
        let (mut pages, mut runs) = (self.pages(filter), Vec::new());
        while runs.len() < limit
            && let Some(page) = pages.next(limit - runs.len(), skipped).await?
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
        skipped: &mut Skipped,
    ) -> Result<Vec<(Arc<Start>, Nonce, Asked)>> {
        // The run that the last page ended in may have more questions.
        filter.after = after.map(|(nonce, _)| Nonce(u128::from_be_bytes(nonce.0).saturating_sub(1).to_be_bytes()));
        filter.asking = true;
        let (mut pages, mut questions, now) = (self.pages(filter), Vec::new(), self.world.now());
        while questions.len() < limit
            && let Some(page) = pages.next(limit.saturating_add(1), skipped).await?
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
}
