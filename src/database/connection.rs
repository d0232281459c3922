//! One connection to any of the three databases, for plain SQL.

use std::{ffi::CString, time::Duration};

use futures_util::TryStreamExt;
use sqlx::{
    AssertSqlSafe, ConnectOptions, Connection as _, Either, MySqlConnection, PgConnection, SqliteConnection,
    mysql::MySqlDatabaseError,
};

use super::{Address, Dialect};
use crate::{
    error::{Error, Result},
    sqlite::Direct,
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long SQLite waits for another writer before the write counts as failed and is tried again.
pub const BUSY_TIMEOUT: Duration = Duration::from_secs(5);

const BRIEF_SQL: usize = 1 << 20;
const BRIEF_COMMIT: Duration = Duration::from_millis(10);

pub enum Connection {
    /// The store's to SQLite.
    Direct(Direct),
    Sqlite(SqliteConnection),
    Postgres(PgConnection),
    MySql(MySqlConnection),
}

#[derive(Clone, Copy)]
pub enum Column {
    Int,
    Bytes,
    Text,
}

#[derive(Clone, Debug)]
pub enum Cell {
    Null,
    Int(i64),
    Bytes(Vec<u8>),
    Text(String),
}

#[derive(Debug)]
pub struct Row(Vec<Cell>);

impl Row {
    pub fn int(&self, index: usize) -> Option<i64> {
        if let Cell::Int(value) = self.0[index] { Some(value) } else { None }
    }

    pub fn text(&self, index: usize) -> &str {
        if let Cell::Text(text) = &self.0[index] { text } else { "" }
    }

    pub fn take_bytes(&mut self, index: usize) -> Vec<u8> {
        if let Cell::Bytes(bytes) = &mut self.0[index] { std::mem::take(bytes) } else { Vec::new() }
    }
}

#[derive(Default)]
pub struct Output {
    /// For each statement.
    pub affected: Vec<u64>,
    pub rows: Vec<Row>,
}

/// sqlx's drivers share method names but no trait for them.
macro_rules! run_through_sqlx {
    ($connection:expr, $sql:expr, $columns:expr) => {
        async {
            use sqlx::Row as _;
            let mut output = Output::default();
            let mut results = sqlx::raw_sql(AssertSqlSafe($sql)).fetch_many($connection);
            while let Some(result) = results.try_next().await? {
                match result {
                    Either::Left(done) => output.affected.push(done.rows_affected()),
                    Either::Right(row) => {
                        let cell = |(index, column): (usize, &Column)| -> sqlx::Result<Cell> {
                            let cell = match column {
                                Column::Int => row.try_get_unchecked::<Option<i64>, _>(index)?.map(Cell::Int),
                                Column::Bytes => row.try_get_unchecked::<Option<Vec<u8>>, _>(index)?.map(Cell::Bytes),
                                Column::Text => row.try_get_unchecked::<Option<String>, _>(index)?.map(Cell::Text),
                            };
                            Ok(cell.unwrap_or(Cell::Null))
                        };
                        output.rows.push(Row($columns.iter().enumerate().map(cell).collect::<sqlx::Result<_>>()?));
                    }
                }
            }
            Ok(output)
        }
    };
}

/// A small write that finds the lock free runs on this thread, for as long as the disk keeps that brief.
async fn run_directly(mut connection: Direct, sql: String, columns: &[Column]) -> (Direct, sqlx::Result<Output>) {
    let sql = CString::new(sql).expect("literals spell NUL out");
    if columns.is_empty() && sql.count_bytes() < BRIEF_SQL && connection.last_took < BRIEF_COMMIT {
        match connection.run(&sql, Duration::ZERO, |_| {}) {
            Err(failure) if failure.is_busy() && !connection.is_in_transaction() => {}
            outcome => {
                return (connection, outcome.map(|affected| Output { affected, rows: Vec::new() }).map_err(Into::into));
            }
        }
    }
    let columns = columns.to_vec();
    let work = tokio::task::spawn_blocking(move || {
        let mut rows = Vec::new();
        let affected = connection.run(&sql, BUSY_TIMEOUT, |cursor| {
            let cell = |(index, column): (usize, &Column)| match column {
                _ if cursor.is_null(index) => Cell::Null,
                Column::Int => Cell::Int(cursor.int(index)),
                Column::Bytes => Cell::Bytes(cursor.bytes(index, false)),
                Column::Text => Cell::Text(String::from_utf8_lossy(&cursor.bytes(index, true)).into()),
            };
            rows.push(Row(columns.iter().enumerate().map(cell).collect()));
        });
        (connection, affected.map(|affected| Output { affected, rows }).map_err(Into::into))
    });
    work.await.expect("the runtime outlives its tasks")
}

impl Connection {
    /// A connection for the store whose tables begin with `prefix`.
    pub async fn open(address: &Address, prefix: &str) -> Result<Self> {
        let connect = async {
            Ok(match address {
                Address::Sqlite(path) => {
                    Self::Direct(Direct::new(crate::sqlite::open_writer(path, prefix, BUSY_TIMEOUT).await?).await?)
                }
                Address::Postgres(options, _) => Self::Postgres(options.connect().await?),
                Address::MySql(options, _) => {
                    let mut connection = options.connect().await?;
                    // No gap locks, and a row locked by someone's open transaction holds a batch up only briefly.
                    let settings = "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED; \
                                    SET autocommit = 1, innodb_lock_wait_timeout = 2";
                    sqlx::raw_sql(settings).execute(&mut connection).await?;
                    Self::MySql(connection)
                }
            })
        };
        Self::within_timeout(address, connect).await
    }

    /// A connection for the retriever, on which a query means what it means in the database's own client.
    pub async fn open_reader(address: &Address) -> Result<Self> {
        let connect = async {
            Ok(match address {
                Address::Sqlite(path) => {
                    crate::sqlite::protection().map_err(|reason| sqlx::Error::Configuration(reason.into()))?;
                    let options = crate::sqlite::options(path).read_only(true).busy_timeout(BUSY_TIMEOUT);
                    Self::Sqlite(options.row_buffer_size(4).connect().await?)
                }
                Address::Postgres(options, _) => Self::Postgres(options.connect().await?),
                Address::MySql(options, _) => {
                    let options = options.clone().pipes_as_concat(false).no_engine_substitution(false).timezone(None);
                    Self::MySql(options.statement_cache_capacity(1).connect().await?)
                }
            })
        };
        Self::within_timeout(address, connect).await
    }

    async fn within_timeout(address: &Address, connect: impl Future<Output = sqlx::Result<Self>>) -> Result<Self> {
        let timed_out = |_| Err(sqlx::Error::Io(std::io::ErrorKind::TimedOut.into()));
        let opened = tokio::time::timeout(CONNECT_TIMEOUT, connect).await.unwrap_or_else(timed_out);
        opened.map_err(|error| address.explain("cannot be opened", &error))
    }

    /// Runs one or more statements. Any rows they return have these `columns`.
    pub async fn run(mut self, sql: String, columns: &[Column]) -> (Self, sqlx::Result<Output>) {
        let output = match self {
            Self::Direct(connection) => {
                let (connection, output) = run_directly(connection, sql, columns).await;
                return (Self::Direct(connection), output);
            }
            Self::Sqlite(ref mut connection) => run_through_sqlx!(connection, sql, columns).await,
            Self::Postgres(ref mut connection) => run_through_sqlx!(connection, sql, columns).await,
            Self::MySql(ref mut connection) => run_through_sqlx!(connection, sql, columns).await,
        };
        (self, output)
    }

    pub async fn close(self) {
        // A connection that fails to close is gone all the same.
        drop(match self {
            Self::Direct(connection) => connection.close().await,
            Self::Sqlite(connection) => connection.close().await,
            Self::Postgres(connection) => connection.close().await,
            Self::MySql(connection) => connection.close().await,
        });
    }
}

impl Address {
    /// The error in our terms: whether it may pass, and what to check.
    pub fn explain(&self, what: &str, error: &sqlx::Error) -> Error {
        let cause = match error {
            sqlx::Error::Database(error) => error.message().to_owned(),
            sqlx::Error::Configuration(error) => error.to_string(),
            other => other.to_string(),
        };
        let (passes, dialect) = (self.may_pass(error), self.dialect());
        let advice = match (passes, dialect) {
            (true, Dialect::Sqlite) => "check for a long write transaction on this file",
            (false, Dialect::Sqlite) => {
                "check that its folder exists, is writable and has room, and that it is a SQLite file"
            }
            (true, _) => "check that the server is running and reachable",
            (false, _) => "check the URL and the role's privileges",
        };
        let message = format!("{self} {what}: {cause}; {advice}");
        if passes { Error::Unavailable(message) } else { Error::Store(message) }
    }

    fn may_pass(&self, error: &sqlx::Error) -> bool {
        let error = match error {
            sqlx::Error::Database(error) => error,
            // A certificate that fails its check surfaces as invalid data.
            sqlx::Error::Io(error) => return error.kind() != std::io::ErrorKind::InvalidData,
            other => return matches!(other, sqlx::Error::Protocol(_) | sqlx::Error::WorkerCrashed),
        };
        let code = error.code().unwrap_or_default();
        match self.dialect() {
            // Busy, locked, or a lost race for the WAL's locks.
            Dialect::Sqlite => code.parse().is_ok_and(|code: u32| matches!(code & 0xff, 5 | 6 | 15)),
            // Connection, rollback, shutdown; too many clients, lock timeout, a standby during failover.
            Dialect::Postgres => {
                ["08", "40", "57"].iter().any(|class| code.starts_with(class))
                    || ["53300", "55P03", "25006"].contains(&&*code)
            }
            // The same, by MySQL's and MariaDB's numbers.
            Dialect::MySql => error.try_downcast_ref::<MySqlDatabaseError>().is_some_and(|error| {
                matches!(
                    error.number(),
                    1040 | 1047 | 1053 | 1152..=1161 | 1180 | 1205 | 1213 | 1290 | 1317 | 1927 | 4031
                )
            }),
        }
    }
}
