//! What the database server says of itself: its make and version, its reserved words, and its clock.

use std::collections::HashSet;

use sqlparser::{ast::Expr, keywords::ALL_KEYWORDS};

use super::{
    catalogue::{Catalogue, LIMITS, fetch},
    execute::{Database, Datum},
    syntax::{Quoting, Tokens, is_clause_word, parses},
};
use crate::{
    database::Dialect,
    error::{Error, Result},
};

/// MySQL allows 4,096 columns in a table, and fewer in a temporary one.
const NAMES_PER_TRIAL: usize = 500;

pub struct Server {
    pub product: Product,
    /// The major and minor numbers.
    pub version: (u32, u32),
    /// The names of the catalogue that the server or the guard would not read as names, in lowercase.
    pub reserved: HashSet<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Product {
    Sqlite,
    Postgres,
    MySql,
    MariaDb,
}

/// The server's date and time zone, which are read anew for each question.
pub struct ServerClock {
    /// The date that `CURRENT_DATE` gives, with its weekday.
    pub today: String,
    pub time_zone: String,
}

impl Server {
    pub async fn read(database: &Database, catalogue: &Catalogue) -> Result<Self> {
        let sql = match catalogue.dialect {
            Dialect::Sqlite => "SELECT sqlite_version()",
            Dialect::Postgres => "SELECT current_setting('server_version')",
            Dialect::MySql => "SELECT VERSION()",
        };
        let text = texts(database, sql).await?.concat();
        let product = match catalogue.dialect {
            Dialect::Sqlite => Product::Sqlite,
            Dialect::Postgres => Product::Postgres,
            Dialect::MySql if text.contains("MariaDB") => Product::MariaDb,
            Dialect::MySql => Product::MySql,
        };
        // Proxies may keep the false version with which MariaDB greets old clients.
        let numbers = text.trim_start_matches("5.5.5-").split(|c: char| !c.is_ascii_digit());
        let mut numbers = numbers.map(|number| number.parse().unwrap_or(0));
        let version = (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0));
        Ok(Self { product, version, reserved: reserved_names(database, catalogue).await? })
    }

    pub fn name(&self) -> String {
        let (major, minor) = self.version;
        match self.product {
            Product::Sqlite => format!("SQLite {major}.{minor}"),
            Product::Postgres => format!("PostgreSQL {major}"),
            Product::MySql => format!("MySQL {major}.{minor}"),
            Product::MariaDb => format!("MariaDB {major}.{minor}"),
        }
    }
}

impl ServerClock {
    pub async fn read(database: &Database) -> Result<Self> {
        let sql = match database.address.dialect() {
            Dialect::Sqlite => "SELECT date('now'), 'UTC'",
            Dialect::Postgres => "SELECT to_char(current_date, 'YYYY-MM-DD'), current_setting('timezone')",
            Dialect::MySql => "SELECT CURDATE(), IF(@@time_zone = 'SYSTEM', @@system_time_zone, @@time_zone)",
        };
        let [date, time_zone] = texts(database, sql).await?.try_into().unwrap_or_default();
        let weekday = date.parse::<jiff::civil::Date>().map(|date| date.strftime("%A, ").to_string());
        Ok(Self { today: weekday.unwrap_or_default() + &date, time_zone })
    }
}

/// Returns text that changes when a table or a column is made, dropped or renamed. `schemas` are MySQL's databases
/// beside the URL's own.
pub async fn schema_checksum(database: &Database, schemas: &[&str]) -> Result<String> {
    let sql = match database.address.dialect() {
        Dialect::Sqlite => "SELECT schema_version FROM pragma_schema_version".into(),
        // Objects that come with the server have identifiers below 16384.
        Dialect::Postgres => "SELECT sum(hashtext(concat(c.oid, relname, attname, atttypid))) FROM pg_class c \
             JOIN pg_attribute ON attrelid = c.oid AND attnum > 0 WHERE c.oid >= 16384 AND relpersistence <> 't' \
             AND relkind IN ('r', 'p', 'v', 'm', 'f') AND NOT relispartition"
            .into(),
        Dialect::MySql => {
            let names = schemas.iter().map(|name| format!("CONVERT({} USING utf8mb4)", Dialect::MySql.text(name)));
            // MariaDB opens the tables of every database unless the condition is one equality.
            let sums = ["DATABASE()".into()].into_iter().chain(names).map(|name: String| {
                format!(
                    "SELECT SUM(CRC32(CONCAT(table_name, '.', column_name))) FROM information_schema.columns \
                     WHERE table_schema = {name}"
                )
            });
            sums.collect::<Vec<_>>().join(" UNION ALL ")
        }
    };
    Ok(format!("{:?}", fetch(database, &sql).await?))
}

