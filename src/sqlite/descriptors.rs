//! Finds out whether anything but our SQLite has a file open in this process.

use std::ffi::{c_char, c_int};
use std::fs::{self, File};
use std::mem::ManuallyDrop;
use std::os::fd::{FromRawFd, RawFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::system_calls::{self, Hook};

/// The flag that tells our descriptors from others. It does not change how a regular file is read, written or locked,
/// and no other SQLite sets it. Unlike a list of ours, it needs no mutex and is never out of date.
const MARK: c_int = libc::O_NONBLOCK;
/// How many descriptor numbers are tried where the system does not list the open ones.
const NUMBERS_TRIED: RawFd = 1 << 16;

/// Marks every descriptor that our SQLite opens from now on. It must run before any connection exists.
pub fn mark_ours() -> Result<(), String> {
    system_calls::replace(&[Hook(c"open", open as _)])
}

unsafe extern "C" fn open(path: *const c_char, flags: c_int, mode: c_int) -> c_int {
    // SAFETY: SQLite passes a C string.
    unsafe { libc::open(path, flags | MARK, mode) }
}

/// Returns whether an unmarked descriptor refers to the file, under any name. The file is not opened, since closing it
/// again would drop the process's locks.
pub fn is_open_elsewhere(path: &Path) -> bool {
    let Ok(wanted) = fs::metadata(path) else { return false };
    let is_the_file = |number| {
        // SAFETY: the descriptor is only asked for its metadata, which fails if it is closed, and it is never dropped.
        let file = ManuallyDrop::new(unsafe { File::from_raw_fd(number) });
        file.metadata().is_ok_and(|found| (found.dev(), found.ino()) == (wanted.dev(), wanted.ino()))
    };
    // SAFETY: this only reads flags. A failure is -1, which has every bit set.
    let is_unmarked = |number| unsafe { libc::fcntl(number, libc::F_GETFL) } & MARK == 0;
    // The file is checked twice, because another thread may close one of ours and reuse its number in between.
    let is_foreign = |number| is_the_file(number) && is_unmarked(number) && is_the_file(number);
    match listed() {
        Some(numbers) => numbers.into_iter().any(is_foreign),
        None => (0..NUMBERS_TRIED).any(is_foreign),
    }
}

/// Returns the open descriptors. Some systems list only the standard streams, or lack the folder.
fn listed() -> Option<Vec<RawFd>> {
    let entries = fs::read_dir("/dev/fd").ok()?;
    let numbers = entries.map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect::<Option<Vec<_>>>()?;
    // A complete list includes the descriptor through which it was read.
    numbers.iter().any(|&number| number > libc::STDERR_FILENO).then_some(numbers)
}
