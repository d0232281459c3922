//! The statements that append entries. Each is conditional, so a batch needs no round trip to decide anything,
//! and sending one twice changes nothing.

use super::schema::{Tables, indexed_version};
use crate::{database::Dialect, journal::Summary, store::Append};

/// Entries span rows of this size, to stay well below MariaDB's 16 MiB packet even in hex.
const LARGE_PART: usize = 1 << 20;
/// The largest part that fits a SQLite page's cell. A longer row spills into a page of its own, mostly empty, so small
/// entries are cut to this size.
const SQLITE_CELL: usize = 940;
const SQLITE_SMALL_ENTRY: usize = 16 << 10;

pub struct Statements {
    pub sql: Vec<String>,
    /// The statements that together affect one row for each entry that was accepted.
    pub decisive: std::ops::Range<usize>,
}

fn is_first_part([run, seq, stamp]: [&str; 3]) -> String {
    format!("e.run = {run} AND e.seq = {seq} AND e.part = 0 AND e.stamp = {stamp}")
}

fn nullable(value: Option<impl ToString>) -> String {
    value.map_or("NULL".into(), |value| value.to_string())
}

impl Tables {
    pub fn append_statements(&self, appends: &[&Append]) -> Statements {
        let Self { runs, entries, .. } = self;
        let (new_runs, old_runs): (Vec<&Append>, Vec<_>) = appends.iter().partition(|append| append.seq == 0);
        let mut sql = self.create_runs(&new_runs);

        let first_parts =
            |appends: &[&Append]| appends.iter().flat_map(|append| self.parts(append).take(1)).collect::<Vec<_>>();
        let first = sql.len();
        // A primary key alone would accept a gap, or an entry for a run that has been deleted.
        if !new_runs.is_empty() {
            sql.push(self.insert_parts(first_parts(&new_runs), runs, |[run, ..]| format!("e.nonce = {run}")));
        }
        if !old_runs.is_empty() {
            let follows = |[run, seq, _]: [&str; 3]| format!("e.run = {run} AND e.seq = {seq} - 1 AND e.part = 0");
            sql.push(self.insert_parts(first_parts(&old_runs), entries, follows));
        }
        let decisive = first..sql.len();

        let mut later_parts = appends.iter().flat_map(|append| self.parts(append).skip(1)).peekable();
        while later_parts.peek().is_some() {
            let mut size = 0;
            let rows =
                std::iter::from_fn(|| later_parts.next_if(|_| size < LARGE_PART).inspect(|row| size += row[4].len()));
            sql.push(self.insert_parts(rows.collect(), entries, is_first_part));
        }
        sql.extend(old_runs.iter().filter_map(|append| Some(self.update_index(append, append.summary.as_ref()?))));
        sql.extend(appends.iter().flat_map(|append| self.snapshot_statements(append)));
        Statements { sql, decisive }
    }

    pub fn parts<'a>(&'a self, append: &'a Append) -> impl Iterator<Item = Vec<String>> + 'a {
        let is_small = self.dialect == Dialect::Sqlite && append.bytes.len() <= SQLITE_SMALL_ENTRY;
        let size = if is_small { SQLITE_CELL } else { LARGE_PART };
        let bodies = append.bytes.chunks(size).chain(append.bytes.is_empty().then_some(&[][..]));
        bodies.enumerate().map(|(part, body)| {
            let (run, stamp) = (self.dialect.bytes(&append.nonce.0), append.stamp);
            vec![run, append.seq.to_string(), part.to_string(), stamp.to_string(), self.dialect.blob(body)]
        })
    }

    /// Inserts those of the rows for which `table` has a row `e` that meets `condition`, and locks that row against
    /// deletion. The condition is given the new row's run, number and stamp.
    ///
    /// It uses a join, since MariaDB copies the whole table for a subquery on it. Each form fixes the join's order.
    pub fn insert_parts(&self, rows: Vec<Vec<String>>, table: &str, condition: impl Fn([&str; 3]) -> String) -> String {
        let dialect = self.dialect;
        let lock = match dialect {
            Dialect::Sqlite => "",
            Dialect::Postgres => " FOR KEY SHARE",
            Dialect::MySql => " LOCK IN SHARE MODE",
        };
        let source = if let [row] = &rows[..] {
            format!("SELECT {} FROM {table} e WHERE {}{lock}", row.join(","), condition([&row[0], &row[1], &row[3]]))
        } else {
            let (rows, condition) = (dialect.rows(rows), condition(["v.column1", "v.column2", "v.column4"]));
            match dialect {
                Dialect::Sqlite => format!("SELECT v.* FROM {rows} CROSS JOIN {table} e WHERE {condition}"),
                Dialect::Postgres => {
                    format!("SELECT v.* FROM {rows}, LATERAL (SELECT FROM {table} e WHERE {condition}{lock}) AS e")
                }
                Dialect::MySql => format!("SELECT v.* FROM {rows} STRAIGHT_JOIN {table} e WHERE {condition}{lock}"),
            }
        };
        dialect.insert_new(&format!("{} (run, seq, part, stamp, body)", self.entries), &source)
    }

