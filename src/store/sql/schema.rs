//! The tables. `docs/stores.md` describes them for people who query them.

use xxhash_rust::xxh3::xxh3_128;

use crate::{
    database::{Address, Dialect},
    error::{Error, Result},
    journal::{CONVERSATION, is_indexable},
};

/// Each migration takes the tables from the version at its index to the next. Add to the list; never change one.
const MIGRATIONS: &[Migration] = &[
    Migration { statements: first_version, locks_out: true },
    Migration { statements: add_snapshots, locks_out: false },
    Migration { statements: add_queue_and_places, locks_out: false },
];
/// Every table's name, without its prefix. The retriever hides the tables by these names.
pub const TABLE_NAMES: [&str; 7] = ["meta", "runs", "entries", "labels", "snapshots", "run_queue", "limit_places"];
pub const BY_HAND: &str = "have a role that may create tables run the statements from store.schema_sql()";
pub const VERSION: usize = MIGRATIONS.len();
/// Tables of this version lack only those that can be done without.
pub const OLDEST_USABLE: usize = 1;
/// Entries and snapshots span rows of this size, to stay well below MariaDB's 16 MiB packet even in hex.
pub const LARGE_PART: usize = 1 << 20;

/// The latest version whose tables exist and may be used.
#[derive(Clone, Copy)]
pub struct Usable(pub usize);

impl Usable {
    pub fn has_snapshots(self) -> bool {
        self.0 >= 2
    }

    /// Whether there are tables for priorities and limits.
    pub fn has_queue(self) -> bool {
        self.0 >= 3
    }
}

pub fn lacks_queue(address: &Address) -> Error {
    Error::Store(format!(
        "priority=, limits= and the children of a for_each need the tables of the queue and of places, which {address} \
         lacks or this role may not use; {BY_HAND}, grant this role the new tables, and restart"
    ))
}

struct Migration {
    statements: fn(&Tables) -> Vec<String>,
    /// Whether earlier releases must refuse the tables afterwards. They look at the greatest version in `meta`, so a
    /// migration that they can work beside is recorded as a negative number.
    locks_out: bool,
}

/// The tables' names, quoted and ready for SQL.
#[derive(Clone)]
pub struct Tables {
    pub dialect: Dialect,
    pub prefix: String,
    pub schema: Option<String>,
    pub meta: String,
    pub runs: String,
    pub entries: String,
    pub labels: String,
    pub snapshots: String,
    pub queue: String,
    pub places: String,
}

fn check_identifier(what: &str, name: &str, longest: usize) -> Result<()> {
    if name.is_empty() || name.len() > longest || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
    {
        return Err(Error::InvalidArgument(format!(
            "{what} must be 1 to {longest} ASCII letters, digits or underscores, not {name:?}"
        )));
    }
    Ok(())
}

/// A workflow's version as the runs table holds it: itself, or a digest if it would not fit every database's column.
pub fn indexed_version(version: &str) -> String {
    if is_indexable(version) { version.into() } else { format!("xxh3:{:032x}", xxh3_128(version.as_bytes())) }
}

/// Returns the condition that the row `e` begins this entry.
pub fn is_first_part([run, seq, stamp]: [&str; 3]) -> String {
    format!("e.run = {run} AND e.seq = {seq} AND e.part = 0 AND e.stamp = {stamp}")
}

/// Checks that tables of this version can be used, after a migration if one is allowed.
pub fn check_version(address: &Address, version: usize, may_migrate: bool) -> Result<()> {
    if version > VERSION {
        return Err(Error::Store(format!(
            "the tables in {address} are from a newer Perdure (version {version}); upgrade this one"
        )));
    }
    if version < OLDEST_USABLE && !may_migrate {
        return Err(Error::Store(format!("{address} lacks Perdure's tables, or has older ones; {BY_HAND}")));
    }
    Ok(())
}

impl Tables {
    pub fn new(dialect: Dialect, schema: Option<String>, prefix: String) -> Result<Self> {
        check_identifier("table_prefix", &prefix, 40)?;
        if let Some(schema) = &schema {
            if dialect == Dialect::Sqlite {
                return Err(Error::InvalidArgument(
                    "SQLite has no schemas; use table_prefix= to keep stores apart".into(),
                ));
            }
            check_identifier("schema", schema, 63)?;
        }
        let qualifier = schema.as_ref().map_or(String::new(), |schema| dialect.identifier(schema) + ".");
        let table = |name: &str| format!("{qualifier}{}", dialect.identifier(&format!("{prefix}{name}")));
        let [meta, runs, entries, labels, snapshots, queue, places] = TABLE_NAMES.map(table);
        Ok(Self { dialect, prefix, schema, meta, runs, entries, labels, snapshots, queue, places })
    }

