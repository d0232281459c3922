//! A file descriptor through which Rust wakes an event loop, with no thread that has to take the GIL.

#[cfg(not(unix))]
pub use elsewhere::Descriptor;
#[cfg(unix)]
pub use unix::Descriptor;

#[cfg(unix)]
mod unix {
    use std::{
        io::{self, Read, Write},
        os::{fd::AsRawFd, unix::net::UnixStream},
    };

    pub struct Descriptor {
        reader: UnixStream,
        writer: UnixStream,
    }

    impl Descriptor {
        pub fn new() -> io::Result<Option<Self>> {
            let (reader, writer) = UnixStream::pair()?;
            reader.set_nonblocking(true)?;
            writer.set_nonblocking(true)?;
            Ok(Some(Self { reader, writer }))
        }

        pub fn number(&self) -> i32 {
            self.reader.as_raw_fd()
        }

        /// The write fails only if the socket is full, and then it is readable already.
        pub fn set_readable(&self) {
            drop((&self.writer).write(&[0]));
        }

        /// The read fails only if the socket is empty. Any bytes that are left cause one extra wake-up.
        pub fn clear(&self) {
            drop((&self.reader).read(&mut [0; 64]));
        }
    }
}

/// The default loop of Windows cannot watch a descriptor.
#[cfg(not(unix))]
mod elsewhere {
    pub enum Descriptor {}

    impl Descriptor {
        pub fn new() -> std::io::Result<Option<Self>> {
            Ok(None)
        }

        pub fn number(&self) -> i32 {
            match *self {}
        }

        pub fn set_readable(&self) {}

        pub fn clear(&self) {}
    }
}
