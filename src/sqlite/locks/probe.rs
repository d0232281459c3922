//! Checks on a scratch database that the hooks have their effect, playing the other copy of SQLite.

use std::ffi::{CStr, CString, c_int};
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{env, io, ptr};

use libsqlite3_sys as ffi;

use super::sys::{self, Lock};

pub fn run() -> Result<(), String> {
    let (path, other_copy) = scratch_file()?;
    let outcome = check(&path, &other_copy);
    let _ = fs::remove_file(&path);
    super::files::table().close_idle_files();
    outcome.map_err(|error| format!("a test of file locking in {} failed ({error})", path.display()))
}

fn scratch_file() -> Result<(PathBuf, File), String> {
    let name = format!("perdure-probe-{}", getrandom::u64().map_err(|error| error.to_string())?);
    // A container may have a read-only root, and so no temporary folder.
    let paths = [env::temp_dir(), "/dev/shm".into(), ".".into()].map(|folder| folder.join(&name));
    let created = paths.into_iter().find_map(|path| File::create_new(&path).ok().map(|file| (path, file)));
    created.ok_or_else(|| "there is nowhere to test file locking (point TMPDIR at a writable folder)".into())
}

fn check(path: &Path, other_copy: &File) -> io::Result<()> {
    let is_locked = |query| sys::is_locked(other_copy, query);

    let ours = RawConnection::open(path, ffi::SQLITE_OPEN_READWRITE)?;
    ours.execute(c"PRAGMA journal_mode = MEMORY; BEGIN IMMEDIATE")?;
    drop(File::open(path)?);
    require(is_locked(libc::F_GETLK)?, "another copy of SQLite would miss or drop our locks")?;

    ours.execute(c"ROLLBACK")?;
    sys::lock_whole(other_copy, libc::F_SETLK, Lock::Write)?;
    require(ours.execute(c"BEGIN IMMEDIATE").is_err(), "we would ignore another copy's locks")?;

    drop(ours);
    require(is_locked(libc::F_OFD_GETLK)?, "we would drop another copy's locks")
}

fn require(holds: bool, otherwise: &str) -> io::Result<()> {
    if holds { Ok(()) } else { Err(io::Error::other(otherwise)) }
}

/// A connection that needs no runtime and no thread.
pub struct RawConnection(*mut ffi::sqlite3);

impl RawConnection {
    pub fn open(path: &Path, flags: c_int) -> io::Result<Self> {
        let path = CString::new(path.as_os_str().as_bytes())?;
        let mut connection = Self(ptr::null_mut());
        // SAFETY: the pointers are valid. A handle is returned even on failure, and `drop` closes it.
        succeeded(unsafe { ffi::sqlite3_open_v2(path.as_ptr(), &raw mut connection.0, flags, ptr::null()) })?;
        Ok(connection)
    }

    pub fn execute(&self, sql: &CStr) -> io::Result<()> {
        // SAFETY: the handle is open, and the callback and the message are optional.
        succeeded(unsafe { ffi::sqlite3_exec(self.0, sql.as_ptr(), None, ptr::null_mut(), ptr::null_mut()) })
    }
}

impl Drop for RawConnection {
    fn drop(&mut self) {
        // SAFETY: the handle is open or null, and is not used again.
        unsafe { ffi::sqlite3_close(self.0) };
    }
}

fn succeeded(code: c_int) -> io::Result<()> {
    if code == ffi::SQLITE_OK { Ok(()) } else { Err(io::Error::other(ffi::Error::new(code))) }
}
