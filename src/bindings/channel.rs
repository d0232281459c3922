//! A queue of messages from Rust's threads to one Python thread or event loop.

use std::{
    sync::{
        Arc, Condvar, Mutex, MutexGuard, OnceLock, PoisonError,
        atomic::{AtomicU64, AtomicUsize, Ordering},
    },
    time::Duration,
};

use pyo3::{IntoPyObjectExt, intern, prelude::*, types::PyString};
use tokio::sync::Notify;

use super::{descriptor::Descriptor, wakeup};

/// A message holds no Python object, so Rust's threads can drop one at any time.
pub enum Message {
    /// The job has its result.
    Finished,
    /// The reader is only to stop waiting. No job has finished.
    Wake,
    /// The task with this number is no longer wanted.
    Revoke(u64),
    /// A piece of a model's reply.
    Token(String),
    Payload(Box<dyn Payload>),
}

/// A message's kind, which names the handler's method that takes it, and the argument for that method.
pub type Converted<'py> = (&'py Bound<'py, PyString>, Py<PyAny>);

/// The content of a message that converts itself, so that the channel need not know the bindings that post to it.
pub trait Payload: Send {
    /// Runs on the reader's thread.
    fn into_python(self: Box<Self>, py: Python<'_>) -> PyResult<Converted<'_>>;
}

/// The channel uses the standard library's locks. parking_lot queues waiting threads in a global table, where a forked
/// child would inherit links to threads that it does not have.
#[derive(Default)]
pub struct Channel {
    id: u64,
    messages: Mutex<Vec<(u64, Message)>>,
    arrived: Condvar,
    /// How many threads are waiting for `arrived`. A notification is a system call even if there are none.
    sleepers: AtomicUsize,
    arrived_async: Notify,
    descriptor: OnceLock<Descriptor>,
    /// The parent gets a message with this channel's id whenever this one stops being empty. Many greenlets can so
    /// share one descriptor.
    parent: Option<Arc<Channel>>,
}

impl Channel {
    fn messages(&self) -> MutexGuard<'_, Vec<(u64, Message)>> {
        self.messages.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Queues a message for a job. Only the first message of a batch wakes the reader.
    pub fn post(&self, job: u64, message: Message) {
        let mut messages = self.messages();
        messages.push((job, message));
        if messages.len() > 1 {
            return;
        }
        drop(messages);
        if let Some(parent) = &self.parent {
            parent.post(self.id, Message::Wake);
        } else if let Some(descriptor) = self.descriptor.get() {
            descriptor.set_readable();
        } else {
            if self.sleepers.load(Ordering::SeqCst) > 0 {
                self.arrived.notify_one();
            }
            self.arrived_async.notify_one();
        }
    }
}

type Delivery<'py> = (u64, Bound<'py, PyString>, Py<PyAny>);

impl Message {
    pub fn with(payload: impl Payload + 'static) -> Self {
        Message::Payload(Box::new(payload))
    }

    fn into_python(self, py: Python<'_>) -> PyResult<Converted<'_>> {
        Ok(match self {
            Message::Finished | Message::Wake => (intern!(py, "finished"), py.None()),
            Message::Revoke(number) => (intern!(py, "on_revoke"), number.into_py_any(py)?),
            Message::Token(text) => (intern!(py, "on_token"), text.into_py_any(py)?),
            Message::Payload(payload) => payload.into_python(py)?,
        })
    }
}

#[pyclass(frozen, name = "Channel", module = "perdure._core")]
pub struct PyChannel(pub Arc<Channel>);

#[pymethods]
impl PyChannel {
    #[new]
    #[pyo3(signature = (parent=None))]
    fn new(parent: Option<&PyChannel>) -> Self {
        static IDS: AtomicU64 = AtomicU64::new(1);
        let (id, parent) = (IDS.fetch_add(1, Ordering::Relaxed), parent.map(|parent| parent.0.clone()));
        Self(Arc::new(Channel { id, parent, ..Channel::default() }))
    }

    #[getter]
    fn id(&self) -> u64 {
        self.0.id
    }

    /// Takes all waiting messages as `(job, kind, content)`. If there are none, it waits up to `timeout` seconds for
    /// one.
    ///
    /// A message that cannot be converted arrives as the kind `error`, so that the rest of the batch is not lost.
    fn take<'py>(&self, py: Python<'py>, timeout: f64) -> PyResult<Vec<Delivery<'py>>> {
        if timeout > 0.0 && self.0.messages().is_empty() {
            py.detach(|| {
                let timeout = Duration::from_secs_f64(timeout);
                self.0.sleepers.fetch_add(1, Ordering::SeqCst);
                drop(self.0.arrived.wait_timeout_while(self.0.messages(), timeout, |messages| messages.is_empty()));
                self.0.sleepers.fetch_sub(1, Ordering::SeqCst);
            });
        }
        // Signals are checked first, so that Ctrl-C loses neither a message nor its wake-up.
        py.check_signals()?;
        if let Some(descriptor) = self.0.descriptor.get() {
            descriptor.clear();
        }
        let messages = std::mem::take(&mut *self.0.messages());
        let deliver = |(job, message): (u64, Message)| match message.into_python(py) {
            Ok((kind, content)) => (job, kind.clone(), content),
            Err(error) => (job, intern!(py, "error").clone(), error.into_value(py).into_any()),
        };
        Ok(messages.into_iter().map(deliver).collect())
    }

    /// A descriptor that is readable while there are messages, or `None` where the platform has none.
    ///
    /// Call it before the first job. From then on only the descriptor announces messages.
    fn descriptor(&self) -> PyResult<Option<i32>> {
        Ok(Descriptor::new()?.map(|made| self.0.descriptor.get_or_init(|| made).number()))
    }

    /// A future of the running loop that ends when there are messages, or `None` once the interpreter is exiting.
    fn ready<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        let channel = self.0.clone();
        wakeup::future(py, async move {
            while channel.messages().is_empty() {
                channel.arrived_async.notified().await;
            }
            // This wait may have been cancelled after it took the notification meant for the next wait, so it passes
            // one on.
            channel.arrived_async.notify_one();
        })
    }

    /// Ends the reader's wait, from any thread.
    fn wake(&self) {
        self.0.post(0, Message::Wake);
    }
}
