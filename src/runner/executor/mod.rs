//! Executes a run as its owner: hands the engine's calls to the host, and the host's replies to the engine.

mod calls;
mod in_flight_call;
mod places;
mod publishing;
mod transactions;

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use in_flight_call::InFlightCall;
use places::PlaceKeeper;
use tokio::{sync::mpsc, task::JoinSet, time::Instant};

use super::{
    Host, Journal, Stopper,
    commit_lock::CommitLockRequest,
    host::{ExecutionContext, HostMessage, LifecycleEvent},
    polling::{Interest, ReadPermit},
    reading::FIRST_PAGE_ROWS,
    saving::{Input, Saver},
    signals::Topic,
    suspects::Suspicion,
};
use crate::{
    engine::{CallKind, Plan},
    error::{Error, Result},
    journal::{Gate, Millis, Position, State},
    store::{Head, Page},
};

const LONGEST_SLEEP: Duration = Duration::from_secs(60);

/// The least time between two tries at cancelling the children that have lost a race.
const OUTBOX_PAUSE: Duration = Duration::from_millis(200);

/// What an execution takes over from its claim.
pub(super) struct Ownership {
    pub suspicion: Option<Suspicion>,
    /// The quotas of which the run needs places, and has none yet.
    pub missing_places: Gate,
    /// Whether the calls of other runs share this one's caller.
    pub is_concurrent: bool,
}

pub(super) struct RunExecutor<'a> {
    saver: Saver,
    host: Arc<dyn Host>,
    stopper: Stopper,
    context: Arc<ExecutionContext>,
    inbox: mpsc::UnboundedReceiver<HostMessage>,
    /// The messages that were taken from the inbox during a wait for the store.
    backlog: VecDeque<HostMessage>,
    in_flight: BTreeMap<u64, InFlightCall>,
    /// The call that holds the commit lock.
    lock_holder: Option<u64>,
    lock_requests: VecDeque<CommitLockRequest>,
    /// Whether the last wait for the store was dropped for a call with an open transaction.
    is_store_stalled: bool,
    suspicion: Option<Suspicion>,
    /// Whether an earlier owner was interrupted, and this one has not yet made its first calls.
    is_recovering: bool,
    /// The poll under way, if there is one. It gives the position from which it read, and the entries.
    poll: JoinSet<(Position, Result<Page>)>,
    /// The error for which the run is being released, if there is one.
    gave_up: Option<Error>,
    is_concurrent: bool,
    places: PlaceKeeper,
    /// The tasks that start or execute child runs. They may outlast this execution.
    children: &'a mut JoinSet<()>,
    /// The delivery of the outbox, if one is under way.
    delivery: JoinSet<()>,
    /// When the calls' events for followers have to be stored.
    publish_at: Option<Instant>,
}

impl<'a> RunExecutor<'a> {
    pub fn new(
        saver: Saver,
        plan: Arc<Plan>,
        host: Arc<dyn Host>,
        stopper: Stopper,
        Ownership { suspicion, missing_places, is_concurrent }: Ownership,
        children: &'a mut JoinSet<()>,
    ) -> Self {
        let (sender, inbox) = mpsc::unbounded_channel();
        let State { start, nonce, opaque, was_interrupted, .. } = saver.state();
        let context = Arc::new(ExecutionContext {
            start: start.clone(),
            nonce: *nonce,
            plan,
            opaque: opaque.clone(),
            token: saver.token,
            inbox: sender,
        });
        let is_recovering = *was_interrupted;
        Self {
            places: PlaceKeeper::new(saver.client.clone(), saver.token, missing_places, saver.engine.drives_children()),
            saver,
            host,
            stopper,
            context,
            inbox,
            in_flight: BTreeMap::new(),
            backlog: VecDeque::new(),
            lock_holder: None,
            is_store_stalled: false,
            suspicion,
            poll: JoinSet::new(),
            lock_requests: VecDeque::new(),
            is_recovering,
            gave_up: None,
            is_concurrent,
            children,
            delivery: JoinSet::new(),
            publish_at: None,
        }
    }

