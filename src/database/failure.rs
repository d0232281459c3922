//! Finds the cause of a driver's error, which decides whether it is transient and what to check.

use sqlx::mysql::MySqlDatabaseError;

use super::{Address, Dialect, tls::is_tls_failure};
use crate::error::Error;

/// The transient causes, which end without a change to the application.
#[derive(Clone, Copy, PartialEq)]
pub enum Cause {
    Unreachable,
    Locked,
    /// The server stopped or rolled back the statement.
    Interrupted,
    DiskFull,
    Disk,
    Memory,
    TooManyConnections,
    ReadOnly,
}

impl Address {
    /// Converts a driver's error to a transient or a permanent one, with advice on what to check.
    pub fn explain(&self, what: &str, error: &sqlx::Error) -> Error {
        let text = match error {
            sqlx::Error::Database(error) => error.message().to_owned(),
            sqlx::Error::Configuration(error) => error.to_string(),
            other => other.to_string(),
        };
        let (cause, is_sqlite) = (self.transient_cause(error), self.dialect() == Dialect::Sqlite);
        let advice = match cause {
            None => self.advice_for_permanent(error, &text),
            Some(Cause::Locked | Cause::Unreachable) if is_sqlite => "check for a long write transaction on this file",
            Some(Cause::Locked) => {
                "another transaction holds a lock: look for an open tx=, or for a write that waits for a full disk"
            }
            Some(Cause::Unreachable) => "check that the server is running and reachable",
            Some(Cause::Interrupted) => "check the server's load and its log",
            Some(Cause::DiskFull) => "make room on its disk",
            Some(Cause::Disk) => "check its disk, which may be full, over a quota or faulty",
            Some(Cause::Memory) => "it is short of memory or another resource",
            Some(Cause::TooManyConnections) => "raise the limit on connections, or lower pool_size=",
            Some(Cause::ReadOnly) => "it is read-only, as in a failover; if that lasts, connect to the primary",
        };
        let message = format!("{self} {what}: {text}; {advice}");
        match cause {
            None => Error::Store(message),
            Some(Cause::Locked) if !is_sqlite => Error::Blocked(message),
            Some(Cause::DiskFull | Cause::Disk | Cause::Memory) => Error::Exhausted(message),
            Some(_) => Error::Unavailable(message),
        }
    }

    fn advice_for_permanent(&self, error: &sqlx::Error, text: &str) -> &'static str {
        match self {
            Address::Sqlite(file) if file.is_read_only() => {
                "the URL opens it read-only, so it must exist, and nothing can be written"
            }
            Address::Sqlite(_) => {
                "check that its folder exists, is writable and has room, and that it is a SQLite file"
            }
            _ if text.contains("CaUsedAsEndEntity") || text.contains("UnsupportedCertVersion") => {
                "Perdure can check only an X.509 v3 certificate that is not itself a CA's, so give the server one \
                 with basicConstraints=CA:FALSE"
            }
            _ if matches!(error, sqlx::Error::Tls(_)) => "check the server's TLS settings, and the URL's",
            Address::Postgres(_) if is_tls_failure(error) => {
                "sslmode, sslrootcert, channel_binding or ~/.postgresql/root.crt asks for this check; give the \
                 server's CA as sslrootcert=, and a host that its certificate has as a subject alternative name"
            }
            _ if is_tls_failure(error) => {
                "the URL asks for this check; give the server's CA as ssl-ca=, and a host that its certificate has as \
                 a subject alternative name, or ssl-mode=VERIFY_CA"
            }
            _ => "check the URL and the role's privileges",
        }
    }

    /// Whether the server has stopped, or has become a replica, so that its other connections are of no use either.
    pub fn is_server_lost(&self, error: &sqlx::Error) -> bool {
        error.as_database_error().is_none()
            || matches!(self.transient_cause(error), Some(Cause::Unreachable | Cause::ReadOnly))
    }

    pub(super) fn is_transient(&self, error: &sqlx::Error) -> bool {
        self.transient_cause(error).is_some()
    }

    fn transient_cause(&self, error: &sqlx::Error) -> Option<Cause> {
        let error = match error {
            sqlx::Error::Database(error) => error,
            sqlx::Error::Io(_) if !is_tls_failure(error) => return Some(Cause::Unreachable),
            sqlx::Error::Protocol(_) | sqlx::Error::WorkerCrashed => return Some(Cause::Unreachable),
            _ => return None,
        };
        let number = error.try_downcast_ref::<MySqlDatabaseError>().map(|error| error.number().to_string().into());
        Cause::of(self.dialect(), &number.or(error.code())?, error.message())
    }
}

impl Cause {
    /// Classifies a database's own error. `code` is PostgreSQL's SQLSTATE, or MySQL's or SQLite's number.
    pub fn of(dialect: Dialect, code: &str, message: &str) -> Option<Self> {
        match dialect {
            Dialect::Sqlite => sqlite_cause(code.parse().ok()?),
            Dialect::Postgres => postgres_cause(code, message),
            Dialect::MySql => mysql_cause(code.parse().ok()?, message),
        }
    }

    /// The name by which Python knows it.
    pub fn label(self) -> &'static str {
        match self {
            Cause::DiskFull | Cause::Disk => "disk",
            Cause::ReadOnly => "read-only",
            _ => "other",
        }
    }
}

fn sqlite_cause(extended_code: i32) -> Option<Cause> {
    use libsqlite3_sys::*;
    Some(match extended_code & 0xff {
        SQLITE_BUSY | SQLITE_LOCKED | SQLITE_PROTOCOL => Cause::Locked,
        SQLITE_FULL => Cause::DiskFull,
        SQLITE_IOERR => Cause::Disk,
        SQLITE_NOMEM => Cause::Memory,
        _ => return None,
    })
}

/// The codes are SQLSTATEs, whose first two characters are their class.
fn postgres_cause(code: &str, message: &str) -> Option<Cause> {
    Some(match (code.get(..2)?, code) {
        (_, "55P03") => Cause::Locked,
        (_, "53100") => Cause::DiskFull,
        (_, "53300") => Cause::TooManyConnections,
        // PgBouncer has one code for all its errors.
        (_, "08P01") if message.contains("no more connections") => Cause::TooManyConnections,
        (_, "25006") => Cause::ReadOnly,
        ("40", _) | (_, "57014" | "25P03") => Cause::Interrupted,
        ("08" | "57", _) => Cause::Unreachable,
        ("53", _) => Cause::Memory,
        (_, "58000" | "58030") => Cause::Disk,
        _ => return None,
    })
}

/// The numbers are MySQL's and MariaDB's.
fn mysql_cause(number: u16, message: &str) -> Option<Cause> {
    Some(match number {
        1205 => Cause::Locked,
        1021 | 1114 => Cause::DiskFull,
        3 | 1024 | 1026 | 1030 => Cause::Disk,
        1037 | 1041 | 1135 => Cause::Memory,
        1040 | 1203 | 1226 => Cause::TooManyConnections,
        // This number is for any option that forbids a statement.
        1290 if message.contains("read-only") => Cause::ReadOnly,
        1792 | 1836 => Cause::ReadOnly,
        1180 | 1213 | 1317 | 1969 | 3024 | 3100 | 3101 => Cause::Interrupted,
        1047 | 1053 | 1152..=1161 | 1927 | 4031 => Cause::Unreachable,
        _ => return None,
    })
}
