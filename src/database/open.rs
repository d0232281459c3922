//! Opens every connection: to which host, for how long, and with which settings.

use std::{io, time::Duration};

use sqlx::sqlite::SqliteConnectOptions;

use super::{
    Address, BUSY_TIMEOUT, Connection,
    postgres::{Connected, Postgres},
    sqlite::{Access, SqliteFile},
};
use crate::{
    error::{Error, Result},
    sqlite::{self, DirectConnection},
};

const SQLITE_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy)]
enum Purpose<'a> {
    /// The connection is for a store whose tables have this prefix.
    Store(&'a str),
    Retriever,
}

impl Connection {
    /// A connection for the store whose tables begin with `prefix`.
    pub async fn open(address: &Address, prefix: &str) -> Result<Self> {
        Self::open_for(address, Purpose::Store(prefix)).await
    }

    /// A connection for the retriever, on which a query means what it means in the database's own client.
    pub async fn open_reader(address: &Address) -> Result<Self> {
        Self::open_for(address, Purpose::Retriever).await
    }

    async fn open_for(address: &Address, purpose: Purpose<'_>) -> Result<Self> {
        let opened = match (address, purpose) {
            (Address::Sqlite(file), Purpose::Store(prefix)) => {
                within(SQLITE_TIMEOUT, store_file(file, prefix)).await.map(Self::Direct)
            }
            (Address::Sqlite(file), Purpose::Retriever) => {
                within(SQLITE_TIMEOUT, sqlite::open_reader(&reader_options(file))).await.map(Self::Sqlite)
            }
            (Address::Postgres(postgres), _) => Box::pin(choose_host(address, postgres))
                .await
                .map(|(connection, _)| Self::Postgres(connection, Box::default())),
            (Address::MySql(mysql), Purpose::Store(_)) => {
                let connect = async {
                    let mut connection = mysql.connect(mysql.options.clone()).await?;
                    // These settings avoid gap locks, and let a row that an open transaction has locked hold a batch up
                    // only briefly.
                    let settings = "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED; \
                                    SET autocommit = 1, innodb_lock_wait_timeout = 1";
                    sqlx::raw_sql(settings).execute(&mut connection).await?;
                    Ok(Self::MySql(connection))
                };
                within(mysql.timeout, connect).await
            }
            (Address::MySql(mysql), Purpose::Retriever) => {
                let options = mysql.options.clone().pipes_as_concat(false).no_engine_substitution(false).timezone(None);
                within(mysql.timeout, mysql.connect(options.statement_cache_capacity(1))).await.map(Self::MySql)
            }
        };
        opened.map_err(|error| explain(address, "cannot be opened", &error))
    }

    /// Ends a retriever's query, and returns the connection if it may be kept for another.
    pub async fn release_reader(self, address: &Address) -> Result<Option<Self>> {
        match (self, address) {
            (Self::Sqlite(connection), Address::Sqlite(file)) => match sqlite::release_reader(file, connection).await {
                Ok(kept) => Ok(kept.map(Self::Sqlite)),
                Err(error) => Err(explain(address, "failed", &error)),
            },
            (connection, _) => Ok(Some(connection)),
        }
    }
}

fn explain(address: &Address, what: &str, error: &sqlx::Error) -> Error {
    match (address, error) {
        // These refusals are our own, and general advice about the file would only mislead.
        (Address::Sqlite(_), sqlx::Error::Configuration(refusal)) => {
            Error::Store(format!("{address} {what}: {refusal}"))
        }
        _ => address.explain(what, error),
    }
}

async fn within<T>(timeout: Duration, connect: impl Future<Output = sqlx::Result<T>>) -> sqlx::Result<T> {
    tokio::time::timeout(timeout, Box::pin(connect))
        .await
        .unwrap_or(Err(sqlx::Error::Io(io::ErrorKind::TimedOut.into())))
}

/// Looks for the wanted kind of server anew for each connection, which is what follows a failover.
///
/// As in libpq, a host that is down is passed over, and a wrong password or a failed check ends the search.
pub(super) async fn choose_host(address: &Address, postgres: &Postgres) -> sqlx::Result<Connected> {
    let (hosts, mut failures) = (postgres.hosts(), Vec::new());
    for &role in postgres.roles {
        failures.clear();
        for host in &hosts {
            let cause = match within(postgres.timeout, postgres.connect(host, role)).await {
                Ok(Some(connection)) => return Ok(connection),
                Ok(None) => "it is not the kind of server that target_session_attrs asks for".into(),
                Err(error) if host.is_guessed || (hosts.len() > 1 && address.is_transient(&error)) => error.to_string(),
                Err(error) => return Err(error),
            };
            failures.push(format!("{}:{}: {cause}", host.name, host.port));
        }
    }
    // In a failover no host may suit for a while, so this counts as an outage.
    Err(io::Error::other(format!("no host suits ({})", failures.join("; "))).into())
}

async fn store_file(file: &SqliteFile, prefix: &str) -> sqlx::Result<DirectConnection> {
    if let Some(literal_file) = &file.literal_file {
        let problem = format!(
            "{} is named like this URL, and may hold its runs; give that path to use it, or move it away",
            literal_file.display()
        );
        return Err(sqlx::Error::Configuration(problem.into()));
    }
    let connection = match file.access {
        Access::Immutable | Access::Read => sqlite::open_for_store(&reader_options(file), prefix).await?,
        Access::Write if !file.exists() => {
            let problem = "it does not exist, and mode=rw does not create it; check the path, or drop mode=rw";
            return Err(sqlx::Error::Configuration(problem.into()));
        }
        Access::Write | Access::Create => sqlite::open_writer(file, prefix, BUSY_TIMEOUT).await?,
    };
    DirectConnection::new(connection).await
}

fn reader_options(file: &SqliteFile) -> SqliteConnectOptions {
    sqlite::reader_options(file, file.access == Access::Immutable, BUSY_TIMEOUT)
}
