//! Opens SQLite files so that the application's own copy of SQLite can use them too.
//!
//! Every connection must start from [`options`] or [`open_writer`]. `docs/sqlite.md` explains why.

#[cfg(unix)]
mod descriptors;
mod direct;
#[cfg(ofd_locks)]
mod locks;
mod reader;
#[cfg(unix)]
mod system_calls;
mod unshared;
mod writer;

use std::path::Path;
use std::sync::OnceLock;

use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{ConnectOptions, Error, SqliteConnection};

pub use direct::{Cursor, DirectConnection, Parameter, SqliteError};
pub use reader::{open_reader, reader_options, release_reader};
pub use writer::open_writer;

/// Makes our file locks safe beside other copies of SQLite in this process, or says why they are not.
///
/// The first call installs and probes the protection. Later calls repeat its answer.
pub fn protection() -> Result<(), String> {
    static OUTCOME: OnceLock<Result<(), String>> = OnceLock::new();
    OUTCOME.get_or_init(install).clone()
}

/// Base options for any connection to `path`.
pub fn options(path: &Path) -> SqliteConnectOptions {
    // The protection must be installed before the first file is opened. The caller decides what a failure means.
    let _ = protection();
    // On macOS a plain `fsync` leaves data in the drive's cache. This setting covers commits and checkpoints, and other
    // systems ignore it.
    SqliteConnectOptions::new().filename(path).pragma("fullfsync", "ON")
}

/// Opens a connection that a store keeps.
///
/// Where [`protection`] fails, a file is refused with [`Error::Configuration`] if it is open elsewhere in this process,
/// or has any table not named `own_table_prefix...`.
pub async fn open_for_store(options: &SqliteConnectOptions, own_table_prefix: &str) -> Result<SqliteConnection, Error> {
    let Err(reason) = protection() else { return options.connect().await };
    unshared::require_sole_use(options.get_filename(), &reason)?;
    unshared::connect(options, own_table_prefix, &reason).await
}

#[cfg(unix)]
fn install() -> Result<(), String> {
    #[cfg(ofd_locks)]
    let outcome = locks::install();
    #[cfg(not(ofd_locks))]
    let outcome = {
        use std::env::consts::{ARCH, OS};
        Err(format!("on {OS} ({ARCH}) two copies of SQLite in one process cannot see each other's file locks"))
    };
    outcome.map_err(|reason| match descriptors::mark_ours() {
        Ok(()) => reason,
        Err(further) => format!("{reason}, and {further}"),
    })
}

/// On Windows locks belong to a handle, so the copies already see each other.
#[cfg(windows)]
fn install() -> Result<(), String> {
    Ok(())
}
