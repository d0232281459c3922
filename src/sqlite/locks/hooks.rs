//! The functions that SQLite calls in place of the system's, and their installation.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr;

use libsqlite3_sys::{SQLITE_OK, sqlite3_syscall_ptr, sqlite3_vfs_find};

use super::{files, fork, sys};

/// A name in SQLite's `aSyscall` table, and a function with the signature that it has there.
pub struct Hook(&'static CStr, *const ());

pub fn for_locks() -> [Hook; 3] {
    [Hook(c"open", open as _), Hook(c"close", close as _), Hook(c"fcntl", fcntl as _)]
}

pub fn for_forks() -> [Hook; 2] {
    [Hook(c"stat", stat as _), Hook(c"fstat", fstat as _)]
}

pub fn replace(hooks: &[Hook]) -> Result<(), String> {
    hooks.iter().try_for_each(set)
}

pub fn restore(hooks: &[Hook]) -> Result<(), String> {
    hooks.iter().try_for_each(|Hook(name, _)| set(&Hook(name, ptr::null())))
}

fn set(&Hook(name, function): &Hook) -> Result<(), String> {
    // SAFETY: the VFS is static. SQLite casts the pointer back to the call's own signature, and takes null for its
    // default. No connection exists yet, so nothing reads the table meanwhile.
    let code = unsafe {
        let vfs = sqlite3_vfs_find(c"unix".as_ptr());
        let set_system_call = vfs.as_ref().and_then(|vfs| vfs.xSetSystemCall);
        let set_system_call = set_system_call.ok_or("this build of SQLite does not let system calls be replaced")?;
        set_system_call(vfs, name.as_ptr(), std::mem::transmute::<*const (), sqlite3_syscall_ptr>(function))
    };
    if code == SQLITE_OK { Ok(()) } else { Err(format!("SQLite would not replace its {name:?} call (code {code})")) }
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

/// SQLite calls this as a variadic function. On 64-bit Linux that passes a pointer just as a fixed argument.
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

/// Makes device numbers differ in each forked child. SQLite remembers its locks by device and inode, and a child must
/// not find those records, since it does not hold the locks.
unsafe fn tag_with_generation(result: c_int, status: *mut libc::stat) -> c_int {
    if result == 0 {
        // SAFETY: the call has filled it in. The kernel's device numbers use only the low 32 bits.
        unsafe { (*status).st_dev ^= fork::generation() << 32 };
    }
    result
}
