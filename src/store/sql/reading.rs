//! Reads journals a bounded page at a time, from their snapshots on.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::{SqlStore, schema::Tables};
use crate::{
    database::{Column, Dialect, Row},
    error::Result,
    journal::{Detail, Nonce, Position},
    store::{FoundRun, Page},
};

/// A larger row's body is left out at first, since the sizes of a page's rows are not known before they are read.
const SMALL_ROW: usize = 32 << 10;
const PAGE_BYTES: usize = 8 << 20;
const PAGE_ROWS: std::ops::RangeInclusive<usize> = 16..=512;
/// A listing reads up to so many entries of each run, and so many parts of each entry.
const LISTED_ENTRIES: u64 = 128;
const LISTED_PARTS: i64 = 20;

const ROW: [Column; 5] = [Column::Int, Column::Int, Column::Int, Column::Int, Column::Bytes];

/// Returns the columns of `ROW` for the entries `e`. Unless `is_whole`, large bodies are NULL.
fn row_columns(is_whole: bool) -> String {
    let body =
        if is_whole { "e.body".into() } else { format!("CASE WHEN LENGTH(e.body) <= {SMALL_ROW} THEN e.body END") };
    format!("e.seq, e.part, e.stamp, LENGTH(e.body), {body}")
}

/// An entry or a snapshot, as far as its rows have been read.
#[derive(Default)]
struct Joined {
    seq: u64,
    stamp: i64,
    rows: usize,
    size: usize,
    body: Vec<u8>,
}

impl Joined {
    /// Joins rows that begin with the columns of `ROW`. They are sorted here, because MySQL runs out of sort memory
    /// when rows carry blobs.
    fn all(mut rows: Vec<Row>) -> Vec<Self> {
        rows.sort_by_key(|row| (row.int(0), row.int(1)));
        let join = |rows: &mut [Row]| {
            let (seq, stamp) = (rows[0].int(0).unwrap_or(0) as u64, rows[0].int(2).unwrap_or(0));
            // Nothing can be appended after an entry that lacks its first part, so it has to read as damaged.
            if rows[0].int(1) != Some(0) {
                return Self { seq, stamp, rows: rows.len(), ..Self::default() };
            }
            let size = rows.iter().map(|row| row.int(3).unwrap_or(0) as usize).sum();
            let mut body = rows[0].take_bytes(4);
            rows[1..].iter_mut().for_each(|row| body.append(&mut row.take_bytes(4)));
            Self { seq, stamp, rows: rows.len(), size, body }
        };
        rows.chunk_by_mut(|a, b| a.int(0) == b.int(0)).map(join).collect()
    }

    fn has_body(&self) -> bool {
        self.body.len() == self.size
    }
}

fn page(previous: Option<i64>, entries: Vec<Joined>, more: Option<usize>) -> Page {
    Page { previous, entries: entries.into_iter().map(|entry| (entry.stamp, Bytes::from(entry.body))).collect(), more }
}

fn nonce_in(row: &mut Row, column: usize) -> Nonce {
    Nonce(row.take_bytes(column).try_into().unwrap_or_default())
}

impl Tables {
    /// Returns a query for the runs that `runs` (a query for `nonce` and `id`) selects, with the parts of their
    /// smallest snapshots that have `detail`. Its columns are those of `ROW`, the nonce and the id. The stamp is NULL
    /// if the snapshot's entry is gone.
    pub fn snapshots_query(&self, runs: &str, detail: Detail) -> String {
        let Self { entries, snapshots, .. } = self;
        let kind = format!("SELECT MIN(kind) FROM {snapshots} k WHERE k.run = r.nonce AND k.kind >= {}", detail as u8);
        let stamp = format!("SELECT e.stamp FROM {entries} e WHERE e.run = s.run AND e.seq = s.seq AND e.part = 0");
        let of_run = format!("s.run = r.nonce AND s.kind = ({kind})");
        // The join makes one index look-up for each run, even where a new table's statistics suggest reading all of it.
        let join = match self.dialect {
            Dialect::Postgres => format!("LATERAL (SELECT * FROM {snapshots} s WHERE {of_run} OFFSET 0) AS s ON true"),
            Dialect::Sqlite | Dialect::MySql => format!("{snapshots} s ON {of_run}"),
        };
        format!("SELECT s.seq, s.part, ({stamp}), 0, s.body, r.nonce, r.id FROM ({runs}) AS r LEFT JOIN {join}")
    }

