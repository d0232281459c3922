//! Makes the bundled SQLite lock files as if it were a process of its own.
//!
//! SQLite uses POSIX locks, which belong to the process: a second copy of SQLite in it does not see them, and
//! closing any descriptor of a file drops the locks of both. Each copy then takes itself for the last user and
//! deletes the write-ahead log under the other. We replace a few of our copy's system calls so that:
//!
//! 1. Its locks are open-file-description (OFD) locks. They conflict with POSIX locks even within one process,
//!    and no one else's `close` drops them ([`hooks`]).
//! 2. All locks on a file go through one private descriptor, because SQLite takes a lock through one connection
//!    and releases it through another ([`files`]).
//! 3. Its descriptors are parked and reused instead of closed, which would drop the other copy's locks ([`files`]).
//! 4. A forked child neither shares our locks nor believes that it holds them ([`fork`]).
//!
//! This rests on SQLite's `os_unix.c`. Read that again before changing the pinned `libsqlite3-sys`.
//!
//! On macOS SQLite picks a locking method for each file system. Writable local disks get POSIX locks, as on Linux. The
//! calls that it makes there without its table of system calls (`statfs`, `fsync`, `fsctl`) open and close nothing.

mod files;
mod fork;
mod hooks;
mod probe;
mod sys;
#[cfg(test)]
mod tests;

use super::system_calls::{replace, restore};

/// Installs the hooks and checks their effect. It must run once, before SQLite opens any file.
pub fn install() -> Result<(), String> {
    fork::watch()?;
    replace(&hooks::for_forks())?;
    let outcome = replace(&hooks::for_locks()).and_then(|()| probe::run());
    if outcome.is_err() {
        // SQLite's own locking still serves a file that is not shared.
        restore(&hooks::for_locks())?;
    }
    outcome
}
