//! Opens the connection that a store writes through.

use std::path::Path;
use std::time::{Duration, Instant};

use libsqlite3_sys::SQLITE_BUSY;
use sqlx::{Connection, Error, SqliteConnection};

use super::{open_for_store, options};

/// SQLite counts the timeout in an `int` of milliseconds, and sqlx panics beyond that.
const LONGEST_BUSY_TIMEOUT: Duration = Duration::from_millis(i32::MAX as u64);
const RETRY_PAUSE: Duration = Duration::from_millis(5);

/// Opens `path`, creating it if it is missing, in WAL mode with every commit synced.
///
/// `busy` is how long to wait for another connection's lock, here and in later statements. [`open_for_store`] says
/// which files are refused.
pub async fn open_writer(path: &Path, own_table_prefix: &str, busy: Duration) -> Result<SqliteConnection, Error> {
    let busy = busy.min(LONGEST_BUSY_TIMEOUT);
    let options = options(path).create_if_missing(true).busy_timeout(busy);
    let mut connection = open_for_store(&options, own_table_prefix).await?;
    match make_durable(&mut connection, path, busy).await {
        Ok(()) => Ok(connection),
        Err(error) => {
            // The connection is closed here, since dropping it would release the file only later, on another thread.
            let _ = connection.close().await;
            Err(error)
        }
    }
}

async fn make_durable(connection: &mut SqliteConnection, path: &Path, busy: Duration) -> Result<(), Error> {
    let mode = request_wal(connection, busy).await?;
    if mode != "wal" {
        let message = format!(
            "{} cannot use a write-ahead log: its journal mode stayed '{mode}'. \
             Use a file on a local disk, or MemoryStore() if nothing has to last.",
            path.display()
        );
        return Err(Error::Configuration(message.into()));
    }
    sqlx::query("PRAGMA synchronous = FULL").execute(connection).await?;
    Ok(())
}

/// Asks for WAL mode, and returns the journal mode that is in force afterwards.
async fn request_wal(connection: &mut SqliteConnection, busy: Duration) -> Result<String, Error> {
    let started = Instant::now();
    loop {
        // The switch upgrades a read lock, and SQLite fails such an upgrade at once rather than risk a deadlock.
        // It commits after yielding its row, so `fetch_one` could miss the failure.
        match sqlx::query_scalar::<_, String>("PRAGMA journal_mode = WAL").fetch_all(&mut *connection).await {
            Err(error) if is_busy(&error) && started.elapsed() < busy => tokio::time::sleep(RETRY_PAUSE).await,
            outcome => return outcome?.pop().ok_or(Error::RowNotFound),
        }
    }
}

fn is_busy(error: &Error) -> bool {
    let extended_code = error.as_database_error().and_then(|error| error.code()?.parse::<i32>().ok());
    extended_code.is_some_and(|code| code & 0xff == SQLITE_BUSY)
}

#[cfg(test)]
mod tests {
    use sqlx::ConnectOptions;

    use super::*;

    async fn open(path: &Path, busy: Duration) -> Result<SqliteConnection, Error> {
        open_writer(path, "perdure_", busy).await
    }

    async fn hold_write_lock(path: &Path) -> SqliteConnection {
        let mut holder = options(path).create_if_missing(true).connect().await.unwrap();
        sqlx::raw_sql("CREATE TABLE perdure_runs (id); BEGIN IMMEDIATE").execute(&mut holder).await.unwrap();
        holder
    }

    #[tokio::test]
    async fn a_new_file_is_in_wal_mode_and_fully_synced() {
        let folder = tempfile::tempdir().unwrap();
        let mut writer = open(&folder.path().join("new.db"), Duration::MAX).await.unwrap();
        let query = sqlx::query_as("SELECT * FROM pragma_journal_mode, pragma_synchronous, pragma_fullfsync");
        let settings: (String, i64, bool) = query.fetch_one(&mut writer).await.unwrap();
        assert_eq!(settings, ("wal".into(), 2, true));
    }

    #[tokio::test]
    async fn a_database_that_cannot_use_wal_is_refused() {
        let error = open(Path::new(":memory:"), Duration::ZERO).await.unwrap_err();
        assert!(error.to_string().contains("stayed 'memory'"), "{error}");
    }

    #[tokio::test]
    async fn the_switch_waits_for_a_lock_until_the_timeout() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("held.db");
        let holder = hold_write_lock(&path).await;

        let (started, timeout) = (Instant::now(), Duration::from_millis(100));
        assert!(is_busy(&open(&path, timeout).await.unwrap_err()));
        assert!(started.elapsed() >= timeout);

        let (writer, closed) = tokio::join!(open(&path, Duration::from_secs(30)), holder.close());
        closed.unwrap();
        writer.unwrap();
    }
}
