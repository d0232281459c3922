//! The functions that SQLite calls in place of the system's.

use std::ffi::{CStr, c_char, c_int, c_void};

use super::{files, fork, sys};
use crate::sqlite::system_calls::Hook;

/// An odd number with well-mixed bits, so that each generation gets a different mask.
const MASK_MULTIPLIER: u64 = 0x9e37_79b9_7f4a_7c15;

unsafe extern "C" {
    /// This is defined in `variadic.c`.
    fn perdure_variadic_fcntl(
        fixed: unsafe extern "C" fn(c_int, c_int, *mut c_void) -> c_int,
    ) -> unsafe extern "C" fn(c_int, c_int, ...) -> c_int;
}

pub fn for_locks() -> [Hook; 3] {
    // SAFETY: it only stores the pointer, and no connection exists yet that could be calling through it.
    let variadic_fcntl = unsafe { perdure_variadic_fcntl(fcntl) };
    [Hook(c"open", open as _), Hook(c"close", close as _), Hook(c"fcntl", variadic_fcntl as _)]
}

pub fn for_forks() -> [Hook; 2] {
    [Hook(c"stat", stat as _), Hook(c"fstat", fstat as _)]
}

unsafe extern "C" fn open(path: *const c_char, flags: c_int, mode: c_int) -> c_int {
    // SAFETY: SQLite passes a C string.
    let path = unsafe { CStr::from_ptr(path) };
    // Unlocking the table may change errno, so errno is set afterwards.
    let outcome = files::table().open(path, flags, mode);
    outcome.inspect_err(sys::set_errno).unwrap_or(-1)
}

unsafe extern "C" fn close(descriptor: c_int) -> c_int {
    if files::table().close(descriptor) {
        return 0;
    }
    // SAFETY: the table does not own it, so SQLite does.
    unsafe { libc::close(descriptor) }
}

/// Turns POSIX locks into OFD locks. Any other command, such as `F_FULLFSYNC`, is passed on with its argument.
unsafe extern "C" fn fcntl(descriptor: c_int, command: c_int, argument: *mut c_void) -> c_int {
    let translated = match command {
        libc::F_GETLK => Some(libc::F_OFD_GETLK),
        libc::F_SETLK => Some(libc::F_OFD_SETLK),
        libc::F_SETLKW => Some(libc::F_OFD_SETLKW),
        _ => None,
    };
    match translated.and_then(|command| Some((files::table().private_for(descriptor)?, command))) {
        // SAFETY: a locking command's argument is a `flock`. SQLite leaves `l_pid` unset, and OFD locks need zero.
        Some((private, command)) => unsafe {
            (*argument.cast::<libc::flock>()).l_pid = 0;
            libc::fcntl(private, command, argument)
        },
        // SAFETY: this is the call that SQLite meant to make.
        None => unsafe { libc::fcntl(descriptor, command, argument) },
    }
}

unsafe extern "C" fn stat(path: *const c_char, status: *mut libc::stat) -> c_int {
    // SAFETY: SQLite passes a C string and room for a `stat`.
    unsafe { tag_with_generation(libc::stat(path, status), status) }
}

unsafe extern "C" fn fstat(descriptor: c_int, status: *mut libc::stat) -> c_int {
    // SAFETY: SQLite passes room for a `stat`.
    unsafe { tag_with_generation(libc::fstat(descriptor, status), status) }
}

/// Makes inode numbers differ in each forked child. SQLite remembers its locks by device and inode, and a child must
/// not find those records, since it does not hold the locks. SQLite only ever compares the numbers with each other.
///
/// A device number has no spare bits on macOS. Nor has an inode number on every file system, so the mask covers all 64
/// bits, and one file's masked number matches another's earlier number only by a 64-bit coincidence.
unsafe fn tag_with_generation(result: c_int, status: *mut libc::stat) -> c_int {
    if result == 0 {
        // SAFETY: the call has filled it in.
        unsafe { (*status).st_ino ^= fork::generation().wrapping_mul(MASK_MULTIPLIER) };
    }
    result
}
