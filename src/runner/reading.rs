//! Brings a run's state up to date, from what is cached, from a snapshot or from the first entry.
//!
//! The first two only save time. If either does not fit the entries, the run is folded from its first entry, and only a
//! mismatch there is reported.

use std::ops::ControlFlow::{self, Continue};

use bytes::Bytes;

use super::{
    Journal, StoreClient,
    retries::{OwnerRetries, SHORT_RETRY_DEADLINE, retry},
    store_client::unreadable,
};
use crate::{
    error::{Error, Result},
    journal::{Detail, Entry, Nonce, Position, Unreadable, check_text},
    store::{FoundRun, Page},
};

pub(super) const FIRST_PAGE_ROWS: usize = 256;

/// The outcome of a fold that the store has answered. It is `None` if the run is gone, or no longer has the position.
pub(super) type Folded = Result<Option<Journal>>;

pub(super) struct JournalReader<'a> {
    pub client: &'a StoreClient,
    pub run_id: &'a str,
    /// How an owner retries. Other readers give up soon.
    pub retries: Option<&'a OwnerRetries>,
}

impl JournalReader<'_> {
    async fn request<T, F: Future<Output = Result<T>>>(&self, attempt: impl FnMut() -> F) -> Result<T> {
        match self.retries {
            Some(retries) => retries.run(attempt, |_| false).await,
            None => retry(SHORT_RETRY_DEADLINE, attempt).await,
        }
    }

    pub async fn page(&self, nonce: Nonce, start: u64, rows: usize) -> Result<Page> {
        self.request(|| self.client.page(self.run_id, nonce, start, rows)).await
    }

    /// Folds the entries after `journal`, or all, until `after_entry` breaks off.
    pub async fn fold(
        &self,
        nonce: Nonce,
        mut journal: Option<Journal>,
        mut after_entry: impl FnMut(&mut Journal, &Entry) -> ControlFlow<()>,
    ) -> Result<Folded> {
        let mut rows = Some(FIRST_PAGE_ROWS);
        while let Some(limit) = rows {
            let from = journal.as_ref().map_or(Position::start(nonce), Journal::position);
            let page = self.page(nonce, from.len, limit).await?;
            if !page.follows(from) {
                return Ok(Ok(None));
            }
            rows = page.more;
            match self.client.fold_entries(self.run_id, &mut journal, page.entries, &mut after_entry) {
                Ok(Continue(())) => {}
                ended => return Ok(ended.map(|_| journal)),
            }
        }
        Ok(Ok(journal))
    }

    /// Folds the entries after `journal`, or all. On the way it drops what `detail` does not need, if that is much.
    async fn fold_to_end(&self, nonce: Nonce, journal: Option<Journal>, detail: Detail) -> Result<Folded> {
        let trim = |journal: &mut Journal, _: &Entry| {
            self.client.trim_if_due(journal, detail);
            Continue(())
        };
        self.fold(nonce, journal, trim).await
    }

    /// Brings a known journal up to date, unless it is so far behind that a snapshot is likely to be nearer.
    async fn catch_up(&self, known: Journal, detail: Detail) -> Result<Option<Journal>> {
        let page = self.page(known.state.nonce, known.len, FIRST_PAGE_ROWS).await?;
        let is_near = page.follows(known.position()) && page.more.is_none();
        let journal = is_near.then(|| self.client.fold_page(self.run_id, Some(known), page).ok()).flatten().flatten();
        Ok(journal.map(|mut journal| {
            self.client.trim_if_due(&mut journal, detail);
            journal
        }))
    }

    /// Returns the run's current journal, with at least this detail.
    pub async fn read(&self, detail: Detail, known: Option<Journal>) -> Result<Option<Journal>> {
        let Self { client, run_id, .. } = *self;
        let known = known.or_else(|| client.cache.get(run_id)).filter(|known| known.state.detail >= detail);
        let mut journal = match known {
            Some(known) => self.catch_up(known, detail).await?,
            None => None,
        };
        if journal.is_none() {
            client.cache.remove(run_id);
            journal = self.read_anew(detail).await?;
        }
        Ok(journal.inspect(|journal| client.keep(journal)))
    }

    async fn read_anew(&self, detail: Detail) -> Result<Option<Journal>> {
        let Self { client, run_id, .. } = *self;
        let Some(index) = client.store.index() else {
            return client.fold(run_id, &self.request(|| client.store.load(run_id, 0)).await?);
        };
        let mut without_entries = None;
        while let Some(run) = self.request(|| index.find(run_id, detail)).await? {
            if without_entries.replace(run.nonce) == Some(run.nonce) {
                return Err(unreadable(run_id, 0, Unreadable::Damaged("it is missing".into())));
            }
            if let Ok(Some(journal)) = self.fold_to_end(run.nonce, client.open_snapshot(&run), detail).await? {
                return Ok(Some(journal));
            }
            if let Some(journal) = self.fold_all_steps(run.nonce, detail).await?? {
                return Ok(Some(journal));
            }
        }
        Ok(None)
    }

    /// Folds all entries and drops no step until the end, since a change of plan needs all that came before it.
    async fn fold_all_steps(&self, nonce: Nonce, detail: Detail) -> Result<Folded> {
        let trim = |journal: &mut Journal, _: &Entry| {
            self.client.trim_if_due(journal, Detail::Whole);
            if detail < Detail::Whole {
                journal.state.undo.drop_values();
            }
            Continue(())
        };
        let mut folded = self.fold(nonce, None, trim).await?;
        folded.iter_mut().flatten().filter(|_| detail < Detail::Whole).for_each(|journal| journal.trim(detail));
        Ok(folded)
    }
}

impl StoreClient {
    pub(super) fn reader<'a>(&'a self, run_id: &'a str) -> JournalReader<'a> {
        JournalReader { client: self, run_id, retries: None }
    }

