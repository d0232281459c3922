use std::{
    collections::HashSet,
    ffi::{CStr, c_char, c_int, c_void},
    sync::Arc,
    time::Instant,
};

use futures_util::TryStreamExt;
use libsqlite3_sys as ffi;
use sqlx::{
    AssertSqlSafe, Executor, Row, SqlSafeStr, SqliteConnection, Statement, TypeInfo, ValueRef, error::DatabaseError,
    sqlite::SqliteRow,
};

use super::{Datum, Limits, QueryErrorKind, Rows};
use crate::retriever::catalogue::Table;

pub const CTE_PREFIX: &str = "perdure_cte_";
/// Bounds the memory that one value can take, whatever is done with it.
const LONGEST_VALUE: c_int = 64 << 20;

/// What one query may read, in lowercase.
#[derive(Clone, Default)]
pub struct ReadPermissions {
    pub whole_tables: HashSet<String>,
    columns: HashSet<(String, String)>,
    /// Those of the row filters, which may read what is hidden.
    filter_words: HashSet<String>,
}

impl ReadPermissions {
    pub fn allow(&mut self, table: &Table) {
        let name = table.name.to_lowercase();
        self.columns.extend(table.columns.iter().map(|column| (name.clone(), column.name.to_lowercase())));
        if let Some(filter) = &table.filter {
            self.filter_words.extend(filter.words().map(str::to_lowercase).chain([name.clone()]));
        }
        if !table.is_restricted() {
            self.whole_tables.insert(name);
        }
    }

    fn may_read(&self, table: String, column: String, within: String) -> bool {
        // A full-text table reads its own shadow tables.
        let is_shadow = |(owner, _): (&str, &str)| self.whole_tables.contains(owner);
        column.is_empty()
            || (!within.is_empty() && !within.starts_with(CTE_PREFIX))
            || self.whole_tables.contains(&table)
            || table
                .rsplit_once('_')
                .filter(|(_, part)| ["content", "data", "idx", "docsize", "config"].contains(part))
                .is_some_and(is_shadow)
            || (self.filter_words.contains(&table) && self.filter_words.contains(&column))
            || self.columns.contains(&(table, column))
    }
}

/// `within` names the view that asks, if one does.
unsafe extern "C" fn authorize(
    permissions: *mut c_void,
    action: c_int,
    first: *const c_char,
    second: *const c_char,
    _database: *const c_char,
    within: *const c_char,
) -> c_int {
    // SAFETY: SQLite passes null or a string that lasts for this call.
    let text = |text: *const c_char| {
        if text.is_null() { String::new() } else { unsafe { CStr::from_ptr(text) }.to_string_lossy().to_lowercase() }
    };
    // SAFETY: the connection's progress handler keeps the permit alive.
    let permissions = unsafe { &*permissions.cast::<ReadPermissions>() };
    let is_allowed = match action {
        ffi::SQLITE_SELECT | ffi::SQLITE_RECURSIVE => true,
        ffi::SQLITE_FUNCTION => text(second) != "load_extension",
        ffi::SQLITE_READ => permissions.may_read(text(first), text(second), text(within)),
        ffi::SQLITE_PRAGMA => text(first) == "data_version",
        _ => false,
    };
    if is_allowed { ffi::SQLITE_OK } else { ffi::SQLITE_DENY }
}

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
