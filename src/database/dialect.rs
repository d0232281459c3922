//! What differs between the databases' SQL.
//!
//! Every value that is not bound to a parameter goes through the literals here.

use std::fmt::Write;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    Sqlite,
    Postgres,
    MySql,
}

fn to_hex(bytes: &[u8]) -> String {
    let mut digits = vec![0; bytes.len() * 2];
    hex::encode_to_slice(bytes, &mut digits).expect("there are two digits for each byte");
    String::from_utf8(digits).expect("hex is ASCII")
}

impl Dialect {
    pub fn label(self) -> &'static str {
        match self {
            Dialect::Sqlite => "sqlite",
            Dialect::Postgres => "postgresql",
            Dialect::MySql => "mysql",
        }
    }

    pub fn bytes(self, bytes: &[u8]) -> String {
        match self {
            Dialect::Postgres => format!("decode('{}','hex')", to_hex(bytes)),
            Dialect::Sqlite | Dialect::MySql => format!("x'{}'", to_hex(bytes)),
        }
    }

    /// Writes a literal for bytes of any length. In a `UNION`, MariaDB silently cuts a bare hex literal of 64 KiB or
    /// more.
    pub fn blob(self, bytes: &[u8]) -> String {
        match self {
            Dialect::MySql => format!("_binary x'{}'", to_hex(bytes)),
            // This is read faster than a call, and means the same whatever `standard_conforming_strings` says.
            Dialect::Postgres => [r"E'\\x", &to_hex(bytes), "'::bytea"].concat(),
            Dialect::Sqlite => self.bytes(bytes),
        }
    }

    /// Writes a text literal. Text that needs any quoting is sent as hex, whose meaning no server setting or client
    /// encoding can change.
    pub fn text(self, text: &str) -> String {
        let is_plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte));
        match self {
            _ if is_plain => format!("'{text}'"),
            // SQLite would read hex in the file's encoding, which may be UTF-16. Its only escape is the doubled quote.
            Dialect::Sqlite => format!("'{}'", text.replace('\'', "''").replace('\0', "'||char(0)||'")),
            Dialect::Postgres => format!("convert_from({},'UTF8')", self.bytes(text.as_bytes())),
            Dialect::MySql => self.bytes(text.as_bytes()),
        }
    }

    pub fn identifier(self, name: &str) -> String {
        let quote = if self == Dialect::MySql { "`" } else { "\"" };
        format!("{quote}{}{quote}", name.replace(quote, &quote.repeat(2)))
    }

    /// The database's clock, in milliseconds since the epoch.
    pub fn clock(self) -> &'static str {
        match self {
            // The application's own SQLite may be too old for `unixepoch`.
            Dialect::Sqlite => "CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER)",
            Dialect::Postgres => "(extract(epoch FROM statement_timestamp()) * 1000)::bigint",
            Dialect::MySql => "(TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(3)) DIV 1000)",
        }
    }

    /// The database's clock, and the time by which a test has put it ahead.
    pub fn now(self) -> String {
        match crate::world::test_clock::ahead() {
            0 => self.clock().into(),
            ahead => format!("({} + {ahead})", self.clock()),
        }
    }

    /// The later of the database's clock and the application's. Timers go by the applications' clocks, and runs that
    /// are due at once by the database's.
    pub fn later_of_now_and(self, now: i64) -> String {
        format!("{}({now}, {})", if self == Dialect::Sqlite { "MAX" } else { "GREATEST" }, self.now())
    }

    pub fn begin(self) -> &'static str {
        match self {
            Dialect::Sqlite => "BEGIN IMMEDIATE",
            // The level is stated whatever the server's default, so that a conflict inserts no row instead of raising
            // an error.
            Dialect::Postgres => "BEGIN ISOLATION LEVEL READ COMMITTED",
            Dialect::MySql => "BEGIN",
        }
    }

    /// An insert that passes over rows whose key is taken. A `SELECT` as the source needs a `WHERE`, for SQLite.
    pub fn insert_new(self, target: &str, source: &str) -> String {
        match self {
            Dialect::MySql => format!("INSERT IGNORE INTO {target} {source}"),
            Dialect::Sqlite | Dialect::Postgres => format!("INSERT INTO {target} {source} ON CONFLICT DO NOTHING"),
        }
    }

    /// Rows of literals as a table `v` with the columns `column1`, `column2` and so on.
    pub fn rows(self, rows: impl IntoIterator<Item = Vec<String>>) -> String {
        let mut sql = String::from(if self == Dialect::MySql { "(" } else { "(VALUES " });
        for (index, row) in rows.into_iter().enumerate() {
            match (self, index) {
                (Dialect::MySql, 0) => {
                    let named: Vec<_> =
                        (1..).zip(row).map(|(n, value): (u8, _)| format!("{value} AS column{n}")).collect();
                    write!(sql, "SELECT {}", named.join(","))
                }
                (Dialect::MySql, _) => write!(sql, " UNION ALL SELECT {}", row.join(",")),
                (_, 0) => write!(sql, "({})", row.join(",")),
                _ => write!(sql, ",({})", row.join(",")),
            }
            .expect("writing to memory cannot fail");
        }
        sql + ") AS v"
    }
}
