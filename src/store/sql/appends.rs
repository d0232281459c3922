//! The statements that append entries. Each is conditional, so a batch needs no round trip to decide anything,
//! and sending one twice changes nothing.

use std::sync::Arc;

use super::{
    schema::{LARGE_PART, Tables, indexed_version, is_first_part},
    snapshots::SnapshotTemplates,
};
use crate::{
    database::{Dialect, Statement, Template, Type, Value},
    journal::Summary,
    store::Append,
    world::test_clock,
};

/// The largest part that fits a SQLite page's cell. A longer row spills into a page of its own, mostly empty, so small
/// entries are cut to this size.
const SQLITE_CELL: usize = 940;
const SQLITE_SMALL_ENTRY: usize = 16 << 10;

/// SQLite reads the whole of each row that a seek compares with, so long rows would slow the runs beside them. A part
/// of this size fills one overflow page, and leaves as little as it can in the cell.
const SQLITE_LARGE_PART: usize = 470 + 4092;
/// PostgreSQL inserts up to this many rows faster with a prepared statement for each than with one that it has to plan.
const FEW_ROWS: usize = 8;

/// The types of `part_rows`, `index_row`, `run_row` and `label_rows`, whose parameters the statements below take.
const PART: &[Type] = &[Type::Bytes, Type::Int, Type::Int, Type::Int, Type::Bytes];
const INDEX: &[Type] = {
    use Type::{Int, Text};
    &[Text, Text, Int, Int, Int, Int, Text, Int, Int, Int]
};
const RUN: &[Type] = &[Type::Bytes, Type::Text, Type::Text];
const LABEL: &[Type] = &[Type::Bytes, Type::Text, Type::Text];

/// Writes an `INSERT` of rows of SQL expressions.
type WriteInsert = fn(&Tables, Vec<Vec<String>>) -> String;

/// An `INSERT` of one row as a template, and of many as plain SQL.
struct Insert {
    one: Arc<Template>,
    many: WriteInsert,
}

/// The statements that a connection may keep prepared.
pub struct Templates {
    create_run: Insert,
    add_label: Insert,
    begin_journal: Insert,
    extend_journal: Insert,
    add_part: Arc<Template>,
    update_index: Arc<Template>,
    snapshots: SnapshotTemplates,
}

impl Templates {
    pub fn new(tables: &Tables) -> Self {
        let insert = |label, types: &[Type], many: WriteInsert| Insert {
            one: Template::new(label, types, |row| many(tables, vec![row])),
            many,
        };
        Self {
            create_run: insert("runs", &[RUN, INDEX].concat(), Tables::insert_runs),
            add_label: insert("labels", LABEL, Tables::insert_labels),
            // A primary key alone would accept a gap, or an entry for a run that has been deleted.
            begin_journal: insert("entries", PART, |tables, rows| {
                tables.insert_parts(rows, &tables.runs, |[run, ..]| format!("e.nonce = {run}"))
            }),
            extend_journal: insert("entries", PART, |tables, rows| {
                let follows = |[run, seq, _]: [&str; 3]| format!("e.run = {run} AND e.seq = {seq} - 1 AND e.part = 0");
                tables.insert_parts(rows, &tables.entries, follows)
            }),
            add_part: Template::new("entries", PART, |row| {
                tables.insert_parts(vec![row], &tables.entries, is_first_part)
            }),
            snapshots: SnapshotTemplates::new(tables),
            update_index: Template::new("runs", &[&[Type::Bytes, Type::Int], INDEX].concat(), |row| {
                tables.update_run(&row)
            }),
        }
    }
}

pub struct Statements {
    pub sql: Vec<Statement>,
    /// The statements that together affect one row for each entry that was accepted.
    pub decisive: std::ops::Range<usize>,
}

/// Writes a choice between two expressions. Where `tested` is a literal the choice is made here, so that the server has
/// less to read, and need not find a type for a bare NULL.
fn if_null(tested: &str, then: &str, otherwise: &str) -> String {
    match tested {
        _ if then == otherwise => then.into(),
        "NULL" => then.into(),
        _ if tested.parse::<i64>().is_ok() => otherwise.into(),
        _ => format!("CASE WHEN {tested} IS NULL THEN {then} ELSE {otherwise} END"),
    }
}

/// Returns the values from which `index_columns` works out a run's row. Times that go by the database's clock are given
/// as offsets from it.
fn index_row(append: &Append, summary: &Summary) -> [Value; 10] {
    let (owner, ahead) = (summary.owner.as_ref(), test_clock::ahead());
    // The queue table says when the runs in it are due, and nobody executes a journal that is no run.
    let is_queued = summary.queue.as_ref().is_some_and(|entries| !entries.is_empty());
    let wake_at = summary.wake_at.filter(|_| !is_queued && append.start.internal_kind().is_none());
    let nullable = |number: Option<i64>| number.map_or(Value::Null, Value::Int);
    [
        summary.version.as_ref().map_or(Value::Null, |version| Value::Text(indexed_version(version).into())),
        Value::Text(append.start.internal_kind().unwrap_or(summary.status.label()).into()),
        Value::Int(summary.asking.into()),
        nullable(wake_at.filter(|at| *at != 0)),
        nullable((wake_at == Some(0)).then_some(ahead)),
        nullable(owner.map(|owner| owner.token as i64)),
        owner.map_or(Value::Null, |owner| Value::text(&owner.process)),
        nullable(owner.filter(|_| append.by_owner).map(|owner| owner.lease + ahead)),
        Value::Int(append.seq as i64),
        Value::Int(append.at),
    ]
}

