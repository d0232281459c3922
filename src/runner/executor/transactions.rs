//! Hands the commit lock to calls with transactions, and never lets one that is open wait long for the store.

use tokio::sync::oneshot;

use super::{RunExecutor, in_flight_call::InFlightCall, publishing::record_of};
use crate::{
    engine::Reply,
    error::Result,
    journal::Record,
    runner::{
        commit_lock::{CommitLockRequest, Grant, STORE_WAIT},
        host::HostMessage,
        saving::Input,
    },
};

fn is_from_open_transaction(message: &HostMessage) -> bool {
    matches!(message, HostMessage::AcquireCommitLock(request) if request.has_open_transaction())
}

impl RunExecutor<'_> {
    /// Settles the offered entries and saves the inputs. Returns false if it broke off for a call that has a
    /// transaction open and wants the commit lock.
    pub(super) async fn save(&mut self) -> Result<bool> {
        loop {
            let Self { saver, inbox, backlog, lock_requests, is_store_stalled, .. } = self;
            let is_awaited = lock_requests.iter().any(CommitLockRequest::has_open_transaction);
            if is_awaited && *is_store_stalled {
                return Ok(false);
            }
            let was_stalled = *is_store_stalled;
            let out_of_time = async {
                while !(is_awaited || backlog.iter().any(is_from_open_transaction)) {
                    backlog.extend(inbox.recv().await);
                }
                // While the store stays stalled, each further wait would keep a pooler's connection idle for nothing.
                if !was_stalled {
                    tokio::time::sleep(STORE_WAIT).await;
                }
            };
            let is_settled = saver.offered.is_empty();
            *is_store_stalled = {
                // It is pinned in place, since `select!` would copy its kilobytes at each step.
                let request =
                    std::pin::pin!(async { if is_settled { saver.save().await } else { saver.settle().await } });
                tokio::select! {
                    biased;
                    outcome = request => outcome.map(|()| false)?,
                    () = out_of_time => true,
                }
            };
            if is_settled || *is_store_stalled {
                return Ok(!*is_store_stalled);
            }
            self.end_settled_calls();
        }
    }

    pub(super) fn request_lock(&mut self, request: CommitLockRequest) -> Result<()> {
        // The holder asks again if it took the lock before its agent ran, as on SQLite, or if its number was taken.
        if self.lock_holder.take_if(|holder| *holder == request.number).is_none() {
            self.lock_requests.push_back(request);
        } else if !self.saver.has_offered(request.number) {
            self.grant(request);
        } else if request.missed.is_empty() {
            drop(request.granted.send(Grant::RollBack));
        } else {
            self.saver.catch_up(&request.missed)?;
            self.end_settled_calls();
            self.grant(request);
        }
        Ok(())
    }

    pub(super) fn release_lock(
        &mut self,
        number: u64,
        committed: bool,
        tests_store: bool,
        settled: oneshot::Sender<bool>,
    ) {
        self.lock_holder.take_if(|holder| *holder == number);
        let Some(pending) = self.in_flight.get_mut(&number) else { return settled.send(false).unwrap_or(()) };
        pending.settled = Some(settled);
        match self.saver.has_offered(number) {
            true if committed => self.saver.note_commit(number),
            // Settling the entry takes a write.
            true => {}
            false if tests_store => self.saver.push(Input::Record(Record::Heartbeat)),
            // The run may have been cancelled, and the call must then not run again.
            false if self.saver.must_read_again => {}
            false => pending.tell_settled(false),
        }
    }

    pub(super) fn grant_to_open_transaction(&mut self) {
        let index = self.lock_requests.iter().position(CommitLockRequest::has_open_transaction);
        if let Some(request) = index.and_then(|index| self.lock_requests.remove(index)) {
            self.grant(request);
        }
    }

    pub(super) fn grant(&mut self, CommitLockRequest { number, reply, granted, .. }: CommitLockRequest) {
        let Some(InFlightCall { call, published, .. }) =
            self.in_flight.get(&number).filter(|pending| !pending.is_revoked())
        else {
            return;
        };
        let grant = match reply {
            None => Grant::Lock,
            Some(_) if self.saver.must_read_again => return drop(granted.send(Grant::RollBack)),
            Some(reply) => match self.saver.offer(number, call, reply, record_of(published.clone())) {
                Ok(append) => Grant::Entry(append),
                Err(reply) => return self.end_call(number, *reply),
            },
        };
        self.lock_holder = granted.send(grant).is_ok().then_some(number);
    }

    /// Ends the calls whose steps are found to be recorded, and those that were kept only until that was known.
    fn end_settled_calls(&mut self) {
        for number in std::mem::take(&mut self.saver.recorded_calls) {
            if let Some(pending) = self.in_flight.get_mut(&number) {
                pending.last_reply = Some(Reply::Again);
                pending.published.clear();
                pending.tell_settled(true);
            }
        }
        let take_reply = |(number, pending): (&u64, &mut InFlightCall)| Some((*number, pending.last_reply.take()?));
        let ended: Vec<_> = self.in_flight.iter_mut().filter_map(take_reply).collect();
        ended.into_iter().for_each(|(number, reply)| self.end_call(number, reply));
    }
}
