//! What `perdure.testing` needs: control of the clock, and a notification before and after each write.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use bytes::Bytes;
use pyo3::prelude::*;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::{host::PyHost, task::crash_step};
use crate::{
    error::Result,
    journal::{Entry, Keyring, Millis, Name, Nonce, Owner, Record},
    store::{Append, Index, Store, sql::SqlStore},
    world::{RealWorld, World, test_clock},
};

/// Puts the clock ahead by this many milliseconds, or releases it with `None`. Returns the previous setting.
#[pyfunction]
pub fn set_clock(ahead: Option<Millis>) -> Option<Millis> {
    test_clock::set(ahead)
}

/// Moves the test clock forward, and returns the new time.
#[pyfunction]
pub fn advance_clock(by: Millis) -> Millis {
    test_clock::skip(by);
    RealWorld.now()
}

/// Returns the record's label for crash tests, and its step.
fn label(record: &Record) -> (&'static str, Name) {
    let (what, step) = match record {
        Record::Started(_) => ("start", None),
        Record::Claimed { .. } => ("claim", None),
        Record::Done { step, .. } | Record::Skipped { step, .. } | Record::Joined { step, .. } => {
            ("result", Some(step))
        }
        Record::AttemptFailed { failure, .. } => ("failure", Some(&failure.step)),
        Record::Noted { step, .. } => ("checkpoint", Some(step)),
        Record::Decided { step, .. }
        | Record::Planned { step, .. }
        | Record::Forked { step, .. }
        | Record::Won { step, .. }
        | Record::MeanwhileEnded { step, .. }
        | Record::Spawned { step, .. } => ("decision", Some(step)),
        Record::Asked { step, .. } => ("question", Some(step)),
        Record::ChildEnded { step, .. } => ("child's ending", Some(step)),
        Record::Undone { step } => ("undoing", Some(step)),
        _ => ("status", None),
    };
    (what, step.cloned().unwrap_or_default())
}

/// A store that notifies the host before and after each write, so that a test can make the write fail.
pub struct ProbedStore(pub Arc<dyn Store>, pub Arc<PyHost>, pub Arc<Keyring>);

#[async_trait]
impl Store for ProbedStore {
    async fn append(&self, append: &Append) -> Result<bool> {
        let records = Entry::open(&append.bytes, &self.2, &append.start.run_id, append.seq, None)
            .ok()
            .flatten()
            .map(|entry| entry.records);
        let labels: Vec<_> = records
            .iter()
            .flatten()
            .filter(|record| !matches!(record, Record::Heartbeat | Record::Used { .. } | Record::Published { .. }))
            .map(label)
            .map(|(what, step)| (what, crash_step(&append.start, &step)))
            .collect();
        if labels.is_empty() {
            return self.0.append(append).await;
        }
        self.1.notify_of_write("before_write", labels.clone()).await?;
        let is_stored = self.0.append(append).await?;
        self.1.notify_of_write(if is_stored { "after_write" } else { "refused" }, labels).await.map(|()| is_stored)
    }

    async fn load(&self, run_id: &str, start: u64) -> Result<Vec<Bytes>> {
        self.0.load(run_id, start).await
    }

    async fn delete(&self, run_id: &str) -> Result<()> {
        self.0.delete(run_id).await
    }

    async fn run_ids(&self) -> Result<Vec<Name>> {
        self.0.run_ids().await
    }

    fn index(&self) -> Option<&dyn Index> {
        self.0.index()
    }

    fn as_sql(&self) -> Option<&SqlStore> {
        self.0.as_sql()
    }

    fn checks_nonce(&self) -> bool {
        self.0.checks_nonce()
    }

    fn retry_deadline(&self) -> Duration {
        self.0.retry_deadline()
    }
}

/// Gives every trial the same idempotency keys, so that their outcomes can be compared.
pub struct SameNonce(pub Nonce);

impl World for SameNonce {
    fn now(&self) -> Millis {
        RealWorld.now()
    }

    fn skip_to(&self, time: Millis) -> bool {
        RealWorld.skip_to(time)
    }

    fn nonce(&self, run_id: &str) -> Nonce {
        let Self(Nonce(mut nonce)) = *self;
        let own = xxh3_64_with_seed(run_id.as_bytes(), xxh3_64(&nonce));
        nonce[8..].copy_from_slice(&own.to_be_bytes());
        Nonce(nonce)
    }

    fn token(&self) -> u64 {
        RealWorld.token()
    }

    fn process(&self) -> Name {
        RealWorld.process()
    }

    fn abandon(&self, token: u64) {
        RealWorld.abandon(token);
    }

    fn is_dead(&self, owner: &Owner) -> bool {
        RealWorld.is_dead(owner)
    }
}
