//! A small pool. Unlike sqlx's it never pings, can be closed and used again, and takes back only a connection
//! whose last use ended cleanly, so a dropped future cannot leave a transaction open for the next user.

use std::{
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::Connection;

pub struct Pool {
    size: u32,
    permits: Arc<Semaphore>,
    idle: Mutex<Vec<Connection>>,
    external_since: Mutex<Weak<Instant>>,
}

/// The right to one connection.
pub struct Lease {
    /// The connection, or `None` if the holder has to open one.
    pub connection: Option<Connection>,
    _permit: OwnedSemaphorePermit,
    _external_since: Option<Arc<Instant>>,
}

impl Pool {
    pub fn new(size: u32) -> Self {
        Self {
            size,
            permits: Arc::new(Semaphore::new(size as usize)),
            idle: Mutex::default(),
            external_since: Mutex::default(),
        }
    }

    /// Waits for a lease. Callers are served in order of arrival.
    pub async fn lease(&self) -> Lease {
        let permit = self.permits.clone().acquire_owned().await.expect("the semaphore is never closed");
        Lease { connection: self.idle.lock().pop(), _permit: permit, _external_since: None }
    }

    /// Waits for a lease without a connection, for an external transaction that brings its own.
    pub async fn lease_external(&self) -> Lease {
        let mut lease = self.lease().await;
        self.idle.lock().extend(lease.connection.take());
        *self.external_since.lock() = Arc::downgrade(lease._external_since.insert(Arc::new(Instant::now())));
        lease
    }

    /// Returns how long the latest external lease has been held, or zero if it has ended.
    pub fn external_lease_age(&self) -> Duration {
        self.external_since.lock().upgrade().map_or(Duration::ZERO, |since| since.elapsed())
    }

    pub fn give_back(&self, mut lease: Lease) {
        self.idle.lock().extend(lease.connection.take());
    }

    /// Drops the idle connections. After one connection has broken, they probably have too.
    pub fn discard_idle(&self) {
        drop(std::mem::take(&mut *self.idle.lock()));
    }

    /// Waits for the connections in use, then closes all of them.
    pub async fn close(&self) {
        let _all = self.permits.acquire_many(self.size).await;
        let idle = std::mem::take(&mut *self.idle.lock());
        for connection in idle {
            connection.close().await;
        }
    }
}
