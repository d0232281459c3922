//! Runs a query on SQLite, under an authorizer and a deadline.

use std::{ffi::c_int, sync::Arc, time::Instant};

use futures_util::TryStreamExt;
use libsqlite3_sys as ffi;
use sqlx::{
    AssertSqlSafe, Executor, Row, SqlSafeStr, SqliteConnection, Statement, TypeInfo, ValueRef, error::DatabaseError,
    sqlite::SqliteRow,
};

use super::{
    authorizer::{self, ReadPermissions},
    rows::{Datum, QueryErrorKind, QueryLimits, Rows},
};

/// Bounds the memory that one value can take, whatever is done with it.
const LONGEST_VALUE: c_int = 64 << 20;

/// Runs a query, and returns its rows and whether the connection can be reused. A connection with an authorizer serves
/// only one query, so that its authorizer never has to change.
pub async fn run(
    connection: &mut SqliteConnection,
    sql: &str,
    limits: QueryLimits,
    permissions: Option<ReadPermissions>,
) -> sqlx::Result<(Rows, bool)> {
    let (is_wanted, deadline, is_reusable) = (Arc::new(()), Instant::now() + limits.timeout, permissions.is_none());
    {
        let (mut handle, wanted) = (connection.lock_handle().await?, Arc::downgrade(&is_wanted));
        handle.set_progress_handler(1000, move || wanted.strong_count() > 0 && Instant::now() < deadline);
        let longest_value = LONGEST_VALUE.max(limits.max_bytes.try_into().unwrap_or(0));
        // SAFETY: the handle is locked.
        unsafe { ffi::sqlite3_limit(handle.as_raw_handle().as_ptr(), ffi::SQLITE_LIMIT_LENGTH, longest_value) };
        if let Some(permissions) = permissions {
            authorizer::install(&mut handle, Arc::new(permissions))?;
        }
    }
    let mut rows = Rows::default();
    rows.name_columns(connection.prepare(AssertSqlSafe(sql).into_sql_str()).await?.columns());
    let mut stream = sqlx::query(AssertSqlSafe(sql)).fetch(connection);
    while let Some(row) = stream.try_next().await?
        && rows.take(&row, limits, |index| datum(&row, index))?
    {}
    // A connection that has run only Perdure's own queries is reused: it has no authorizer, and has parsed the schema.
    Ok((rows, is_reusable))
}

fn datum(row: &SqliteRow, index: usize) -> sqlx::Result<Datum> {
    let value = row.try_get_raw(index)?;
    Ok(match value.type_info().name() {
        _ if value.is_null() => Datum::Null,
        "INTEGER" => Datum::Int(row.try_get_unchecked::<i64, _>(index)?.into()),
        "REAL" => Datum::Float(row.try_get_unchecked(index)?),
        "BLOB" => Datum::Bytes(row.try_get_unchecked(index)?),
        _ => Datum::Text(match row.try_get_unchecked::<String, _>(index) {
            Ok(text) => text,
            Err(_) => String::from_utf8_lossy(row.try_get_unchecked(index)?).into(),
        }),
    })
}

pub fn classify(error: &dyn DatabaseError) -> (QueryErrorKind, String) {
    let message = error.message();
    let kind = match error.code().and_then(|code| code.parse::<c_int>().ok()).map(|code| code & 0xff) {
        Some(ffi::SQLITE_INTERRUPT) => QueryErrorKind::TimedOut,
        Some(ffi::SQLITE_AUTH | ffi::SQLITE_READONLY) => QueryErrorKind::NotAllowed,
        _ if message.starts_with("no such column") || message.starts_with("cannot join using") => {
            QueryErrorKind::UnknownColumn
        }
        _ => QueryErrorKind::Other,
    };
    (kind, message.into())
}
