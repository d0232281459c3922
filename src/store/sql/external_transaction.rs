//! Statements for the application's own connection, so that an entry commits with the application's writes.

use std::path::Path;

use super::{SqlStore, schema, schema::Tables};
use crate::{
    database::{Address, Checkout, Column, Dialect},
    error::{Error, Result},
    journal::Detail,
    store::Append,
};

impl SqlStore {
    pub fn dialect(&self) -> Dialect {
        self.tables.dialect
    }

    /// Returns the SQLite file, or `None` for a server. It fails unless another copy of SQLite in this process may
    /// write to the file.
    pub fn shared_file(&self) -> Result<Option<&Path>> {
        let Address::Sqlite(path) = &self.address else { return Ok(None) };
        crate::sqlite::protection().map(|()| Some(&**path)).map_err(|reason| {
            Error::Store(format!("your connection cannot share {}: {reason}; use PostgreSQL or MySQL", self.address))
        })
    }

    /// Returns a query whose result is the same on two connections only if they see the same tables of the same server.
    pub fn identity_query(&self) -> String {
        match (self.dialect(), &self.tables.schema) {
            (Dialect::Postgres, _) => format!(
                "SELECT concat_ws(':', extract(epoch FROM pg_postmaster_start_time()), current_database(), \
                 to_regclass('{}')::oid)",
                self.tables.runs
            ),
            (Dialect::MySql, None) => "SELECT CONCAT_WS(':', @@hostname, @@port, @@datadir, DATABASE())".into(),
            (Dialect::MySql, Some(_)) => "SELECT CONCAT_WS(':', @@hostname, @@port, @@datadir)".into(),
            (Dialect::Sqlite, _) => "SELECT file FROM pragma_database_list WHERE name = 'main'".into(),
        }
    }

    pub async fn identity(&self) -> Result<String> {
        let rows = self.session().read(self.identity_query(), &[Column::Text]).await?.rows;
        Ok(rows.first().map(|row| row.text(0).into()).unwrap_or_default())
    }

    /// Returns a query for whether the version table exists, and one that reads it.
    pub fn version_queries(&self) -> (String, String) {
        (self.tables.existence_query(), self.tables.version_query())
    }

    pub fn migration(&self, from: usize) -> Result<Vec<String>> {
        schema::check_version(&self.address, from, self.settings.create_tables)?;
        Ok(if self.settings.create_tables { self.tables.migration(from) } else { Vec::new() })
    }

    /// Returns a query for the `seq`, `part`, stamp, size, `body`, nonce and id of a run's smallest snapshot.
    pub fn snapshot_query(&self, run_id: &str) -> String {
        self.tables.snapshots_query(&self.tables.run_query(run_id), Detail::Overview)
    }

    /// Returns a query for the `seq`, `part` and `body` of a run's entries from `start` on.
    pub fn entries_query(&self, run_id: &str, start: u64) -> String {
        let Tables { dialect, runs, entries, .. } = &self.tables;
        format!(
            "SELECT e.seq, e.part, e.body FROM {runs} r JOIN {entries} e ON e.run = r.nonce \
             WHERE r.id = {} AND e.seq >= {start}",
            dialect.text(run_id)
        )
    }

    /// Returns the statements that append an entry. The first affects one row if the entry is accepted, and only then
    /// may the others run. They store no snapshot, since the application's role may have no right to that table.
    ///
    /// The transaction's snapshot may not show the entry's predecessor, so the earlier entry `visible` stands in for
    /// it. Locking that row, which never changes, keeps the run from being deleted and holds up nobody else.
    pub fn external_transaction_statements(&self, append: &Append, visible: u64) -> Vec<String> {
        let tables = &self.tables;
        let entries = &tables.entries;
        let target = format!("{entries} (run, seq, part, stamp, body)");
        let (mut parts, mut sql) = (tables.parts(append), Vec::new());
        if append.seq == 0 {
            sql = tables.create_runs(&[append]);
        } else {
            let is_visible = |[run, ..]: [&str; 3]| format!("e.run = {run} AND e.seq = {visible} AND e.part = 0");
            sql.push(tables.insert_parts(parts.next().into_iter().collect(), entries, is_visible));
        }
        sql.extend(parts.map(|part| format!("INSERT INTO {target} VALUES ({})", part.join(","))));
        sql.extend(
            append.summary.iter().filter(|_| append.seq > 0).map(|summary| tables.update_index(append, summary)),
        );
        sql.extend(tables.queue_statements(append));
        sql
    }

    /// Holds the store's one SQLite writer for an external transaction. Meanwhile the store's own writes queue, instead
    /// of polling for the file's lock.
    pub async fn hold_write_lock(&self) -> Option<Checkout> {
        match self.dialect() {
            Dialect::Sqlite => Some(self.session().writers().check_out_external().await),
            _ => None,
        }
    }
}
