//! Owns the descriptors of every file that our SQLite has opened, and decides when closing them is harmless.
//!
//! Logs and journals are never locked, but they are treated alike: a name does not tell them from a database.

use std::collections::BTreeMap;
use std::ffi::{CStr, OsStr, c_int};
use std::fs::{self, File, Metadata};
use std::io;
use std::os::fd::{AsRawFd, IntoRawFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::sys::{self, Lock};

/// How many files that SQLite is done with are left alone. Older ones are closed once no one has them locked.
pub const IDLE_FILES_KEPT: usize = 32;

pub fn table() -> MutexGuard<'static, FileTable> {
    // This is not parking_lot's mutex, because unlocking that in a forked child can wait for threads that are gone.
    static TABLE: Mutex<FileTable> =
        Mutex::new(FileTable { files: BTreeMap::new(), in_use: BTreeMap::new(), closes: 0 });
    TABLE.lock().unwrap_or_else(PoisonError::into_inner)
}

pub struct FileTable {
    files: BTreeMap<Inode, OpenFile>,
    /// The descriptors that SQLite is using.
    in_use: BTreeMap<RawFd, Descriptor>,
    closes: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Inode {
    device: u64,
    number: u64,
}

struct Descriptor {
    file: File,
    inode: Inode,
    writable: bool,
}

#[derive(Default)]
struct OpenFile {
    /// The descriptor that holds all our locks. SQLite never gets it, since a memory mapping would keep it and its
    /// locks alive in a child.
    private: Option<Descriptor>,
    parked: Vec<Descriptor>,
    in_use: usize,
    last_close: u64,
}

impl FileTable {
    pub fn open(&mut self, path: &CStr, flags: c_int, mode: c_int) -> io::Result<RawFd> {
        let writable = flags & libc::O_ACCMODE != libc::O_RDONLY;
        sys::fill_standard_streams();
        if flags & libc::O_EXCL != 0 {
            // This is a temporary file, which no one else opens.
            return Ok(sys::open(path, flags, mode)?.into_raw_fd());
        }
        let descriptor = match self.unpark(path, writable) {
            Some(parked) => parked,
            None => {
                let file = sys::open(path, flags, mode)?;
                let metadata = file.metadata()?;
                if !metadata.is_file() {
                    return Ok(file.into_raw_fd());
                }
                Descriptor { file, inode: Inode::of(&metadata), writable }
            }
        };
        if let Err(error) = self.ensure_private(path, &descriptor) {
            self.park(descriptor);
            return Err(error);
        }
        let number = descriptor.file.as_raw_fd();
        self.file(descriptor.inode).in_use += 1;
        self.in_use.insert(number, descriptor);
        Ok(number)
    }

    /// Takes a descriptor back from SQLite. Returns false if the table does not own it.
    pub fn close(&mut self, number: RawFd) -> bool {
        let Some(descriptor) = self.in_use.remove(&number) else { return false };
        self.closes += 1;
        let closes = self.closes;
        let file = self.file(descriptor.inode);
        file.parked.push(descriptor);
        file.in_use -= 1;
        file.last_close = closes;
        if file.in_use == 0 {
            // SQLite counts on `close` to release its last lock on a `-shm` file.
            file.lock_whole(Lock::None);
            self.close_idle_files();
        }
        true
    }

    /// Returns the descriptor to lock through instead of `number`. It stays open while SQLite uses `number`.
    pub fn private_for(&self, number: RawFd) -> Option<RawFd> {
        let file = self.files.get(&self.in_use.get(&number)?.inode)?;
        Some(file.private.as_ref()?.file.as_raw_fd())
    }

    /// Lets go of the parent's locks. Closing is harmless just now, as a new child holds no POSIX lock.
    pub fn reset_in_child(&mut self) {
        self.files.clear();
        // Inherited connections still have these numbers, which must not come to mean other files.
        std::mem::take(&mut self.in_use).into_values().for_each(std::mem::forget);
    }

    fn file(&mut self, inode: Inode) -> &mut OpenFile {
        self.files.entry(inode).or_default()
    }

    fn park(&mut self, descriptor: Descriptor) {
        self.file(descriptor.inode).parked.push(descriptor);
    }

    fn unpark(&mut self, path: &CStr, writable: bool) -> Option<Descriptor> {
        let inode = Inode::of(&fs::symlink_metadata(OsStr::from_bytes(path.to_bytes())).ok()?);
        let parked = &mut self.files.get_mut(&inode)?.parked;
        // SQLite rejects the number of a standard stream, and would ask again for ever.
        let fits =
            |candidate: &Descriptor| candidate.writable == writable && candidate.file.as_raw_fd() > libc::STDERR_FILENO;
        let position = parked.iter().position(fits)?;
        sys::may_open(path, writable).then(|| parked.swap_remove(position))
    }

    /// Makes sure that the file has a private descriptor able to take every lock that `wanted` could.
    fn ensure_private(&mut self, path: &CStr, wanted: &Descriptor) -> io::Result<()> {
        let file = self.file(wanted.inode);
        match &file.private {
            Some(private) if private.writable || !wanted.writable => return Ok(()),
            // The file was made writable while we were reading it, and held locks cannot move.
            Some(_) if file.in_use > 0 => return Err(io::Error::from_raw_os_error(libc::EACCES)),
            _ => {}
        }
        // The descriptor is writable even for a reader, since a writer may join it.
        let (opened, writable) = match sys::open(path, libc::O_RDWR | libc::O_NOFOLLOW, 0) {
            Err(_) if !wanted.writable => (sys::open(path, libc::O_RDONLY | libc::O_NOFOLLOW, 0)?, false),
            outcome => (outcome?, true),
        };
        let private = Descriptor { inode: Inode::of(&opened.metadata()?), file: opened, writable };
        if private.inode != wanted.inode {
            // The path was replaced between the two opens.
            self.park(private);
            return Err(io::Error::from_raw_os_error(libc::ESTALE));
        }
        let outgrown = file.private.replace(private);
        file.parked.extend(outgrown);
        Ok(())
    }

    pub fn close_idle_files(&mut self) {
        self.files.retain(|_, file| file.in_use > 0 || !file.is_deleted());

        let idle = self.files.iter().filter(|(_, file)| file.in_use == 0);
        let mut idle: Vec<_> = idle.map(|(inode, file)| (file.last_close, *inode)).collect();
        idle.sort_unstable();
        for (_, inode) in idle.into_iter().rev().skip(IDLE_FILES_KEPT) {
            // While we hold this lock no one else has or can get one, so closing drops nothing. The private
            // descriptor goes last, and the kernel releases its lock only after clearing the POSIX ones.
            if self.file(inode).lock_whole(Lock::Write)
                && let Some(file) = self.files.remove(&inode)
            {
                drop(file.parked);
                drop(file.private);
            }
        }
    }
}

impl OpenFile {
    fn lock_whole(&self, kind: Lock) -> bool {
        self.private.as_ref().is_some_and(|private| sys::lock_whole(&private.file, libc::F_OFD_SETLK, kind).is_ok())
    }

    fn is_deleted(&self) -> bool {
        let descriptor = self.private.as_ref().or(self.parked.first());
        descriptor.is_none_or(|descriptor| descriptor.file.metadata().is_ok_and(|metadata| metadata.nlink() == 0))
    }
}

impl Inode {
    fn of(metadata: &Metadata) -> Self {
        Self { device: metadata.dev(), number: metadata.ino() }
    }
}
