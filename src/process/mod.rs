//! This process and others on its host: identity, death, and state that must not cross a fork.

#[cfg(target_os = "macos")]
mod macos;
#[cfg(not(target_os = "macos"))]
mod procfs;

use std::{
    marker::PhantomData,
    sync::{
        OnceLock,
        atomic::{AtomicPtr, Ordering},
    },
};

#[cfg(target_os = "macos")]
use macos as system;
#[cfg(not(target_os = "macos"))]
use procfs as system;

use crate::journal::Name;

/// A value that each process makes for itself on first use.
///
/// A forked child leaks the inherited one: its threads are gone, and closing its connections would close the parent's.
///
/// One thread may make the value and another drop it. The marker therefore has the bounds of `OnceLock`, which is
/// `Sync` only if `T` is both `Send` and `Sync`.
pub struct PerProcess<T>(AtomicPtr<(u32, T)>, PhantomData<OnceLock<T>>);

impl<T> PerProcess<T> {
    pub const fn new() -> Self {
        Self(AtomicPtr::new(std::ptr::null_mut()), PhantomData)
    }

    /// Returns this process's value, and makes it if there is none. No lock is taken, since a forked child could
    /// inherit it locked. If two threads make a value at once, one of the values is dropped.
    pub fn get(&self, make: impl FnOnce() -> T) -> &T {
        let (pid, seen) = (std::process::id(), self.0.load(Ordering::Acquire));
        // SAFETY: a published pointer comes from `Box::into_raw`, and is freed only when `self` is dropped.
        if let Some((_, value)) = unsafe { seen.as_ref() }.filter(|(owner, _)| *owner == pid) {
            return value;
        }
        let made = Box::into_raw(Box::new((pid, make())));
        let published = self.0.compare_exchange(seen, made, Ordering::AcqRel, Ordering::Acquire).map_or_else(
            |winner| {
                // SAFETY: `made` was never published.
                drop(unsafe { Box::from_raw(made) });
                winner
            },
            |_| made,
        );
        // SAFETY: the pointer is published, and so is freed only when `self` is dropped.
        unsafe { &(*published).1 }
    }
}

impl<T> Default for PerProcess<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> Drop for PerProcess<T> {
    fn drop(&mut self) {
        let value = *self.0.get_mut();
        // SAFETY: the pointer comes from `Box::into_raw`, and nothing borrows from `self` any more.
        unsafe {
            if value.as_ref().is_some_and(|(owner, _)| *owner == std::process::id()) {
                drop(Box::from_raw(value));
            }
        }
    }
}

/// This process's tokio runtime. Its threads never run the user's code.
pub fn runtime() -> &'static tokio::runtime::Runtime {
    static RUNTIME: PerProcess<std::sync::LazyLock<tokio::runtime::Runtime>> = PerProcess::new();
    RUNTIME.get(|| {
        std::sync::LazyLock::new(|| {
            let threads = std::thread::available_parallelism().map_or(2, |cores| cores.get().clamp(2, 4));
            let mut builder = tokio::runtime::Builder::new_multi_thread();
            builder.worker_threads(threads).thread_name("perdure").enable_all().build().expect("threads can be started")
        })
    })
}

/// What the system says about a process.
struct ProcessInfo {
    started: String,
    /// Whether it has ended and only waits to be reaped.
    has_ended: bool,
}

/// Returns a digest of this boot and these namespaces. Within them, a PID and a start time identify one process.
fn host() -> Option<String> {
    Some(format!("{:016x}", xxhash_rust::xxh3::xxh3_64(system::host()?.as_bytes())))
}

/// Returns this process's identity as `host:pid:start`. The host is empty where death cannot be proved, and owners are
/// then judged by their lease alone.
pub fn identity() -> Name {
    static IDENTITY: PerProcess<Name> = PerProcess::new();
    let identity = || {
        let pid = std::process::id().to_string();
        let (host, started) = host().zip(system::info_of(&pid).map(|info| info.started)).unwrap_or_default();
        format!("{host}:{pid}:{started}").into()
    };
    IDENTITY.get(identity).clone()
}

pub fn is_dead(process: &str) -> bool {
    let [host, pid, started] = process.split(':').collect::<Vec<_>>()[..] else { return false };
    if host.is_empty() || identity().split(':').next() != Some(host) {
        return false;
    }
    match system::info_of(pid) {
        Some(info) => info.started != started || info.has_ended,
        None => is_gone(pid),
    }
}

/// Asks the kernel whether the process is gone. A missing `ProcessInfo` is no proof, since the system may hide other
/// users' processes.
#[cfg(unix)]
fn is_gone(pid: &str) -> bool {
    // SAFETY: signal 0 only asks whether the process exists.
    pid.parse().is_ok_and(|pid: i32| pid > 0 && unsafe { libc::kill(pid, 0) } == -1)
        && std::io::Error::last_os_error().raw_os_error() == Some(libc::ESRCH)
}

#[cfg(not(unix))]
fn is_gone(_: &str) -> bool {
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_per_process_value_is_shared_only_if_it_is_send_and_sync() {
        // An inherent constant wins over a trait's, but exists only where its bound is met.
        struct Probe<T>(PhantomData<T>);
        trait NotSync {
            const IS_SYNC: bool = false;
        }
        impl<T> NotSync for Probe<T> {}
        impl<T: Sync> Probe<T> {
            const IS_SYNC: bool = true;
        }
        type SyncButNotSend = std::sync::MutexGuard<'static, u8>;
        type SendButNotSync = std::cell::Cell<u8>;
        let are_sync = [
            Probe::<PerProcess<u8>>::IS_SYNC,
            Probe::<PerProcess<SyncButNotSend>>::IS_SYNC,
            Probe::<PerProcess<SendButNotSync>>::IS_SYNC,
        ];
        assert_eq!(are_sync, [true, false, false]);
    }

    #[test]
    #[cfg(any(target_os = "linux", target_os = "macos"))]
    fn only_a_process_of_this_host_that_is_gone_is_dead() {
        let me = identity();
        let [host, pid, _] = me.split(':').collect::<Vec<_>>()[..] else { panic!("{me}") };
        assert!(!is_dead(&me));
        assert!(is_dead(&format!("{host}:{pid}:1")), "the PID was used again");
        assert!(!is_dead(&format!("elsewhere:{pid}:1")));
        assert!(!is_dead(&format!(":{pid}:1")));
    }
}
