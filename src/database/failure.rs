//! Classifies a driver's error as transient or permanent, and says what to check.

use sqlx::mysql::MySqlDatabaseError;

use super::{Address, Dialect, tls::is_tls_failure};
use crate::error::Error;

impl Address {
    /// Converts a driver's error to a transient or a permanent one, with advice on what to check.
    pub fn explain(&self, what: &str, error: &sqlx::Error) -> Error {
        let cause = match error {
            sqlx::Error::Database(error) => error.message().to_owned(),
            sqlx::Error::Configuration(error) => error.to_string(),
            other => other.to_string(),
        };
        let (is_transient, dialect) = (self.is_transient(error), self.dialect());
        let advice = match (is_transient, dialect) {
            (true, Dialect::Sqlite) => "check for a long write transaction on this file",
            (false, Dialect::Sqlite) if matches!(self, Address::Sqlite(file) if file.is_read_only()) => {
                "the URL opens it read-only, so it must exist, and nothing can be written"
            }
            (false, Dialect::Sqlite) => {
                "check that its folder exists, is writable and has room, and that it is a SQLite file"
            }
            (true, _) => "check that the server is running and reachable",
            (false, _) if cause.contains("CaUsedAsEndEntity") || cause.contains("UnsupportedCertVersion") => {
                "Perdure can check only an X.509 v3 certificate that is not itself a CA's, so give the server one \
                 with basicConstraints=CA:FALSE"
            }
            (false, _) if matches!(error, sqlx::Error::Tls(_)) => "check the server's TLS settings, and the URL's",
            (false, Dialect::Postgres) if is_tls_failure(error) => {
                "sslmode, sslrootcert, channel_binding or ~/.postgresql/root.crt asks for this check; give the \
                 server's CA as sslrootcert=, and a host that its certificate has as a subject alternative name"
            }
            (false, _) if is_tls_failure(error) => {
                "the URL asks for this check; give the server's CA as ssl-ca=, and a host that its certificate has as \
                 a subject alternative name, or ssl-mode=VERIFY_CA"
            }
            (false, _) => "check the URL and the role's privileges",
        };
        let message = format!("{self} {what}: {cause}; {advice}");
        if is_transient { Error::Unavailable(message) } else { Error::Store(message) }
    }

    /// Whether the server has stopped, or has become a replica, so that its other connections are of no use either.
    pub fn is_server_lost(&self, error: &sqlx::Error) -> bool {
        let Some(error) = error.as_database_error() else { return true };
        match error.try_downcast_ref::<MySqlDatabaseError>() {
            Some(error) => matches!(error.number(), 1053 | 1290),
            None => error.code().is_some_and(|code| ["57P01", "57P02", "25006"].contains(&&*code)),
        }
    }

    pub(super) fn is_transient(&self, error: &sqlx::Error) -> bool {
        let error = match error {
            sqlx::Error::Database(error) => error,
            sqlx::Error::Io(_) => return !is_tls_failure(error),
            other => return matches!(other, sqlx::Error::Protocol(_) | sqlx::Error::WorkerCrashed),
        };
        let code = error.code().unwrap_or_default();
        match self.dialect() {
            // These codes mean busy, locked, or a lost race for the WAL's locks.
            Dialect::Sqlite => code.parse().is_ok_and(|code: u32| matches!(code & 0xff, 5 | 6 | 15)),
            // The classes are connection errors, rollbacks and shutdowns. The codes are too many clients, a lock
            // timeout, and a standby during a failover.
            Dialect::Postgres => {
                ["08", "40", "57"].iter().any(|class| code.starts_with(class))
                    || ["53300", "55P03", "25006"].contains(&&*code)
            }
            // These are MySQL's and MariaDB's numbers for lost connections, rollbacks, shutdowns, overload and
            // failovers.
            Dialect::MySql => error.try_downcast_ref::<MySqlDatabaseError>().is_some_and(|error| {
                matches!(
                    error.number(),
                    1040 | 1047 | 1053 | 1152..=1161 | 1180 | 1205 | 1213 | 1290 | 1317 | 1927 | 4031
                )
            }),
        }
    }
}
