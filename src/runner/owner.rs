//! The owner of a run: hands the engine's calls to the host, and the host's replies to the engine.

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
    Host, Journal, Ledger, Stopper, Ticket,
    host::{Message, News, Tenure},
    saving::{Input, Saver},
    turn::{Offer, Request, Turn},
};
use crate::{
    database::Dialect,
    engine::{Call, Plan, Reply, Task},
    error::{Error, Result},
    journal::{Millis, State},
};

/// How often an owner looks for cancellation by another process, and for answers while it has questions open.
const LOOK: Duration = Duration::from_secs(1);
const LOOK_WHEN_ASKING: Duration = Duration::from_millis(200);

struct Flight {
    call: Call,
    revoked: watch::Sender<bool>,
    deadline: Option<Instant>,
    /// What remains of the timeout while the call waits for a thread, and has no deadline.
    time_left: Option<Duration>,
}

impl Flight {
    fn set_queued(&mut self, is_queued: bool) {
        if let Some(deadline) = self.deadline.take_if(|_| is_queued) {
            self.time_left = Some(deadline.saturating_duration_since(Instant::now()));
        } else if let Some(left) = self.time_left.take_if(|_| !is_queued) {
            self.deadline = Some(Instant::now() + left);
        }
    }
}

pub(super) struct Tenant {
    saver: Saver,
    host: Arc<dyn Host>,
    stopper: Stopper,
    tenure: Arc<Tenure>,
    inbox: mpsc::UnboundedReceiver<Message>,
    flights: BTreeMap<u64, Flight>,
    turn: Option<Turn>,
    turn_requests: VecDeque<Request>,
    /// How much of the history the host has been told.
    told: usize,
    /// Until the first calls have been made.
    is_recovering: bool,
    looked_at: Instant,
    /// Why the run is being handed back, if it is for an error.
    gave_up: Option<Error>,
}

impl Tenant {
    pub fn new(
        ledger: &Ledger,
        journal: Journal,
        plan: Arc<Plan>,
        token: u64,
        host: Arc<dyn Host>,
        stopper: Stopper,
    ) -> Self {
        let (sender, inbox) = mpsc::unbounded_channel();
        let State { start, nonce, opaque, .. } = &journal.state;
        let tenure = Arc::new(Tenure {
            start: start.clone(),
            nonce: *nonce,
            plan: plan.clone(),
            opaque: opaque.clone(),
            token,
            inbox: sender,
        });
        let (told, is_recovering) = (journal.state.history.len(), journal.state.was_interrupted);
        let saver = Saver::new(ledger.clone(), journal, plan, token);
        Self {
            saver,
            host,
            stopper,
            tenure,
            inbox,
            flights: BTreeMap::new(),
            turn: None,
            turn_requests: VecDeque::new(),
            told,
            is_recovering,
            looked_at: Instant::now(),
            gave_up: None,
        }
    }

    pub async fn run(mut self) -> Result<State> {
        self.host.observe(&self.tenure, News::Began);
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
        self.host.observe(&self.tenure, News::Ended(self.saver.state()));
        self.saver.ledger.announce(self.saver.state());
        self.gave_up.map_or(Ok(self.saver.into_state()), Err)
    }

