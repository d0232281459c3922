//! Database URLs, in the forms that people already have in their settings.

use std::fmt;

use super::{Dialect, mysql::MySql, postgres::Postgres, sqlite::SqliteFile, url::ServerUrl};
use crate::error::{Error, Result};

/// A database's location. It is displayed without its password, and has no `Debug` that could show it.
#[derive(Clone)]
pub enum Address {
    Sqlite(SqliteFile),
    Postgres(Box<Postgres>),
    MySql(Box<MySql>),
}

const FORMS: &str = "use sqlite:///relative.db, sqlite:////absolute.db, a plain path, \
                     postgresql://user:password@host/database or mysql://user:password@host/database";

fn unknown_form<T>(problem: impl fmt::Display) -> Result<T> {
    Err(Error::InvalidArgument(format!("{problem}; {FORMS}")))
}

impl Address {
    pub fn parse(text: &str) -> Result<Self> {
        let Some((scheme, rest)) = text.trim().split_once("://").filter(|_| !text.starts_with("file:")) else {
            // A mistyped URL or a libpq string would otherwise become a file, named after a password.
            let scheme = text.trim().split_once(':').and_then(|(scheme, _)| scheme.split('+').next());
            let scheme = scheme.unwrap_or_default().to_ascii_lowercase();
            let is_keyword = |keyword: &&str| text.split_whitespace().any(|word| word.starts_with(keyword));
            if ["sqlite", "postgres", "postgresql", "mysql", "mariadb", "jdbc"].contains(&&*scheme)
                || ["dbname=", "host=", "password="].iter().any(|keyword| text.contains(keyword))
                || ["service=", "sslmode=", "hostaddr="].iter().any(is_keyword)
            {
                return unknown_form("this is neither a database URL nor a file's path");
            }
            return SqliteFile::parse(text).map(Self::Sqlite);
        };
        // SQLAlchemy names a driver after the plus.
        let lowercase = scheme.to_ascii_lowercase();
        let (database, driver) = lowercase.split_once('+').unwrap_or((&lowercase, ""));
        match database {
            "sqlite" | "sqlite3" => SqliteFile::from_url(rest).map(Self::Sqlite),
            "postgres" | "postgresql" => Ok(Self::Postgres(Postgres::parse(&ServerUrl::parse(driver, rest)?)?.into())),
            "mysql" | "mariadb" => Ok(Self::MySql(MySql::parse(&ServerUrl::parse(driver, rest)?)?.into())),
            _ if scheme.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'+') => {
                unknown_form(format!("{scheme}:// is not a database that Perdure knows"))
            }
            _ => unknown_form("this is not a database URL"),
        }
    }

    pub fn dialect(&self) -> Dialect {
        match self {
            Address::Sqlite(_) => Dialect::Sqlite,
            Address::Postgres(_) => Dialect::Postgres,
            Address::MySql(_) => Dialect::MySql,
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Address::Sqlite(path) => write!(formatter, "sqlite:///{}", path.display()),
            Address::Postgres(postgres) => formatter.write_str(&postgres.shown),
            Address::MySql(mysql) => formatter.write_str(&mysql.shown),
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
        assert_eq!(read("postgresql://me:p#w?@[::1]:5,db/shop"), "postgresql://me@[::1]:5,db/shop");
        assert_eq!(read("postgresql://db:5/shop?user=me@corp"), "postgresql://db:5/shop");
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
            "user=me password=hunter2",
            "postgresql://me:12/hun?hunter2@db/shop",
            "postgresql://me:p@hunter2?a=b@db/shop",
            "postgresql://db?password=hunter2@x",
            "postgresql://db:5?password=x@hunter2",
            "postgresql://me@db/shop?sslmode=hunter2",
            "postgresql://me@db/shop?sslpasword=hunter2",
            "postgresql+psycopg:/me:hunter2@db/shop",
            "mysql://me:hunter2/shop",
            "sqlite+pysqlcipher://:hunter2@/shop.db",
        ];
        for url in urls {
            assert!(!read(url).contains("hunter2"), "{}", read(url));
        }
    }
}
