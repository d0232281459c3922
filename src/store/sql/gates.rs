//! The queue table, which orders the runs that have a priority or wait behind a gate. Other runs are not in it.
//!
//! A search reads the first rows of each workflow. Only if full gates take up most of those does it jump through the
//! index from gate to gate, so its cost never grows with the number of runs behind one.

use std::collections::HashMap;

use super::{
    SqlStore,
    schema::{Tables, indexed_version},
    searching::KINDS_PER_QUERY,
};
use crate::{
    database::{Column, Dialect, Row},
    error::Result,
    journal::{Millis, Nonce, QueueEntry},
    store::{Append, Candidate, Queued, Room, WorkflowKey},
};

/// A gate's text names at most this many quotas, to fit its column. The others are met when the run is claimed.
const QUOTAS_PER_GATE: usize = 16;
const TIMERS_PER_SEARCH: usize = 1_000;

fn gate_text(entry: &QueueEntry) -> String {
    let quotas = entry.gate.iter().take(QUOTAS_PER_GATE).map(|quota| format!("{:x}-{}", quota.key, quota.capacity));
    quotas.collect::<Vec<_>>().join(".")
}

fn read_gate(text: &str) -> Vec<(i64, u32)> {
    let read = |(key, capacity): (&str, &str)| Some((i64::from_str_radix(key, 16).ok()?, capacity.parse().ok()?));
    text.split('.').filter_map(|quota| read(quota.split_once('-')?)).collect()
}

impl Tables {
    /// Returns the statements that replace a run's rows, if its entry is stored. They follow the update of its own row.
    pub fn queue_statements(&self, append: &Append) -> Vec<String> {
        let Some(entries) = append.summary.as_ref().and_then(|summary| summary.queue.as_ref()) else {
            return Vec::new();
        };
        let (Self { dialect, runs, queue, .. }, seq) = (self, append.seq);
        let run = dialect.bytes(&append.nonce.0);
        let is_stored = self.is_stored(&run, &seq.to_string(), &append.stamp.to_string());
        let insert = |entry: &QueueEntry| {
            let timer = if entry.wake_at > append.at { entry.wake_at } else { 0 };
            let source = format!(
                "SELECT nonce, seq, '{}', workflow, COALESCE(version, ''), {timer}, {} FROM {runs} \
                 WHERE nonce = {run} AND seq = {seq} AND {is_stored}",
                gate_text(entry),
                entry.ordinal(append.at)
            );
            dialect.insert_new(&format!("{queue} (run, seq, gate, workflow, version, timer, ordinal)"), &source)
        };
        let delete =
            (seq > 0).then(|| format!("DELETE FROM {queue} WHERE run = {run} AND seq < {seq} AND {is_stored}"));
        delete.into_iter().chain(entries.iter().map(insert)).collect()
    }

    /// Returns the table, read through this index, and the condition for the due rows of a kind.
    fn due_rows(&self, index: &str, kind: &WorkflowKey) -> String {
        let Self { dialect, queue, prefix, .. } = self;
        let hint = match dialect {
            Dialect::MySql => format!(" FORCE INDEX ({})", dialect.identifier(&format!("{prefix}{index}"))),
            Dialect::Sqlite | Dialect::Postgres => String::new(),
        };
        let version = dialect.text(&kind.version.as_deref().map(indexed_version).unwrap_or_default());
        format!("{queue}{hint} WHERE timer = 0 AND workflow = {} AND version = {version}", dialect.text(&kind.workflow))
    }

    /// Returns a query for each gate that has due runs of a kind, with the ordinal of its first.
    fn gates_query(&self, kind: &WorkflowKey) -> String {
        let rows = self.due_rows("queue_gate", kind);
        if self.dialect == Dialect::MySql {
            return format!("SELECT gate, MIN(ordinal) FROM {rows} GROUP BY timer, workflow, version, gate");
        }
        let first =
            |column, condition| format!("(SELECT {column} FROM {rows}{condition} ORDER BY gate, ordinal LIMIT 1)");
        format!(
            "WITH RECURSIVE gates(name) AS (SELECT {} UNION ALL SELECT {} FROM gates g WHERE g.name IS NOT NULL) \
             SELECT g.name, {} FROM gates g WHERE g.name IS NOT NULL",
            first("gate", ""),
            first("gate", " AND gate > g.name"),
            first("ordinal", " AND gate >= g.name")
        )
    }
}

/// A range of the queue to read: a kind, the gate if only one is wanted, and the number of rows.
type Range<'a> = (&'a WorkflowKey, Option<String>, usize);

impl SqlStore {
    pub(super) async fn read_in_index_order(&self, sql: &str, columns: &[Column]) -> Result<Vec<Row>> {
        let settings = self.tables.in_index_order();
        Ok(self.session().read(format!("{settings}{sql}"), columns).await?.rows)
    }

