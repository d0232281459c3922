//! Finds the runs that need attention: those that a worker should execute, and those that have changed.

use std::collections::{HashMap, HashSet};

use super::{
    SqlStore,
    schema::{Tables, indexed_version},
};
use crate::{
    database::{Column, Dialect, Row},
    error::Result,
    journal::{MAX_INDEXED_BYTES, Millis, Owner},
    store::{Candidate, Head, HeldRun, WorkflowKey},
};

/// How long other workers keep away from a run that one is about to claim.
const RESERVATION: Millis = 2_000;
/// For more kinds than this, it is cheaper to find out first which of them have due runs.
const FEW_KINDS: usize = 32;
/// SQLite allows 500 parts in a union, and the servers are slow to plan so many.
pub(super) const KINDS_PER_QUERY: usize = 100;
/// A reservation chooses among this many runs more than it needs, since other workers may be taking the first ones.
const SPARE_CANDIDATES: usize = 200;

/// A workflow and version, with a text that its rows may have in the `version` column. The empty text stands for no
/// version.
type IndexedKind<'a> = (&'a WorkflowKey, String);

/// Reads the rows that are of one of the `kinds` as candidates.
fn candidates<'r>(rows: &'r [Row], kinds: &[IndexedKind]) -> Vec<(Candidate, &'r Row)> {
    let kinds: HashMap<_, _> = kinds.iter().map(|(kind, version)| ((&*kind.workflow, &**version), *kind)).collect();
    let candidate = |row: &'r Row| {
        let kind = WorkflowKey::clone(kinds.get(&(row.text(1), row.text(2)))?);
        Some((
            Candidate { id: row.text(0).into(), kind, seq: row.int(3).unwrap_or(0) as u64, ordinal: 0, queued: None },
            row,
        ))
    };
    rows.iter().filter_map(candidate).collect()
}

/// Narrows `wanted` to the workflows that the rows name in this column.
fn named_in<'a>(wanted: &'a [WorkflowKey], rows: &[Row], column: usize) -> Vec<&'a WorkflowKey> {
    let names: HashSet<_> = rows.iter().map(|row| row.text(column)).collect();
    wanted.iter().filter(|kind| names.contains(&*kind.workflow)).collect()
}

impl Tables {
    /// Lists the texts under which each version may be indexed. Rows of format 1 may hold as much of a long version as
    /// the column took, instead of its digest.
    fn indexed_kinds<'a>(&self, wanted: impl IntoIterator<Item = &'a WorkflowKey>) -> Vec<IndexedKind<'a>> {
        let forms = |kind: &'a WorkflowKey| {
            let version = kind.version.as_deref().unwrap_or_default();
            let indexed = indexed_version(version);
            let as_written = match self.dialect {
                Dialect::Sqlite => Some(version),
                Dialect::Postgres => Some(version).filter(|version| !version.contains('\0')),
                Dialect::MySql => version.get(..version.len().min(MAX_INDEXED_BYTES)),
            };
            let as_written = as_written.filter(|text| *text != indexed).map(String::from);
            [indexed].into_iter().chain(as_written).map(move |version| (kind, version))
        };
        wanted.into_iter().flat_map(forms).collect()
    }

    fn is_of(&self, (kind, version): &IndexedKind) -> String {
        let version = if version.is_empty() { "IS NULL".into() } else { format!("= {}", self.dialect.text(version)) };
        format!("workflow = {} AND version {version}", self.dialect.text(&kind.workflow))
    }

    /// Returns a query for each workflow and version that has a due run, with the time of its first. It jumps through
    /// the index from one kind to the next, so its cost does not grow with the number of runs.
    fn due_kinds_query(&self, now: &str) -> String {
        let Self { dialect, runs, prefix, .. } = self;
        if *dialect == Dialect::MySql {
            // MySQL makes those jumps itself for a query of this form, which it calls a loose index scan.
            let index = dialect.identifier(&format!("{prefix}runs_wake"));
            return format!(
                "SELECT * FROM (SELECT workflow, version, MIN(wake_at) AS first FROM {runs} \
                 FORCE INDEX ({index}) WHERE wake_at <= {now} GROUP BY workflow, version) AS kinds"
            );
        }
        let first = |column: &str, condition: &str| {
            format!(
                "(SELECT {column} FROM {runs} WHERE wake_at IS NOT NULL AND {condition} \
                 ORDER BY workflow, version, wake_at LIMIT 1)"
            )
        };
        let (first_name, next_name) = (first("workflow", "1 = 1"), first("workflow", "workflow > k.name"));
        let version = |condition| first("version", &format!("workflow = k.name AND version {condition}"));
        let (first_version, next_version) = (version("IS NOT NULL"), version("> k.tag"));
        let wake_at = |condition| first("wake_at", &format!("workflow = k.name AND version {condition}"));
        let (unversioned, versioned) = (wake_at("IS NULL"), wake_at("= k.tag"));
        let settings = self.in_index_order();
        // Each workflow's list of versions ends with a NULL, which also stands for its runs without a version.
        format!(
            "{settings}WITH RECURSIVE \
             names(name) AS (SELECT {first_name} UNION ALL SELECT {next_name} FROM names k WHERE k.name IS NOT NULL), \
             kinds(name, tag) AS (SELECT k.name, {first_version} FROM names k WHERE k.name IS NOT NULL \
             UNION ALL SELECT k.name, {next_version} FROM kinds k WHERE k.tag IS NOT NULL) \
             SELECT * FROM (SELECT name, tag, CASE WHEN k.tag IS NULL THEN {unversioned} ELSE {versioned} END AS first \
             FROM kinds k) AS k WHERE first <= {now}"
        )
    }

    fn is_unreserved(&self) -> String {
        format!("(reserved_until IS NULL OR reserved_until < {})", self.dialect.now())
    }
}

