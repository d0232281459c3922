//! Runs statements on the calling thread. sqlx would hand each statement and row to a thread of its own and back,
//! which costs a quarter of a commit.

use std::{
    borrow::Cow,
    error::Error,
    ffi::{CStr, c_int},
    ptr::null_mut,
    time::{Duration, Instant},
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

/// A statement, at its current row.
pub struct Cursor(*mut ffi::sqlite3_stmt);

impl Cursor {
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
        Ok(Self { connection: connection.await?, last_took: Duration::ZERO })
    }

    pub async fn close(self) -> sqlx::Result<()> {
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

    /// Runs the statements, and returns how many rows each affected. Each waits up to `busy_timeout` for another
    /// connection's lock.
    pub fn run(
        &mut self,
        sql: &CStr,
        busy_timeout: Duration,
        mut on_row: impl FnMut(&Cursor),
    ) -> Result<Vec<u64>, SqliteError> {
        let began = Instant::now();
        let (handle, mut affected, mut rest) = (self.handle(), Vec::new(), sql.as_ptr());
        // SAFETY: the handle is open and locked while `self` is borrowed. SQLite reads only `sql`, and `rest` stays
        // within it.
        unsafe {
            let failure = |code| SqliteError {
                code,
                message: CStr::from_ptr(ffi::sqlite3_errmsg(handle)).to_string_lossy().into(),
            };
            ffi::sqlite3_busy_timeout(handle, busy_timeout.as_millis() as c_int);
            while *rest != 0 {
                let mut cursor = Cursor(null_mut());
                match ffi::sqlite3_prepare_v2(handle, rest, -1, &mut cursor.0, &mut rest) {
                    ffi::SQLITE_OK if cursor.0.is_null() => break,
                    ffi::SQLITE_OK => {}
                    code => return Err(failure(code)),
                }
                loop {
                    match ffi::sqlite3_step(cursor.0) {
                        ffi::SQLITE_ROW => on_row(&cursor),
                        ffi::SQLITE_DONE => break affected.push(ffi::sqlite3_changes64(handle) as u64),
                        code => return Err(failure(code)),
                    }
                }
            }
        }
        self.last_took = began.elapsed();
        Ok(affected)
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
        connection.run(c"CREATE TABLE t (x); BEGIN; INSERT INTO t VALUES (7)", Duration::ZERO, |_| {}).unwrap();
        let elsewhere = std::thread::spawn(move || {
            assert!(connection.is_in_transaction());
            let mut rows = Vec::new();
            connection.run(c"COMMIT; SELECT x FROM t", Duration::ZERO, |row| rows.push(row.int(0))).unwrap();
            assert_eq!(rows, [7]);
            connection
        });
        let (connection, log) = (elsewhere.join().unwrap(), folder.path().join("a.db-wal"));

        // SQLite deletes the log when its last connection closes, which sqlx can do only once the guard is gone.
        assert!(log.exists());
        connection.close().await.unwrap();
        assert!(!log.exists());
    }
}
