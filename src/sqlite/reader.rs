//! Opens and releases read-only connections.

use std::path::Path;
use std::time::Duration;

use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{ConnectOptions, Error, SqliteConnection};

use super::{options, protection, unshared};

pub fn reader_options(path: &Path, is_immutable: bool, busy: Duration) -> SqliteConnectOptions {
    options(path).read_only(true).immutable(is_immutable).busy_timeout(busy).row_buffer_size(4)
}

/// Opens a connection for a retriever, which passes it to [`release_reader`] after each query.
///
/// Where [`protection`] fails, a file that is open elsewhere in this process is refused with [`Error::Configuration`].
pub async fn open_reader(options: &SqliteConnectOptions) -> Result<SqliteConnection, Error> {
    if let Err(reason) = protection() {
        unshared::require_sole_use(options.get_filename(), &reason)?;
    }
    options.connect().await
}

/// Returns the connection if it may be kept for another query. An error means that the query's rows cannot be trusted.
///
/// Where [`protection`] fails the connection is closed, so that the application may open the file between queries.
pub async fn release_reader(path: &Path, connection: SqliteConnection) -> Result<Option<SqliteConnection>, Error> {
    match protection() {
        Ok(()) => Ok(Some(connection)),
        Err(reason) => unshared::close(path, connection, &reason).await.map(|()| None),
    }
}