    /// Marks the rows whose time has come as due. Returns whether any row is due.
    pub(super) async fn expire_timers(&self, now: Millis) -> Result<bool> {
        let Tables { dialect, queue, .. } = &self.tables;
        let now = dialect.later_of_now_and(now);
        let first = |condition: &str, count| {
            format!(
                "SELECT * FROM (SELECT run, timer FROM {queue} WHERE {condition} ORDER BY timer LIMIT {count}) AS q"
            )
        };
        let has_come = format!("timer > 0 AND timer <= {now}");
        let sql = format!("{} UNION ALL {}", first("timer <= 0", 1), first(&has_come, TIMERS_PER_SEARCH));
        let mut rows = self.read_in_index_order(&sql, &[Column::Bytes, Column::Int]).await?;
        let timers = rows.iter_mut().filter(|row| row.int(1) != Some(0));
        let runs = timers.map(|row| dialect.bytes(&row.take_bytes(0))).collect::<Vec<_>>().join(",");
        if !runs.is_empty() {
            self.session()
                .write(vec![format!("UPDATE {queue} SET timer = 0 WHERE run IN ({runs}) AND {has_come}")])
                .await?;
        }
        Ok(!rows.is_empty())
    }

    /// Returns the candidates of each range.
    async fn read_ranges(&self, ranges: &[Range<'_>]) -> Result<Vec<Vec<Candidate>>> {
        let tables = &self.tables;
        let query = |(number, (kind, gate, count)): (usize, &Range)| {
            // Stated as a range, the gate stays in the order, which only its own index can then give.
            let rows = match gate {
                Some(gate) => {
                    let gate = tables.dialect.text(gate);
                    format!(
                        "{} AND gate >= {gate} AND gate <= {gate} ORDER BY gate,",
                        tables.due_rows("queue_gate", kind)
                    )
                }
                None => format!("{} ORDER BY", tables.due_rows("queue_order", kind)),
            };
            format!(
                "SELECT {number}, (SELECT r.id FROM {} r WHERE r.nonce = q.run AND r.seq = q.seq), q.seq, q.ordinal, \
                 q.gate, q.run FROM (SELECT run, seq, ordinal, gate FROM {rows} ordinal, run LIMIT {count}) AS q",
                tables.runs
            )
        };
        let queries: Vec<_> = ranges.iter().enumerate().map(query).collect();
        let columns = [Column::Int, Column::Text, Column::Int, Column::Int, Column::Text, Column::Bytes];
        let mut found = vec![Vec::new(); ranges.len()];
        for some in queries.chunks(KINDS_PER_QUERY) {
            // A write that was sent twice may have left a row that no longer has its run's number, and so no id.
            for mut row in self.read_in_index_order(&some.join(" UNION ALL "), &columns).await? {
                let (number, nonce) =
                    (row.int(0).unwrap_or(0) as usize, Nonce(row.take_bytes(5).try_into().unwrap_or_default()));
                found[number].extend((!row.text(1).is_empty()).then(|| Candidate {
                    id: row.text(1).into(),
                    kind: ranges[number].0.clone(),
                    seq: row.int(2).unwrap_or(0) as u64,
                    ordinal: row.int(3).unwrap_or(0),
                    queued: Some(Queued { nonce, gate: read_gate(row.text(4)) }),
                }));
            }
        }
        Ok(found)
    }

    pub(super) async fn queued_runs(
        &self,
        wanted: &[WorkflowKey],
        limit: usize,
        room: Room<'_>,
    ) -> Result<Vec<Candidate>> {
        let (mut found, window) = (Vec::new(), limit * 2);
        let firsts: Vec<_> = wanted.iter().map(|kind| (kind, None, window)).collect();
        for (kind, first) in wanted.iter().zip(self.read_ranges(&firsts).await?) {
            let mut behind = HashMap::<_, usize>::new();
            first.iter().flat_map(|run| &run.queued).for_each(|queued| *behind.entry(&queued.gate).or_default() += 1);
            let admissible: usize = behind.iter().map(|(gate, count)| room(gate).min(*count)).sum();
            match admissible >= limit || admissible == first.len() || first.len() <= limit {
                true => found.extend(first),
                false => found.extend(self.first_runs_of_gates(kind, limit, room).await?),
            }
        }
        Ok(found)
    }

    async fn first_runs_of_gates(&self, kind: &WorkflowKey, limit: usize, room: Room<'_>) -> Result<Vec<Candidate>> {
        let mut gates = self.read_in_index_order(&self.tables.gates_query(kind), &[Column::Text, Column::Int]).await?;
        gates.sort_by_key(|row| row.int(1));
        let range = |row: &Row| (kind, Some(row.text(0).to_owned()), room(&read_gate(row.text(0))).min(limit));
        let ranges: Vec<_> = gates.iter().map(range).filter(|(.., count)| *count > 0).take(limit).collect();
        Ok(self.read_ranges(&ranges).await?.concat())
    }
}