    pub async fn run(mut self) -> Result<Journal> {
        self.host.observe(&self.context, LifecycleEvent::Began);
        let outcome = self.stopper.clone().within_grace(self.work()).await;
        self.revoke(|_| true);
        outcome?;
        self.host.observe(&self.context, LifecycleEvent::Ended(self.saver.state()));
        self.saver.client.announce_locally(self.saver.state());
        self.gave_up.map_or(Ok(self.saver.into_journal()), Err)
    }

    async fn work(&mut self) -> Result<()> {
        let mut changes = self.saver.client.signals.subscribe(Topic::Run(self.context.start.run_id.clone()));
        let mut permit: Option<ReadPermit> = None;
        loop {
            let must_leave = self.gave_up.is_some() || self.stopper.is_overdue();
            if must_leave || (self.stopper.is_stopping() && self.in_flight.is_empty()) {
                self.revoke(|_| true);
                self.lock_requests.clear();
                self.lock_holder = None;
                self.flush_published();
                self.saver.push(Input::Release);
            }
            if self.lock_holder.is_none() {
                if !self.save().await? {
                    self.receive_all()?;
                    self.grant_to_open_transaction();
                    continue;
                }
                self.report_progress();
                if !self.saver.owns_run() {
                    return Ok(());
                }
                if (self.saver.state().is_unwinding() || self.saver.engine.is_draining()) && self.abort_forward_calls()
                {
                    continue;
                }
                self.in_flight.values_mut().for_each(|pending| pending.tell_settled(false));
                if !self.stopper.is_stopping() {
                    self.saver.engine.take_calls().into_iter().for_each(|call| self.submit(call));
                    self.is_recovering = false;
                    if self.wait_behind_gates() {
                        continue;
                    }
                }
                self.start_delivery();
                if let Some(request) = self.lock_requests.pop_front() {
                    self.grant(request);
                    continue;
                }
                self.keep_lease().await;
                let head = Head { nonce: self.context.nonce, len: self.saver.journal.len };
                changes.poll_beyond(&self.saver.client.store, head, self.interest());
            }

            self.places.advance();
            let is_idle = self.in_flight.is_empty() && !self.places.is_holding_calls();
            let idle_until = self.saver.engine.next_timer().filter(|_| is_idle);
            if idle_until.is_some_and(|time| self.saver.client.world.skip_to(time)) {
                continue;
            }
            let (is_stopping, wake_at) = (self.stopper.is_stopping(), self.next_wake());
            if is_stopping && self.in_flight.is_empty() {
                continue;
            }
            if self.backlog.is_empty() {
                let stop =
                    async { if is_stopping { self.stopper.overdue().await } else { self.stopper.stopping().await } };
                let is_free = self.lock_holder.is_none();
                tokio::select! {
                    biased;
                    received = self.inbox.recv() => self.backlog.extend(received),
                    Some(Ok((start, entries))) = self.poll.join_next(), if is_free => {
                        drop(permit.take());
                        self.take_poll(start, entries)?;
                    }
                    given = changes.next(), if is_free && self.poll.is_empty() => {
                        permit = given;
                        self.start_poll();
                    }
                    Some(admitted) = self.places.admitted() => self.begin_admitted(admitted),
                    Some(_) = self.delivery.join_next() => {}
                    () = stop => {}
                    () = tokio::time::sleep_until(wake_at) => {}
                }
            }
            self.receive_all()?;
            self.time_out_calls();
            if self.publish_at.is_some_and(|at| at <= Instant::now()) {
                self.flush_published();
            }
        }
    }