/// Returns the values for `insert_runs`, or `None` if the append has no summary.
fn run_row(append: &Append) -> Option<Arc<[Value]>> {
    let key = [Value::Key(append.nonce.0), Value::text(&append.start.run_id), Value::text(&append.start.workflow)];
    Some(key.into_iter().chain(index_row(append, append.summary.as_ref()?)).collect())
}

/// Returns the values for `update_run`.
fn update_row(append: &Append, summary: &Summary) -> Arc<[Value]> {
    [Value::Key(append.nonce.0), Value::Int(append.stamp)].into_iter().chain(index_row(append, summary)).collect()
}

fn label_rows(append: &Append) -> impl Iterator<Item = Arc<[Value]>> {
    let row = |(name, value): (&str, &str)| [Value::Key(append.nonce.0), Value::text(name), Value::text(value)];
    let own = append.start.labels.iter().map(|(name, value)| (&**name, &**value));
    own.chain(super::turns::child_label(&append.start)).map(row).map(Arc::from)
}

impl Tables {
    pub fn append_statements(&self, templates: &Templates, appends: &[&Append]) -> Statements {
        let new_runs = || appends.iter().copied().filter(|append| append.seq == 0);
        let old_runs = || appends.iter().copied().filter(|append| append.seq > 0);
        let first_part = |append| self.part_rows(append).take(1);
        let mut sql = Vec::new();
        self.add_insert(&mut sql, &templates.create_run, new_runs().filter_map(run_row));
        self.add_insert(&mut sql, &templates.add_label, new_runs().flat_map(label_rows));

        let first = sql.len();
        self.add_insert(&mut sql, &templates.begin_journal, new_runs().flat_map(first_part));
        self.add_insert(&mut sql, &templates.extend_journal, old_runs().flat_map(first_part));
        let decisive = first..sql.len();

        let later_parts = appends.iter().flat_map(|append| self.part_rows(append).skip(1));
        sql.extend(later_parts.map(|row| Statement::Bound(templates.add_part.clone(), row)));
        let updates = old_runs().filter_map(|append| Some(update_row(append, append.summary.as_ref()?)));
        sql.extend(updates.map(|row| Statement::Bound(templates.update_index.clone(), row)));
        sql.extend(appends.iter().flat_map(|append| self.queue_statements(append)).map(Statement::from));
        sql.extend(appends.iter().flat_map(|append| templates.snapshots.statements(append)));
        Statements { sql, decisive }
    }

    fn add_insert(&self, sql: &mut Vec<Statement>, insert: &Insert, rows: impl Iterator<Item = Arc<[Value]>>) {
        let rows: Vec<_> = rows.collect();
        let is_one_statement = match self.dialect {
            Dialect::Sqlite => false,
            Dialect::Postgres => rows.len() > FEW_ROWS,
            Dialect::MySql => rows.len() > 1,
        };
        if is_one_statement {
            sql.push((insert.many)(self, rows.iter().map(|row| self.literals(row)).collect()).into());
        } else {
            sql.extend(rows.into_iter().map(|row| Statement::Bound(insert.one.clone(), row)));
        }
    }

    fn literals(&self, row: &[Value]) -> Vec<String> {
        row.iter().map(|value| value.literal(self.dialect)).collect()
    }