impl SqlStore {
    pub(super) async fn due_runs(
        &self,
        wanted: &[WorkflowKey],
        now: Millis,
        limit: usize,
        reserved_too: bool,
    ) -> Result<Vec<Candidate>> {
        let Tables { dialect, runs, .. } = &self.tables;
        let now = dialect.later_of_now_and(now);
        let is_free = if reserved_too { "1 = 1".into() } else { self.tables.is_unreserved() };
        // Each kind reads one range of the index, so that only the few rows that are returned have to be sorted.
        let oldest = |kind| {
            format!(
                "SELECT * FROM (SELECT id, workflow, version, seq, wake_at FROM {runs} \
                 WHERE {} AND wake_at <= {now} AND {is_free} ORDER BY wake_at LIMIT {limit}) AS due",
                self.tables.is_of(kind)
            )
        };
        let kinds = match wanted.len() {
            ..=FEW_KINDS => self.tables.indexed_kinds(wanted),
            _ => self.longest_due_kinds(wanted, &now, limit + FEW_KINDS).await?,
        };
        let (columns, mut rows) = ([Column::Text, Column::Text, Column::Text, Column::Int, Column::Int], Vec::new());
        for some in kinds.chunks(KINDS_PER_QUERY) {
            let sql = some.iter().map(oldest).collect::<Vec<_>>().join(" UNION ALL ");
            rows.extend(self.session().read(sql, &columns).await?.rows);
        }
        rows.sort_by_key(|row| row.int(4));
        Ok(candidates(&rows, &kinds)
            .into_iter()
            .map(|(run, row)| Candidate { ordinal: row.int(4).unwrap_or(0), ..run })
            .collect())
    }

