//! One connection to any of the three databases.

use std::time::{Duration, Instant};

use futures_util::TryStreamExt;
use sqlx::{AssertSqlSafe, Connection as _, Either, MySqlConnection, PgConnection, SqliteConnection};

use super::{
    Dialect, Statement, Value,
    prepared::{PreparedStatements, Script},
};
use crate::sqlite::{Cursor, DirectConnection, Parameter, SqliteError};

/// How long SQLite waits for another writer before the write counts as failed and is tried again.
pub const BUSY_TIMEOUT: Duration = Duration::from_secs(5);

const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);
const BRIEF_SQL: usize = 1 << 20;
const BRIEF_COMMIT: Duration = Duration::from_millis(10);

pub enum Connection {
    /// The store's connection to SQLite.
    Direct(DirectConnection),
    Sqlite(SqliteConnection),
    Postgres(PgConnection, Box<PreparedStatements>),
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

/// Runs the statements on SQLite, and returns how many rows each affected.
fn run_on_this_thread(
    connection: &mut DirectConnection,
    statements: &[Statement],
    busy_timeout: Duration,
    mut on_row: impl FnMut(&Cursor),
) -> Result<Vec<u64>, SqliteError> {
    fn parameter(value: &Value) -> Parameter<'_> {
        match value {
            Value::Null => Parameter::Null,
            Value::Int(number) => Parameter::Int(*number),
            Value::Key(bytes) => Parameter::Bytes(bytes),
            Value::Blob(bytes) => Parameter::Bytes(bytes),
            Value::Text(text) => Parameter::Text(text),
        }
    }
    let (began, mut affected) = (Instant::now(), Vec::with_capacity(statements.len()));
    connection.set_busy_timeout(busy_timeout);
    for statement in statements {
        match statement {
            Statement::Plain(sql) => affected.extend(connection.run(sql, &mut on_row)?),
            Statement::Bound(template, values) => {
                let (sql, parameters) = (|| template.with_placeholders('?'), values.iter().map(parameter));
                affected.push(connection.run_prepared(&template.name, sql, parameters, &mut on_row)?);
            }
        }
    }
    connection.last_took = began.elapsed();
    Ok(affected)
}

/// Runs statements on the store's SQLite connection. A small write that finds the lock free runs on this thread, as
/// long as commits stay quick. Anything else runs on a blocking thread.
async fn run_directly(
    mut connection: DirectConnection,
    statements: Vec<Statement>,
    columns: &[Column],
) -> (DirectConnection, sqlx::Result<Output>) {
    let size: usize = statements.iter().map(Statement::size).sum();
    if columns.is_empty() && size < BRIEF_SQL && connection.last_took < BRIEF_COMMIT {
        match run_on_this_thread(&mut connection, &statements, Duration::ZERO, |_| {}) {
            Err(failure) if failure.is_busy() && !connection.is_in_transaction() => {}
            outcome => {
                return (connection, outcome.map(|affected| Output { affected, rows: Vec::new() }).map_err(Into::into));
            }
        }
    }
    let columns = columns.to_vec();
    let work = tokio::task::spawn_blocking(move || {
        let mut rows = Vec::new();
        let affected = run_on_this_thread(&mut connection, &statements, BUSY_TIMEOUT, |cursor| {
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

/// Runs statements on PostgreSQL. If a prepared one is missing, their transaction is rolled back and run again. A
/// pooler keeps the server's session until then, so the second try prepares it where it was missing.
async fn run_on_postgres(
    connection: &mut PgConnection,
    prepared: &mut PreparedStatements,
    mut statements: Vec<Statement>,
    columns: &[Column],
    limit: Duration,
) -> sqlx::Result<Option<Output>> {
    let (count, may_recover) = (statements.len(), statements.iter().any(|each| matches!(each, Statement::Bound(..))));
    loop {
        let Script { sql, preparations } = prepared.script(&statements);
        match run_through_sqlx!(&mut *connection, sql, columns, limit).await {
            Ok(Some(mut output)) => {
                for position in preparations.into_iter().rev().chain(0..statements.len() - count) {
                    output.affected.remove(position);
                }
                return Ok(Some(output));
            }
            Err(error) if may_recover && prepared.recover_from(&error, !preparations.is_empty()) => {
                statements.splice(..statements.len() - count, ["ROLLBACK".into()]);
            }
            outcome => return outcome,
        }
    }
}

impl Connection {
    /// Runs one or more statements. Any rows they return have these `columns`. On PostgreSQL, statements of which any
    /// is bound must be a whole transaction.
    ///
    /// The result is `None` if a server sends nothing for as long as `limit`. The connection is then of no more use.
    pub async fn run(
        mut self,
        statements: Vec<Statement>,
        columns: &[Column],
        limit: Duration,
    ) -> (Self, sqlx::Result<Option<Output>>) {
        let output = match self {
            Self::Direct(connection) => {
                let (connection, output) = run_directly(connection, statements, columns).await;
                return (Self::Direct(connection), output.map(Some));
            }
            Self::Sqlite(ref mut connection) => {
                run_through_sqlx!(connection, Statement::join(Dialect::Sqlite, &statements), columns, Duration::MAX)
                    .await
            }
            Self::Postgres(ref mut connection, ref mut prepared) => {
                Box::pin(run_on_postgres(connection, prepared, statements, columns, limit)).await
            }
            Self::MySql(ref mut connection) => {
                run_through_sqlx!(connection, Statement::join(Dialect::MySql, &statements), columns, limit).await
            }
        };
        (self, output)
    }

    pub fn is_remote(&self) -> bool {
        matches!(self, Self::Postgres(..) | Self::MySql(_))
    }

    pub async fn answers_within(&mut self, limit: Duration) -> bool {
        let ping = async {
            match self {
                Self::Direct(_) | Self::Sqlite(_) => Ok(()),
                Self::Postgres(connection, _) => connection.ping().await,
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
            Self::Postgres(connection, _) => drop(tokio::time::timeout(CLOSE_TIMEOUT, connection.close()).await),
            Self::MySql(connection) => drop(tokio::time::timeout(CLOSE_TIMEOUT, connection.close()).await),
        }
    }
}
