//! Executes a run as its owner: hands the engine's calls to the host, and the host's replies to the engine.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use tokio::{
    sync::{mpsc, watch},
    time::Instant,
};

use super::{
    Host, Journal, Stopper, StoreClient, Task,
    commit_lock::{CommitLock, CommitLockRequest, Offer},
    host::{ExecutionContext, HostMessage, LifecycleEvent},
    saving::{Input, Saver},
};
use crate::{
    database::Dialect,
    engine::{Call, CallKind, Plan, Reply},
    error::{Error, Result},
    journal::{Millis, State},
};

/// How often an owner polls for cancellation by another process, and for answers while it has questions open.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
const POLL_INTERVAL_WHEN_WAITING: Duration = Duration::from_millis(200);

struct InFlightCall {
    call: Call,
    revoked: watch::Sender<bool>,
    deadline: Option<Instant>,
    /// How many queues the call or its parts are waiting in. While there are any, it has no deadline.
    queues: u32,
    /// What remains of the timeout while the call waits in a queue.
    time_left: Option<Duration>,
}

impl InFlightCall {
    fn set_queued(&mut self, is_queued: bool, at: Instant) {
        self.queues = if is_queued { self.queues + 1 } else { self.queues.saturating_sub(1) };
        if let Some(deadline) = self.deadline.take_if(|_| self.queues > 0) {
            self.time_left = Some(deadline.saturating_duration_since(at));
        } else if let Some(left) = self.time_left.take_if(|_| self.queues == 0) {
            self.deadline = Some(at + left);
        }
    }
}

pub(super) struct RunExecutor {
    saver: Saver,
    host: Arc<dyn Host>,
    stopper: Stopper,
    context: Arc<ExecutionContext>,
    inbox: mpsc::UnboundedReceiver<HostMessage>,
    in_flight: BTreeMap<u64, InFlightCall>,
    commit_lock: Option<CommitLock>,
    lock_requests: VecDeque<CommitLockRequest>,
    /// How many of the history's events have been reported to the host.
    events_reported: usize,
    /// Whether an earlier owner was interrupted, and this one has not yet made its first calls.
    is_recovering: bool,
    polled_at: Instant,
    /// The error for which the run is being released, if there is one.
    gave_up: Option<Error>,
}

impl RunExecutor {
    pub fn new(
        client: &StoreClient,
        journal: Journal,
        plan: Arc<Plan>,
        token: u64,
        host: Arc<dyn Host>,
        stopper: Stopper,
    ) -> Self {
        let (sender, inbox) = mpsc::unbounded_channel();
        let State { start, nonce, opaque, .. } = &journal.state;
        let context = Arc::new(ExecutionContext {
            start: start.clone(),
            nonce: *nonce,
            plan: plan.clone(),
            opaque: opaque.clone(),
            token,
            inbox: sender,
        });
        let (events_reported, is_recovering) = (journal.state.history.len(), journal.state.was_interrupted);
        let saver = Saver::new(client.clone(), journal, plan, token);
        Self {
            saver,
            host,
            stopper,
            context,
            inbox,
            in_flight: BTreeMap::new(),
            commit_lock: None,
            lock_requests: VecDeque::new(),
            events_reported,
            is_recovering,
            polled_at: Instant::now(),
            gave_up: None,
        }
    }

    pub async fn run(mut self) -> Result<State> {
        self.host.observe(&self.context, LifecycleEvent::Began);
        let stopper = self.stopper.clone();
        // A stopped owner gets this long to record its release, in case the store is down.
        let out_of_time = async {
            stopper.overdue().await;
            tokio::time::sleep(Duration::from_secs(3)).await;
        };
        let outcome = tokio::select! {
            biased;
            outcome = self.work() => outcome,
            () = out_of_time => Err(Error::Unavailable("the store did not answer in time to release the run".into())),
        };
        self.revoke(|_| true);
        outcome?;
        self.host.observe(&self.context, LifecycleEvent::Ended(self.saver.state()));
        self.saver.client.announce(self.saver.state());
        self.gave_up.map_or(Ok(self.saver.into_state()), Err)
    }