    pub fn run_query(&self, run_id: &str) -> String {
        format!("SELECT nonce, id FROM {} WHERE id = {}", self.runs, self.dialect.text(run_id))
    }

    fn listed_entries_query(&self, runs: &[FoundRun]) -> String {
        let Self { dialect, entries, .. } = self;
        let starts = runs.iter().map(|run| vec![dialect.bytes(&run.nonce.0), run.position().len.to_string()]);
        let range = |run: &str, start: &str| {
            format!(
                "e.run = {run} AND e.seq >= {start} AND e.seq < {start} + {LISTED_ENTRIES} AND e.part < {LISTED_PARTS}"
            )
        };
        let of_run = range("v.column1", "v.column2");
        let source = match dialect {
            Dialect::Sqlite => format!("{} CROSS JOIN {entries} e WHERE {of_run}", dialect.rows(starts)),
            Dialect::Postgres => {
                format!("{}, LATERAL (SELECT * FROM {entries} e WHERE {of_run} OFFSET 0) AS e", dialect.rows(starts))
            }
            // MySQL reads a range of the key only if its bounds are constants.
            Dialect::MySql => {
                let ranges: Vec<_> = starts.map(|start| range(&start[0], &start[1])).collect();
                format!("{entries} e FORCE INDEX (PRIMARY) WHERE ({})", ranges.join(") OR ("))
            }
        };
        format!("SELECT {}, e.run FROM {source}", row_columns(false))
    }
}

impl SqlStore {
    /// Returns the runs that `runs` selects, oldest first.
    pub(super) async fn find_runs(&self, runs: &str, detail: Detail) -> Result<Vec<FoundRun>> {
        let settings = if runs.contains("ORDER BY") { self.tables.in_index_order() } else { "" };
        if !self.session().ready().await?.has_snapshots() {
            let mut rows = self.session().read(format!("{settings}{runs}"), &[Column::Bytes, Column::Text]).await?.rows;
            let found = |row: &mut Row| FoundRun { nonce: nonce_in(row, 0), id: row.text(1).into(), snapshot: None };
            let mut found: Vec<_> = rows.iter_mut().map(found).collect();
            found.sort_by_key(|run| run.nonce);
            return Ok(found);
        }
        let sql = format!("{settings}{}", self.tables.snapshots_query(runs, detail));
        let mut by_run: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for mut row in self.session().read(sql, &[&ROW[..], &[Column::Bytes, Column::Text]].concat()).await?.rows {
            by_run.entry(nonce_in(&mut row, 5)).or_default().push(row);
        }
        let found = |(nonce, mut rows): (Nonce, Vec<Row>)| {
            let id = rows[0].text(6).into();
            rows.retain(|row| row.int(2).is_some());
            // A write that was sent twice may have left parts of an older snapshot.
            let newest = Joined::all(rows).pop();
            let snapshot = newest.map(|it| (Position { nonce, len: it.seq + 1, stamp: it.stamp }, it.body.into()));
            FoundRun { id, nonce, snapshot }
        };
        Ok(by_run.into_iter().map(found).collect())
    }