    /// Returns a query for whether the `meta` table exists. It causes no error for the server to log.
    pub fn existence_query(&self) -> String {
        let name = format!("{}meta", self.prefix);
        match self.dialect {
            Dialect::Sqlite => format!("SELECT COUNT(*) FROM sqlite_master WHERE name = '{name}' COLLATE NOCASE"),
            Dialect::Postgres => format!("SELECT COUNT(to_regclass('{}'))", self.meta),
            Dialect::MySql => {
                let schema = self.schema.as_ref().map_or("DATABASE()".into(), |schema| format!("'{schema}'"));
                format!(
                    "SELECT COUNT(*) FROM information_schema.tables WHERE table_schema = {schema} \
                     AND table_name = '{name}'"
                )
            }
        }
    }

    /// Returns the statements that lock a migration and create its schema. PostgreSQL's `IF NOT EXISTS` fails in a
    /// race, and `CREATE SCHEMA` needs a privilege even when it does nothing.
    pub fn migration_preamble(&self) -> Vec<String> {
        if self.dialect != Dialect::Postgres {
            return Vec::new();
        }
        let schema = self.schema.iter().map(|schema| {
            format!(
                "DO $$ BEGIN IF to_regnamespace('\"{schema}\"') IS NULL THEN CREATE SCHEMA \"{schema}\"; END IF; END $$"
            )
        });
        ["SELECT pg_advisory_xact_lock(hashtext('perdure migration'))".into()].into_iter().chain(schema).collect()
    }

    /// Returns the settings that make PostgreSQL read in index order, or nothing for the other databases. PostgreSQL
    /// would otherwise sort every match of a condition that it wrongly takes to be rare. The settings last for one
    /// request, which is one transaction.
    pub fn in_index_order(&self) -> &'static str {
        if self.dialect == Dialect::Postgres { "SET LOCAL enable_sort = off; SET LOCAL jit = off; " } else { "" }
    }

    pub fn version_query(&self) -> String {
        format!("SELECT MAX(ABS(version)) FROM {} WHERE version >= -{VERSION}", self.meta)
    }

    /// The statements that bring tables of version `from` up to date. They may be run twice.
    pub fn migration(&self, from: usize) -> Vec<String> {
        let step = |(version, migration): (i32, &Migration)| {
            let version = if migration.locks_out { version } else { -version };
            let done = self.dialect.insert_new(&format!("{} (version)", self.meta), &format!("VALUES ({version})"));
            (migration.statements)(self).into_iter().chain([done])
        };
        (1..).zip(MIGRATIONS).skip(from).flat_map(step).collect()
    }

    /// Returns the statements that create a table. Each index is a name, its columns, and a condition for the rows
    /// worth indexing.
    fn create(&self, table: &str, columns: &str, indexes: &[(&str, &str, &str)]) -> Vec<String> {
        let name = |index: &str| self.dialect.identifier(&format!("{}{index}", self.prefix));
        let create =
            |columns: &str, options: &str| format!("CREATE TABLE IF NOT EXISTS {table} (\n    {columns}\n){options}");
        if self.dialect == Dialect::MySql {
            let keys: String =
                indexes.iter().map(|(index, columns, _)| format!(",\n    KEY {} ({columns})", name(index))).collect();
            return vec![create(&format!("{columns}{keys}"), " ENGINE=InnoDB ROW_FORMAT=DYNAMIC")];
        }
        let index = |(index, columns, rows): &(&str, &str, &str)| {
            let only = if rows.is_empty() { String::new() } else { format!(" WHERE {rows}") };
            format!("CREATE INDEX IF NOT EXISTS {} ON {table} ({columns}){only}", name(index))
        };
        let options = if self.dialect == Dialect::Sqlite { " WITHOUT ROWID" } else { "" };
        [create(columns, options)].into_iter().chain(indexes.iter().map(index)).collect()
    }
}

/// Returns the types of a nonce, a text and a body.
fn column_types(dialect: Dialect) -> (&'static str, &'static str, &'static str) {
    // Text compares byte for byte: MySQL's collations would ignore case and trailing spaces in ids.
    match dialect {
        Dialect::Sqlite => ("BLOB", "TEXT", "BLOB"),
        Dialect::Postgres => ("BYTEA", "TEXT COLLATE \"C\"", "BYTEA"),
        Dialect::MySql => ("BINARY(16)", "VARBINARY(512)", "MEDIUMBLOB"),
    }
}