    async fn work(&mut self) -> Result<()> {
        let changes = self.saver.client.signals.subscribe(Some(self.context.start.run_id.clone()));
        let mut was_signalled = false;
        loop {
            let must_leave = self.gave_up.is_some() || self.stopper.is_overdue();
            if must_leave || (self.stopper.is_stopping() && self.in_flight.is_empty()) {
                self.revoke(|_| true);
                self.release_commit_lock(|_| true, false).await?;
                self.saver.push(Input::Release);
            }
            if self.commit_lock.is_none() {
                if std::mem::take(&mut was_signalled) || self.polled_at.elapsed() >= self.poll_interval() {
                    self.polled_at = Instant::now();
                    self.saver.poll_journal().await?;
                }
                self.saver.save().await?;
                if let Some(progress) = Some(self.saver.engine.take_progress()).filter(|moved| !moved.is_empty()) {
                    self.host.observe(&self.context, LifecycleEvent::Progress(progress));
                }
                let history = &self.saver.state().history;
                if let Some(events) = history
                    .get(std::mem::replace(&mut self.events_reported, history.len())..)
                    .filter(|new| !new.is_empty())
                {
                    self.host.observe(&self.context, LifecycleEvent::History(events));
                }
                if !self.saver.owns_run() {
                    return Ok(());
                }
                if self.saver.state().is_unwinding() && self.abort_forward_calls() {
                    continue;
                }
                if !self.stopper.is_stopping() {
                    self.saver.engine.take_calls().into_iter().for_each(|call| self.dispatch(call));
                    self.is_recovering = false;
                }
                if let Some(request) = self.lock_requests.pop_front() {
                    self.grant(request);
                    continue;
                }
            }
            if self.can_keep_lease() {
                self.saver.keep_lease().await;
            }

            let idle_until = self.saver.engine.next_timer().filter(|_| self.in_flight.is_empty());
            if idle_until.is_some_and(|time| self.saver.client.world.skip_to(time)) {
                continue;
            }
            let (is_stopping, wake_at) = (self.stopper.is_stopping(), self.next_wake());
            if is_stopping && self.in_flight.is_empty() {
                continue;
            }
            let stop = async { if is_stopping { self.stopper.overdue().await } else { self.stopper.stopping().await } };
            let mut message = None;
            tokio::select! {
                biased;
                received = self.inbox.recv() => message = received,
                () = changes.next() => was_signalled = true,
                () = stop => {}
                () = tokio::time::sleep_until(wake_at) => {}
            }
            while let Some(message) = message.take().or_else(|| self.inbox.try_recv().ok()) {
                self.receive(message).await?;
            }
            self.time_out_calls().await?;
        }
    }

    /// Whether the lease can be renewed now. On SQLite the call that holds the commit lock also holds the write lock,
    /// which blocks a renewal but also any takeover.
    fn can_keep_lease(&self) -> bool {
        self.commit_lock.is_none()
            || self.saver.client.store.as_sql().is_none_or(|store| store.dialect() != Dialect::Sqlite)
    }

    fn grant(&mut self, CommitLockRequest { number, reply, granted }: CommitLockRequest) {
        let Some(InFlightCall { call, .. }) = self.in_flight.get(&number) else { return };
        let offered = match reply.map(|reply| self.saver.offer(call, reply)) {
            Some(Offer::Refused(reply)) => {
                self.commit_lock = None;
                return self.end_call(number, reply);
            }
            Some(Offer::Entry(offered)) => Some(*offered),
            None => None,
        };
        if granted.send(offered.as_ref().map(|(_, append)| append.clone())).is_ok() {
            self.commit_lock = Some(CommitLock { number, offered });
        }
    }

    /// Releases the commit lock if `which` selects its holder. Returns whether the holder's step was recorded.
    async fn release_commit_lock(&mut self, which: impl Fn(u64) -> bool, committed: bool) -> Result<bool> {
        let Some(CommitLock { number, offered: Some((entry, append)) }) =
            self.commit_lock.take_if(|lock| which(lock.number))
        else {
            return Ok(false);
        };
        let is_stored = self.saver.settle(&entry, &append, committed).await?;
        if is_stored {
            self.end_call(number, Reply::Again);
        }
        Ok(is_stored)
    }

    fn poll_interval(&self) -> Duration {
        let state = self.saver.state();
        if state.questions.any_open() || state.events.any_awaited() {
            POLL_INTERVAL_WHEN_WAITING
        } else {
            POLL_INTERVAL
        }
    }

    fn next_wake(&self) -> Instant {
        let now = self.saver.client.world.now();
        let until = |at: Millis| Instant::now() + Duration::from_millis((at - now).clamp(0, 60_000) as u64);
        let own_work =
            self.saver.engine.next_timer().map(until).into_iter().chain([self.polled_at + self.poll_interval()]);
        let timeouts = self.in_flight.values().filter_map(|pending| pending.deadline);
        let lease = Some(self.saver.lease_due()).filter(|_| self.can_keep_lease());
        timeouts
            .chain(own_work.filter(|_| self.commit_lock.is_none()))
            .chain(lease)
            .fold(Instant::now() + POLL_INTERVAL, Instant::min)
    }

