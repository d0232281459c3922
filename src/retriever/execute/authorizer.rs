//! SQLite's authorizer, which is asked about each column and function while a query is being prepared.

use std::{
    collections::HashSet,
    ffi::{CStr, c_char, c_int, c_void},
    sync::Arc,
};

use libsqlite3_sys as ffi;
use sqlx::sqlite::LockedSqliteHandle;

pub const CTE_PREFIX: &str = "perdure_cte_";
/// The name under which a connection holds its [`ReadPermissions`] as SQLite's client data.
const CLIENT_DATA: &CStr = c"perdure_read_permissions";

/// What the tables in which a full-text table keeps its data are called, after its own name and an underscore.
const SHADOW_SUFFIXES: [&str; 8] = ["content", "data", "idx", "docsize", "config", "segments", "segdir", "stat"];

/// The tables and columns that one query may read, in lowercase.
#[derive(Clone, Default)]
pub struct ReadPermissions {
    whole_tables: HashSet<String>,
    columns: HashSet<(String, String)>,
    /// The words of the row filters, which may read tables and columns that are hidden.
    filter_words: HashSet<String>,
    /// The full-text tables, which read their own shadow tables.
    full_text_tables: HashSet<String>,
}

impl ReadPermissions {
    pub fn allow_table(&mut self, table: &str) {
        self.whole_tables.insert(table.to_lowercase());
    }

    pub fn allow_columns<'a>(&mut self, table: &str, columns: impl Iterator<Item = &'a str>) {
        self.columns.extend(columns.map(|column| (table.to_lowercase(), column.to_lowercase())));
    }

    pub fn allow_filter<'a>(&mut self, table: &'a str, words: impl Iterator<Item = &'a str>) {
        self.filter_words.extend(words.chain([table]).map(str::to_lowercase));
    }

    /// Allows what a full-text table reads to answer a search. `names` are those of its definition, which include its
    /// external content table if it has one.
    pub fn allow_full_text<'a>(&mut self, table: &'a str, names: impl Iterator<Item = &'a str>) {
        self.full_text_tables.insert(table.to_lowercase());
        self.allow_filter(table, names.chain(["rowid"]));
    }

    fn may_read(&self, table: String, column: String, within: String) -> bool {
        let is_shadow =
            |(owner, _): (&str, &str)| self.whole_tables.contains(owner) || self.full_text_tables.contains(owner);
        column.is_empty()
            || (!within.is_empty() && !within.starts_with(CTE_PREFIX))
            || self.whole_tables.contains(&table)
            || table.rsplit_once('_').filter(|(_, part)| SHADOW_SUFFIXES.contains(part)).is_some_and(is_shadow)
            || (self.filter_words.contains(&table) && self.filter_words.contains(&column))
            || self.columns.contains(&(table, column))
    }
}

/// Limits every later statement on the connection to `permissions`.
///
/// The connection owns them, and releases them when it closes or they are replaced. The authorizer asks the
/// connection for them on each call, so it holds no pointer that could outlive them.
pub fn install(handle: &mut LockedSqliteHandle<'_>, permissions: Arc<ReadPermissions>) -> sqlx::Result<()> {
    let (connection, permissions) = (handle.as_raw_handle().as_ptr(), Arc::into_raw(permissions).cast_mut().cast());
    // SAFETY: the connection is locked. SQLite calls `release` exactly once for the pointer, also if it cannot keep it.
    let codes = unsafe {
        [
            ffi::sqlite3_set_clientdata(connection, CLIENT_DATA.as_ptr(), permissions, Some(release)),
            ffi::sqlite3_set_authorizer(connection, Some(authorize), connection.cast()),
        ]
    };
    match codes.into_iter().find(|code| *code != ffi::SQLITE_OK) {
        Some(code) => Err(sqlx::Error::Configuration(ffi::Error::new(code).into())),
        None => Ok(()),
    }
}

unsafe extern "C" fn release(permissions: *mut c_void) {
    // SAFETY: the pointer is the one that `install` took from `Arc::into_raw`.
    drop(unsafe { Arc::from_raw(permissions.cast::<ReadPermissions>()) });
}

/// Allows or denies one action of a statement. `within` names the view that asks, if one does.
unsafe extern "C" fn authorize(
    connection: *mut c_void,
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
    // SAFETY: the connection is the one that makes this call, and only `install` sets this client data.
    let permissions = unsafe {
        ffi::sqlite3_get_clientdata(connection.cast(), CLIENT_DATA.as_ptr()).cast::<ReadPermissions>().as_ref()
    };
    let Some(permissions) = permissions else { return ffi::SQLITE_DENY };
    let is_allowed = match action {
        ffi::SQLITE_SELECT | ffi::SQLITE_RECURSIVE => true,
        ffi::SQLITE_FUNCTION => text(second) != "load_extension",
        ffi::SQLITE_READ => permissions.may_read(text(first), text(second), text(within)),
        ffi::SQLITE_PRAGMA => text(first) == "data_version",
        _ => false,
    };
    if is_allowed { ffi::SQLITE_OK } else { ffi::SQLITE_DENY }
}

#[cfg(test)]
mod tests {
    use sqlx::{ConnectOptions, Connection};

    use super::*;

    #[tokio::test]
    async fn the_connection_owns_its_permissions_until_they_are_replaced_or_it_closes() {
        let mut connection = crate::sqlite::options(":memory:".as_ref()).connect().await.unwrap();
        sqlx::raw_sql("CREATE TABLE a (x); CREATE TABLE b (x)").execute(&mut connection).await.unwrap();
        let mut installed = Vec::new();
        for (table, allowed, denied) in
            [("a", "SELECT x FROM a", "SELECT x FROM b"), ("b", "SELECT x FROM b", "SELECT x FROM a")]
        {
            let mut permissions = ReadPermissions::default();
            permissions.allow_table(table);
            let permissions = Arc::new(permissions);
            installed.push(Arc::downgrade(&permissions));
            install(&mut connection.lock_handle().await.unwrap(), permissions).unwrap();

            sqlx::raw_sql(allowed).execute(&mut connection).await.unwrap();
            let error = sqlx::raw_sql(denied).execute(&mut connection).await.unwrap_err();
            assert!(error.to_string().contains("prohibited"), "{error}");
        }
        let owners = || installed.iter().map(|permissions| permissions.strong_count()).collect::<Vec<_>>();
        assert_eq!(owners(), [0, 1]);
        connection.close().await.unwrap();
        assert_eq!(owners(), [0, 0]);
    }
}
