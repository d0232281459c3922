//! A future that the runtime polls, except while the Python thread that waits for it has reserved it.
//!
//! A thread that has just finished an agent would otherwise wake a runtime thread to commit, and sleep until that
//! thread wakes it again. Those two wake-ups can cost as much as the commit.

use std::{
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    task::{Context, Poll, Wake, Waker},
};

use futures_util::{future::BoxFuture, task::AtomicWaker};
use parking_lot::Mutex;
use tokio::runtime::Handle;

use crate::process::runtime;

thread_local! {
    /// Whether this thread is polling a future whose result it would otherwise only wait for.
    static IS_CALLER_THREAD: std::cell::Cell<bool> = const { std::cell::Cell::new(false) };
}

/// Spawns a task like `tokio::spawn`, except that a caller's thread first runs it until it has to wait. The runtime
/// hears of it only when that wait is over.
pub fn spawn_eagerly(task: impl Future<Output = ()> + Send + 'static) {
    if !IS_CALLER_THREAD.get() {
        return drop(tokio::spawn(Box::pin(task)));
    }
    let future = Arc::<CallerRunsFuture>::default();
    future.reserve();
    future.spawn(task);
    future.poll();
    future.release();
}

#[derive(Default)]
pub struct CallerRunsFuture {
    future: Mutex<Option<BoxFuture<'static, ()>>>,
    has_ended: AtomicBool,
    is_woken: AtomicBool,
    is_reserved: AtomicBool,
    /// The runtime of the process that started the future. A forked child must not poll it on its own.
    runtime: OnceLock<Handle>,
    /// The runtime gets a task only once it has to poll the future, which for a run on SQLite may be never.
    has_task: AtomicBool,
    task: AtomicWaker,
}

impl Wake for CallerRunsFuture {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.is_woken.store(true, SeqCst);
        if !self.is_reserved.load(SeqCst) {
            self.wake_runtime();
        }
    }
}

impl CallerRunsFuture {
    pub fn spawn(self: &Arc<Self>, future: impl Future<Output = ()> + Send + 'static) {
        if !self.is_reserved.load(SeqCst) {
            return drop(runtime().spawn(future));
        }
        *self.future.lock() = Some(Box::pin(future));
        self.runtime.get_or_init(|| runtime().handle().clone());
        self.wake_by_ref();
    }

    fn wake_runtime(self: &Arc<Self>) {
        let is_needed = |_: &&Handle| !self.has_ended.load(SeqCst) && !self.has_task.swap(true, SeqCst);
        let Some(runtime) = self.runtime.get().filter(is_needed) else { return self.task.wake() };
        let this = self.clone();
        runtime.spawn(std::future::poll_fn(move |context| {
            this.task.register(context.waker());
            if !this.is_reserved.load(SeqCst) {
                this.poll();
            }
            if this.has_ended.load(SeqCst) { Poll::Ready(()) } else { Poll::Pending }
        }));
    }

    /// Reserves the future for the caller. Until it is released, waking the future does not wake the runtime.
    pub fn reserve(&self) {
        self.is_reserved.store(true, SeqCst);
    }

    /// Polls the future on this thread until it has to wait, and then releases it to the runtime.
    pub fn run_on_caller(self: &Arc<Self>) {
        let _in_runtime = runtime().enter();
        IS_CALLER_THREAD.set(true);
        self.poll();
        IS_CALLER_THREAD.set(false);
        self.release();
    }

    pub fn release(self: &Arc<Self>) {
        self.is_reserved.store(false, SeqCst);
        if self.is_woken.load(SeqCst) || self.has_ended.load(SeqCst) {
            self.wake_runtime();
        }
    }

    fn poll(self: &Arc<Self>) {
        // If another thread is polling, it checks `is_woken` again afterwards, so no wake-up is lost.
        let Some(mut slot) = self.future.try_lock() else { return };
        if let Some(future) = slot.as_mut().filter(|_| self.is_woken.swap(false, SeqCst))
            && future.as_mut().poll(&mut Context::from_waker(&Waker::from(self.clone()))).is_ready()
        {
            *slot = None;
            self.has_ended.store(true, SeqCst);
        }
        drop(slot);
        if self.is_woken.load(SeqCst) && !self.is_reserved.load(SeqCst) {
            self.wake_runtime();
        }
    }
}