async fn texts(database: &Database, sql: &str) -> Result<Vec<String>> {
    Ok(fetch(database, sql).await?.concat().iter().map(Datum::text).collect())
}

/// Whether a name has only the characters that need no quotes.
pub fn is_plain_name(dialect: Dialect, name: &str) -> bool {
    let is_plain = |c: char| {
        c.is_ascii_lowercase()
            || c.is_ascii_digit()
            || c == '_'
            || (dialect != Dialect::Postgres && c.is_ascii_uppercase())
    };
    name.chars().all(is_plain) && name.starts_with(|c: char| !c.is_ascii_digit())
}

async fn reserved_names(database: &Database, catalogue: &Catalogue) -> Result<HashSet<String>> {
    let dialect = catalogue.dialect;
    let names = catalogue
        .tables
        .iter()
        .flat_map(|table| table.columns.iter().map(|column| &column.name).chain([&table.name, &table.schema]));
    let names: HashSet<_> = names.filter(|name| is_plain_name(dialect, name)).map(|name| name.to_lowercase()).collect();
    let names: Vec<_> = names.into_iter().collect();
    let mut reserved: HashSet<_> = match dialect {
        Dialect::Sqlite => names.iter().filter(|name| is_sqlite_keyword(name)).cloned().collect(),
        Dialect::Postgres => {
            texts(database, "SELECT word FROM pg_get_keywords() WHERE catcode <> 'U'").await?.into_iter().collect()
        }
        Dialect::MySql => misread_by_mysql(database, &names).await?,
    };
    reserved.extend(names.into_iter().filter(|name| is_misread_by_guard(dialect, name)));
    Ok(reserved)
}

fn is_sqlite_keyword(name: &str) -> bool {
    // SAFETY: the function only reads that many bytes.
    unsafe { libsqlite3_sys::sqlite3_keyword_check(name.as_ptr().cast(), name.len().try_into().unwrap_or(0)) != 0 }
}

/// MariaDB does not say which of its keywords are reserved, and that depends on the `sql_mode`. So the names are tried
/// together as columns, and a group that fails is halved.
async fn misread_by_mysql(database: &Database, names: &[String]) -> Result<HashSet<String>> {
    let (mut groups, mut misread): (Vec<_>, _) = (names.chunks(NAMES_PER_TRIAL).collect(), HashSet::new());
    while let Some(group) = groups.pop() {
        let columns: Vec<_> = group.iter().map(|name| format!("7 AS `{name}`")).collect();
        // Each name comes first in a list of its own, where a word such as `distinct` would be an option.
        let uses: Vec<_> = group.iter().map(|name| format!("(SELECT {name} + 0)")).collect();
        let trial = format!("SELECT {} FROM (SELECT {}) AS t", uses.join(", "), columns.join(", "));
        match database.run(&trial, LIMITS, None).await {
            Ok(found) => {
                let values = group.iter().zip(found.rows.concat());
                misread.extend(values.filter(|(_, value)| *value != Datum::Int(7)).map(|(name, _)| name.clone()));
            }
            Err(Error::QueryFailed(_) | Error::QueryRefused(_)) if group.len() == 1 => misread.extend(group.to_vec()),
            Err(Error::QueryFailed(_) | Error::QueryRefused(_)) => groups.extend(group.chunks(group.len().div_ceil(2))),
            Err(other) => return Err(other),
        }
    }
    Ok(misread)
}

/// The guard refuses some words, and its parser knows the keywords of many other databases too.
fn is_misread_by_guard(dialect: Dialect, name: &str) -> bool {
    let read = |sql: &str| Tokens::read(dialect, Quoting::default(), sql);
    let is_name = || read(name).is_ok_and(|tokens| matches!(tokens.parser().parse_expr(), Ok(Expr::Identifier(_))));
    let fits_every_clause = || {
        let trial = format!(
            "SELECT {name}, {name} AS a, max({name}), {name}.{name} FROM {name} JOIN {name} ON {name} = {name} \
             WHERE {name} IN (1) AND {name} LIKE {name} GROUP BY {name} ORDER BY {name} DESC"
        );
        parses(dialect, &trial)
    };
    let is_keyword = ALL_KEYWORDS.binary_search(&&*name.to_uppercase()).is_ok();
    read(&format!("({name})")).and_then(|tokens| tokens.check_words()).is_err()
        || (is_keyword && (is_clause_word(name) || !is_name() || !fits_every_clause()))
}
