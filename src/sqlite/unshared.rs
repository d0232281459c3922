//! The fallback where locks cannot be protected: use only a file that holds no one else's tables.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{ConnectOptions, Error, SqliteConnection};

/// Connects, unless the file has a table outside `own_prefix`. `reason` says why it cannot be shared.
pub async fn connect(
    options: &SqliteConnectOptions,
    own_prefix: &str,
    reason: &str,
) -> Result<SqliteConnection, Error> {
    let path = std::path::absolute(options.get_filename())?;
    if let Some(table) = refused_files().get(&path) {
        return Err(refusal(&path, table, reason));
    }

    // An immutable connection takes no lock and touches no side file, so it cannot disturb the application. It fails on
    // a missing file and does not read the write-ahead log, so its answer counts only if it finds a table.
    let mut inspector = options.clone().read_only(true).immutable(true).connect().await.ok();
    if let Some(connection) = &mut inspector
        && let Ok(Some(table)) = application_table(connection, own_prefix).await
    {
        return Err(refuse(path, table, reason, inspector));
    }

    let mut connection = options.connect().await?;
    match application_table(&mut connection, own_prefix).await? {
        Some(table) => Err(refuse(path, table, reason, inspector.into_iter().chain([connection]))),
        None => Ok(connection),
    }
}

async fn application_table(connection: &mut SqliteConnection, own_prefix: &str) -> Result<Option<String>, Error> {
    let query = sqlx::query_scalar("SELECT name FROM sqlite_schema WHERE type = 'table' ORDER BY name");
    let tables: Vec<String> = query.fetch_all(connection).await?;
    Ok(tables.into_iter().find(|name| !name.starts_with(own_prefix) && !name.starts_with("sqlite_")))
}

fn refuse(path: PathBuf, table: String, reason: &str, opened: impl IntoIterator<Item = SqliteConnection>) -> Error {
    // The connections are leaked. Closing them would drop the application's locks, and could delete the log that it is
    // writing to.
    opened.into_iter().for_each(std::mem::forget);
    let error = refusal(&path, &table, reason);
    refused_files().insert(path, table);
    error
}

/// Returns each refused file with one of the application's tables in it, so that asking again leaks no further
/// connection.
fn refused_files() -> MutexGuard<'static, BTreeMap<PathBuf, String>> {
    static REFUSED: Mutex<BTreeMap<PathBuf, String>> = Mutex::new(BTreeMap::new());
    REFUSED.lock().unwrap_or_else(PoisonError::into_inner)
}

fn refusal(path: &Path, table: &str, reason: &str) -> Error {
    let message = format!(
        "{} holds the table '{table}', which is not Perdure's, and sharing the file could corrupt it: {reason}. \
         Give the store a file of its own, or use PostgreSQL or MySQL.",
        path.display()
    );
    Error::Configuration(message.into())
}

#[cfg(test)]
mod tests {
    use sqlx::Connection;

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
