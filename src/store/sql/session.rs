//! One process's connections to a store, and the tables' creation on first use.

use std::time::Duration;

use tokio::sync::OnceCell;

use super::{
    commit::Queue,
    schema::{self, BY_HAND, Tables},
};
use crate::{
    database::{Address, BUSY_TIMEOUT, Column, Connection, Dialect, Lease, Output, Pool},
    error::{Error, Result},
};

/// A server that stays silent for this long is taken to be unreachable.
const REPLY_TIMEOUT: Duration = Duration::from_secs(120);
/// Statements are sent together up to this size.
const REQUEST_SIZE: usize = 4 << 20;

pub struct Session {
    pub address: Address,
    pub tables: Tables,
    pub queue: Queue,
    create_tables: bool,
    pool: Pool,
    /// SQLite has one writer at a time, so its writes queue here instead of polling the file's lock.
    sole_writer: Option<Pool>,
    migrated: OnceCell<()>,
}

impl Session {
    pub fn new(address: Address, tables: Tables, pool_size: u32, create_tables: bool) -> Self {
        let sole_writer = (tables.dialect == Dialect::Sqlite).then(|| Pool::new(1));
        let (queue, pool, migrated) = (Queue::default(), Pool::new(pool_size), OnceCell::new());
        Self { address, tables, queue, create_tables, pool, sole_writer, migrated }
    }

    pub fn writers(&self) -> &Pool {
        self.sole_writer.as_ref().unwrap_or(&self.pool)
    }

    pub async fn close(&self) {
        self.pool.close().await;
        self.writers().close().await;
    }

    pub async fn read(&self, sql: String, columns: &[Column]) -> Result<Output> {
        self.ready().await?;
        let mut lease = self.pool.lease().await;
        let output = self.run(&mut lease, sql, columns).await?;
        self.pool.give_back(lease);
        Ok(output)
    }

    /// Runs the statements as one transaction, and returns the rows that each affected.
    pub async fn write(&self, statements: Vec<String>) -> Result<Vec<u64>> {
        self.ready().await?;
        self.transact(self.writer().await?, statements).await
    }

    /// Leases a connection for writing. It gives up, as SQLite itself would, when an agent's transaction keeps the
    /// write lock for long.
    pub async fn writer(&self) -> Result<Lease> {
        let mut lease = std::pin::pin!(self.writers().lease());
        loop {
            match tokio::time::timeout(BUSY_TIMEOUT, &mut lease).await {
                Ok(lease) => return Ok(lease),
                Err(_) if self.writers().external_lease_age() < BUSY_TIMEOUT => {}
                Err(_) => {
                    return Err(Error::Unavailable(format!(
                        "{} is locked by an agent's transaction; keep those short, and inside one pass tx=ctx.tx",
                        self.address
                    )));
                }
            }
        }
    }

    pub async fn transact(&self, mut lease: Lease, mut statements: Vec<String>) -> Result<Vec<u64>> {
        // PostgreSQL alone needs its isolation level stated, even for one statement.
        let wrapped = statements.len() > 1 || self.tables.dialect == Dialect::Postgres;
        if wrapped {
            statements.insert(0, self.tables.dialect.begin().into());
            statements.push("COMMIT".into());
        }
        let (mut affected, mut request) = (Vec::new(), String::new());
        let mut statements = statements.into_iter().peekable();
        while let Some(statement) = statements.next() {
            request += &statement;
            if request.len() < REQUEST_SIZE && statements.peek().is_some() {
                request.push(';');
            } else {
                affected.extend(self.run(&mut lease, std::mem::take(&mut request), &[]).await?.affected);
            }
        }
        self.writers().give_back(lease);
        Ok(affected.split_off(usize::from(wrapped)))
    }

    /// Runs SQL on the lease's connection. After an error the connection is closed, which is the one sure way to end
    /// its transaction.
    pub async fn run(&self, lease: &mut Lease, sql: String, columns: &[Column]) -> Result<Output> {
        let connection = match lease.connection.take() {
            Some(connection) => connection,
            None => Box::pin(Connection::open(&self.address, &self.tables.prefix)).await?,
        };
        let error = match tokio::time::timeout(REPLY_TIMEOUT, connection.run(sql, columns)).await {
            Ok((connection, Ok(output))) => {
                lease.connection = Some(connection);
                return Ok(output);
            }
            Ok((connection, Err(error @ sqlx::Error::Database(_)))) => {
                connection.close().await;
                error
            }
            Ok((_, Err(error))) => error,
            Err(_) => sqlx::Error::Io(std::io::ErrorKind::TimedOut.into()),
        };
        if self.address.is_server_lost(&error) {
            self.pool.discard_idle();
        }
        Err(self.address.explain("failed", &error))
    }

    pub async fn ready(&self) -> Result<()> {
        self.migrated.get_or_try_init(|| Box::pin(self.migrate())).await.copied()
    }

    async fn migrate(&self) -> Result<()> {
        let Self { tables, address, .. } = self;
        let mut lease = self.writers().lease().await;
        let count = |output: Output| output.rows.first().and_then(|row| row.int(0)).unwrap_or(0) as usize;
        let version = match count(self.run(&mut lease, tables.existence_query(), &[Column::Int]).await?) {
            0 => 0,
            _ => count(self.run(&mut lease, tables.version_query(), &[Column::Int]).await?),
        };
        if version == schema::VERSION {
            self.writers().give_back(lease);
            return Ok(());
        }
        schema::check_version(address, version, self.create_tables)?;
        let statements = tables.migration_preamble().into_iter().chain(tables.migration(version)).collect();
        self.transact(lease, statements).await.map(drop).map_err(|error| match error {
            Error::Store(cause) => Error::Store(format!("Perdure's tables cannot be created. {cause}, or {BY_HAND}")),
            other => other,
        })
    }
}
