//! Database URLs, in the forms that people already have in their settings.

use std::{fmt, path::PathBuf, str::FromStr};

use percent_encoding::percent_decode_str;
use sqlx::{mysql::MySqlConnectOptions, postgres::PgConnectOptions};
use url::Url;

use super::Dialect;
use crate::error::{Error, Result};

/// Displays without its password, and has no `Debug` that could show it.
#[derive(Clone)]
pub enum Address {
    Sqlite(PathBuf),
    Postgres(Box<PgConnectOptions>, String),
    MySql(Box<MySqlConnectOptions>, String),
}

const FORMS: &str = "use sqlite:///relative.db, sqlite:////absolute.db, a plain path, \
                     postgresql://user:password@host/database or mysql://user:password@host/database";

fn invalid<T>(problem: impl fmt::Display) -> Result<T> {
    Err(Error::InvalidArgument(format!("{problem}; {FORMS}")))
}

impl Address {
    pub fn parse(text: &str) -> Result<Self> {
        let Some((scheme, rest)) = text.trim().split_once("://") else {
            // A mistyped URL or a libpq string would otherwise become a file, named after a password.
            let schemes = ["sqlite:", "postgres:", "postgresql:", "mysql:", "mariadb:"];
            if schemes.iter().any(|scheme| text.starts_with(scheme))
                || text.contains("dbname=")
                || text.contains("host=")
            {
                return invalid("this is neither a database URL nor a file's path");
            }
            return Self::file(text);
        };
        // SQLAlchemy names a driver after the plus.
        match scheme.split('+').next().unwrap_or_default().to_ascii_lowercase().as_str() {
            "sqlite" | "sqlite3" => {
                let path = rest.split('?').next().unwrap_or_default();
                Self::file(&percent_decode_str(path.strip_prefix('/').unwrap_or(path)).decode_utf8_lossy())
            }
            "postgres" | "postgresql" => {
                let url = server_url("postgresql", rest, &[("ssl", "sslmode")])?;
                let options = PgConnectOptions::from_str(url.as_str()).or_else(invalid)?;
                // PgBouncer refuses start-up parameters that it does not know.
                Ok(Self::Postgres(Box::new(options.extra_float_digits(None)), shown(&url)))
            }
            "mysql" | "mariadb" => {
                let aliases = [
                    ("ssl_ca", "ssl-ca"),
                    ("ssl_cert", "ssl-cert"),
                    ("ssl_key", "ssl-key"),
                    ("ssl_mode", "ssl-mode"),
                    ("unix_socket", "socket"),
                ];
                let url = server_url("mysql", rest, &aliases)?;
                let mut options = MySqlConnectOptions::from_str(url.as_str()).or_else(invalid)?;
                if options.get_database().is_none() {
                    return invalid("the MySQL URL names no database");
                }
                // As in MySQL's own clients, naming a CA asks for it to be checked.
                let has = |names: &[&str]| url.query_pairs().any(|(key, _)| names.contains(&&*key));
                if has(&["ssl-ca", "sslca"]) && !has(&["ssl-mode", "sslmode"]) {
                    options = options.ssl_mode(sqlx::mysql::MySqlSslMode::VerifyIdentity);
                }
                Ok(Self::MySql(Box::new(options), shown(&url)))
            }
            _ if scheme.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'+') => {
                invalid(format!("{scheme}:// is not a database that Perdure knows"))
            }
            _ => invalid("this is not a database URL"),
        }
    }

    fn file(path: &str) -> Result<Self> {
        if path.is_empty() || path.contains(":memory:") {
            return invalid(
                "an in-memory SQLite database cannot be shared or outlive a crash (MemoryStore() is for that)",
            );
        }
        let path = match path.strip_prefix("~/").zip(std::env::home_dir()) {
            Some((rest, home)) => home.join(rest),
            None => path.into(),
        };
        // Fixed now, so that a later change of directory does not change the database.
        std::path::absolute(path).map(Self::Sqlite).or_else(invalid)
    }

    pub fn dialect(&self) -> Dialect {
        match self {
            Address::Sqlite(_) => Dialect::Sqlite,
            Address::Postgres(..) => Dialect::Postgres,
            Address::MySql(..) => Dialect::MySql,
        }
    }
}

fn server_url(scheme: &str, rest: &str, aliases: &[(&str, &str)]) -> Result<Url> {
    const ESCAPE: &str = "percent-encode any '/', '#' or '?' in its password";
    // libpq allows a user with no host, as in postgresql://me@/db?host=/run/postgresql.
    let mut url = match Url::parse(&format!("{scheme}://{}", rest.replacen("@/", "@localhost/", 1))) {
        // An '@' past the host means that a piece of the password was taken for something else.
        Ok(url)
            if url.path().contains('@')
                || url.fragment().is_some()
                || (url.password().is_none()
                    && url.path().is_empty()
                    && rest.contains('@')
                    && url.query().is_some_and(|query| query.contains('@'))) =>
        {
            return invalid(format!("the database URL cannot be read: {ESCAPE}"));
        }
        Ok(url) => url,
        Err(error) => return invalid(format!("the database URL cannot be read ({error}): {ESCAPE}")),
    };
    let rename = |key: &str| aliases.iter().find(|(alias, _)| *alias == key).map_or(key, |(_, name)| name).to_owned();
    let pairs: Vec<_> = url.query_pairs().map(|(key, value)| (rename(&key), value.into_owned())).collect();
    if !pairs.is_empty() {
        url.query_pairs_mut().clear().extend_pairs(pairs);
    }
    Ok(url)
}

/// Without the password, or the parameters, which can hold one.
fn shown(url: &Url) -> String {
    let user = if url.username().is_empty() { String::new() } else { format!("{}@", url.username()) };
    let port = url.port().map_or(String::new(), |port| format!(":{port}"));
    format!("{}://{user}{}{port}{}", url.scheme(), url.host_str().unwrap_or_default(), url.path())
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Address::Sqlite(path) => write!(formatter, "sqlite:///{}", path.display()),
            Address::Postgres(_, shown) | Address::MySql(_, shown) => formatter.write_str(shown),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(url: &str) -> String {
        Address::parse(url).map_or_else(|error| error.to_string(), |address| address.to_string())
    }

    #[test]
    fn common_forms_are_understood() {
        assert_eq!(read("postgres://me:pw@db:5/shop?sslmode=require"), "postgresql://me@db:5/shop");
        assert_eq!(read("postgresql+psycopg://me:p@w@db/shop"), "postgresql://me@db/shop");
        assert_eq!(read("mariadb+pymysql://me:pw@db/shop?charset=utf8mb4"), "mysql://me@db/shop");
        assert_eq!(read("sqlite+aiosqlite:////data/my%20shop.db?timeout=3"), "sqlite:////data/my shop.db");
        assert_eq!(read("sqlite:///shop.db"), read("shop.db"));
    }

    #[test]
    fn no_form_shows_its_password() {
        let urls = [
            "postgresql://me:hunter2@db/shop",
            "postgresql://me@db/shop?password=hunter2",
            "postgresql://me:hunter2/x@db/shop",
            "postgresql://me:12/hunter2@db/shop",
            "postgresql://me:12#hunter2@db/shop",
            "postgresql://me:12?hunter2@db/shop",
            "postgresql:/me:hunter2@db/shop",
            "oracle://me:hunter2@db/shop",
            "host=db password=hunter2",
        ];
        for url in urls {
            assert!(!read(url).contains("hunter2"), "{}", read(url));
        }
    }
}
