//! Plain POSIX locks stand in for the other copy here. `tests/test_sqlite_copies.py` uses real ones.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use libsqlite3_sys::{SQLITE_OPEN_CREATE, SQLITE_OPEN_READONLY, SQLITE_OPEN_READWRITE};

use super::files::IDLE_FILES_KEPT;
use super::probe::RawConnection;
use super::sys::{self, Lock};

fn writer(path: &Path) -> RawConnection {
    crate::sqlite::protection().unwrap();
    let connection = RawConnection::open(path, SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE).unwrap();
    connection.execute(c"PRAGMA busy_timeout = 10000; PRAGMA synchronous = OFF").unwrap();
    connection.execute(c"CREATE TABLE IF NOT EXISTS t (x)").unwrap();
    connection
}

fn wal_writer(path: &Path) -> RawConnection {
    let connection = writer(path);
    connection.execute(c"PRAGMA journal_mode = WAL; INSERT INTO t VALUES (1)").unwrap();
    connection
}

fn reader(path: &Path) -> RawConnection {
    let connection = RawConnection::open(path, SQLITE_OPEN_READONLY).unwrap();
    connection.execute(c"SELECT count(*) FROM t").unwrap();
    connection
}

/// Whether anyone has a lock on the file, this process included.
fn is_locked(file: &File) -> bool {
    sys::is_locked(file, libc::F_OFD_GETLK).unwrap()
}

#[cfg(target_os = "linux")]
fn path_of(descriptor: i32) -> Option<PathBuf> {
    fs::read_link(format!("/proc/self/fd/{descriptor}")).ok()
}

#[cfg(target_os = "macos")]
fn path_of(descriptor: i32) -> Option<PathBuf> {
    let mut path = [0_u8; libc::PATH_MAX as usize];
    // SAFETY: the command writes at most `PATH_MAX` bytes.
    (unsafe { libc::fcntl(descriptor, libc::F_GETPATH, path.as_mut_ptr()) } == 0).then_some(())?;
    Some(std::ffi::CStr::from_bytes_until_nul(&path).ok()?.to_str().ok()?.into())
}

fn descriptors_under(folder: &Path) -> usize {
    let folder = folder.canonicalize().unwrap();
    let numbers = fs::read_dir("/dev/fd").unwrap().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    numbers.filter_map(path_of).filter(|target| target.starts_with(&folder)).count()
}

#[test]
fn the_bundled_sqlite_is_the_one_that_was_reviewed() {
    // SAFETY: it only returns a constant.
    assert_eq!(unsafe { libsqlite3_sys::sqlite3_libversion_number() }, 3_054_001);
}

#[test]
fn the_fcntl_hook_passes_on_an_int_argument_and_errno() {
    crate::sqlite::protection().unwrap();
    let file = tempfile::tempfile().unwrap();
    let descriptor = std::os::fd::AsRawFd::as_raw_fd(&file);
    // SAFETY: the VFS is static, the pointer is cast as SQLite casts it, and these commands take an int.
    unsafe {
        let vfs = libsqlite3_sys::sqlite3_vfs_find(c"unix".as_ptr());
        let installed = (*vfs).xGetSystemCall.unwrap()(vfs, c"fcntl".as_ptr()).unwrap();
        let fcntl: unsafe extern "C" fn(i32, i32, ...) -> i32 = std::mem::transmute(installed);
        for flags in [0, libc::FD_CLOEXEC] {
            assert_eq!(fcntl(descriptor, libc::F_SETFD, flags), 0);
            assert_eq!(fcntl(descriptor, libc::F_GETFD, 0), flags);
        }
        assert_eq!(fcntl(-1, libc::F_GETFD, 0), -1);
    }
    assert_eq!(std::io::Error::last_os_error().raw_os_error(), Some(libc::EBADF));
}

#[test]
fn a_child_notices_that_its_database_was_moved_and_only_then() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a.db");
    let _parents = writer(&path);
    let status = wait_status_of_child(|| {
        // SQLite compares the inode numbers from `stat` and `fstat` before it creates a rollback journal.
        let connection = writer(&path);
        connection.execute(c"INSERT INTO t VALUES (1)").unwrap();
        fs::rename(&path, folder.path().join("b.db")).unwrap();
        File::create(&path).unwrap();
        assert!(connection.execute(c"INSERT INTO t VALUES (2)").is_err());
    });
    assert_eq!(status, 0);
}

#[test]
fn a_lock_taken_by_a_reader_is_upgraded_and_released_by_a_writer() {
    let folder = tempfile::tempdir().unwrap();
    let (original, path) = (folder.path().join("original.db"), folder.path().join("copy.db"));
    drop(writer(&original));
    // The file is a copy, so that its first opening is read-only.
    fs::copy(&original, &path).unwrap();
    let observer = File::open(&path).unwrap();

    let reader = reader(&path);
    reader.execute(c"BEGIN; SELECT * FROM t").unwrap();
    let writer = writer(&path);
    writer.execute(c"PRAGMA busy_timeout = 0; BEGIN; INSERT INTO t VALUES (1)").unwrap();
    assert!(writer.execute(c"COMMIT").is_err());
    drop(reader);
    assert!(is_locked(&observer));
    writer.execute(c"COMMIT").unwrap();
    assert!(!is_locked(&observer));
}

