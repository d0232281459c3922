//! Wakes an event loop from Rust. This is the only place where one of Rust's threads enters Python.
//!
//! A thread that enters Python while the interpreter shuts down crashes the process. Each entry therefore passes a
//! barrier, which `atexit` closes.

use std::{
    pin::Pin,
    sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
};

use pyo3::prelude::*;
use pyo3_async_runtimes::{TaskLocals, generic};

use crate::process::{PerProcess, runtime};

#[derive(Default)]
struct ShutdownBarrier {
    closed: AtomicBool,
    inside: AtomicUsize,
}

fn barrier() -> &'static ShutdownBarrier {
    static BARRIER: PerProcess<ShutdownBarrier> = PerProcess::new();
    BARRIER.get(ShutdownBarrier::default)
}

struct ShutdownSafeRuntime;

impl generic::Runtime for ShutdownSafeRuntime {
    type JoinError = tokio::task::JoinError;
    type JoinHandle = tokio::task::JoinHandle<()>;

    fn spawn<F: Future<Output = ()> + Send + 'static>(future: F) -> Self::JoinHandle {
        runtime().spawn(future)
    }

    fn spawn_blocking<F: FnOnce() + Send + 'static>(enter_python: F) -> Self::JoinHandle {
        runtime().spawn_blocking(|| {
            let barrier = barrier();
            barrier.inside.fetch_add(1, SeqCst);
            if barrier.closed.load(SeqCst) {
                std::mem::forget(enter_python)
            } else {
                enter_python()
            }
            barrier.inside.fetch_sub(1, SeqCst);
        })
    }
}

/// The futures here never call back into Python, so they carry no task locals.
impl generic::ContextExt for ShutdownSafeRuntime {
    fn scope<F: Future<Output = R> + Send + 'static, R>(
        _: TaskLocals,
        future: F,
    ) -> Pin<Box<dyn Future<Output = R> + Send>> {
        Box::pin(future)
    }

    fn get_task_locals() -> Option<TaskLocals> {
        None
    }
}

pub fn future(py: Python<'_>, future: impl Future<Output = ()> + Send + 'static) -> PyResult<Option<Bound<'_, PyAny>>> {
    let future = async {
        future.await;
        Ok(())
    };
    (!barrier().closed.load(SeqCst))
        .then(|| generic::future_into_py::<ShutdownSafeRuntime, _, _>(py, future))
        .transpose()
}

/// Closes the barrier, and returns once no Rust thread is in Python. None will enter it again.
#[pyfunction]
pub fn close_shutdown_barrier(py: Python<'_>) {
    let barrier = barrier();
    barrier.closed.store(true, SeqCst);
    py.detach(|| {
        while barrier.inside.load(SeqCst) > 0 {
            std::thread::sleep(std::time::Duration::from_micros(100));
        }
    });
}
