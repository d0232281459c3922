//! One process's connections to a store, and the tables' creation on first use.

use std::{
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::{StreamExt, stream::FuturesUnordered};
use tokio::sync::OnceCell;

use super::{
    appends::Templates,
    listener::Listener,
    requests::{Request, Requests},
    schema::{self, BY_HAND, Tables, Usable},
};
use crate::{
    database::{Address, BUSY_TIMEOUT, Checkout, Column, Connection, Dialect, Output, Pool, Statement},
    error::{Error, Result},
    store::deadline::Deadline,
};

/// Renewals need one connection, and more only while earlier ones go unanswered.
const RENEWING_CONNECTIONS: u32 = 4;

#[derive(Clone)]
pub struct Settings {
    pub pool_size: u32,
    pub create_tables: bool,
    /// The lease in milliseconds, which all deadlines follow. It can change while the store is in use.
    pub lease: Arc<AtomicI64>,
}

pub struct Session {
    pub address: Address,
    pub tables: Tables,
    pub templates: Templates,
    settings: Settings,
    pool: Pool,
    /// SQLite has one writer at a time, so its writes queue here instead of polling the file's lock.
    sole_writer: Option<Pool>,
    /// A server's connections for renewing leases, which nothing else waits for.
    renewers: Pool,
    pub listener: Listener,
    /// Which tables can be used, once that has been checked.
    usable: OnceCell<Usable>,
}

fn plain(statements: Vec<String>) -> Vec<Statement> {
    statements.into_iter().map(Statement::from).collect()
}

impl Session {
    pub fn new(address: Address, tables: Tables, settings: Settings) -> Self {
        let keepalive = Duration::from_millis(settings.lease.load(Relaxed) as u64 / 3);
        let pool = |size| Pool::with_keepalive(size, keepalive);
        let sole_writer = (tables.dialect == Dialect::Sqlite).then(|| pool(1));
        let (pool, renewers) = (pool(settings.pool_size), pool(RENEWING_CONNECTIONS));
        Self {
            address,
            templates: Templates::new(&tables),
            tables,
            settings,
            pool,
            sole_writer,
            renewers,
            listener: Listener::default(),
            usable: OnceCell::new(),
        }
    }

    pub fn writers(&self) -> &Pool {
        self.sole_writer.as_ref().unwrap_or(&self.pool)
    }

    pub async fn close(&self) {
        self.listener.close().await;
        self.pool.close().await;
        self.writers().close().await;
        self.renewers.close_idle().await;
    }

    pub async fn shrink(&self) {
        self.listener.make_room();
        self.pool.shrink().await;
    }

    pub async fn read(&self, sql: String, columns: &[Column]) -> Result<Output> {
        self.ready().await?;
        let mut checkout = self.pool.check_out().await;
        let output = self.query(&mut checkout, &sql, columns).await?;
        self.pool.give_back(checkout);
        Ok(output)
    }

    /// Runs the statements as one transaction, and returns the rows that each affected.
    pub async fn write(&self, statements: Vec<String>) -> Result<Vec<u64>> {
        self.ready().await?;
        self.transact(self.writer().await?, &plain(statements)).await
    }

    /// Writes a renewal of leases. It waits for no other request of this process, except on SQLite for the one under
    /// way.
    ///
    /// It is sent once and has no deadline, so that it keeps its place in a pooler's queue. The caller bounds the wait.
    pub async fn write_renewal(&self, statements: Vec<String>) -> Result<Vec<u64>> {
        self.ready().await?;
        let pool = self.sole_writer.as_ref().unwrap_or(&self.renewers);
        let mut checkout = pool.check_out_first().await;
        let deadline = Deadline::first(self.settings.lease.load(Relaxed));
        let statements = plain(statements);
        let Requests { skipped, requests } = Requests::transaction(self.tables.dialect, &statements, deadline);
        let mut affected = Vec::new();
        for request in requests {
            let output = self.run(&mut checkout, Request { limit: Duration::MAX, ..request }, &[]).await?;
            affected.extend(output.unwrap_or_default().affected);
        }
        pool.give_back(checkout);
        Ok(affected.split_off(skipped))
    }

    /// Checks out a connection for writing. It gives up, as SQLite itself would, when an agent's transaction keeps the
    /// write lock for long.
    pub async fn writer(&self) -> Result<Checkout> {
        let mut checkout = std::pin::pin!(self.writers().check_out());
        loop {
            match tokio::time::timeout(BUSY_TIMEOUT, &mut checkout).await {
                Ok(checkout) => return Ok(checkout),
                Err(_) if self.writers().external_checkout_age() < BUSY_TIMEOUT => {}
                Err(_) => {
                    return Err(Error::Unavailable(format!(
                        "{} is locked by an agent's transaction; keep those short, and inside one pass tx=ctx.tx",
                        self.address
                    )));
                }
            }
        }
    }

    pub async fn transact(&self, mut checkout: Checkout, statements: &[Statement]) -> Result<Vec<u64>> {
        let requests = |deadline| Requests::transaction(self.tables.dialect, statements, deadline);
        let affected = self.send(&mut checkout, requests, &[]).await?.affected;
        self.writers().give_back(checkout);
        Ok(affected)
    }

    async fn query(&self, checkout: &mut Checkout, sql: &str, columns: &[Column]) -> Result<Output> {
        self.send(checkout, |deadline| Requests::read(self.tables.dialect, sql, deadline), columns).await
    }

    /// Sends requests, and starts again on a new connection if one goes unanswered. Every transaction of the store may
    /// be sent twice.
    async fn send<'a>(
        &self,
        checkout: &mut Checkout,
        requests: impl Fn(Deadline) -> Requests<'a>,
        columns: &[Column],
    ) -> Result<Output> {
        'tries: for deadline in Deadline::series(self.settings.lease.load(Relaxed)) {
            let (Requests { skipped, requests }, mut all) = (requests(deadline), Output::default());
            for request in requests {
                let Some(mut output) = self.run(checkout, request, columns).await? else { continue 'tries };
                all.affected.append(&mut output.affected);
                all.rows = output.rows;
            }
            all.affected.drain(..skipped);
            return Ok(all);
        }
        Err(Error::Unavailable(format!(
            "{} accepts connections, but has not answered a request for minutes; check its load, its locks and any \
             pooler",
            self.address
        )))
    }

    /// Runs a request on the checkout's connection, and returns `None` if that goes silent. After silence or an error
    /// the connection is closed, which is the one sure way to end its transaction.
    async fn run(&self, checkout: &mut Checkout, request: Request, columns: &[Column]) -> Result<Option<Output>> {
        let connection = match checkout.connection.take() {
            Some(connection) => connection,
            None => Box::pin(self.connect()).await?,
        };
        let error = match connection.run(request.statements, columns, request.limit).await {
            (connection, Ok(Some(output))) => {
                checkout.connection = Some(connection);
                return Ok(Some(output));
            }
            (_, Ok(None)) => None,
            (connection, Err(error @ sqlx::Error::Database(_))) => {
                Box::pin(connection.close()).await;
                Some(error)
            }
            (_, Err(error)) => Some(error),
        };
        if error.as_ref().is_none_or(|error| self.address.is_server_lost(error)) {
            self.pool.discard_idle();
            self.renewers.discard_idle();
        }
        error.map_or(Ok(None), |error| Err(self.address.explain("failed", &error)))
    }

    /// Opens a connection. An attempt that gets no answer may be slow or lost, so further ones start beside it. If the
    /// server allows no more connections, the pools share those that they have.
    async fn connect(&self) -> Result<Connection> {
        let interval = match self.tables.dialect {
            Dialect::Sqlite => Duration::MAX,
            _ => Deadline::first(self.settings.lease.load(Relaxed)).for_bytes(0) * 2,
        };
        let mut attempts = FuturesUnordered::new();
        loop {
            attempts.push(Connection::open(&self.address, &self.tables.prefix));
            if let Ok(Some(opened)) = tokio::time::timeout(interval, attempts.next()).await {
                return opened
                    .inspect_err(|_| self.listener.make_room())
                    .or_else(|error| self.pool.take_idle().or_else(|| self.renewers.take_idle()).ok_or(error));
            }
        }
    }

    /// Makes sure that the tables can be used, and returns which of the later ones are among them.
    pub async fn ready(&self) -> Result<Usable> {
        match self.usable() {
            Some(usable) => Ok(usable),
            None => Box::pin(self.usable.get_or_try_init(|| self.migrate())).await.copied(),
        }
    }

    /// Returns which tables can be used, which is unknown before the first request.
    pub fn usable(&self) -> Option<Usable> {
        self.usable.get().copied()
    }

    /// A role that may not add or read the later tables goes on without them.
    async fn migrate(&self) -> Result<Usable> {
        let Self { tables, address, settings, .. } = self;
        let mut checkout = self.writers().check_out().await;
        let count = |output: Output| output.rows.first().and_then(|row| row.int(0)).unwrap_or(0) as usize;
        let version = match count(self.query(&mut checkout, &tables.existence_query(), &[Column::Int]).await?) {
            0 => 0,
            _ => count(self.query(&mut checkout, &tables.version_query(), &[Column::Int]).await?),
        };
        schema::check_version(address, version, settings.create_tables)?;
        if version < schema::VERSION && settings.create_tables {
            let statements = tables.migration_preamble().into_iter().chain(tables.migration(version)).collect();
            match self.transact(checkout, &plain(statements)).await {
                Err(Error::Store(_)) if version >= schema::OLDEST_USABLE => checkout = self.writers().check_out().await,
                Err(Error::Store(cause)) => {
                    return Err(Error::Store(format!("Perdure's tables cannot be created. {cause}, or {BY_HAND}")));
                }
                outcome => return outcome.map(|_| Usable(schema::VERSION)),
            }
        }
        let mut usable = schema::OLDEST_USABLE;
        for added in
            [tables.snapshots.clone(), format!("{}, {}", tables.queue, tables.places)].iter().take(version - usable)
        {
            match self.query(&mut checkout, &format!("SELECT 1 FROM {added} WHERE 1 = 0"), &[Column::Int]).await {
                Err(Error::Store(_)) => break,
                outcome => usable += outcome.map(|_| 1)?,
            }
        }
        self.writers().give_back(checkout);
        Ok(Usable(usable))
    }
}
