//! The runner's interface to the host, which is the program that holds the agents' code.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use tokio::{
    sync::{mpsc, oneshot, watch},
    time::Instant,
};

use super::{
    commit_lock::{CommitLockRequest, Grant},
    meter::Meter,
};
use crate::{
    engine::{Call, CallKind, Plan, Progress, Reply},
    error::{Error, Result},
    journal::{HistoryEvent, Name, Nonce, PublishedEvent, Record, Start, State, Tokens},
    value::Blob,
};

#[async_trait]
pub trait Host: Send + Sync {
    /// Starts a call and returns at once. The host answers through the task.
    fn call(&self, task: Task);

    /// Tells the host that the call with this number is no longer wanted.
    fn revoke(&self, number: u64);

    fn observe(&self, _context: &Arc<ExecutionContext>, _event: LifecycleEvent) {}

    /// Reports how a worker's execution of a run ended. An error without a run means that the store could not be
    /// searched.
    fn report(&self, run_id: Option<Name>, outcome: Result<State>);

    /// Reports the first error of an outage during which a run's owner keeps trying its store.
    fn report_retry(&self, _run_id: &Name, _error: &Error) {}

    /// Returns the stored values that do not fit their classes as the code defines them.
    async fn schema_mismatches(
        &self,
        plan: &Plan,
        values: Vec<(Name, Blob)>,
        accepted: Vec<String>,
    ) -> Result<Vec<SchemaMismatch>>;
}

pub enum LifecycleEvent<'a> {
    Began,
    /// These events have been added to the history, and are durable.
    History(Vec<HistoryEvent>),
    Progress(Progress),
    Ended(&'a State),
}

#[derive(serde::Deserialize)]
pub struct SchemaMismatch {
    pub key: String,
    pub class: String,
    pub reason: String,
}

pub(super) enum HostMessage {
    Reply {
        number: u64,
        reply: Reply,
    },
    Note {
        number: u64,
        record: Record,
        saved: oneshot::Sender<()>,
    },
    Used(Record),
    Publish {
        number: u64,
        event: PublishedEvent,
    },
    MeterStarted {
        number: u64,
        meter: Arc<Meter>,
    },
    MeterStopped(Arc<Meter>),
    /// The call has begun or ceased to wait in a queue.
    Queued {
        number: u64,
        is_queued: bool,
        /// The owner may be busy, and read the message much later.
        at: Instant,
    },
    AcquireCommitLock(CommitLockRequest),
    /// Releases the commit lock. `settled` receives whether the step was recorded.
    ReleaseCommitLock {
        number: u64,
        committed: bool,
        tests_store: bool,
        settled: oneshot::Sender<bool>,
    },
    /// The host cannot go on with this run, through no fault of the step.
    GiveUp(Error),
}

/// What all the tasks of one execution of a run share.
pub struct ExecutionContext {
    pub start: Arc<Start>,
    pub nonce: Nonce,
    pub plan: Arc<Plan>,
    /// Classes whose stored values may read as `Opaque`.
    pub opaque: Vec<String>,
    pub token: u64,
    pub(super) inbox: mpsc::UnboundedSender<HostMessage>,
}

type OwnerResponse<T> = futures_util::future::BoxFuture<'static, Result<T>>;

/// A call in flight, and the way to answer it.
pub struct Task {
    pub number: u64,
    pub call: Call,
    pub context: Arc<ExecutionContext>,
    /// The number of an entry that was durable before the call began.
    pub durable_seq: u64,
    /// Whether the same code may have run for this step before.
    pub is_repeat: bool,
    pub(super) revoked: watch::Receiver<bool>,
}

impl Task {
    pub fn is_revoked(&self) -> bool {
        *self.revoked.borrow()
    }

    /// The step's name in today's code, with its indices.
    pub fn path(&self) -> Name {
        self.context.plan.nodes[self.call.node].name.indexed(&self.call.indices)
    }

    pub fn idempotency_key(&self) -> String {
        let pass = if let CallKind::Test { pass, after, .. } = &self.call.kind {
            format!("[{pass}]{}", after.as_deref().unwrap_or(""))
        } else {
            String::new()
        };
        let identity = [&self.context.nonce.0, self.call.step.as_bytes(), pass.as_bytes()].concat();
        format!("{:032x}", xxhash_rust::xxh3::xxh3_128(&identity))
    }

