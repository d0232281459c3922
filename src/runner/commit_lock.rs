//! Checkpoints that commit on the agent's own connection.
//!
//! Such an entry needs a number that stays free until the commit, so its call acquires the run's commit lock, and the
//! owner writes nothing until the lock is released. An unknown outcome is settled by appending a heartbeat at the same
//! number, since only one of the two entries can be stored.

use tokio::sync::oneshot;

use super::saving::Saver;
use crate::{
    engine::{Call, CallKind, Fault, Recorder, Reply, record_reply},
    error::Result,
    journal::{Entry, Record},
    store::Append,
};

/// A call's place in the queue for the commit lock.
pub(super) struct CommitLockRequest {
    pub number: u64,
    /// The reply to record. `None` asks for the lock alone.
    pub reply: Option<Reply>,
    pub granted: oneshot::Sender<Option<Append>>,
}

pub(super) struct CommitLock {
    pub number: u64,
    /// The entry that was handed out, and may be in the call's transaction.
    pub offered: Option<(Entry, Append)>,
}

pub(super) enum Offer {
    Entry(Box<(Entry, Append)>),
    /// The transaction must roll back, and the call ends with this instead.
    Refused(Reply),
}

impl Saver {
    /// Builds the entry that would record `reply`, without applying it to the state.
    pub fn offer(&mut self, call: &Call, reply: Reply) -> Offer {
        let (now, writer, mut records) = (self.client.world.now(), self.token, Vec::new());
        if !self.state().is_unwinding() || matches!(call.kind, CallKind::Undo { .. }) {
            let mut log =
                Recorder { state: &mut self.journal.state, unsaved: &mut records, now, writer, tentative: true };
            record_reply(&mut log, self.engine.plan(), call, reply);
        }
        match records.first() {
            None => Offer::Refused(Reply::Again),
            Some(Record::AttemptFailed { failure, .. }) => {
                Offer::Refused(Reply::Failed { error: failure.error.clone(), fault: Fault::Fatal, expired: Vec::new() })
            }
            Some(_) => {
                let entry = Entry { nonce: self.state().nonce, at: now, writer, records };
                // The index is updated with the owner's next entry, since doing so here would conflict with lease
                // renewals.
                let append =
                    Append { summary: None, ..self.client.prepare(self.state(), &entry, self.journal.len, None) };
                Offer::Entry(Box::new((entry, append)))
            }
        }
    }

    /// Returns whether the offered entry is in the journal, and applies it if so. Otherwise it can never be stored.
    pub async fn settle(&mut self, entry: &Entry, offered: &Append, committed: bool) -> Result<bool> {
        let retry_deadline = self.client.store.retry_deadline();
        // A successful commit may have been empty, if something else rolled the connection back first.
        if !(committed && self.client.is_stored(offered, retry_deadline).await?) {
            if self.client.append(&self.heartbeat(), retry_deadline).await? {
                self.journal.len += 1;
                return Ok(false);
            }
            if !self.client.is_stored(offered, retry_deadline).await? {
                return Ok(false);
            }
        }
        self.journal.state.apply_entry(entry).expect("the entry was made for this state");
        self.journal.len += 1;
        if self.indexed != Some(self.state().summary()) {
            self.unsaved.push(Record::Heartbeat);
        }
        Ok(true)
    }
}
