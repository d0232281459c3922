//! The statements that store snapshots, in the transaction of the entry that they end with.

use super::schema::Tables;
use crate::store::{Append, Snapshot};

/// Snapshots span rows of this size, to stay well below MariaDB's 16 MiB packet even in hex.
const PART: usize = 1 << 20;

impl Tables {
    /// Returns statements that do nothing unless the append's entry is stored. A snapshot replaces the older ones that
    /// have no more detail.
    pub fn snapshot_statements(&self, append: &Append) -> Vec<String> {
        let Some(most) = append.snapshots.iter().map(|snapshot| snapshot.detail as u8).max() else { return Vec::new() };
        let Self { dialect, entries, snapshots, .. } = self;
        let (run, Append { seq, stamp, .. }) = (dialect.bytes(&append.nonce.0), append);
        let entry =
            format!("FROM {entries} e WHERE e.run = {run} AND e.seq = {seq} AND e.part = 0 AND e.stamp = {stamp}");
        let mut sql = vec![format!(
            "DELETE FROM {snapshots} WHERE run = {run} AND kind <= {most} AND seq < {seq} AND (SELECT 1 {entry}) = 1"
        )];
        for Snapshot { detail, bytes } in &append.snapshots {
            sql.extend(bytes.chunks(PART).enumerate().map(|(part, body)| {
                let source = format!("SELECT e.run, {}, {part}, e.seq, {} {entry}", *detail as u8, dialect.blob(body));
                dialect.insert_new(&format!("{snapshots} (run, kind, part, seq, body)"), &source)
            }));
        }
        sql
    }
}
