//! A connection that receives PostgreSQL's notifications on one channel.

use std::time::Duration;

use sqlx::{
    Connection as _, PgPool,
    postgres::{PgListener, PgPoolOptions},
};
use tokio::time::timeout;

use super::{Address, open::choose_host};

const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);
const APPLICATION_NAME: &str = "perdure listener";
/// Returns a row if the session was started for this client. sqlx sends these settings with its start-up message. A
/// pooler starts its sessions without them, and applies each client's with `SET`, which gives them another source.
const IS_OWN_SESSION: &str = "SELECT 1 FROM pg_catalog.pg_settings WHERE source = 'client' \
    AND name IN ('application_name', 'client_encoding', 'DateStyle', 'TimeZone') HAVING count(*) = 4";

pub struct Notifications {
    /// sqlx's listener takes its connection only from a pool of sqlx's.
    pool: PgPool,
    listener: Option<PgListener>,
}

impl Notifications {
    /// Connects and listens. It returns `None` for another database, and behind a pooler, where `LISTEN` would stay on
    /// a shared session and its notifications would go to other clients.
    pub async fn open(address: &Address, channel: &str) -> sqlx::Result<Option<Self>> {
        let Address::Postgres(postgres) = address else { return Ok(None) };
        // That pool cannot choose a host or negotiate TLS, so a first connection finds the options that work.
        let (first, mut options) = Box::pin(choose_host(address, postgres)).await?;
        drop(timeout(CLOSE_TIMEOUT, first.close()).await);
        if options.get_application_name().is_none() {
            options = options.application_name(APPLICATION_NAME);
        }
        let pool = PgPoolOptions::new().max_connections(1).max_lifetime(None).idle_timeout(None);
        let mut opened = Self { pool: pool.connect_lazy_with(options), listener: None };
        let is_listening = timeout(postgres.timeout, opened.listen(channel)).await;
        if is_listening.unwrap_or(Err(sqlx::Error::PoolTimedOut))? {
            return Ok(Some(opened));
        }
        opened.close().await;
        Ok(None)
    }

    async fn listen(&mut self, channel: &str) -> sqlx::Result<bool> {
        let listener = self.listener.insert(PgListener::connect_with(&self.pool).await?);
        listener.eager_reconnect(false);
        if sqlx::raw_sql(IS_OWN_SESSION).fetch_all(&mut *listener).await?.is_empty() {
            return Ok(false);
        }
        listener.listen(channel).await.map(|()| true)
    }

    /// Waits for the next payload, and returns `None` once the connection is lost. The wait can be dropped safely.
    pub async fn next(&mut self) -> Option<String> {
        Some(self.listener.as_mut()?.try_recv().await.ok()??.payload().into())
    }

    pub async fn answers_within(&mut self, limit: Duration) -> bool {
        let Some(listener) = &mut self.listener else { return false };
        matches!(timeout(limit, sqlx::raw_sql("SELECT 1").execute(listener)).await, Ok(Ok(_)))
    }

    /// Says goodbye to a server that still answers.
    pub async fn close(mut self) {
        // A listener that has lost its connection would open another for the ping, unless its pool is closed.
        let pool = self.pool.clone();
        let closed = pool.close();
        if self.answers_within(CLOSE_TIMEOUT).await {
            self.listener = None;
            drop(timeout(CLOSE_TIMEOUT, closed).await);
        }
    }
}

impl Drop for Notifications {
    /// A dropped listener spawns a task that sends `UNLISTEN`, and that would keep a silent connection open for ever.
    /// On a runtime that never runs it, the task is dropped, and the socket with it.
    fn drop(&mut self) {
        let Some(listener) = self.listener.take() else { return };
        let Ok(runtime) = tokio::runtime::Builder::new_current_thread().build() else { return };
        let entered = runtime.enter();
        drop(listener);
        drop(entered);
        runtime.shutdown_background();
    }
}
