//! Runs statements on the calling thread. sqlx would hand each statement and row to a thread of its own and back,
//! which costs a quarter of a commit.

use std::{
    borrow::Cow,
    collections::HashMap,
    error::Error,
    ffi::{CStr, CString, c_char, c_int},
    ptr::null_mut,
    time::Duration,
};

use libsqlite3_sys as ffi;
use self_cell::{MutBorrow, self_cell};
use sqlx::{
    Connection, SqliteConnection,
    error::{DatabaseError, ErrorKind},
    sqlite::LockedSqliteHandle,
};

self_cell!(
    /// A connection together with the guard that keeps sqlx's thread away from it.
    struct LockedConnection {
        owner: MutBorrow<SqliteConnection>,
        #[covariant, async_builder]
        dependent: LockedSqliteHandle,
    }
);

/// A connection that sqlx opens and closes. In between it stays locked, so a statement needs no call to sqlx's thread.
pub struct DirectConnection {
    /// The prepared statements by name. They come first, because SQLite cannot close a connection that has any.
    prepared: HashMap<String, Cursor>,
    connection: LockedConnection,
    /// How long its latest statements took.
    pub last_took: Duration,
}

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct SqliteError {
    code: c_int,
    message: String,
}

impl SqliteError {
    /// Returns the latest error of a connection, which must be open and locked.
    unsafe fn latest(handle: *mut ffi::sqlite3, code: c_int) -> Self {
        Self { code, message: unsafe { CStr::from_ptr(ffi::sqlite3_errmsg(handle)) }.to_string_lossy().into() }
    }

    pub fn is_busy(&self) -> bool {
        self.code & 0xff == ffi::SQLITE_BUSY
    }
}

/// This lets the error be classified and explained like sqlx's own.
impl DatabaseError for SqliteError {
    fn message(&self) -> &str {
        &self.message
    }

    fn code(&self) -> Option<Cow<'_, str>> {
        Some(self.code.to_string().into())
    }

    fn as_error(&self) -> &(dyn Error + Send + Sync + 'static) {
        self
    }

    fn as_error_mut(&mut self) -> &mut (dyn Error + Send + Sync + 'static) {
        self
    }

    fn into_error(self: Box<Self>) -> Box<dyn Error + Send + Sync> {
        self
    }

    fn kind(&self) -> ErrorKind {
        ErrorKind::Other
    }
}