    /// Returns the `count` kinds whose first runs have been due longest. The `count` longest due runs are of these
    /// kinds.
    async fn longest_due_kinds<'a>(
        &self,
        wanted: &'a [WorkflowKey],
        now: &str,
        count: usize,
    ) -> Result<Vec<IndexedKind<'a>>> {
        let columns = [Column::Text, Column::Text, Column::Int];
        let rows = self.session().read(self.tables.due_kinds_query(now), &columns).await?.rows;
        let due: HashMap<_, _> = rows.iter().map(|row| ((row.text(0), row.text(1)), row.int(2))).collect();
        let due_since = |(kind, version): &IndexedKind| due.get(&(&*kind.workflow, &**version)).copied();
        let mut kinds = self.tables.indexed_kinds(named_in(wanted, &rows, 0));
        kinds.retain(|kind| due_since(kind).is_some());
        kinds.sort_by_cached_key(due_since);
        kinds.truncate(count);
        Ok(kinds)
    }

    /// Reserves the first `limit` of the runs that are still free.
    pub(super) async fn reserve_runs(&self, mut runs: Vec<Candidate>, limit: usize) -> Result<Vec<Candidate>> {
        let Tables { dialect, runs: table, .. } = &self.tables;
        // SQLite's one writer would spend more on reserving than its workers lose in races.
        if *dialect == Dialect::Sqlite || runs.is_empty() {
            runs.truncate(limit);
            return Ok(runs);
        }
        runs.truncate(limit + SPARE_CANDIDATES);
        let ids = runs.iter().map(|run| dialect.text(&run.id)).collect::<Vec<_>>().join(",");
        // The row of a run in the queue table says neither that it is due nor where it stands.
        let (is_due, order) = match runs.iter().any(|run| run.queued.is_some()) {
            true => {
                let position = |(at, run): (usize, &Candidate)| format!(" WHEN {} THEN {at}", dialect.text(&run.id));
                ("owner IS NULL", format!("CASE id{} END", runs.iter().enumerate().map(position).collect::<String>()))
            }
            false => ("wake_at IS NOT NULL", "wake_at".into()),
        };
        let free = format!(
            "SELECT nonce FROM {table} WHERE id IN ({ids}) AND {is_due} AND {} \
             ORDER BY {order} LIMIT {limit} FOR UPDATE SKIP LOCKED",
            self.tables.is_unreserved()
        );
        let (begin, until) = (dialect.begin(), format!("{} + {RESERVATION}", dialect.now()));
        // The whole transaction is one request, so that a frozen worker holds no lock.
        let sql = match dialect {
            Dialect::MySql => format!(
                "{begin}; SET @until = {until}; \
                 UPDATE {table} JOIN ({free}) AS free USING (nonce) SET reserved_until = @until; \
                 SELECT id FROM {table} WHERE id IN ({ids}) AND reserved_until = @until; COMMIT"
            ),
            _ => format!(
                "{begin}; SET LOCAL synchronous_commit = off; WITH free AS MATERIALIZED ({free}) UPDATE {table} SET \
                 reserved_until = {until} WHERE nonce IN (SELECT nonce FROM free) RETURNING id; COMMIT"
            ),
        };
        let reserved = self.session().read(sql, &[Column::Text]).await?.rows;
        let reserved: HashSet<_> = reserved.iter().map(|row| row.text(0)).collect();
        runs.retain(|run| reserved.contains(&*run.id));
        runs.truncate(limit);
        Ok(runs)
    }

    /// Looks in the entries' index, since an event, for one, leaves the row of a run with an owner as it is.
    pub(super) async fn changed_runs(&self, heads: &[Head]) -> Result<Vec<usize>> {
        let Tables { dialect, entries, .. } = &self.tables;
        let row = |(position, head): (usize, &Head)| {
            vec![dialect.bytes(&head.nonce.0), head.len.to_string(), position.to_string()]
        };
        let of_run = format!("FROM {entries} e WHERE e.run = v.column1");
        let has_changed = match dialect {
            // MySQL would go through all of a run's entries to find its last.
            Dialect::MySql => {
                let entry = |seq| format!("(SELECT 1 {of_run} AND e.seq = {seq} AND e.part = 0)");
                format!("{} IS NOT NULL OR {} IS NULL", entry("v.column2"), entry("v.column2 - 1"))
            }
            _ => format!("COALESCE((SELECT e.seq + 1 {of_run} ORDER BY e.seq DESC LIMIT 1), 0) <> v.column2"),
        };
        let settings = self.tables.in_index_order();
        let heads = dialect.rows(heads.iter().enumerate().map(row));
        let sql = format!("{settings}SELECT v.column3 FROM {heads} WHERE {has_changed}");
        let rows = self.session().read(sql, &[Column::Int]).await?.rows;
        Ok(rows.iter().filter_map(|row| Some(row.int(0)? as usize)).collect())
    }

    pub(super) async fn held_runs(&self, wanted: &[WorkflowKey]) -> Result<Vec<HeldRun>> {
        let Tables { dialect, runs, .. } = &self.tables;
        // The kinds are filtered here and not in SQL, so that no query planner prefers the index that holds every run
        // of a workflow.
        let sql = format!(
            "SELECT id, workflow, version, seq, owner, process, lease_until - {} FROM {runs} WHERE owner >= 0",
            dialect.now()
        );
        let columns = [Column::Text, Column::Text, Column::Text, Column::Int, Column::Int, Column::Text, Column::Int];
        let held = |(run, row): (Candidate, &Row)| HeldRun {
            run,
            owner: Owner { token: row.int(4).unwrap_or(0) as u64, process: row.text(5).into(), lease: 0 },
            lease_has_ended: row.int(6).is_none_or(|left| left <= 0),
        };
        let rows = self.session().read(sql, &columns).await?.rows;
        let kinds = self.tables.indexed_kinds(named_in(wanted, &rows, 1));
        Ok(candidates(&rows, &kinds).into_iter().map(held).collect())
    }
}
