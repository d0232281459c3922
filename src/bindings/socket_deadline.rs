//! A deadline for a call into the user's database driver, which may have no timeout of its own.

use std::{
    io,
    net::{Shutdown, TcpStream},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use pyo3::prelude::*;
use tokio::task::AbortHandle;

use crate::process::runtime;

/// Shuts a socket down after some seconds, unless it is cancelled first. The driver then sees a lost connection.
#[pyclass(frozen, module = "perdure._core")]
pub struct SocketDeadline {
    /// A copy of the descriptor, since the driver may close its own and the number may be used again.
    socket: Arc<Mutex<Option<TcpStream>>>,
    timer: AbortHandle,
}

#[pymethods]
impl SocketDeadline {
    #[new]
    fn new(descriptor: u32, seconds: f64) -> io::Result<Self> {
        let socket = Arc::new(Mutex::new(Some(duplicate(descriptor)?)));
        let watched = socket.clone();
        let timer = runtime().spawn(async move {
            tokio::time::sleep(Duration::from_secs_f64(seconds)).await;
            shut_down(&watched);
        });
        Ok(Self { socket, timer: timer.abort_handle() })
    }

    fn expire(&self) {
        shut_down(&self.socket);
    }

    /// Returns false if the deadline has passed already.
    fn cancel(&self) -> bool {
        self.timer.abort();
        self.socket.lock().take().is_some()
    }
}

fn shut_down(socket: &Mutex<Option<TcpStream>>) {
    // The other side may have closed it already.
    socket.lock().take().map(|socket| socket.shutdown(Shutdown::Both));
}

#[cfg(unix)]
fn duplicate(descriptor: u32) -> io::Result<TcpStream> {
    // SAFETY: the caller holds the driver's connection, which keeps the descriptor open during this call.
    unsafe { std::os::fd::BorrowedFd::borrow_raw(descriptor as i32) }.try_clone_to_owned().map(Into::into)
}

#[cfg(windows)]
fn duplicate(descriptor: u32) -> io::Result<TcpStream> {
    // SAFETY: the caller holds the driver's connection, which keeps the socket open during this call.
    unsafe { std::os::windows::io::BorrowedSocket::borrow_raw(descriptor.into()) }.try_clone_to_owned().map(Into::into)
}