pub enum Parameter<'a> {
    Null,
    Int(i64),
    Bytes(&'a [u8]),
    Text(&'a str),
}

/// A statement, at its current row.
pub struct Cursor(*mut ffi::sqlite3_stmt);

// SAFETY: a statement moves together with its connection, and is used only by the thread that has borrowed that.
unsafe impl Send for Cursor {}

impl Cursor {
    /// Prepares the first statement of a text that ends with NUL, and moves `sql` past it. The connection must be open
    /// and locked. The cursor is null if the text has no more statements.
    unsafe fn prepare(handle: *mut ffi::sqlite3, sql: &mut *const c_char) -> Result<Self, SqliteError> {
        let mut cursor = Cursor(null_mut());
        match unsafe { ffi::sqlite3_prepare_v2(handle, *sql, -1, &mut cursor.0, sql) } {
            ffi::SQLITE_OK => Ok(cursor),
            code => Err(unsafe { SqliteError::latest(handle, code) }),
        }
    }

    /// Binds a parameter without copying it, so it must outlive the binding.
    unsafe fn bind(&self, number: c_int, parameter: Parameter) -> Result<(), SqliteError> {
        let (statement, borrowed) = (self.0, ffi::SQLITE_STATIC());
        unsafe {
            let code = match parameter {
                Parameter::Null => ffi::sqlite3_bind_null(statement, number),
                Parameter::Int(value) => ffi::sqlite3_bind_int64(statement, number, value),
                Parameter::Bytes(bytes) => {
                    ffi::sqlite3_bind_blob64(statement, number, bytes.as_ptr().cast(), bytes.len() as u64, borrowed)
                }
                Parameter::Text(text) => {
                    let (start, length) = (text.as_ptr().cast(), text.len() as u64);
                    ffi::sqlite3_bind_text64(statement, number, start, length, borrowed, ffi::SQLITE_UTF8 as u8)
                }
            };
            if code == ffi::SQLITE_OK {
                Ok(())
            } else {
                Err(SqliteError::latest(ffi::sqlite3_db_handle(statement), code))
            }
        }
    }

    /// Runs the statement to its end, and returns how many rows it affected. Its connection must be locked.
    unsafe fn finish(&self, on_row: &mut impl FnMut(&Cursor)) -> Result<u64, SqliteError> {
        unsafe {
            let handle = ffi::sqlite3_db_handle(self.0);
            loop {
                match ffi::sqlite3_step(self.0) {
                    ffi::SQLITE_ROW => on_row(self),
                    ffi::SQLITE_DONE => return Ok(ffi::sqlite3_changes64(handle) as u64),
                    code => return Err(SqliteError::latest(handle, code)),
                }
            }
        }
    }

    pub fn is_null(&self, index: usize) -> bool {
        // SAFETY: here and below, the statement is live and stands on a row.
        unsafe { ffi::sqlite3_column_type(self.0, index as c_int) == ffi::SQLITE_NULL }
    }

    pub fn int(&self, index: usize) -> i64 {
        unsafe { ffi::sqlite3_column_int64(self.0, index as c_int) }
    }

    /// Returns a column's bytes. With `is_text` they are UTF-8, whatever the file's encoding.
    pub fn bytes(&self, index: usize, is_text: bool) -> Vec<u8> {
        let index = index as c_int;
        // SAFETY: the length is asked for after the conversion, and the bytes are copied before the next call.
        unsafe {
            let start = if is_text {
                ffi::sqlite3_column_text(self.0, index)
            } else {
                ffi::sqlite3_column_blob(self.0, index).cast()
            };
            let length = ffi::sqlite3_column_bytes(self.0, index) as usize;
            if start.is_null() { Vec::new() } else { std::slice::from_raw_parts(start, length).to_vec() }
        }
    }
}

impl Drop for Cursor {
    fn drop(&mut self) {
        // SAFETY: null is allowed, and nothing else has the statement.
        unsafe { ffi::sqlite3_finalize(self.0) };
    }
}

impl DirectConnection {
    pub async fn new(connection: SqliteConnection) -> sqlx::Result<Self> {
        let connection = MutBorrow::new(connection);
        let connection = LockedConnection::try_new(connection, async |owner| owner.borrow_mut().lock_handle().await);
        Ok(Self { prepared: HashMap::new(), connection: connection.await?, last_took: Duration::ZERO })
    }

    pub async fn close(self) -> sqlx::Result<()> {
        drop(self.prepared);
        self.connection.into_owner().into_inner().close().await
    }

    /// Returns the handle from its guard. The guard lives as long as `self`.
    fn handle(&mut self) -> *mut ffi::sqlite3 {
        self.connection.with_dependent_mut(|_, guard| guard.as_raw_handle().as_ptr())
    }

    pub fn is_in_transaction(&mut self) -> bool {
        // SAFETY: the handle is open and locked while `self` is borrowed.
        unsafe { ffi::sqlite3_get_autocommit(self.handle()) == 0 }
    }

    /// Sets how long each later statement waits for another connection's lock.
    pub fn set_busy_timeout(&mut self, timeout: Duration) {
        // SAFETY: the handle is open and locked while `self` is borrowed.
        unsafe { ffi::sqlite3_busy_timeout(self.handle(), timeout.as_millis() as c_int) };
    }

    /// Runs one or more statements, and returns how many rows each affected.
    pub fn run(&mut self, sql: &str, mut on_row: impl FnMut(&Cursor)) -> Result<Vec<u64>, SqliteError> {
        let sql = CString::new(sql).expect("literals spell NUL out");
        let (handle, mut affected, mut rest) = (self.handle(), Vec::new(), sql.as_ptr());
        // SAFETY: the handle is open and locked while `self` is borrowed. SQLite reads only `sql`, and `rest` stays
        // within it.
        unsafe {
            while *rest != 0 {
                let cursor = Cursor::prepare(handle, &mut rest)?;
                if cursor.0.is_null() {
                    break;
                }
                affected.push(cursor.finish(&mut on_row)?);
            }
        }
        Ok(affected)
    }

    /// Runs the statement of this name, and returns how many rows it affected. On first use it is prepared from `sql`.
    pub fn run_prepared<'a>(
        &mut self,
        name: &str,
        sql: impl FnOnce() -> String,
        parameters: impl Iterator<Item = Parameter<'a>>,
        mut on_row: impl FnMut(&Cursor),
    ) -> Result<u64, SqliteError> {
        let handle = self.handle();
        // SAFETY: the handle is open and locked while `self` is borrowed. The parameters outlive this call, and their
        // bindings end with it.
        unsafe {
            let cursor = match self.prepared.get(name) {
                Some(cursor) => cursor,
                None => {
                    let sql = CString::new(sql()).expect("a template's text has no NUL");
                    self.prepared.entry(name.into()).or_insert(Cursor::prepare(handle, &mut sql.as_ptr())?)
                }
            };
            let bound = (1..).zip(parameters).try_for_each(|(number, parameter)| cursor.bind(number, parameter));
            let affected = bound.and_then(|()| cursor.finish(&mut on_row));
            ffi::sqlite3_reset(cursor.0);
            ffi::sqlite3_clear_bindings(cursor.0);
            affected
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_locked_connection_moves_between_threads_and_closes() {
        let folder = tempfile::tempdir().unwrap();
        let opened = crate::sqlite::open_writer(&folder.path().join("a.db"), "t", Duration::ZERO).await.unwrap();
        let mut connection = DirectConnection::new(opened).await.unwrap();
        connection.run("CREATE TABLE t (x); BEGIN", |_| {}).unwrap();
        let insert = || "INSERT INTO t VALUES (?1)".into();
        assert_eq!(connection.run_prepared("insert", insert, [Parameter::Int(7)].into_iter(), |_| {}).unwrap(), 1);
        let elsewhere = std::thread::spawn(move || {
            assert!(connection.is_in_transaction());
            let mut rows = Vec::new();
            connection.run("COMMIT; SELECT x FROM t", |row| rows.push(row.int(0))).unwrap();
            assert_eq!(rows, [7]);
            connection
        });
        let (connection, log) = (elsewhere.join().unwrap(), folder.path().join("a.db-wal"));

        // SQLite deletes the log when its last connection closes, which sqlx can do only once the guard and the
        // prepared statements are gone.
        assert!(log.exists());
        connection.close().await.unwrap();
        assert!(!log.exists());
    }
}