    fn dispatch(&mut self, mut call: Call) {
        // The numbers are unique in the process, since one host may serve many runs.
        static NUMBERS: AtomicU64 = AtomicU64::new(0);
        let number = NUMBERS.fetch_add(1, Ordering::Relaxed);
        let revoked = watch::Sender::new(false);
        let task = Task {
            number,
            call: call.clone(),
            context: self.context.clone(),
            durable_seq: self.saver.journal.len - 1,
            is_repeat: self.is_recovering || call.failures_ever > 0 || !call.questions.is_empty(),
            revoked: revoked.subscribe(),
        };
        // A scope that is still shared when the step's writes arrive has to be copied.
        call.scope = Arc::default();
        let deadline = call.timeout.map(|timeout| Instant::now() + Duration::from_millis(timeout as u64));
        self.in_flight.insert(number, InFlightCall { call, revoked, deadline, queues: 0, time_left: None });
        self.host.call(task);
    }

    async fn receive(&mut self, message: HostMessage) -> Result<()> {
        match message {
            HostMessage::Reply { number, reply } => {
                self.release_commit_lock(|holder| holder == number, false).await?;
                self.end_call(number, reply);
            }
            HostMessage::AcquireCommitLock(request) => {
                match self.commit_lock.take_if(|lock| lock.number == request.number) {
                    // The call took the lock before its agent ran, as on SQLite. Nothing can be written until it
                    // commits, and nothing has to be.
                    Some(CommitLock { offered: None, .. }) => self.grant(request),
                    // Another writer took the offered entry's number, so the entry has to be made again.
                    Some(_) => {
                        self.saver.poll_journal().await?;
                        self.grant(request);
                    }
                    None => self.lock_requests.push_back(request),
                }
            }
            HostMessage::ReleaseCommitLock { number, committed, settled } => {
                // The call may have stopped listening.
                let _ = settled.send(self.release_commit_lock(|holder| holder == number, committed).await?);
            }
            HostMessage::Note { number, record, saved } => {
                if self.in_flight.get(&number).is_some_and(|pending| !*pending.revoked.borrow()) {
                    self.saver.push(Input::Note { record, saved });
                }
            }
            HostMessage::Used(record) => self.saver.push(Input::Record(record)),
            HostMessage::Queued { number, is_queued, at } => {
                if let Some(pending) = self.in_flight.get_mut(&number) {
                    pending.set_queued(is_queued, at);
                }
            }
            HostMessage::GiveUp(error) => self.gave_up = Some(error),
        }
        Ok(())
    }

    fn end_call(&mut self, number: u64, reply: Reply) {
        if let Some(InFlightCall { call, .. }) = self.in_flight.remove(&number) {
            self.saver.push(Input::Reply(Box::new((call, reply))));
        }
    }

    /// Revokes the calls that `which` selects, and returns their numbers.
    fn revoke(&self, which: impl Fn(&InFlightCall) -> bool) -> Vec<u64> {
        let chosen = self.in_flight.iter().filter(|(_, pending)| which(pending));
        let revoke = |(number, pending): (&u64, &InFlightCall)| {
            if !pending.revoked.send_replace(true) {
                self.host.revoke(*number);
            }
            *number
        };
        chosen.map(revoke).collect()
    }

    async fn time_out_calls(&mut self) -> Result<()> {
        let now = Instant::now();
        for number in self.revoke(|pending| pending.deadline.is_some_and(|deadline| deadline <= now)) {
            self.release_commit_lock(|holder| holder == number, false).await?;
            self.end_call(number, Reply::TimedOut);
        }
        Ok(())
    }

    /// Stops the calls of a run that was cancelled, and returns whether any ended. One whose effect would need
    /// undoing is left to finish, so that it is recorded and undone.
    fn abort_forward_calls(&mut self) -> bool {
        let can_stop = |InFlightCall { call, .. }: &InFlightCall| match (
            &call.kind,
            self.context.plan.nodes[call.node].spec.behaviour.policy(),
        ) {
            (CallKind::Undo { .. }, _) => false,
            (CallKind::Run | CallKind::Plan(_), Some(policy)) => !policy.undoable || policy.transactional,
            _ => true,
        };
        let stopped = self.revoke(can_stop);
        stopped.iter().for_each(|number| self.end_call(*number, Reply::Again));
        !stopped.is_empty()
    }
}