#[test]
fn the_last_close_unlocks_shared_memory() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a.db");
    let (writer, reader) = (wal_writer(&path), reader(&path));
    let shared_memory = File::open(folder.path().join("a.db-shm")).unwrap();
    drop(writer);
    assert!(is_locked(&shared_memory));
    drop(reader);
    assert!(!is_locked(&shared_memory));
}

#[test]
fn a_parked_descriptor_does_not_outlive_the_permission_to_write() {
    without_root(|| {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("a.db");
        drop(writer(&path));
        fs::set_permissions(&path, Permissions::from_mode(0o444)).unwrap();
        // Root may write regardless, and some containers have no other user.
        let permitted = File::options().write(true).open(&path).is_ok();
        assert_eq!(writer(&path).execute(c"INSERT INTO t VALUES (1)").is_ok(), permitted);
    });
}

#[test]
fn a_file_first_seen_read_only_can_be_written_once_that_is_allowed() {
    without_root(|| {
        let folder = tempfile::tempdir().unwrap();
        let (original, path) = (folder.path().join("original.db"), folder.path().join("copy.db"));
        drop(writer(&original));
        fs::copy(&original, &path).unwrap();
        fs::set_permissions(&path, Permissions::from_mode(0o444)).unwrap();
        drop(reader(&path));
        fs::set_permissions(&path, Permissions::from_mode(0o644)).unwrap();
        writer(&path).execute(c"INSERT INTO t VALUES (1)").unwrap();
    });
}

#[test]
fn reopening_reuses_descriptors() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a.db");
    for _ in 0..2000 {
        drop((wal_writer(&path), reader(&path)));
    }
    // The database, the log and the shared memory each have at most a private descriptor and one for each connection.
    assert!((1..=9).contains(&descriptors_under(folder.path())));
}

#[test]
fn deleted_databases_are_closed() {
    let folder = tempfile::tempdir().unwrap();
    for number in 0..2000 {
        let path = folder.path().join(format!("{number}.db"));
        drop(wal_writer(&path));
        fs::remove_file(path).unwrap();
    }
    assert!(descriptors_under(folder.path()) <= 2);
}

#[test]
fn old_databases_are_closed_unless_the_other_copy_has_them_locked() {
    let folder = tempfile::tempdir().unwrap();
    // The name of a database can look like that of a side file.
    let locked = folder.path().join("trade-journal");
    let ours = writer(&locked);
    let other_copy = File::open(&locked).unwrap();
    sys::lock_whole(&other_copy, libc::F_SETLK, Lock::Read).unwrap();
    drop(ours);

    for number in 0..10 * IDLE_FILES_KEPT {
        drop(wal_writer(&folder.path().join(format!("{number}.db"))));
    }
    assert!(descriptors_under(folder.path()) <= 2 * IDLE_FILES_KEPT + 3);
    assert!(is_locked(&other_copy));
}

#[test]
fn a_child_forked_while_other_threads_are_in_sqlite_can_use_it() {
    let folder = tempfile::tempdir().unwrap();
    let child_path = folder.path().join("child.db");
    drop(writer(&child_path));
    let stop = AtomicBool::new(false);

    let failure = std::thread::scope(|scope| {
        for name in ["a.db", "b.db"] {
            let (path, stop) = (folder.path().join(name), &stop);
            scope.spawn(move || {
                while !stop.load(Ordering::Relaxed) {
                    wal_writer(&path).execute(c"SELECT randomblob(100000)").unwrap();
                }
            });
        }
        let failure = (0..200).map(|_| wait_status_of_child(|| drop(wal_writer(&child_path)))).find(|&s| s != 0);
        stop.store(true, Ordering::Relaxed);
        failure
    });
    assert_eq!(failure, None);
}

#[test]
fn a_database_never_takes_the_place_of_a_closed_standard_stream() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a.db");
    drop(writer(&path));
    let status = wait_status_of_child(|| {
        for stream in 0..3 {
            // SAFETY: this child has no other use for them.
            unsafe { libc::close(stream) };
        }
        let _open = wal_writer(&path);
        for stream in 0..3 {
            assert_eq!(path_of(stream).unwrap(), Path::new("/dev/null"));
        }
    });
    assert_eq!(status, 0);
}

/// Runs a test of file permissions, which do not apply to root, in a child that gives up root if it can.
fn without_root(test: fn()) {
    const NOBODY: libc::uid_t = 65_534;
    crate::sqlite::protection().unwrap();
    // The user may be unable to reach a temporary folder that belongs to root.
    let is_open_to_all = std::env::temp_dir().metadata().unwrap().permissions().mode() & 0o003 == 0o003;
    let status = wait_status_of_child(|| {
        if is_open_to_all {
            // SAFETY: it changes only this child's user, and fails without effect unless that is root.
            unsafe { libc::setuid(NOBODY) };
        }
        test();
    });
    assert_eq!(status, 0);
}

fn wait_status_of_child(work: impl FnOnce() + std::panic::UnwindSafe) -> i32 {
    let mut status = -1;
    // SAFETY: the child only does the work and exits. The alarm ends it if it deadlocks.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::alarm(20);
            libc::_exit(std::panic::catch_unwind(work).is_err().into());
        }
        libc::waitpid(child, &raw mut status, 0);
    }
    status
}
