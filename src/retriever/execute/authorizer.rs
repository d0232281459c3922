//! SQLite's authorizer, which is asked about each column and function while a query is being prepared.

use std::{
    collections::HashSet,
    ffi::{CStr, c_char, c_int, c_void},
};

use libsqlite3_sys as ffi;

pub const CTE_PREFIX: &str = "perdure_cte_";

/// What one query may read, in lowercase.
#[derive(Clone, Default)]
pub struct ReadPermissions {
    whole_tables: HashSet<String>,
    columns: HashSet<(String, String)>,
    /// Those of the row filters, which may read what is hidden.
    filter_words: HashSet<String>,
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
pub unsafe extern "C" fn authorize(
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