    fn is_stored(&self, run: &str, seq: &str, stamp: &str) -> String {
        format!("(SELECT 1 FROM {} e WHERE {}) = 1", self.entries, is_first_part([run, seq, stamp]))
    }

    /// Returns a query for the stamps of those of `appends` that are stored.
    pub fn stored_query(&self, appends: &[&Append]) -> String {
        let key = |append: &&Append| {
            vec![self.dialect.bytes(&append.nonce.0), append.seq.to_string(), append.stamp.to_string()]
        };
        let stored = self.is_stored("v.column1", "v.column2", "v.column3");
        format!("SELECT v.column3 FROM {} WHERE {stored}", self.dialect.rows(appends.iter().map(key)))
    }

    fn index_columns(&self, append: &Append, summary: &Summary) -> [(&'static str, String); 9] {
        let (dialect, owner) = (self.dialect, summary.owner.as_ref());
        let lease_until = match owner {
            Some(owner) if append.by_owner => format!("{} + {}", dialect.now(), owner.lease),
            Some(_) => "lease_until".into(),
            None => "NULL".into(),
        };
        [
            ("version", nullable(summary.version.as_ref().map(|version| dialect.text(&indexed_version(version))))),
            ("status", dialect.text(summary.status.label())),
            ("asking", u8::from(summary.asking).to_string()),
            ("wake_at", nullable(summary.wake_at.map(|at| if at == 0 { dialect.now() } else { at.to_string() }))),
            ("owner", nullable(owner.map(|owner| owner.token))),
            ("process", nullable(owner.map(|owner| dialect.text(&owner.process)))),
            ("lease_until", lease_until),
            ("seq", append.seq.to_string()),
            ("updated_at", append.at.to_string()),
        ]
    }

    pub fn create_runs(&self, appends: &[&Append]) -> Vec<String> {
        let Self { dialect, runs, labels, .. } = self;
        let mut rows = Vec::new();
        let mut label_rows = Vec::new();
        let mut index_names = String::new();
        for (append, summary) in appends.iter().filter_map(|append| Some((append, append.summary.as_ref()?))) {
            let (start, nonce) = (&append.start, dialect.bytes(&append.nonce.0));
            let (columns, values): (Vec<_>, Vec<_>) = self.index_columns(append, summary).into_iter().unzip();
            index_names = columns.join(", ");
            let (id, workflow) = (dialect.text(&start.run_id), dialect.text(&start.workflow));
            rows.push(format!("({nonce},{id},{workflow},{},{})", append.at, values.join(",")));
            label_rows.extend(
                start.labels.iter().map(|(name, value)| vec![nonce.clone(), dialect.text(name), dialect.text(value)]),
            );
        }
        let mut sql = Vec::new();
        if !rows.is_empty() {
            sql.push(dialect.insert_new(
                &format!("{runs} (nonce, id, workflow, created_at, {index_names})"),
                &format!("VALUES {}", rows.join(",")),
            ));
        }
        if !label_rows.is_empty() {
            let label_rows = dialect.rows(label_rows);
            let source =
                format!("SELECT * FROM {label_rows} WHERE (SELECT 1 FROM {runs} r WHERE r.nonce = v.column1) = 1");
            sql.push(dialect.insert_new(&format!("{labels} (run, name, value)"), &source));
        }
        sql
    }

    pub fn update_index(&self, append: &Append, summary: &Summary) -> String {
        let (nonce, seq) = (self.dialect.bytes(&append.nonce.0), append.seq.to_string());
        let columns = self.index_columns(append, summary).map(|(name, value)| format!("{name} = {value}")).join(", ");
        let stored = self.is_stored(&nonce, &seq, &append.stamp.to_string());
        format!(
            "UPDATE {} SET {columns}, reserved_until = NULL WHERE nonce = {nonce} AND seq < {seq} AND {stored}",
            self.runs
        )
    }
}
