//! The fallback where locks cannot be protected: use only a file that nothing else in this process uses.
//!
//! A store keeps its connections, so its file must hold no one else's tables. A retriever has the file open only during
//! a query, so it is enough that nothing else has it open then.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{ConnectOptions, Connection, Error, SqliteConnection};

#[cfg(unix)]
use super::descriptors::is_open_elsewhere;

/// The protection never fails on Windows, so nothing asks.
#[cfg(windows)]
fn is_open_elsewhere(_: &Path) -> bool {
    false
}

/// Why a file was refused, which stands until the process ends.
struct RefusedFile {
    message: String,
    /// Whether a connection that has read the write-ahead log was left open. Later ones would share its view of the
    /// log, which goes stale once another copy of SQLite has deleted that, so retrievers are refused too.
    applies_to_readers: bool,
}

/// Fails if anything but our SQLite has the file open in this process. `reason` says why it cannot be shared.
pub fn require_sole_use(path: &Path, reason: &str) -> Result<(), Error> {
    if let Some(refusal) = refused_files().get(&key(path)).filter(|refusal| refusal.applies_to_readers) {
        return Err(refusal.error());
    }
    if is_open_elsewhere(path) {
        let message = format!(
            "{} is open elsewhere in this process, and sharing the file could corrupt it: {reason}. \
             Close your own connections to it first, or use PostgreSQL or MySQL.",
            path.display()
        );
        return Err(Error::Configuration(message.into()));
    }
    Ok(())
}

/// Closes a retriever's connection, and fails if something else in this process has opened the file meanwhile.
pub async fn close(path: &Path, connection: SqliteConnection, reason: &str) -> Result<(), Error> {
    if !is_open_elsewhere(path) {
        return connection.close().await;
    }
    let message = format!(
        "{} was opened elsewhere in this process during a query, and sharing the file could corrupt it: {reason}. \
         Restart the process and open the file only between queries, or use PostgreSQL or MySQL.",
        path.display()
    );
    Err(refuse(path, RefusedFile { message, applies_to_readers: true }, [connection]))
}

/// Connects a store, unless the file has a table outside `own_prefix`. `reason` says why it cannot be shared.
pub async fn connect(
    options: &SqliteConnectOptions,
    own_prefix: &str,
    reason: &str,
) -> Result<SqliteConnection, Error> {
    let path = options.get_filename();
    if let Some(refusal) = refused_files().get(&key(path)) {
        return Err(refusal.error());
    }
    let refusal = |table, applies_to_readers| {
        let message = format!(
            "{} holds the table '{table}', which is not Perdure's, and sharing the file could corrupt it: {reason}. \
             Give the store a file of its own, or use PostgreSQL or MySQL.",
            path.display()
        );
        RefusedFile { message, applies_to_readers }
    };

    // An immutable connection takes no lock and touches no side file, so it cannot disturb the application. It fails on
    // a missing file and does not read the write-ahead log, so its answer counts only if it finds a table.
    let mut inspector = options.clone().read_only(true).immutable(true).connect().await.ok();
    if let Some(connection) = &mut inspector
        && let Ok(Some(table)) = application_table(connection, own_prefix).await
    {
        return Err(refuse(path, refusal(table, false), inspector));
    }

    let mut connection = options.connect().await?;
    match application_table(&mut connection, own_prefix).await? {
        Some(table) => Err(refuse(path, refusal(table, true), inspector.into_iter().chain([connection]))),
        None => Ok(connection),
    }
}

async fn application_table(connection: &mut SqliteConnection, own_prefix: &str) -> Result<Option<String>, Error> {
    let query = sqlx::query_scalar("SELECT name FROM sqlite_schema WHERE type = 'table' ORDER BY name");
    let tables: Vec<String> = query.fetch_all(connection).await?;
    Ok(tables.into_iter().find(|name| !name.starts_with(own_prefix) && !name.starts_with("sqlite_")))
}

fn refuse(path: &Path, refusal: RefusedFile, opened: impl IntoIterator<Item = SqliteConnection>) -> Error {
    // The connections are leaked. Closing them would drop the application's locks, and could delete the log that it is
    // writing to.
    opened.into_iter().for_each(std::mem::forget);
    let error = refusal.error();
    refused_files().insert(key(path), refusal);
    error
}

/// Returns the refused files, which are remembered so that asking again leaks no further connection.
fn refused_files() -> MutexGuard<'static, BTreeMap<PathBuf, RefusedFile>> {
    static REFUSED: Mutex<BTreeMap<PathBuf, RefusedFile>> = Mutex::new(BTreeMap::new());
    REFUSED.lock().unwrap_or_else(PoisonError::into_inner)
}

fn key(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.into())
}

impl RefusedFile {
    fn error(&self) -> Error {
        Error::Configuration(self.message.clone().into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn database(folder: &Path, setup: &'static str) -> (SqliteConnectOptions, SqliteConnection) {
        let options = crate::sqlite::options(&folder.join("shop.db")).create_if_missing(true);
        let mut application = options.connect().await.unwrap();
        sqlx::raw_sql(setup).execute(&mut application).await.unwrap();
        (options, application)
    }

    #[tokio::test]
    async fn an_application_table_is_refused_and_the_file_is_unchanged() {
        let folder = tempfile::tempdir().unwrap();
        let (options, application) = database(folder.path(), "CREATE TABLE perdureXorders (id)").await;
        application.close().await.unwrap();
        let before = std::fs::read(options.get_filename()).unwrap();

        for _ in 0..2 {
            let message = connect(&options, "perdure_", "locks are blind").await.unwrap_err().to_string();
            for part in ["shop.db", "'perdureXorders'", "locks are blind", "a file of its own"] {
                assert!(message.contains(part), "{message}");
            }
        }
        assert_eq!(std::fs::read(options.get_filename()).unwrap(), before);
        assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 1);
    }

    #[tokio::test]
    async fn an_application_table_that_is_still_in_the_log_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let (options, _open) = database(folder.path(), "PRAGMA journal_mode = WAL; CREATE TABLE orders (id)").await;
        let error = connect(&options, "perdure_", "locks are blind").await.unwrap_err();
        assert!(error.to_string().contains("'orders'"), "{error}");
    }

    #[tokio::test]
    async fn a_missing_file_and_then_our_own_tables_are_accepted() {
        let folder = tempfile::tempdir().unwrap();
        let options = crate::sqlite::options(&folder.path().join("own.db")).create_if_missing(true);
        let mut first = connect(&options, "perdure_", "locks are blind").await.unwrap();
        // AUTOINCREMENT makes SQLite add a table of its own.
        let create = sqlx::query("CREATE TABLE perdure_runs (id INTEGER PRIMARY KEY AUTOINCREMENT)");
        create.execute(&mut first).await.unwrap();
        connect(&options, "perdure_", "locks are blind").await.unwrap();
    }
}
