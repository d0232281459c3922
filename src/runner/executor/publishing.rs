//! Stores the events of calls for the run's followers: in batches, and each before the reply of its call.

use std::time::Duration;

use tokio::time::Instant;

use super::RunExecutor;
use crate::{
    journal::{PublishedEvent, Record},
    runner::saving::Input,
};

/// Events wait this long for others, so that tokens cost a few commits a second.
const PUBLISHING_DELAY: Duration = Duration::from_millis(250);

pub(super) fn record_of(events: Vec<PublishedEvent>) -> Option<Record> {
    (!events.is_empty()).then_some(Record::Published { events })
}

impl RunExecutor<'_> {
    pub(super) fn publish(&mut self, number: u64, event: PublishedEvent) {
        if let Some(pending) = self.in_flight.get_mut(&number).filter(|pending| !pending.is_revoked()) {
            self.publish_at.get_or_insert_with(|| Instant::now() + PUBLISHING_DELAY);
            pending.published.push(event);
        }
    }

    /// Hands the waiting events to the saver. Those of a call that has the commit lock go with its own entry.
    pub(super) fn flush_published(&mut self) {
        if self.publish_at.take().is_some() {
            let Self { in_flight, saver, lock_holder, .. } = self;
            let free = in_flight
                .iter_mut()
                .filter(|(number, _)| *lock_holder != Some(**number) && !saver.has_offered(**number));
            let events = free.flat_map(|(_, pending)| std::mem::take(&mut pending.published)).collect();
            record_of(events).into_iter().for_each(|record| saver.push(Input::Record(record)));
        }
    }
}
