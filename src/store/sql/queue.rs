//! Finds the runs that a worker should execute.

use super::{
    SqlStore,
    schema::{Tables, indexed_version},
};
use crate::{
    database::{Column, Dialect, Row},
    error::Result,
    journal::{MAX_INDEXED_BYTES, Millis, Owner},
    store::{Candidate, HeldRun, WorkflowKey},
};

/// How long other workers keep away from a run that one is about to claim.
const RESERVATION: Millis = 2_000;

/// A workflow and version, with a text that its rows may have in the `version` column. The empty text stands for no
/// version.
type IndexedKind<'a> = (&'a WorkflowKey, String);

/// Reads a row as a candidate, or returns `None` if it is of none of the `kinds`.
fn candidate(row: &Row, kinds: &[IndexedKind]) -> Option<Candidate> {
    let (kind, _) = kinds.iter().find(|(kind, version)| *kind.workflow == *row.text(1) && version == row.text(2))?;
    Some(Candidate { id: row.text(0).into(), kind: WorkflowKey::clone(kind), seq: row.int(3).unwrap_or(0) as u64 })
}

impl Tables {
    /// Lists the texts under which each version may be indexed. Rows of format 1 may hold as much of a long version as
    /// the column took, instead of its digest.
    fn indexed_kinds<'a>(&self, wanted: &'a [WorkflowKey]) -> Vec<IndexedKind<'a>> {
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
        wanted.iter().flat_map(forms).collect()
    }

    fn is_of(&self, (kind, version): &IndexedKind) -> String {
        let version = if version.is_empty() { "IS NULL".into() } else { format!("= {}", self.dialect.text(version)) };
        format!("workflow = {} AND version {version}", self.dialect.text(&kind.workflow))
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
        // Timers go by the applications' clocks, and runs that are due at once by the database's.
        let now = format!("{}({now}, {})", if *dialect == Dialect::Sqlite { "MAX" } else { "GREATEST" }, dialect.now());
        let is_free = if reserved_too { "1 = 1".into() } else { self.tables.is_unreserved() };
        // Each kind reads one range of the index, so that only the few rows that are returned have to be sorted.
        let oldest = |kind| {
            format!(
                "SELECT * FROM (SELECT id, workflow, version, seq, wake_at FROM {runs} \
                 WHERE {} AND wake_at <= {now} AND {is_free} ORDER BY wake_at LIMIT {limit}) AS due",
                self.tables.is_of(kind)
            )
        };
        let kinds = self.tables.indexed_kinds(wanted);
        let sql = kinds.iter().map(oldest).collect::<Vec<_>>().join(" UNION ALL ");
        let columns = [Column::Text, Column::Text, Column::Text, Column::Int, Column::Int];
        let mut rows = self.session().read(sql, &columns).await?.rows;
        rows.sort_by_key(|row| row.int(4));
        Ok(rows.iter().filter_map(|row| candidate(row, &kinds)).collect())
    }

    pub(super) async fn reserve_runs(&self, mut runs: Vec<Candidate>, limit: usize) -> Result<Vec<Candidate>> {
        let Tables { dialect, runs: table, .. } = &self.tables;
        // SQLite's one writer would spend more on reserving than its workers lose in races.
        if *dialect == Dialect::Sqlite || runs.is_empty() {
            runs.truncate(limit);
            return Ok(runs);
        }
        let ids = runs.iter().map(|run| dialect.text(&run.id)).collect::<Vec<_>>().join(",");
        let free = format!(
            "SELECT nonce FROM {table} WHERE id IN ({ids}) AND wake_at IS NOT NULL AND {} \
             ORDER BY wake_at LIMIT {limit} FOR UPDATE SKIP LOCKED",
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
                "{begin}; SET LOCAL synchronous_commit = off; WITH free AS MATERIALIZED ({free}) \
                 UPDATE {table} SET reserved_until = {until} WHERE nonce IN (SELECT nonce FROM free) RETURNING id; COMMIT"
            ),
        };
        let reserved = self.session().read(sql, &[Column::Text]).await?.rows;
        runs.retain(|run| reserved.iter().any(|row| row.text(0) == &*run.id));
        runs.truncate(limit);
        Ok(runs)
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
        let kinds = self.tables.indexed_kinds(wanted);
        let held = |row: &Row| {
            Some(HeldRun {
                run: candidate(row, &kinds)?,
                owner: Owner { token: row.int(4).unwrap_or(0) as u64, process: row.text(5).into(), lease: 0 },
                lease_has_ended: row.int(6).is_none_or(|left| left <= 0),
            })
        };
        let rows = self.session().read(sql, &columns).await?.rows;
        Ok(rows.iter().filter_map(held).collect())
    }
}
