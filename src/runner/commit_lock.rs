//! Checkpoints that commit on the agent's own connection.
//!
//! Such an entry needs a number that stays free until the commit, so its call acquires the run's commit lock, and the
//! owner writes nothing until the lock is released. The offer of that entry needs no request to the store, whose
//! connections may all be waiting for the one that the call holds.

use std::time::Duration;

use bytes::Bytes;
use tokio::sync::oneshot;

use super::saving::{Offered, Saver};
use crate::{
    engine::{Call, CallKind, Fault, Recorder, Reply, record_reply},
    journal::Record,
    store::Append,
};

/// How long a call with an open transaction waits for a request to the store. Behind a pooler, that request may be
/// waiting for the call's own connection.
pub const STORE_WAIT: Duration = Duration::from_millis(500);

/// A call's place in the queue for the commit lock.
pub(super) struct CommitLockRequest {
    pub number: u64,
    /// The reply to record. `None` asks for the lock alone, before the call has opened its transaction.
    pub reply: Option<Reply>,
    /// The entries from the number of the call's last offer on, if that number was taken.
    pub missed: Vec<Bytes>,
    pub granted: oneshot::Sender<Grant>,
}

impl CommitLockRequest {
    pub fn has_open_transaction(&self) -> bool {
        self.reply.is_some()
    }
}

#[expect(clippy::large_enum_variant, reason = "the large variant is the usual one")]
pub enum Grant {
    Lock,
    /// The call has the lock, and this append records its reply.
    Entry(Append),
    /// The owner has to read the journal first. The call must roll back, release the lock, and run again.
    RollBack,
}

impl Saver {
    /// Builds the entry that would record `reply` after the call's `published` events, without applying it to the
    /// state. If there is none, the transaction must roll back, and the call ends with the reply in the error.
    pub fn offer(
        &mut self,
        number: u64,
        call: &Call,
        reply: Reply,
        published: Option<Record>,
    ) -> Result<Append, Box<Reply>> {
        let (now, writer, mut records) = (self.client.world.now(), self.token, Vec::new());
        if self.owns_run()
            && (!self.state().has_given_up(call.lane.as_ref()) || matches!(call.kind, CallKind::Undo { .. }))
        {
            let mut recorder =
                Recorder { state: &mut self.journal.state, unsaved: &mut records, now, writer, tentative: true };
            record_reply(&mut recorder, self.engine.plan(), call, reply);
        }
        match records.first() {
            None => Err(Reply::Again.into()),
            Some(Record::AttemptFailed { failure, .. }) => {
                Err(Reply::Failed { error: failure.error.clone(), fault: Fault::Fatal, expired: Vec::new() }.into())
            }
            Some(_) => {
                records.splice(0..0, published);
                // The unsaved records get this later time too, or else the step would seem to end before it began.
                let whole = self.entry(now, [&self.unsaved[..], &records].concat());
                // The index is updated with the owner's next entry, since doing so here would lock the run's row.
                let append =
                    Append { summary: None, ..self.client.prepare(self.state(), &whole, self.journal.len, None) };
                let step = self.entry(now, records);
                self.offered.push(Offered { number, bytes: append.bytes.clone(), step, is_committed: false });
                Ok(append)
            }
        }
    }

    pub fn has_offered(&self, number: u64) -> bool {
        self.offered.iter().any(|offered| offered.number == number)
    }

    pub fn note_commit(&mut self, number: u64) {
        self.offered
            .iter_mut()
            .filter(|offered| offered.number == number)
            .for_each(|offered| offered.is_committed = true);
    }
}