    /// Cancels the children that have lost a race, while the run goes on.
    fn start_delivery(&mut self) {
        if self.saver.state().children.any_unwanted() && self.delivery.is_empty() {
            let (client, state) = (self.saver.client.clone(), self.saver.state().clone());
            self.delivery.spawn(async move {
                // What fails stays in the outbox.
                drop(client.deliver_outbox(&state).await);
                tokio::time::sleep(OUTBOX_PAUSE).await;
            });
        }
    }

    /// Keeps a run that only waits from holding what others need. Returns whether a worker is to release it.
    fn wait_behind_gates(&mut self) -> bool {
        if self.saver.engine.drives_children() {
            let is_child = |pending: &InFlightCall| matches!(pending.call.kind, CallKind::Child(_));
            if !self.in_flight.is_empty() && self.in_flight.values().all(is_child) {
                self.places.give_back_run_places();
            }
            return false;
        }
        let gates = self.places.blocking_gates().filter(|_| self.in_flight.is_empty());
        gates.map(|gates| self.saver.push(Input::WaitBehind(gates))).is_some()
    }

    fn report_progress(&mut self) {
        if let Some(progress) = Some(self.saver.engine.take_progress()).filter(|moved| !moved.is_empty()) {
            self.host.observe(&self.context, LifecycleEvent::Progress(progress));
        }
        let new = self.saver.take_events();
        if !new.is_empty() {
            self.host.observe(&self.context, LifecycleEvent::History(new));
        }
        self.suspicion.take_if(|_| self.saver.state().recoveries == 0);
    }

    /// Starts to read what others have appended. It is a task of its own, so that a slow read holds nothing up.
    fn start_poll(&mut self) {
        let (client, run_id) = (self.saver.client.clone(), self.context.start.run_id.clone());
        let from = self.saver.journal.position();
        self.poll.spawn(async move { (from, client.page(&run_id, from.nonce, from.len, FIRST_PAGE_ROWS).await) });
    }

    /// An error is left for the next poll. If the owner has written meanwhile, it has seen all that the poll could
    /// show.
    fn take_poll(&mut self, from: Position, page: Result<Page>) -> Result<()> {
        match page.ok().filter(|_| from.len == self.saver.journal.len) {
            // The run was deleted, or has lost entries.
            Some(Page { previous: None, .. }) => self.saver.catch_up(&[]),
            Some(Page { entries, .. }) if !entries.is_empty() => {
                self.saver.catch_up(&entries.into_iter().map(|(_, bytes)| bytes).collect::<Vec<_>>())
            }
            _ => Ok(()),
        }
    }

    /// A heartbeat that is not stored may have lost its number to another writer. The owner then reads at once, since
    /// its turn to poll may come only after its lease has ended.
    async fn keep_lease(&mut self) {
        let (was_due, len) =
            (self.saver.heartbeat_due().is_some_and(|due| due <= Instant::now()), self.saver.journal.len);
        self.saver.keep_lease().await;
        if was_due && self.saver.journal.len == len && self.poll.is_empty() {
            self.start_poll();
        }
    }

    fn interest(&self) -> Interest {
        let state = self.saver.state();
        if state.questions.any_open() || state.events.any_awaited() || state.children.any_awaited() {
            Interest::Answers
        } else {
            Interest::Cancellation
        }
    }

    fn next_wake(&self) -> Instant {
        let now = self.saver.client.world.now();
        // Timers go by a clock that can jump, so an owner that has one looks at the clock as often as it polls.
        let until = |at: Millis| {
            Instant::now() + Duration::from_millis((at - now).max(0) as u64).min(self.interest().interval())
        };
        let own_work = [self.saver.engine.next_timer().map(until), self.saver.heartbeat_due()];
        let timeouts = self.in_flight.values().filter_map(|pending| pending.deadline);
        timeouts
            .chain(self.publish_at)
            .chain(self.places.next_retry())
            .chain(own_work.into_iter().flatten().filter(|_| self.lock_holder.is_none()))
            .fold(Instant::now() + LONGEST_SLEEP, Instant::min)
    }
}