    fn part_rows<'a>(&self, append: &'a Append) -> impl Iterator<Item = Arc<[Value]>> + use<'a> {
        let Append { nonce, seq, stamp, bytes, .. } = append;
        let size = match self.dialect {
            Dialect::Sqlite if bytes.len() <= SQLITE_SMALL_ENTRY => SQLITE_CELL,
            Dialect::Sqlite => SQLITE_LARGE_PART,
            Dialect::Postgres | Dialect::MySql => LARGE_PART,
        };
        (0..bytes.len().div_ceil(size).max(1)).map(move |part| {
            let body = Value::Blob(bytes.slice(part * size..bytes.len().min((part + 1) * size)));
            [Value::Key(nonce.0), Value::Int(*seq as i64), Value::Int(part as i64), Value::Int(*stamp), body].into()
        })
    }

    /// Returns the entry's rows as literals.
    pub fn parts<'a>(&'a self, append: &'a Append) -> impl Iterator<Item = Vec<String>> + 'a {
        self.part_rows(append).map(|row| self.literals(&row))
    }

    /// Inserts those of the rows for which `table` has a row `e` that meets `condition`, and locks that row against
    /// deletion. The condition is given the new row's run, number and stamp.
    ///
    /// It uses a join, since MariaDB copies the whole table for a subquery on it. Each form fixes the join's order.
    pub fn insert_parts(&self, rows: Vec<Vec<String>>, table: &str, condition: impl Fn([&str; 3]) -> String) -> String {
        let dialect = self.dialect;
        let target = format!("{} (run, seq, part, stamp, body)", self.entries);
        let lock = match dialect {
            Dialect::Sqlite => "",
            Dialect::Postgres => " FOR KEY SHARE",
            Dialect::MySql => " LOCK IN SHARE MODE",
        };
        let source = if let [row] = &rows[..] {
            let from = format!("FROM {table} e WHERE {}{lock}", condition([&row[0], &row[1], &row[3]]));
            if dialect == Dialect::Sqlite {
                // A `SELECT` from the same table would go through a temporary one. A row without a run is ignored.
                return format!(
                    "INSERT OR IGNORE INTO {target} VALUES ((SELECT {} {from}),{})",
                    row[0],
                    row[1..].join(",")
                );
            }
            format!("SELECT {} {from}", row.join(","))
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
        dialect.insert_new(&target, &source)
    }

    pub(super) fn is_stored(&self, run: &str, seq: &str, stamp: &str) -> String {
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

    /// Returns the columns that follow a run's summary, given expressions for `index_row` and for the lease so far.
    fn index_columns(&self, row: &[String], old_lease: &str) -> [(&'static str, String); 9] {
        let [version, status, asking, wake_at, wake_in, owner, process, lease, seq, at] = row else {
            unreachable!("the row comes from index_row")
        };
        let clock = self.dialect.clock();
        [
            ("version", version.clone()),
            ("status", status.clone()),
            ("asking", asking.clone()),
            ("wake_at", if_null(wake_in, wake_at, &format!("{clock} + {wake_in}"))),
            ("owner", owner.clone()),
            ("process", process.clone()),
            ("lease_until", if_null(lease, &if_null(owner, "NULL", old_lease), &format!("{clock} + {lease}"))),
            ("seq", seq.clone()),
            ("updated_at", at.clone()),
        ]
    }

    fn insert_runs(&self, rows: Vec<Vec<String>>) -> String {
        let mut names = [""; 9];
        let mut values = |row: &Vec<String>| {
            let (key, index) = row.split_at(RUN.len());
            let columns = self.index_columns(index, "NULL");
            names = columns.each_ref().map(|(name, _)| *name);
            let created_at = &index[INDEX.len() - 1];
            format!("({},{created_at},{})", key.join(","), columns.map(|(_, value)| value).join(","))
        };
        let rows = rows.iter().map(&mut values).collect::<Vec<_>>().join(",");
        let target = format!("{} (nonce, id, workflow, created_at, {})", self.runs, names.join(", "));
        self.dialect.insert_new(&target, &format!("VALUES {rows}"))
    }

    fn insert_labels(&self, rows: Vec<Vec<String>>) -> String {
        let (Self { dialect, runs, labels, .. }, rows) = (self, self.dialect.rows(rows));
        let source = format!("SELECT * FROM {rows} WHERE (SELECT 1 FROM {runs} r WHERE r.nonce = v.column1) = 1");
        dialect.insert_new(&format!("{labels} (run, name, value)"), &source)
    }

    fn update_run(&self, row: &[String]) -> String {
        let [nonce, stamp, index @ ..] = row else { unreachable!("the row comes from update_row") };
        let columns =
            self.index_columns(index, "lease_until").map(|(name, value)| format!("{name} = {value}")).join(", ");
        let seq = &index[INDEX.len() - 2];
        let stored = self.is_stored(nonce, seq, stamp);
        format!(
            "UPDATE {} SET {columns}, reserved_until = NULL WHERE nonce = {nonce} AND seq < {seq} AND {stored}",
            self.runs
        )
    }

    /// Returns the plain statements that add the runs and their labels to the index.
    pub fn create_runs(&self, appends: &[&Append]) -> Vec<String> {
        let runs: Vec<_> = appends.iter().filter_map(|append| Some(self.literals(&run_row(append)?))).collect();
        let labels: Vec<_> =
            appends.iter().flat_map(|append| label_rows(append)).map(|row| self.literals(&row)).collect();
        let inserts: [(WriteInsert, _); 2] = [(Self::insert_runs, runs), (Self::insert_labels, labels)];
        inserts.into_iter().filter(|(_, rows)| !rows.is_empty()).map(|(insert, rows)| insert(self, rows)).collect()
    }

    /// Returns the plain statement that brings the run's row up to date, if the entry is stored.
    pub fn update_index(&self, append: &Append, summary: &Summary) -> String {
        self.update_run(&self.literals(&update_row(append, summary)))
    }
}
