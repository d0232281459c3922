//! Hands calls to the host, takes in its messages, and ends the calls that are revoked or time out.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering},
};

use tokio::{sync::watch, time::Instant};

use super::{RunExecutor, in_flight_call::InFlightCall, places::HeldCall, publishing};
use crate::{
    engine::{Call, CallKind, Reply},
    error::Result,
    journal::{ChildLink, Record, State},
    runner::{Task, children::ChildDriver, host::HostMessage, saving::Input},
    store::Release,
};

/// Whether the call would take a cancelled run, or a lane that has been given up, further.
fn is_given_up(state: &State, call: &Call) -> bool {
    state.has_given_up(call.lane.as_ref()) && !matches!(call.kind, CallKind::Undo { .. })
}

impl RunExecutor<'_> {
    /// Begins a call, or keeps it until it has its places.
    pub(super) fn submit(&mut self, call: Call) {
        let is_repeat =
            self.is_recovering || call.failures_ever > 0 || !call.questions.is_empty() || !call.notes.is_empty();
        let held = HeldCall { gate: self.context.plan.call_gate(&call, &self.context.start.labels), call, is_repeat };
        let ready = if matches!(held.call.kind, CallKind::Child(_)) { Some(held) } else { self.places.submit(held) };
        ready.into_iter().for_each(|held| self.dispatch(held, None));
    }

    pub(super) fn begin_admitted(&mut self, admitted: Result<Vec<(HeldCall, Option<Release>)>>) {
        if std::mem::take(&mut self.places.has_new_rate_place) {
            self.saver.push(Input::Record(Record::RateCounted));
        }
        match admitted {
            Ok(calls) if !self.stopper.is_stopping() => {
                for (held, places) in calls {
                    if is_given_up(self.saver.state(), &held.call) {
                        self.places.give_back(places);
                        self.saver.push(Input::Reply(Box::new((held.call, Reply::Again))));
                    } else {
                        self.dispatch(held, places);
                    }
                }
            }
            Ok(_) => {}
            Err(error) => self.gave_up = Some(error),
        }
    }

    fn dispatch(&mut self, HeldCall { mut call, is_repeat, .. }: HeldCall, places: Option<Release>) {
        call.concurrent |= self.is_concurrent;
        // The numbers are unique in the process, since one host may serve many runs.
        static NUMBERS: AtomicU64 = AtomicU64::new(0);
        let number = NUMBERS.fetch_add(1, Ordering::Relaxed);
        let revoked = watch::Sender::new(false);
        let task = Task {
            number,
            call: call.clone(),
            context: self.context.clone(),
            durable_seq: self.saver.journal.len - 1,
            is_repeat,
            revoked: revoked.subscribe(),
        };
        // A scope that is still shared when the step's writes arrive has to be copied.
        call.scope = Arc::default();
        self.in_flight.insert(number, InFlightCall::new(call, revoked, places));
        let CallKind::Child(link) = &task.call.kind else { return self.host.call(task) };
        let (link, client, host) = (ChildLink::clone(link), self.saver.client.clone(), self.host.clone());
        let driver = ChildDriver { client, host, stopper: self.stopper.clone() };
        while self.children.try_join_next().is_some() {}
        self.children.spawn(driver.answer(task, link, self.saver.engine.drives_children()));
    }

    pub(super) fn receive_all(&mut self) -> Result<()> {
        while let Some(message) = self.backlog.pop_front().or_else(|| self.inbox.try_recv().ok()) {
            self.receive(message)?;
        }
        Ok(())
    }

    fn receive(&mut self, message: HostMessage) -> Result<()> {
        match message {
            HostMessage::Reply { number, reply } => self.end_call(number, reply),
            HostMessage::AcquireCommitLock(request) => self.request_lock(request)?,
            HostMessage::ReleaseCommitLock { number, committed, tests_store, settled } => {
                self.release_lock(number, committed, tests_store, settled);
            }
            HostMessage::Note { number, record, saved } => {
                if self.in_flight.get(&number).is_some_and(|pending| !pending.is_revoked()) {
                    self.saver.push(Input::Note { record, saved });
                }
            }
            HostMessage::Used(record) => self.saver.push(Input::Record(record)),
            HostMessage::Publish { number, event } => self.publish(number, event),
            HostMessage::MeterStarted { number, meter } => {
                if let Some(pending) = self.in_flight.get_mut(&number) {
                    pending.meters.retain(|meter| !meter.is_read());
                    pending.meters.push(meter);
                }
            }
            HostMessage::MeterStopped(meter) => {
                meter.take_records().into_iter().for_each(|record| self.saver.push(Input::Record(record)));
            }
            HostMessage::Queued { number, is_queued, at } => {
                if let Some(pending) = self.in_flight.get_mut(&number) {
                    pending.set_queued(is_queued, at);
                }
            }
            HostMessage::GiveUp(error) => self.gave_up = Some(error),
        }
        Ok(())
    }

    /// Ends a call, or if its offered entry may be stored, keeps the reply until that is known.
    pub(super) fn end_call(&mut self, number: u64, reply: Reply) {
        self.lock_holder.take_if(|holder| *holder == number);
        if let Some(pending) = self.in_flight.get_mut(&number).filter(|_| self.saver.has_offered(number)) {
            pending.deadline = None;
            pending.last_reply.get_or_insert(reply);
        } else if let Some(InFlightCall { call, places, published, .. }) = self.in_flight.remove(&number) {
            self.places.give_back(places);
            publishing::record_of(published).into_iter().for_each(|record| self.saver.push(Input::Record(record)));
            self.saver.push(Input::Reply(Box::new((call, reply))));
        }
    }

    /// Revokes the calls that `which` selects, records the tokens of their open requests, and returns their numbers.
    pub(super) fn revoke(&mut self, which: impl Fn(&InFlightCall) -> bool) -> Vec<u64> {
        let chosen = self.in_flight.iter().filter(|(_, pending)| which(pending));
        let revoke = |(number, pending): (&u64, &InFlightCall)| {
            if !pending.revoked.send_replace(true) {
                self.host.revoke(*number);
            }
            let used = pending.meters.iter().flat_map(|meter| meter.take_records());
            used.for_each(|record| self.saver.push(Input::Record(record)));
            *number
        };
        chosen.map(revoke).collect()
    }

    pub(super) fn time_out_calls(&mut self) {
        let now = Instant::now();
        let is_late = |pending: &InFlightCall| pending.deadline.is_some_and(|deadline| deadline <= now);
        self.revoke(is_late).into_iter().for_each(|number| self.end_call(number, Reply::TimedOut));
    }

    /// Stops the calls of a run that was cancelled or of a lane that was given up, and returns whether any ended. One
    /// whose effect would need undoing is left to finish, so that it is recorded and undone.
    pub(super) fn abort_forward_calls(&mut self) -> bool {
        let (plan, state) = (self.context.plan.clone(), self.saver.state().clone());
        let is_forward = |call: &Call| is_given_up(&state, call);
        let can_stop = |InFlightCall { call, .. }: &InFlightCall| match (
            &call.kind,
            plan.nodes[call.node].spec.behaviour.policy(),
        ) {
            _ if !is_forward(call) => false,
            (CallKind::Run | CallKind::Plan(_), Some(policy)) => !policy.undoable || policy.transactional,
            _ => true,
        };
        let stopped = self.revoke(can_stop);
        stopped.iter().for_each(|number| self.end_call(*number, Reply::Again));
        let withdrawn = self.places.withdraw(is_forward);
        let has_ended_any = !stopped.is_empty() || !withdrawn.is_empty();
        withdrawn.into_iter().for_each(|call| self.saver.push(Input::Reply(Box::new((call, Reply::Again)))));
        has_ended_any
    }
}
