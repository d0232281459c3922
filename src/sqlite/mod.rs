//! Opens SQLite files so that the application's own copy of SQLite can use them too.
//!
//! Every connection must start from [`options`] or [`open_writer`]. `docs/sqlite.md` explains why.

mod direct;
#[cfg(all(target_os = "linux", target_pointer_width = "64"))]
mod locks;
mod unshared;
mod writer;

use std::path::Path;
use std::sync::OnceLock;

use sqlx::sqlite::SqliteConnectOptions;

pub use direct::{Cursor, DirectConnection, Parameter, SqliteError};
#[cfg(all(target_os = "linux", target_pointer_width = "64"))]
use locks::install;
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
    SqliteConnectOptions::new().filename(path)
}

#[cfg(not(all(target_os = "linux", target_pointer_width = "64")))]
fn install() -> Result<(), String> {
    use std::env::consts::{ARCH, OS};

    if cfg!(windows) {
        // On Windows locks belong to a handle, so the copies already see each other.
        return Ok(());
    }
    Err(format!("on {OS} ({ARCH}) two copies of SQLite in one process cannot see each other's file locks"))
}
