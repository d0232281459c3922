//! A run's events, read from its journal by any process.
//!
//! Each entry gives the same events in the same order whenever it is read. An event's id is therefore its place: the
//! run, the entry's number, and its position among that entry's events.

use std::ops::ControlFlow::{Break, Continue};

use tokio::time::Instant;

use super::{Journal, StoreClient, signals::Topic, waiting::Rest};
use crate::{
    error::{Error, Result},
    journal::{Detail, Entry, HistoryEvent, Kind, Name, Nonce, PublishedEvent, Record, State},
};

/// A batch ends with the entry that brings it to this many events.
const BATCH: usize = 500;

pub struct FollowedEvent {
    pub id: String,
    pub content: Followed,
}

pub enum Followed {
    /// An owner has taken the run up, perhaps from one that was interrupted.
    Began {
        is_repeat: bool,
    },
    Published(PublishedEvent),
    /// An event of the history, with its step's present name and kind.
    History(HistoryEvent, Option<(Name, Kind)>),
    Ended(Box<State>),
}

pub struct Follower {
    run_id: Name,
    after: Option<String>,
    /// The place of the last event that the caller has had, once the run has been found.
    known: Option<(Nonce, Option<(u64, usize)>)>,
    journal: Option<Journal>,
    history_read: u64,
    was_owned: bool,
    was_over: bool,
}

/// Tells an event of this run from one of an earlier run with the same id.
fn tag(nonce: Nonce) -> String {
    hex::encode(&nonce.0[12..])
}

impl Follower {
    pub fn new(run_id: Name, after: Option<String>) -> Self {
        Self { run_id, after, known: None, journal: None, history_read: 0, was_owned: false, was_over: false }
    }

    /// Returns the run's workflow and nonce, once an event has been read.
    pub fn run(&self) -> Option<(&Name, Nonce)> {
        self.journal.as_ref().map(|journal| (&journal.state.start.workflow, journal.state.nonce))
    }

    async fn find(&self, client: &StoreClient) -> Result<(Nonce, Option<(u64, usize)>)> {
        let Journal { state, len, .. } = client.overview(&self.run_id).await?;
        let read = |id: &str| {
            let (seq, position) = id.trim().strip_prefix(&tag(state.nonce))?.strip_prefix('-')?.split_once('-')?;
            Some((seq.parse().ok().filter(|seq| *seq < len)?, position.parse().ok()?))
        };
        let wrong = |id: &String| {
            let (id, run_id) = (id.chars().take(80).collect::<String>(), &self.run_id);
            Error::InvalidArgument(format!(
                "{id:?} is not the id of an event of run {run_id:?}; give after= the id of the last event that was \
                 received from this run, or leave it out to begin at the start"
            ))
        };
        Ok((state.nonce, self.after.as_ref().map(|id| read(id).ok_or_else(|| wrong(id))).transpose()?))
    }

    /// Waits for the next events. There are none once the run has ended or waits. It must not be called after an error.
    pub async fn next(&mut self, client: &StoreClient) -> Result<Vec<FollowedEvent>> {
        let (nonce, after) = match self.known {
            Some(known) => known,
            None => *self.known.insert(self.find(client).await?),
        };
        let (run_id, mut permit) = (self.run_id.clone(), None);
        let mut changes = client.signals.subscribe(Topic::Run(run_id.clone()));
        loop {
            let (mut events, looked_at, from) = (Vec::new(), Instant::now(), self.journal.take());
            let collect = |journal: &mut Journal, entry: &Entry| {
                let seq = journal.len - 1;
                let is_new = |(position, _): &(usize, Followed)| after.is_none_or(|after| (seq, *position) > after);
                let new = self.events_of(&journal.state, entry).into_iter().enumerate().filter(is_new);
                events.extend(new.map(|(position, content)| FollowedEvent {
                    id: format!("{}-{seq}-{position}", tag(nonce)),
                    content,
                }));
                journal.state.undo.drop_values();
                client.trim_if_due(journal, Detail::Whole);
                if events.len() < BATCH { Continue(()) } else { Break(()) }
            };
            let journal = client.reader(&run_id).fold(nonce, from, collect).await??;
            let journal = self.journal.insert(journal.ok_or_else(|| Error::NoSuchRun(run_id.to_string()))?);
            drop(permit);
            if !events.is_empty() || client.is_at_rest(&journal.state, Rest::AlsoForTimers).await? {
                return Ok(events);
            }
            permit = client.next_change(&mut changes, journal, looked_at.elapsed()).await;
        }
    }

    /// Returns the events of an entry, which the state includes.
    fn events_of(&mut self, state: &State, entry: &Entry) -> Vec<Followed> {
        let (is_owned, is_over) = (state.summary().owner.is_some(), state.is_over());
        let is_claim = entry.records.iter().any(|record| matches!(record, Record::Claimed { .. }));
        let mut events =
            Vec::from_iter((is_claim && is_owned).then_some(Followed::Began { is_repeat: state.was_interrupted }));
        for record in &entry.records {
            if let Record::Published { events: published } = record {
                events.extend(published.iter().cloned().map(Followed::Published));
            }
        }
        let described = |event: &HistoryEvent| {
            let identity = event.step.split_indices().0;
            let node = state.outline.iter().find(|node| **node.identity() == *identity && !node.name.is_empty());
            Followed::History(event.clone(), node.map(|node| (node.name.clone(), node.kind)))
        };
        events.extend(
            state.history.since(std::mem::replace(&mut self.history_read, state.history.count())).map(described),
        );
        let is_cancelled_anew = entry.records.contains(&Record::Cancelled);
        if (self.was_owned && !is_owned) || (is_over && (!self.was_over || is_cancelled_anew)) {
            events.push(Followed::Ended(Box::new(state.clone())));
        }
        (self.was_owned, self.was_over) = (is_owned, is_over);
        events
    }
}