    pub(super) fn send(&self, message: HostMessage) {
        // A failed send can be ignored, since an owner that has gone has revoked its calls.
        drop(self.context.inbox.send(message));
    }

    pub fn reply(&self, reply: Reply) {
        self.send(HostMessage::Reply { number: self.number, reply });
    }

    /// Records a model's token usage. It is kept whatever becomes of the call, since the tokens are spent.
    pub fn used(&self, model: String, tokens: Tokens) {
        self.send(HostMessage::Used(Record::Used { step: self.call.subject(&self.context.plan), model, tokens }));
    }

    /// Has an event stored for the run's followers, soon and before the call's reply.
    pub fn publish(&self, kind: Name, path: Name, data: Blob) {
        let event = PublishedEvent { kind, path, attempt: self.call.attempt, is_repeat: self.is_repeat, data };
        self.send(HostMessage::Publish { number: self.number, event });
    }

    /// Counts a model call that is under way. `read` returns its tokens so far, by model.
    pub fn start_meter(&self, read: impl FnOnce() -> Vec<(String, Tokens)> + Send + 'static) -> Arc<Meter> {
        let meter = Arc::new(Meter::new(self.call.subject(&self.context.plan), read));
        self.send(HostMessage::MeterStarted { number: self.number, meter: meter.clone() });
        meter
    }

    pub fn stop_meter(&self, meter: Arc<Meter>) {
        self.send(HostMessage::MeterStopped(meter));
    }

    /// The time that a call spends waiting for its host or for a thread does not count against its timeout.
    pub fn set_queued(&self, is_queued: bool) {
        if self.call.timeout.is_some() {
            self.send(HostMessage::Queued { number: self.number, is_queued, at: Instant::now() });
        }
    }

    pub fn give_up(&self, error: Error) {
        self.send(HostMessage::GiveUp(error));
    }

    /// Records a checkpoint inside the call. The future ends once it is durable.
    pub fn note(&self, name: Name, value: Blob, is_failure: bool) -> OwnerResponse<()> {
        let (step, lane) = (self.call.step.clone(), self.call.lane.clone());
        let record = Record::Noted { step, lane, name, value, is_failure: is_failure.then_some(true) };
        self.request(|saved| HostMessage::Note { number: self.number, record, saved })
    }

    /// Waits for the run's commit lock. With a `reply`, the call has a transaction open, and is offered the append that
    /// records the reply. If that append's number is taken, it asks again with the entries from that number on, which
    /// it has read on its own connection.
    pub fn acquire_commit_lock(&self, reply: Option<Reply>, missed: Vec<Bytes>) -> OwnerResponse<Grant> {
        self.request(|granted| {
            HostMessage::AcquireCommitLock(CommitLockRequest { number: self.number, reply, missed, granted })
        })
    }

    /// Releases the commit lock, and returns whether the step is recorded, which ends the call. `committed` must be
    /// false unless the commit is known to have succeeded. With `tests_store`, it also waits until the store accepts a
    /// write.
    pub fn release_commit_lock(&self, committed: bool, tests_store: bool) -> OwnerResponse<bool> {
        self.request(|settled| HostMessage::ReleaseCommitLock { number: self.number, committed, tests_store, settled })
    }

    fn request<T: Send + 'static>(&self, message: impl FnOnce(oneshot::Sender<T>) -> HostMessage) -> OwnerResponse<T> {
        let (sender, response) = oneshot::channel();
        self.send(message(sender));
        let (revocation, error) = (self.revocation(), self.revoked_error());
        // A revoked call must not wait for its owner, which may be waiting for a lock that the call holds.
        Box::pin(async move {
            tokio::select! {
                biased;
                response = response => response.map_err(|_| error),
                () = revocation => Err(error),
            }
        })
    }

    /// Ends when the call is revoked, and never if the call ends by itself.
    pub fn revocation(&self) -> impl Future<Output = ()> + use<> {
        let mut revoked = self.revoked.clone();
        async move {
            if revoked.wait_for(|is_revoked| *is_revoked).await.is_err() {
                std::future::pending().await
            }
        }
    }

    pub fn revoked_error(&self) -> Error {
        Error::ContextRevoked(format!(
            "this call of {:?} has ended, timed out or been cancelled, so it can record nothing more; let it return",
            self.path()
        ))
    }
}
