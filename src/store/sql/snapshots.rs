//! The statements that store snapshots, in the transaction of the entry that they end with. They do nothing unless that
//! entry is stored.

use std::sync::Arc;

use super::schema::{LARGE_PART, Tables, is_first_part};
use crate::{
    database::{Statement, Template, Type, Value},
    store::{Append, StoredSnapshot},
};

pub struct SnapshotTemplates {
    delete_older: Arc<Template>,
    add_part: Arc<Template>,
}

impl SnapshotTemplates {
    pub fn new(Tables { dialect, entries, snapshots, .. }: &Tables) -> Self {
        use Type::{Bytes, Int};
        // The parameters begin with the entry's run, number and stamp, and the snapshot's kind.
        let entry = |it: &[String]| format!("FROM {entries} e WHERE {}", is_first_part([&it[0], &it[1], &it[2]]));
        Self {
            delete_older: Template::new("snapshots", &[Bytes, Int, Int, Int], |it| {
                let (run, seq, kind, entry) = (&it[0], &it[1], &it[3], entry(&it));
                format!(
                    "DELETE FROM {snapshots} WHERE run = {run} AND kind <= {kind} AND seq < {seq} \
                     AND (SELECT 1 {entry}) = 1"
                )
            }),
            add_part: Template::new("snapshots", &[Bytes, Int, Int, Int, Int, Bytes], |it| {
                let source = format!("SELECT e.run, e.seq, {} {}", it[3..].join(", "), entry(&it));
                dialect.insert_new(&format!("{snapshots} (run, seq, kind, part, body)"), &source)
            }),
        }
    }

    /// A snapshot replaces the older ones that have no more detail.
    pub fn statements(&self, append: &Append) -> Vec<Statement> {
        let Some(most) = append.snapshots.iter().map(|snapshot| snapshot.detail).max() else { return Vec::new() };
        let (run, seq, stamp) = (append.nonce.0, append.seq as i64, append.stamp);
        let key = |detail| [Value::Key(run), Value::Int(seq), Value::Int(stamp), Value::Int(detail as i64)];
        let mut statements = vec![Statement::Bound(self.delete_older.clone(), key(most).into())];
        for StoredSnapshot { detail, bytes } in &append.snapshots {
            statements.extend((0..).zip(bytes.chunks(LARGE_PART)).map(|(part, body)| {
                let values = key(*detail).into_iter().chain([Value::Int(part), Value::Blob(bytes.slice_ref(body))]);
                Statement::Bound(self.add_part.clone(), values.collect())
            }));
        }
        statements
    }
}
