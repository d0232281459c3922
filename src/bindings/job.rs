//! One operation that runs in Rust while Python waits for it.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
    time::Duration,
};

use parking_lot::Mutex;
use pyo3::{IntoPyObjectExt, prelude::*};

use super::channel::{Channel, Message, PyChannel};
use crate::{
    caller_runs::CallerRunsFuture,
    error::{Error, Result, catch_panic},
    runner::Stopper,
};

/// A job's result. It becomes a Python object only on the thread that asks for it.
type DeferredResult = Box<dyn FnOnce(Python<'_>) -> PyResult<Py<PyAny>> + Send>;

#[pyclass(frozen, module = "perdure._core")]
pub struct Job {
    #[pyo3(get)]
    pub id: u64,
    pub channel: Arc<Channel>,
    pub stopper: Stopper,
    /// Whether the job's handler wants the lifecycle events of runs.
    pub listens: AtomicBool,
    work: Arc<CallerRunsFuture>,
    outcome: Arc<Mutex<Option<DeferredResult>>>,
}

impl Job {
    pub fn start<T, P>(&self, work: impl Future<Output = Result<T>> + Send + 'static, to_python: P)
    where
        T: Send + 'static,
        P: FnOnce(Python<'_>, T) -> PyResult<Py<PyAny>> + Send + 'static,
    {
        let (id, channel, outcome) = (self.id, self.channel.clone(), self.outcome.clone());
        // Each future that wraps an unboxed one has room for it twice, and is copied whole.
        let work = Box::pin(work);
        self.work.spawn(async move {
            let result = catch_panic(work).await;
            *outcome.lock() = Some(Box::new(|py| to_python(py, result?)));
            channel.post(id, Message::Finished);
        });
    }

    /// Wraps work that is safe to drop at any point, so that it is dropped when its caller stops waiting.
    pub fn abandonable<T, W: Future<Output = Result<T>>>(
        &self,
        work: W,
    ) -> impl Future<Output = Result<T>> + use<T, W> {
        let stopper = self.stopper.clone();
        async move {
            tokio::select! {
                outcome = work => outcome,
                () = stopper.stopping() => Err(Error::Unavailable("the call was interrupted".into())),
            }
        }
    }

    /// Starts work whose result pyo3 can convert without help.
    pub fn run<T: for<'py> IntoPyObject<'py> + Send + 'static>(
        &self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) {
        self.start(work, |py, value| value.into_py_any(py));
    }
}

#[pymethods]
impl Job {
    #[new]
    fn new(channel: &PyChannel) -> Self {
        static IDS: AtomicU64 = AtomicU64::new(1);
        Self {
            id: IDS.fetch_add(1, Ordering::Relaxed),
            channel: channel.0.clone(),
            stopper: Stopper::default(),
            listens: AtomicBool::new(false),
            work: Arc::default(),
            outcome: Arc::default(),
        }
    }

    fn listen(&self) {
        self.listens.store(true, Ordering::Relaxed);
    }

    fn is_finished(&self) -> bool {
        self.outcome.lock().is_some()
    }

    /// Returns the result, or raises its error. The result can be taken only once.
    fn result(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        let outcome = self.outcome.lock().replace(Box::new(|py| Ok(py.None())));
        outcome.ok_or_else(|| Error::Internal("a result was taken too early".into()))?(py)
    }

    fn stop(&self, grace: f64) {
        self.stopper.stop(Duration::from_secs_f64(grace));
        self.work.release();
    }

    /// Keeps the runtime from polling the job until `run_on_caller`. A job that is to be polled by its caller at all
    /// must be reserved before it starts.
    pub fn reserve_for_caller(&self) {
        self.work.reserve();
    }

    /// Takes the job as far as it goes without waiting, on this thread, and then hands it back to the runtime.
    pub fn run_on_caller(&self, py: Python<'_>) {
        py.detach(|| self.work.run_on_caller());
    }
}