fn first_version(tables: &Tables) -> Vec<String> {
    let (nonce, text, body) = column_types(tables.dialect);
    let runs = format!(
        "nonce {nonce} NOT NULL PRIMARY KEY,
    id {text} NOT NULL UNIQUE,
    workflow {text} NOT NULL,
    version {text},
    status {text} NOT NULL,
    asking SMALLINT NOT NULL,
    wake_at BIGINT,
    owner BIGINT,
    process {text},
    lease_until BIGINT,
    reserved_until BIGINT,
    seq BIGINT NOT NULL,
    created_at BIGINT NOT NULL,
    updated_at BIGINT NOT NULL"
    );
    let run_indexes = [
        ("runs_status", "status, nonce", ""),
        ("runs_workflow", "workflow, nonce", ""),
        ("runs_asking", "asking, nonce", "asking = 1"),
        ("runs_wake", "workflow, version, wake_at", "wake_at IS NOT NULL"),
        ("runs_owner", "owner", "owner IS NOT NULL"),
    ];
    let entries = format!(
        "run {nonce} NOT NULL,
    seq BIGINT NOT NULL,
    part INTEGER NOT NULL,
    stamp BIGINT NOT NULL,
    body {body} NOT NULL,
    PRIMARY KEY (run, seq, part)"
    );
    let labels = format!(
        "run {nonce} NOT NULL,
    name {text} NOT NULL,
    value {text} NOT NULL,
    PRIMARY KEY (run, name)"
    );
    let mut statements = [
        tables.create(&tables.runs, &runs, &run_indexes),
        tables.create(&tables.entries, &entries, &[]),
        tables.create(&tables.labels, &labels, &[("labels_value", "name, value, run", "")]),
        tables.create(&tables.meta, "version INTEGER NOT NULL PRIMARY KEY", &[]),
    ]
    .concat();
    if tables.dialect == Dialect::Postgres {
        // Entries of a few kilobytes stay in the row instead of taking a second write to the TOAST table.
        statements.push(format!("ALTER TABLE {} SET (toast_tuple_target = 8160)", tables.entries));
    }
    statements
}

/// The database deletes a run's snapshots with the run, so that a release which does not know of them leaves none.
fn add_snapshots(tables: &Tables) -> Vec<String> {
    let (Tables { dialect, prefix, runs, snapshots, .. }, (nonce, _, body)) = (tables, column_types(tables.dialect));
    let columns = format!(
        "run {nonce} NOT NULL,
    kind SMALLINT NOT NULL,
    part INTEGER NOT NULL,
    seq BIGINT NOT NULL,
    body {body} NOT NULL,
    PRIMARY KEY (run, kind, part)"
    );
    if *dialect != Dialect::Sqlite {
        let cascade = format!("FOREIGN KEY (run) REFERENCES {runs} (nonce) ON DELETE CASCADE");
        return tables.create(snapshots, &format!("{columns},\n    {cascade}"), &[]);
    }
    // SQLite's foreign keys are off by default. The table has rowids, since a search would otherwise read whole bodies.
    let trigger = dialect.identifier(&format!("{prefix}runs_deleted"));
    vec![
        format!("CREATE TABLE IF NOT EXISTS {snapshots} (\n    {columns}\n)"),
        format!(
            "CREATE TRIGGER IF NOT EXISTS {trigger} AFTER DELETE ON {runs} \
             BEGIN DELETE FROM {snapshots} WHERE run = OLD.nonce; END"
        ),
    ]
}

fn add_queue_and_places(tables: &Tables) -> Vec<String> {
    let (Tables { dialect, prefix, runs, queue, places, .. }, (nonce, text, _)) =
        (tables, column_types(tables.dialect));
    let cascade = match dialect {
        Dialect::Sqlite => String::new(),
        _ => format!(",\n    FOREIGN KEY (run) REFERENCES {runs} (nonce) ON DELETE CASCADE"),
    };
    let queue_columns = format!(
        "run {nonce} NOT NULL,
    seq BIGINT NOT NULL,
    gate {text} NOT NULL,
    workflow {text} NOT NULL,
    version {text} NOT NULL,
    timer BIGINT NOT NULL,
    ordinal BIGINT NOT NULL,
    PRIMARY KEY (run, seq, gate){cascade}"
    );
    let queue_indexes = [
        ("queue_order", "timer, workflow, version, ordinal, run", ""),
        ("queue_gate", "timer, workflow, version, gate, ordinal, run", ""),
    ];
    let place_columns = "quota BIGINT NOT NULL,
    holder BIGINT NOT NULL,
    capacity BIGINT NOT NULL,
    owner BIGINT,
    expires_at BIGINT NOT NULL,
    is_doubtful SMALLINT NOT NULL,
    PRIMARY KEY (quota, holder)";
    let mut statements = [
        tables.create(queue, &queue_columns, &queue_indexes),
        tables.create(places, place_columns, &[("places_owner", "owner", "owner IS NOT NULL")]),
    ]
    .concat();
    if *dialect == Dialect::Sqlite {
        let trigger = dialect.identifier(&format!("{prefix}runs_dequeued"));
        statements.push(format!(
            "CREATE TRIGGER IF NOT EXISTS {trigger} AFTER DELETE ON {runs} \
             BEGIN DELETE FROM {queue} WHERE run = OLD.nonce; END"
        ));
    }
    statements
        .push(format!("UPDATE {runs} SET status = 'conversation', wake_at = NULL WHERE workflow = '{CONVERSATION}'"));
    statements
}