    async fn work(&mut self) -> Result<()> {
        let changes = self.saver.ledger.signals.subscribe(Some(self.tenure.start.run_id.clone()));
        let mut was_signalled = false;
        loop {
            let must_leave = self.gave_up.is_some() || self.stopper.is_overdue();
            if must_leave || (self.stopper.is_stopping() && self.flights.is_empty()) {
                self.revoke(|_| true);
                self.end_turn(|_| true, false).await?;
                self.saver.push(Input::Release);
            }
            if self.turn.is_none() {
                if std::mem::take(&mut was_signalled) || self.looked_at.elapsed() >= self.look_interval() {
                    self.looked_at = Instant::now();
                    self.saver.look_for_news().await?;
                }
                self.saver.save().await?;
                if let Some(progress) = Some(self.saver.engine.take_progress()).filter(|moved| !moved.is_empty()) {
                    self.host.observe(&self.tenure, News::Progress(progress));
                }
                let history = &self.saver.state().history;
                if let Some(events) =
                    history.get(std::mem::replace(&mut self.told, history.len())..).filter(|new| !new.is_empty())
                {
                    self.host.observe(&self.tenure, News::Happened(events));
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
                if let Some(request) = self.turn_requests.pop_front() {
                    self.grant(request);
                    continue;
                }
            }
            if self.can_keep_lease() {
                self.saver.keep_lease().await;
            }

            let idle_until = self.saver.engine.next_timer().filter(|_| self.flights.is_empty());
            if idle_until.is_some_and(|time| self.saver.ledger.world.skip_to(time)) {
                continue;
            }
            let (is_stopping, wake_at) = (self.stopper.is_stopping(), self.next_wake());
            if is_stopping && self.flights.is_empty() {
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

    /// On SQLite the call that has the turn has the write lock too, so nobody can take the run meanwhile.
    fn can_keep_lease(&self) -> bool {
        self.turn.is_none() || self.saver.ledger.store.as_sql().is_none_or(|store| store.dialect() != Dialect::Sqlite)
    }

    fn grant(&mut self, Request { number, reply, granted }: Request) {
        let Some(Flight { call, .. }) = self.flights.get(&number) else { return };
        let offered = match reply.map(|reply| self.saver.offer(call, reply)) {
            Some(Offer::Refused(reply)) => {
                self.turn = None;
                return self.end_call(number, reply);
            }
            Some(Offer::Entry(offered)) => Some(*offered),
            None => None,
        };
        if granted.send(offered.as_ref().map(|(_, append)| append.clone())).is_ok() {
            self.turn = Some(Turn { number, offered });
        }
    }

    /// Returns whether the step of the call that had the turn was recorded.
    async fn end_turn(&mut self, which: impl Fn(u64) -> bool, committed: bool) -> Result<bool> {
        let Some(Turn { number, offered: Some((entry, append)) }) = self.turn.take_if(|turn| which(turn.number)) else {
            return Ok(false);
        };
        let has_landed = self.saver.settle(&entry, &append, committed).await?;
        if has_landed {
            self.end_call(number, Reply::Again);
        }
        Ok(has_landed)
    }

    fn look_interval(&self) -> Duration {
        let state = self.saver.state();
        if state.questions.any_open() || state.events.any_awaited() { LOOK_WHEN_ASKING } else { LOOK }
    }

    fn next_wake(&self) -> Instant {
        let now = self.saver.ledger.world.now();
        let until = |at: Millis| Instant::now() + Duration::from_millis((at - now).clamp(0, 60_000) as u64);
        let own_work =
            self.saver.engine.next_timer().map(until).into_iter().chain([self.looked_at + self.look_interval()]);
        let timeouts = self.flights.values().filter_map(|flight| flight.deadline);
        let lease = Some(self.saver.lease_due()).filter(|_| self.can_keep_lease());
        timeouts.chain(own_work.filter(|_| self.turn.is_none())).chain(lease).fold(Instant::now() + LOOK, Instant::min)
    }

    fn dispatch(&mut self, mut call: Call) {
        // Unique in the process, since one host may serve many runs.
        static NUMBERS: AtomicU64 = AtomicU64::new(0);
        let number = NUMBERS.fetch_add(1, Ordering::Relaxed);
        let revoked = watch::Sender::new(false);
        let ticket = Ticket {
            number,
            call: call.clone(),
            tenure: self.tenure.clone(),
            durable_seq: self.saver.journal.len - 1,
            is_repeat: self.is_recovering || call.failures_ever > 0 || !call.questions.is_empty(),
            revoked: revoked.subscribe(),
        };
        // A scope that is still shared when the step's writes arrive has to be copied.
        call.scope = Arc::default();
        let deadline = call.timeout.map(|timeout| Instant::now() + Duration::from_millis(timeout as u64));
        self.flights.insert(number, Flight { call, revoked, deadline, time_left: None });
        self.host.call(ticket);
    }

    async fn receive(&mut self, message: Message) -> Result<()> {
        match message {
            Message::Reply { number, reply } => {
                self.end_turn(|holder| holder == number, false).await?;
                self.end_call(number, reply);
            }
            Message::TakeTurn(request) => match self.turn.take_if(|turn| turn.number == request.number) {
                // On SQLite. Nothing can be written until this call commits, and nothing has to be.
                Some(Turn { offered: None, .. }) => self.grant(request),
                // Its number was taken, so the offer is void.
                Some(_) => {
                    self.saver.look_for_news().await?;
                    self.grant(request);
                }
                None => self.turn_requests.push_back(request),
            },
            Message::EndTurn { number, committed, settled } => {
                // The call may have stopped listening.
                let _ = settled.send(self.end_turn(|holder| holder == number, committed).await?);
            }
            Message::Note { number, record, saved } => {
                if self.flights.get(&number).is_some_and(|flight| !*flight.revoked.borrow()) {
                    self.saver.push(Input::Note { record, saved });
                }
            }
            Message::Used(record) => self.saver.push(Input::Record(record)),
            Message::Queued { number, is_queued } => {
                if let Some(flight) = self.flights.get_mut(&number) {
                    flight.set_queued(is_queued);
                }
            }
            Message::GiveUp(error) => self.gave_up = Some(error),
        }
        Ok(())
    }

    fn end_call(&mut self, number: u64, reply: Reply) {
        if let Some(Flight { call, .. }) = self.flights.remove(&number) {
            self.saver.push(Input::Reply(Box::new((call, reply))));
        }
    }

    /// Returns the numbers of the calls that it revoked.
    fn revoke(&self, which: impl Fn(&Flight) -> bool) -> Vec<u64> {
        let chosen = self.flights.iter().filter(|(_, flight)| which(flight));
        let revoke = |(number, flight): (&u64, &Flight)| {
            if !flight.revoked.send_replace(true) {
                self.host.revoke(*number);
            }
            *number
        };
        chosen.map(revoke).collect()
    }

    async fn time_out_calls(&mut self) -> Result<()> {
        let now = Instant::now();
        for number in self.revoke(|flight| flight.deadline.is_some_and(|deadline| deadline <= now)) {
            self.end_turn(|holder| holder == number, false).await?;
            self.end_call(number, Reply::TimedOut);
        }
        Ok(())
    }

    /// Stops the calls of a run that was cancelled, and returns whether any ended. One whose effect would need
    /// undoing is left to finish, so that it is recorded and undone.
    fn abort_forward_calls(&mut self) -> bool {
        let can_stop = |Flight { call, .. }: &Flight| match (
            &call.task,
            self.tenure.plan.nodes[call.node].spec.behaviour.policy(),
        ) {
            (Task::Undo { .. }, _) => false,
            (Task::Run | Task::Plan(_), Some(policy)) => !policy.undoable || policy.transactional,
            _ => true,
        };
        let stopped = self.revoke(can_stop);
        stopped.iter().for_each(|number| self.end_call(*number, Reply::Again));
        !stopped.is_empty()
    }
}
