use std::{ffi::c_int, sync::Arc, time::Instant};

use futures_util::TryStreamExt;
use libsqlite3_sys as ffi;
use sqlx::{
    AssertSqlSafe, Executor, Row, SqlSafeStr, SqliteConnection, Statement, TypeInfo, ValueRef, error::DatabaseError,
    sqlite::SqliteRow,
};

use super::{
    authorizer::{ReadPermissions, authorize},
    rows::{Datum, Limits, QueryErrorKind, Rows},
};

/// Bounds the memory that one value can take, whatever is done with it.
const LONGEST_VALUE: c_int = 64 << 20;

/// The connection serves this one query, so that its authorizer never has to change.
pub async fn run(
    connection: &mut SqliteConnection,
    sql: &str,
    limits: Limits,
    permissions: Option<ReadPermissions>,
) -> sqlx::Result<(Rows, bool)> {
    let (is_wanted, deadline, permissions) = (Arc::new(()), Instant::now() + limits.timeout, permissions.map(Arc::new));
    {
        let mut handle = connection.lock_handle().await?;
        let (raw, wanted, kept) = (handle.as_raw_handle().as_ptr(), Arc::downgrade(&is_wanted), permissions.clone());
        handle.set_progress_handler(1000, move || {
            let _keeps_alive = &kept;
            wanted.strong_count() > 0 && Instant::now() < deadline
        });
        // SAFETY: the handle is locked, and the progress handler holds the permit for as long as statements can run.
        unsafe {
            ffi::sqlite3_limit(
                raw,
                ffi::SQLITE_LIMIT_LENGTH,
                LONGEST_VALUE.max(limits.max_bytes.try_into().unwrap_or(0)),
            );
            if let Some(permissions) = &permissions {
                ffi::sqlite3_set_authorizer(raw, Some(authorize), Arc::as_ptr(permissions).cast_mut().cast());
            }
        }
    }
    let mut rows = Rows::default();
    rows.name_columns(connection.prepare(AssertSqlSafe(sql).into_sql_str()).await?.columns());
    let mut stream = sqlx::query(AssertSqlSafe(sql)).fetch(connection);
    while let Some(row) = stream.try_next().await?
        && rows.take(&row, limits, |index| datum(&row, index))?
    {}
    // One that has run only Perdure's own query has no authorizer yet, and its schema is already parsed.
    Ok((rows, permissions.is_none()))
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
