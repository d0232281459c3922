//! The system calls behind the hooks, as safe functions.

use std::ffi::{CStr, c_int};
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, IntoRawFd};

#[cfg(target_os = "linux")]
use libc::__errno_location as errno_location;
#[cfg(target_os = "macos")]
use libc::__error as errno_location;

/// The kinds of lock, as `flock` holds them. The constants of `libc` are wider on Linux than on macOS.
#[derive(Clone, Copy)]
#[repr(i16)]
pub enum Lock {
    None = libc::F_UNLCK as _,
    #[cfg(test)]
    Read = libc::F_RDLCK as _,
    Write = libc::F_WRLCK as _,
}

pub fn open(path: &CStr, flags: c_int, mode: c_int) -> io::Result<File> {
    // SAFETY: `path` is a C string.
    let descriptor = checked(unsafe { libc::open(path.as_ptr(), flags | libc::O_CLOEXEC, mode) })?;
    // SAFETY: it has just been opened, so nothing else owns it.
    Ok(unsafe { File::from_raw_fd(descriptor) })
}

/// Points closed standard streams at `/dev/null`, so that a stray `print` cannot land in a database.
///
/// SQLite would notice only after opening the file, and then close it.
pub fn fill_standard_streams() {
    while let Ok(null) = open(c"/dev/null", libc::O_RDWR, 0)
        && null.as_raw_fd() <= libc::STDERR_FILENO
    {
        let _ = null.into_raw_fd();
    }
}

pub fn may_open(path: &CStr, writable: bool) -> bool {
    let access = if writable { libc::R_OK | libc::W_OK } else { libc::R_OK };
    // SAFETY: `path` is a C string.
    unsafe { libc::faccessat(libc::AT_FDCWD, path.as_ptr(), access, libc::AT_EACCESS) == 0 }
}

/// Sets or clears a lock on the whole file, with `F_SETLK` or `F_OFD_SETLK`.
pub fn lock_whole(file: &File, command: c_int, kind: Lock) -> io::Result<()> {
    whole_file(file, command, kind).map(drop)
}

/// Returns whether any lock would block a writer, asking with `F_GETLK` or `F_OFD_GETLK`.
pub fn is_locked(file: &File, command: c_int) -> io::Result<bool> {
    Ok(whole_file(file, command, Lock::Write)?.l_type != Lock::None as i16)
}

fn whole_file(file: &File, command: c_int, kind: Lock) -> io::Result<libc::flock> {
    let mut lock = libc::flock { l_type: kind as _, l_whence: libc::SEEK_SET as _, l_start: 0, l_len: 0, l_pid: 0 };
    // SAFETY: every locking command takes a pointer to a `flock`.
    checked(unsafe { libc::fcntl(file.as_raw_fd(), command, &raw mut lock) })?;
    Ok(lock)
}

pub fn set_errno(error: &io::Error) {
    // SAFETY: the location is this thread's own, and always valid.
    unsafe { *errno_location() = error.raw_os_error().unwrap_or(libc::EIO) };
}

fn checked(result: c_int) -> io::Result<c_int> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}
