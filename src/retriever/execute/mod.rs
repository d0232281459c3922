//! The second layer of protection: the database runs a query read-only, for a limited time, and only so many rows
//! are taken from it.

mod authorizer;
mod mysql;
mod postgres;
mod rows;
mod sqlite;

use std::{sync::OnceLock, time::Duration};

pub use authorizer::{CTE_PREFIX, ReadPermissions};
use rows::QueryErrorKind;
pub use rows::{Datum, Limits, Rows};

use crate::{
    database::{Address, Connection, Pool},
    error::{Error, Result},
    process::PerProcess,
};

const CONNECTIONS: u32 = 8;
/// How long to wait beyond the database's own timeout, in case the server has stopped answering.
const SLACK: Duration = Duration::from_secs(2);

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
    pub async fn run(&self, sql: &str, limits: Limits, permissions: Option<ReadPermissions>) -> Result<Rows> {
        let mut lease = self.pool().lease().await;
        loop {
            let was_idle = lease.connection.is_some();
            let mut connection = match lease.connection.take() {
                Some(connection) => connection,
                None => Connection::open_reader(&self.address).await?,
            };
            let zone = self.zone.lock().clone();
            let work = async {
                match &mut connection {
                    Connection::Direct(_) => unreachable!("only the store opens these"),
                    Connection::Sqlite(connection) => sqlite::run(connection, sql, limits, permissions.clone()).await,
                    Connection::Postgres(connection) => postgres::run(connection, sql, limits, &zone).await,
                    Connection::MySql(connection) => mysql::run(connection, sql, limits, self.sql_mode.get()).await,
                }
            };
            // After an error the connection is dropped, which ends whatever it was doing.
            match tokio::time::timeout(limits.timeout + SLACK, work).await.map_err(|_| timed_out(limits))? {
                Ok((rows, is_clean)) => {
                    lease.connection = is_clean.then_some(connection);
                    self.pool().give_back(lease);
                    return Ok(rows);
                }
                Err(error) => match self.explain(&error, limits) {
                    Error::Unavailable(_) if was_idle => self.pool().discard_idle(),
                    error => return Err(error),
                },
            }
        }
    }

    fn explain(&self, error: &sqlx::Error, limits: Limits) -> Error {
        let (sqlx::Error::Database(cause), general) = (error, self.address.explain("failed", error)) else {
            return self.address.explain("failed", error);
        };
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
            (QueryErrorKind::Other, general @ Error::Unavailable(_)) => general,
            (QueryErrorKind::Other, _) => Error::QueryFailed(format!("{message:.500}")),
        }
    }
}

fn timed_out(limits: Limits) -> Error {
    let seconds = limits.timeout.as_secs_f64();
    Error::QueryFailed(format!(
        "the query was stopped at its timeout of {seconds} s; write a cheaper one, or raise timeout="
    ))
}
