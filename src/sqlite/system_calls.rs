//! Replaces the system calls that the bundled SQLite makes.

use std::ffi::CStr;

use libsqlite3_sys::{SQLITE_OK, sqlite3_syscall_ptr, sqlite3_vfs_find};

/// A name in SQLite's `aSyscall` table, and a function with the signature that it has there.
pub struct Hook(pub &'static CStr, pub *const ());

pub fn replace(hooks: &[Hook]) -> Result<(), String> {
    hooks.iter().try_for_each(set)
}

#[cfg(ofd_locks)]
pub fn restore(hooks: &[Hook]) -> Result<(), String> {
    hooks.iter().try_for_each(|Hook(name, _)| set(&Hook(name, std::ptr::null())))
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
