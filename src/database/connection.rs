//! One connection to any of the three databases, for plain SQL.

use std::{ffi::CString, time::Duration};

use futures_util::TryStreamExt;
use sqlx::{AssertSqlSafe, Connection as _, Either, MySqlConnection, PgConnection, SqliteConnection};

use crate::sqlite::DirectConnection;

/// How long SQLite waits for another writer before the write counts as failed and is tried again.
pub const BUSY_TIMEOUT: Duration = Duration::from_secs(5);

const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);
const BRIEF_SQL: usize = 1 << 20;
const BRIEF_COMMIT: Duration = Duration::from_millis(10);

pub enum Connection {
    /// The store's connection to SQLite.
    Direct(DirectConnection),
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
    /// How many rows each statement affected.
    pub affected: Vec<u64>,
    pub rows: Vec<Row>,
}

/// Runs SQL through any of sqlx's drivers. It is a macro because they share method names but no trait for them.
macro_rules! run_through_sqlx {
    ($connection:expr, $sql:expr, $columns:expr, $limit:expr) => {
        async {
            use sqlx::Row as _;
            let mut output = Output::default();
            let mut results = sqlx::raw_sql(AssertSqlSafe($sql)).fetch_many($connection);
            while let Ok(result) = tokio::time::timeout($limit, results.try_next()).await {
                match result? {
                    None => return Ok(Some(output)),
                    Some(Either::Left(done)) => output.affected.push(done.rows_affected()),
                    Some(Either::Right(row)) => {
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
            Ok(None)
        }
    };
}

/// Runs SQL on the store's SQLite connection. A small write that finds the lock free runs on this thread, as long as
/// commits stay quick. Anything else runs on a blocking thread.
async fn run_directly(
    mut connection: DirectConnection,
    sql: String,
    columns: &[Column],
) -> (DirectConnection, sqlx::Result<Output>) {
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
    /// Runs one or more statements. Any rows they return have these `columns`.
    ///
    /// The result is `None` if a server sends nothing for as long as `limit`. The connection is then of no more use.
    pub async fn run(
        mut self,
        sql: String,
        columns: &[Column],
        limit: Duration,
    ) -> (Self, sqlx::Result<Option<Output>>) {
        let output = match self {
            Self::Direct(connection) => {
                let (connection, output) = run_directly(connection, sql, columns).await;
                return (Self::Direct(connection), output.map(Some));
            }
            Self::Sqlite(ref mut connection) => run_through_sqlx!(connection, sql, columns, Duration::MAX).await,
            Self::Postgres(ref mut connection) => run_through_sqlx!(connection, sql, columns, limit).await,
            Self::MySql(ref mut connection) => run_through_sqlx!(connection, sql, columns, limit).await,
        };
        (self, output)
    }

    pub fn is_remote(&self) -> bool {
        matches!(self, Self::Postgres(_) | Self::MySql(_))
    }

    pub async fn answers_within(&mut self, limit: Duration) -> bool {
        let ping = async {
            match self {
                Self::Direct(_) | Self::Sqlite(_) => Ok(()),
                Self::Postgres(connection) => connection.ping().await,
                Self::MySql(connection) => connection.ping().await,
            }
        };
        matches!(tokio::time::timeout(limit, ping).await, Ok(Ok(())))
    }

    pub async fn close(self) {
        // A connection that fails to close is gone all the same.
        match self {
            Self::Direct(connection) => drop(connection.close().await),
            Self::Sqlite(connection) => drop(connection.close().await),
            Self::Postgres(connection) => drop(tokio::time::timeout(CLOSE_TIMEOUT, connection.close()).await),
            Self::MySql(connection) => drop(tokio::time::timeout(CLOSE_TIMEOUT, connection.close()).await),
        }
    }
}