    /// Returns the entries after each run's snapshot, or `None` where they are many or large.
    pub(super) async fn listed_entries(&self, runs: &[FoundRun]) -> Result<Vec<Option<Page>>> {
        let mut by_run: BTreeMap<_, Vec<_>> = BTreeMap::new();
        if !runs.is_empty() {
            let (sql, columns) = (self.tables.listed_entries_query(runs), [&ROW[..], &[Column::Bytes]].concat());
            for mut row in self.session().read(sql, &columns).await?.rows {
                by_run.entry(nonce_in(&mut row, 5)).or_default().push(row);
            }
        }
        let rest = |run: &FoundRun| {
            let (entries, from) = (Joined::all(by_run.remove(&run.nonce).unwrap_or_default()), run.position());
            let is_whole = |it: &Joined| {
                it.has_body() && it.rows < LISTED_PARTS as usize && it.seq + 1 < from.len + LISTED_ENTRIES
            };
            entries.iter().all(is_whole).then(|| page(Some(from.stamp), entries, None))
        };
        Ok(runs.iter().map(rest).collect())
    }

    pub(super) async fn read_page(&self, nonce: Nonce, start: u64, limit: usize) -> Result<Page> {
        let Tables { dialect, entries, .. } = &self.tables;
        let of_run = format!("FROM {entries} e WHERE e.run = {}", dialect.bytes(&nonce.0));
        let settings = self.tables.in_index_order();
        let previous = start.checked_sub(1).map_or(String::new(), |seq| {
            let no_body = dialect.bytes(&[]);
            format!("SELECT e.seq, e.part, e.stamp, 0, {no_body} {of_run} AND e.seq = {seq} AND e.part = 0; ")
        });
        let columns = row_columns(false);
        let sql = format!(
            "{settings}{previous}SELECT {columns} {of_run} AND e.seq >= {start} ORDER BY e.seq, e.part LIMIT {limit}"
        );
        let mut found = Joined::all(self.session().read(sql, &ROW).await?.rows);
        let previous = found.first().is_some_and(|first| first.seq < start).then(|| found.remove(0).stamp);

        // The limit may have cut the last entry short.
        let (count, is_cut) = (found.len(), found.iter().map(|entry| entry.rows).sum::<usize>() == limit);
        let mut bytes = 0;
        let fits = |entry: &&Joined| {
            bytes += entry.size;
            bytes <= PAGE_BYTES
        };
        let taken = found.iter().take_while(fits).count().min(count - usize::from(is_cut));
        found.truncate(taken.max(1));
        if let Some(last) = found.last().filter(|_| taken == 0 || !found.iter().all(Joined::has_body)) {
            let sql = format!("SELECT {} {of_run} AND e.seq BETWEEN {start} AND {}", row_columns(true), last.seq);
            found = Joined::all(self.session().read(sql, &ROW).await?.rows);
        }
        let rows = found.iter().map(|entry| entry.rows).sum::<usize>();
        let more = (is_cut || found.len() < count).then(|| (rows * 2).clamp(*PAGE_ROWS.start(), *PAGE_ROWS.end()));
        Ok(page(previous, found, more))
    }

    /// Returns all entries from `start` on. A run that has lost all its entries gets one empty entry, so that it reads
    /// as damaged and not as unknown.
    pub(super) async fn read_entries(&self, run_id: &str, start: u64) -> Result<Vec<Bytes>> {
        let (entries, of_run) = (&self.tables.entries, format!("e.run = r.nonce AND e.seq >= {start}"));
        let join = match self.dialect() {
            Dialect::Postgres => format!("LATERAL (SELECT * FROM {entries} e WHERE {of_run} OFFSET 0) AS e ON true"),
            Dialect::Sqlite | Dialect::MySql => format!("{entries} e ON {of_run}"),
        };
        let sql =
            format!("SELECT {} FROM ({}) AS r LEFT JOIN {join}", row_columns(true), self.tables.run_query(run_id));
        let mut rows = self.session().read(sql, &ROW).await?.rows;
        rows.retain(|row| start == 0 || row.int(0).is_some());
        Ok(Joined::all(rows).into_iter().map(|entry| entry.body.into()).collect())
    }
}
