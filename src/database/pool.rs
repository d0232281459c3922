//! A small pool. Unlike sqlx's it never pings before a use, can be closed and used again, and takes back only a
//! connection whose last use ended cleanly, so a dropped future cannot leave a transaction open for the next user.

use std::{
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::Connection;

/// The range of intervals at which a server's idle connections are pinged. sqlx has no setting for TCP keepalives.
const SHORTEST_KEEPALIVE: Duration = Duration::from_secs(1);
const LONGEST_KEEPALIVE: Duration = Duration::from_secs(10);
/// A server's connection is closed when it has been idle for this many intervals.
const IDLE_LIMIT: u32 = 6;

pub struct Pool {
    size: u32,
    shared: Arc<Shared>,
    /// Ordinary callers queue here, so that only the first of them waits for a permit.
    queue: tokio::sync::Mutex<()>,
    /// Each caller that goes first holds a clone while it waits.
    urgent: Arc<()>,
    external_since: Mutex<Weak<Instant>>,
}

struct Shared {
    permits: Arc<Semaphore>,
    /// Each idle connection with the end of its last use, oldest first.
    idle: Mutex<Vec<(Connection, Instant)>>,
    keepalive: Duration,
    is_kept_alive: AtomicBool,
}

/// The right to use one connection of a pool.
pub struct Checkout {
    /// The connection, or `None` if the holder has to open one.
    pub connection: Option<Connection>,
    _permit: OwnedSemaphorePermit,
    _external_since: Option<Arc<Instant>>,
}

impl Pool {
    pub fn new(size: u32) -> Self {
        Self::with_keepalive(size, LONGEST_KEEPALIVE)
    }

    pub fn with_keepalive(size: u32, interval: Duration) -> Self {
        let shared = Arc::new(Shared {
            permits: Arc::new(Semaphore::new(size as usize)),
            idle: Mutex::default(),
            keepalive: interval.clamp(SHORTEST_KEEPALIVE, LONGEST_KEEPALIVE),
            is_kept_alive: AtomicBool::new(false),
        });
        Self { size, shared, queue: Default::default(), urgent: Arc::default(), external_since: Mutex::default() }
    }

    pub fn size(&self) -> usize {
        self.size as usize
    }

    /// Waits for a checkout. Callers are served in order of arrival.
    pub async fn check_out(&self) -> Checkout {
        let _first_in_queue = self.queue.lock().await;
        let mut permit = self.permit().await;
        if Arc::strong_count(&self.urgent) > 1 {
            drop(permit);
            permit = self.permit().await;
        }
        self.checkout_with(permit)
    }

    /// Waits for a checkout ahead of all the callers of `check_out`.
    pub async fn check_out_first(&self) -> Checkout {
        let _waiting = self.urgent.clone();
        self.checkout_with(self.permit().await)
    }

    async fn permit(&self) -> OwnedSemaphorePermit {
        self.shared.permits.clone().acquire_owned().await.expect("the semaphore is never closed")
    }

    fn checkout_with(&self, permit: OwnedSemaphorePermit) -> Checkout {
        Checkout { connection: self.take_idle(), _permit: permit, _external_since: None }
    }

    /// Waits for a checkout without a connection, for an external transaction that brings its own.
    pub async fn check_out_external(&self) -> Checkout {
        let mut checkout = self.check_out().await;
        self.keep(checkout.connection.take());
        *self.external_since.lock() = Arc::downgrade(checkout._external_since.insert(Arc::new(Instant::now())));
        checkout
    }

    /// Returns how long the latest external checkout has been held, or zero if it has ended.
    pub fn external_checkout_age(&self) -> Duration {
        self.external_since.lock().upgrade().map_or(Duration::ZERO, |since| since.elapsed())
    }

    pub fn take_idle(&self) -> Option<Connection> {
        self.shared.idle.lock().pop().map(|(connection, _)| connection)
    }

    pub fn give_back(&self, mut checkout: Checkout) {
        self.keep(checkout.connection.take());
    }

    fn keep(&self, connection: Option<Connection>) {
        let Some(connection) = connection else { return };
        let is_remote = connection.is_remote();
        self.shared.idle.lock().push((connection, Instant::now()));
        if is_remote && !self.shared.is_kept_alive.swap(true, SeqCst) {
            tokio::spawn(keep_alive(Arc::downgrade(&self.shared), self.shared.keepalive));
        }
    }

    /// Drops the idle connections. After one connection has broken, they probably have too.
    pub fn discard_idle(&self) {
        drop(std::mem::take(&mut *self.shared.idle.lock()));
    }

    /// Closes all the idle connections but the latest.
    pub async fn shrink(&self) {
        let latest = self.take_idle();
        let others = std::mem::take(&mut *self.shared.idle.lock());
        self.keep(latest);
        for (connection, _) in others {
            connection.close().await;
        }
    }

    /// Waits for the connections in use, then closes all of them.
    pub async fn close(&self) {
        let _all = self.shared.permits.acquire_many(self.size).await;
        self.close_idle().await;
    }

    pub async fn close_idle(&self) {
        while let Some(connection) = self.take_idle() {
            connection.close().await;
        }
    }
}

/// Checks the idle connections at each interval, for as long as their pool exists.
async fn keep_alive(pool: Weak<Shared>, interval: Duration) {
    loop {
        tokio::time::sleep(interval).await;
        let Some(pool) = pool.upgrade() else { return };
        futures_util::future::join_all(std::iter::from_fn(|| pool.check_oldest()).collect::<Vec<_>>()).await;
    }
}

impl Shared {
    /// Takes the connection that has been idle longest, unless it was used lately. The future closes it if it is past
    /// the idle limit, and otherwise puts it back once it has answered a ping.
    fn check_oldest(&self) -> Option<impl Future<Output = ()>> {
        let permit = self.permits.try_acquire().ok()?;
        let mut idle = self.idle.lock();
        idle.first().filter(|(_, used_at)| used_at.elapsed() >= self.keepalive)?;
        let (mut connection, used_at) = idle.remove(0);
        Some(async move {
            if used_at.elapsed() >= self.keepalive * IDLE_LIMIT {
                connection.close().await;
            } else if connection.answers_within(self.keepalive / 2).await {
                self.idle.lock().insert(0, (connection, used_at));
            }
            drop(permit);
        })
    }
}
