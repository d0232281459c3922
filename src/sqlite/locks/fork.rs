//! Hands a forked child a SQLite with no mutex held and no claim to its parent's locks.

use std::cell::Cell;
use std::ffi::c_int;
use std::io;
use std::sync::MutexGuard;
use std::sync::atomic::{AtomicU64, Ordering};

use libsqlite3_sys as ffi;

use super::files::{self, FileTable};

/// SQLite's global mutexes, outermost first as it nests them. Our table comes after them all.
/// The others belong to a connection or an inode, and a child never reaches an inherited one.
const GLOBAL_MUTEXES: [c_int; 7] = [
    ffi::SQLITE_MUTEX_STATIC_OPEN,
    ffi::SQLITE_MUTEX_STATIC_VFS1,
    ffi::SQLITE_MUTEX_STATIC_PRNG,
    ffi::SQLITE_MUTEX_STATIC_MAIN,
    ffi::SQLITE_MUTEX_STATIC_LRU,
    ffi::SQLITE_MUTEX_STATIC_PMEM,
    ffi::SQLITE_MUTEX_STATIC_MEM,
];

static GENERATION: AtomicU64 = AtomicU64::new(0);

thread_local! {
    static HELD_TABLE: Cell<Option<MutexGuard<'static, FileTable>>> = const { Cell::new(None) };
}

/// How many forks separate this process from the one that installed the protection.
pub fn generation() -> u64 {
    GENERATION.load(Ordering::Relaxed)
}

pub fn watch() -> Result<(), String> {
    // SAFETY: the handlers take no arguments and live as long as this library.
    match unsafe { libc::pthread_atfork(Some(before_fork), Some(release), Some(in_child)) } {
        0 => Ok(()),
        code => Err(format!("fork handlers could not be registered ({})", io::Error::from_raw_os_error(code))),
    }
}

extern "C" fn before_fork() {
    // Waits for an installation in progress, which the child could never finish.
    let _ = crate::sqlite::protection();
    for id in GLOBAL_MUTEXES {
        // SAFETY: static mutexes always exist, and SQLite never forks while it holds one.
        unsafe { ffi::sqlite3_mutex_enter(ffi::sqlite3_mutex_alloc(id)) };
    }
    HELD_TABLE.set(Some(files::table()));
}

extern "C" fn release() {
    drop(HELD_TABLE.take());
    for id in GLOBAL_MUTEXES.into_iter().rev() {
        // SAFETY: `before_fork` entered it on this thread.
        unsafe { ffi::sqlite3_mutex_leave(ffi::sqlite3_mutex_alloc(id)) };
    }
}

extern "C" fn in_child() {
    release();
    GENERATION.fetch_add(1, Ordering::Relaxed);
    files::table().reset_in_child();
}