    /// Returns the entries from `start` on: about `rows` of them from a store with an index, and else all.
    pub(super) async fn page(&self, run_id: &str, nonce: Nonce, start: u64, rows: usize) -> Result<Page> {
        if let Some(index) = self.store.index() {
            return index.entries(nonce, start, rows).await;
        }
        let mut entries = stamped(self.store.load(run_id, start.saturating_sub(1)).await?);
        let previous = if start > 0 { entries.next().map(|(stamp, _)| stamp) } else { None };
        Ok(Page { previous, entries: entries.collect(), more: None })
    }

    pub(super) fn open_snapshot(&self, run: &FoundRun) -> Option<Journal> {
        let (position, bytes) = run.snapshot.as_ref()?;
        Journal::from_snapshot(bytes, &run.id, *position, &self.keys)
    }

    /// Only a store with an index can give a part of a journal back, so the others' states stay whole.
    pub(super) fn trim_if_due(&self, journal: &mut Journal, detail: Detail) {
        if journal.is_due_for_trimming(self.thresholds.trim) && self.store.index().is_some() {
            journal.trim(detail);
        }
    }

    pub(super) fn keep(&self, journal: &Journal) {
        if journal.weights.total >= self.thresholds.cached {
            self.cache.put(journal);
        }
    }

    pub fn fold(&self, run_id: &str, entries: &[Bytes]) -> Result<Option<Journal>> {
        self.fold_onto(run_id, None, entries)
    }

    /// Folds the entries that follow `journal`, or else a run's first ones.
    pub fn fold_onto(&self, run_id: &str, journal: Option<Journal>, entries: &[Bytes]) -> Result<Option<Journal>> {
        self.fold_page(run_id, journal, Page { entries: stamped(entries.to_vec()).collect(), ..Page::default() })
    }

    pub(super) fn fold_page(&self, run_id: &str, mut journal: Option<Journal>, page: Page) -> Result<Option<Journal>> {
        self.fold_entries(run_id, &mut journal, page.entries, |_, _| Continue(())).map(|_| journal)
    }

    fn fold_entries(
        &self,
        run_id: &str,
        journal: &mut Option<Journal>,
        entries: Vec<(i64, Bytes)>,
        mut after_entry: impl FnMut(&mut Journal, &Entry) -> ControlFlow<()>,
    ) -> Result<ControlFlow<()>> {
        for (stamp, bytes) in entries {
            let (seq, nonce) = journal.as_ref().map_or((0, None), |journal| (journal.len, Some(journal.state.nonce)));
            let entry = self.decode(run_id, seq, &bytes, nonce)?;
            let journal = match (&mut *journal, &entry) {
                (Some(journal), None) => journal,
                (Some(journal), Some(entry)) => {
                    journal.apply(entry).map(|()| journal).map_err(|cause| unreadable(run_id, seq, cause))?
                }
                (none, first) => none.insert(begin(run_id, first.as_ref().expect("any nonce will do at first"))?),
            };
            journal.count(stamp, &bytes);
            if entry.is_some_and(|entry| after_entry(journal, &entry).is_break()) {
                return Ok(ControlFlow::Break(()));
            }
        }
        Ok(Continue(()))
    }

    /// Returns the run's current journal, with at least this detail.
    pub async fn read(&self, run_id: &str, detail: Detail) -> Result<Option<Journal>> {
        check_text("a run's id", run_id)?;
        self.reader(run_id).read(detail, None).await
    }

    /// Returns at least the run's current overview. Only the entries that `known` lacks are read.
    pub(super) async fn refresh(&self, run_id: &str, known: Option<Journal>) -> Result<Option<Journal>> {
        check_text("a run's id", run_id)?;
        self.reader(run_id).read(Detail::Overview, known).await
    }

    pub async fn overview(&self, run_id: &str) -> Result<Journal> {
        self.refresh(run_id, None).await?.ok_or_else(|| Error::NoSuchRun(run_id.into()))
    }

    /// Returns the run for someone to look at.
    pub async fn get(&self, run_id: &str) -> Result<Journal> {
        self.fill_in(self.overview(run_id).await?).await
    }

    /// Reads the run again with its history if that is short, or else with its values unless they are heavy.
    pub(super) async fn fill_in(&self, journal: Journal) -> Result<Journal> {
        let detail = match journal.weights {
            weights if weights.total <= self.thresholds.short => Detail::Whole,
            weights if weights.of_values() <= self.thresholds.heavy => Detail::Live,
            _ => Detail::Overview,
        };
        if journal.state.detail >= detail {
            return Ok(journal);
        }
        let run_id = &journal.state.start.run_id;
        self.read(run_id, detail).await?.ok_or_else(|| Error::NoSuchRun(run_id.to_string()))
    }

    /// Fills a journal in, unless the run has moved on or cannot be read just now.
    pub(super) async fn fill_in_unchanged(&self, journal: Journal) -> Journal {
        let filled = self.fill_in(journal.clone()).await.ok();
        filled.filter(|filled| filled.position() == journal.position()).unwrap_or(journal)
    }
}

fn stamped(entries: Vec<Bytes>) -> impl Iterator<Item = (i64, Bytes)> {
    entries.into_iter().map(|bytes| (Entry::stamp(&bytes), bytes))
}

fn begin(run_id: &str, first: &Entry) -> Result<Journal> {
    let journal = Journal::begin(first).map_err(|cause| unreadable(run_id, 0, cause))?;
    let owner = &journal.state.start.run_id;
    if **owner != *run_id {
        return Err(unreadable(run_id, 0, format!("it belongs to run {owner:?}; the store must compare ids exactly")));
    }
    Ok(journal)
}
