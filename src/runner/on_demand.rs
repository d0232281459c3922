//! Reads what a trimmed state lacks: its values, its history, a value behind a placeholder, or its latest events.

use std::{
    collections::HashMap,
    ops::ControlFlow::{Break, Continue},
};

use super::{Journal, StoreClient, reading::FIRST_PAGE_ROWS};
use crate::{
    error::{Error, Result},
    journal::{Detail, Entry, Name, Nonce, Record, State, Stored},
    value::{Blob, Placeholder},
};

fn gone(run_id: &str) -> Error {
    Error::NoSuchRun(run_id.into())
}

/// Replaces the large values of a history with placeholders, where an entry holds them as they are.
#[derive(Default)]
struct Placeholders {
    by_digest: HashMap<u128, Placeholder>,
}

impl Placeholders {
    /// `seen` is how many history events and checkpoints there were before the entry.
    fn replace(&mut self, journal: &mut Journal, entry: &Entry, seen: (u64, u64)) {
        let digests = entry.records.iter().flat_map(Record::values).filter_map(Blob::large_digest);
        self.by_digest.extend(digests.map(|digest| (digest, Placeholder { digest, seq: journal.len - 1 })));
        let replace = |value: &mut Blob| {
            if let Some(placeholder) = value.large_digest().and_then(|digest| self.by_digest.get(&digest)) {
                *value = placeholder.blob();
            }
        };
        journal.state.checkpoints.change_since(seen.1, |checkpoint| replace(&mut checkpoint.value));
        journal.state.history.change_since(seen.0, |event| {
            for value in event.values_mut() {
                if let Stored::Whole(value) = value {
                    replace(value);
                }
            }
        });
    }
}

impl StoreClient {
    /// Returns the same state with its scopes.
    pub async fn with_values(&self, state: &State) -> Result<State> {
        match self.read(&state.start.run_id, Detail::Live).await? {
            Some(now) if (now.state.nonce, now.state.records) == (state.nonce, state.records) => Ok(now.state),
            _ => self.with_history(state).await,
        }
    }

    /// Returns the same state with its scopes and its history. The scopes that undoing would need are dropped on
    /// the way.
    pub async fn with_history(&self, state: &State) -> Result<State> {
        let (run_id, mut placeholders, mut seen) = (&state.start.run_id, Placeholders::default(), (0, 0));
        let after_entry = |journal: &mut Journal, entry: &Entry| {
            if journal.weights.total > self.thresholds.heavy {
                placeholders.replace(journal, entry, seen);
            }
            journal.state.undo.drop_values();
            seen = (journal.state.history.count(), journal.state.checkpoints.count());
            if journal.state.records < state.records { Continue(()) } else { Break(()) }
        };
        let journal = self.reader(run_id).fold(state.nonce, None, after_entry).await??.ok_or_else(|| gone(run_id))?;
        if journal.state.records != state.records {
            return Err(Error::Store(format!(
                "run {run_id:?} no longer has the entries that it had when it was read; read it again with store.get()"
            )));
        }
        Ok(journal.state)
    }

    pub async fn value(&self, run_id: &str, nonce: Nonce, placeholder: Placeholder) -> Result<Blob> {
        let is_wanted = |value: &&Blob| placeholder.stands_for(value);
        // A placeholder that names no entry is that of a question's data, and the question is usually still open.
        if placeholder.seq == 0
            && let Some(Journal { state, .. }) = self.read(run_id, Detail::Live).await?
            && let Some(value) = state.questions.iter_open().flat_map(|it| it.question.values()).find(is_wanted)
        {
            return Ok(value.clone());
        }
        let (mut seq, mut rows) = (placeholder.seq, Some(1));
        while let Some(limit) = rows {
            let page = self.reader(run_id).page(nonce, seq, limit).await?;
            for (_, bytes) in &page.entries {
                let records = self.decode(run_id, seq, bytes, Some(nonce))?.map(|entry| entry.records);
                if let Some(value) = records.iter().flatten().flat_map(Record::values).find(is_wanted) {
                    return Ok(value.clone());
                }
                seq += 1;
            }
            rows = page.more;
        }
        Err(gone(run_id))
    }

    /// Returns the last `count` events of this name in a journal that nobody executes, and how many came before them.
    pub async fn last_events(&self, run_id: &str, event: &Name, count: u64) -> Result<(u64, Vec<Blob>)> {
        let Some(Journal { state, len, .. }) = self.refresh(run_id, None).await? else { return Ok((0, Vec::new())) };
        let sent = state.events.sent(event);
        let count = count.min(sent) as usize;
        let mut newest_first: Vec<_> = state.events.unused(event).rev().take(count).cloned().collect();
        let (mut end, mut span) = (len, count as u64);
        newest_first.truncate(if newest_first.len() == count { count } else { 0 });
        while newest_first.len() < count && end > 0 {
            let start = end.saturating_sub(span);
            let Some(records) = self.records_between(run_id, state.nonce, start..end).await? else {
                return Ok((0, Vec::new()));
            };
            newest_first.extend(records.into_iter().rev().filter_map(|record| match record {
                Record::Sent { event: name, value, .. } if name == *event => Some(value),
                _ => None,
            }));
            (end, span) = (start, (span * 2).min(FIRST_PAGE_ROWS as u64));
        }
        newest_first.truncate(count);
        Ok((sent - newest_first.len() as u64, newest_first.into_iter().rev().collect()))
    }

    /// Returns `None` if the run has been deleted.
    async fn records_between(
        &self,
        run_id: &str,
        nonce: Nonce,
        mut range: std::ops::Range<u64>,
    ) -> Result<Option<Vec<Record>>> {
        let mut records = Vec::new();
        while !range.is_empty() {
            let rows = ((range.end - range.start) as usize * 4).min(FIRST_PAGE_ROWS);
            let page = self.reader(run_id).page(nonce, range.start, rows).await?;
            if page.entries.is_empty() {
                return Ok(None);
            }
            for ((_, bytes), seq) in page.entries.iter().zip(&mut range) {
                records.extend(self.decode(run_id, seq, bytes, Some(nonce))?.into_iter().flat_map(|it| it.records));
            }
        }
        Ok(Some(records))
    }
}
