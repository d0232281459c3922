//! The system calls behind the hooks, as safe functions.

use std::ffi::{CStr, c_int};
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, IntoRawFd};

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

/// Runs a locking `command` over the whole file, and returns the kind of lock that the kernel reports back.
pub fn lock_whole(file: &File, command: c_int, kind: c_int) -> io::Result<c_int> {
    let mut lock = libc::flock { l_type: kind as _, l_whence: libc::SEEK_SET as _, l_start: 0, l_len: 0, l_pid: 0 };
    // SAFETY: every locking command takes a pointer to a `flock`.
    checked(unsafe { libc::fcntl(file.as_raw_fd(), command, &raw mut lock) })?;
    Ok(lock.l_type.into())
}

pub fn set_errno(error: &io::Error) {
    // SAFETY: the location is this thread's own, and always valid.
    unsafe { *libc::__errno_location() = error.raw_os_error().unwrap_or(libc::EIO) };
}

fn checked(result: c_int) -> io::Result<c_int> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}
