//! The second layer of protection: the database runs a query read-only, for a limited time, and only so many rows
//! are taken from it.

mod authorizer;
mod mysql;
mod postgres;
mod rows;
mod sqlite;

use std::{sync::OnceLock, time::Duration};

pub use authorizer::{CTE_PREFIX, ReadPermissions};
use futures_util::{FutureExt, TryFutureExt};
use rows::QueryErrorKind;
pub use rows::{Datum, QueryLimits, Rows};

use crate::{
    database::{Address, Connection, Pool},
    error::{Error, Result},
    process::PerProcess,
};

const CONNECTIONS: u32 = 8;
/// How long to wait beyond the database's own timeout, in case the server has stopped answering.
const SLACK: Duration = Duration::from_secs(2);
/// A pooled connection that does not answer a trivial query within this time is replaced.
const PING_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Database {
    pub address: Address,
    pool: PerProcess<Pool>,
    /// PostgreSQL's time zone, as SQL. The driver connects in UTC, which would move every day's boundary.
    zone: parking_lot::Mutex<String>,
    /// MySQL's `sql_mode` as it was first read. Strings are quoted for this mode, so every query sets it, even if the
    /// server's mode changes.
    sql_mode: OnceLock<String>,
}

impl Database {
    pub fn new(address: Address) -> Self {
        if let Address::Sqlite(_) = address {
            // Installs the fork handlers before any thread of ours can be inside SQLite. A failure is reported on use.
            let _ = crate::sqlite::protection();
        }
        Self { address, pool: PerProcess::new(), zone: String::from("'UTC'").into(), sql_mode: OnceLock::new() }
    }

    /// Keeps the first `sql_mode` that it is given, and returns the mode that all later queries run in.
    pub fn keep_sql_mode(&self, mode: String) -> &str {
        self.sql_mode.get_or_init(|| mode)
    }

    pub fn set_zone(&self, literal: String) {
        *self.zone.lock() = literal;
    }

    fn pool(&self) -> &Pool {
        self.pool.get(|| Pool::new(CONNECTIONS))
    }

    pub async fn close(&self) {
        self.pool().close().await;
    }

    /// Runs a query within `limits`. `permissions` is what SQLite's authorizer allows; Perdure's own queries have none.
    pub async fn run(&self, sql: &str, limits: QueryLimits, permissions: Option<ReadPermissions>) -> Result<Rows> {
        let mut checkout = self.pool().check_out().await;
        loop {
            let idle = self.if_answering(checkout.connection.take()).await;
            let was_idle = idle.is_some();
            let mut connection = match idle {
                Some(connection) => connection,
                None => Connection::open_reader(&self.address).await?,
            };
            let zone = self.zone.lock().clone();
            let work = async {
                match &mut connection {
                    Connection::Direct(_) => unreachable!("only the store opens these"),
                    Connection::Sqlite(connection) => {
                        sqlite::run(connection, sql, limits, permissions.clone()).await.map(Some)
                    }
                    Connection::Postgres(connection, _) => {
                        postgres::run(connection, sql, limits, &zone).await.map(Some)
                    }
                    Connection::MySql(connection) => mysql::run(connection, sql, limits, self.sql_mode.get()).await,
                }
            };
            // After an error the connection is dropped, which ends whatever it was doing.
            let Ok(outcome) = tokio::time::timeout(limits.timeout + SLACK, work).await else {
                // Where SQLite's locks are not protected, closing the file takes care. Elsewhere this gives it back.
                drop(connection.release_reader(&self.address).await?);
                return Err(self.explain_silence(limits).await);
            };
            let connection = connection.release_reader(&self.address).await?;
            match outcome {
                Ok(None) => return Err(timed_out(limits)),
                Ok(Some((rows, is_clean))) => {
                    checkout.connection = connection.filter(|_| is_clean);
                    self.pool().give_back(checkout);
                    return Ok(rows);
                }
                Err(error) => match self.explain(&error, limits) {
                    error if was_idle && error.is_transient() => self.pool().discard_idle(),
                    error => return Err(error),
                },
            }
        }
    }

    /// Returns a pooled connection unless it has broken or gone silent, as it does when a NAT forgets it. Once a query
    /// has been sent, silence cannot be told from work.
    async fn if_answering(&self, connection: Option<Connection>) -> Option<Connection> {
        let mut connection = connection?;
        let ping = match &mut connection {
            Connection::Postgres(server, _) => sqlx::raw_sql("SELECT 1").execute(server).map_ok(drop).boxed(),
            Connection::MySql(server) => sqlx::raw_sql("SELECT 1").execute(server).map_ok(drop).boxed(),
            _ => return Some(connection),
        };
        if let Ok(Ok(())) = tokio::time::timeout(PING_TIMEOUT, ping).await {
            return Some(connection);
        }
        self.pool().discard_idle();
        None
    }

    /// Finds out why a query got no answer, not even the error with which the database enforces the timeout.
    async fn explain_silence(&self, limits: QueryLimits) -> Error {
        if let Address::Sqlite(_) = self.address {
            return timed_out(limits);
        }
        match Connection::open_reader(&self.address).await {
            Err(error) => error,
            Ok(connection) => {
                connection.close().await;
                Error::QueryFailed(format!(
                    "the server did not answer within the timeout of {} s, though it takes new connections; either the \
                     connection was lost, so try again, or the query could not be stopped, so write a cheaper one",
                    limits.timeout.as_secs_f64()
                ))
            }
        }
    }

    fn explain(&self, error: &sqlx::Error, limits: QueryLimits) -> Error {
        let general = self.address.explain("failed", error);
        let sqlx::Error::Database(cause) = error else { return general };
        let (kind, message) = match self.address {
            Address::Sqlite(_) => sqlite::classify(&**cause),
            Address::Postgres(..) => postgres::classify(&**cause),
            Address::MySql(..) => mysql::classify(&**cause),
        };
        match (kind, general) {
            (QueryErrorKind::TimedOut, _) => timed_out(limits),
            (QueryErrorKind::UnknownColumn, _) => {
                Error::QueryRefused(format!("{message:.500}; use only the columns of the schema"))
            }
            (QueryErrorKind::NotAllowed, _) => {
                Error::QueryRefused(format!("{message:.500}; only read the tables of the schema"))
            }
            (QueryErrorKind::Other, general) if general.is_transient() => general,
            (QueryErrorKind::Other, _) => Error::QueryFailed(format!("{message:.500}")),
        }
    }
}

fn timed_out(limits: QueryLimits) -> Error {
    let seconds = limits.timeout.as_secs_f64();
    Error::QueryFailed(format!(
        "the query was stopped at its timeout of {seconds} s; write a cheaper one, or raise timeout="
    ))
}
