//! One store for SQLite, PostgreSQL and MySQL.

mod appends;
mod commit;
mod external_transaction;
mod gates;
mod index;
mod listener;
mod notifier;
mod places;
mod reading;
mod requests;
mod schema;
mod searching;
mod session;
mod snapshots;
mod step_transaction;
mod turns;

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use async_trait::async_trait;
use bytes::Bytes;
use notifier::Notifier;
pub use schema::TABLE_NAMES;
use schema::Tables;
use session::{Session, Settings};
pub use step_transaction::StepTransaction;

use super::{Append, Index, Store, group_commit::GroupCommit};
use crate::{
    database::{Address, Column, Dialect},
    error::{Error, Result},
    journal::{Millis, Name},
    process::PerProcess,
};

#[derive(serde::Deserialize)]
pub struct Options {
    pub schema: Option<String>,
    pub table_prefix: String,
    pub pool_size: u32,
    pub create_tables: bool,
}

pub struct SqlStore {
    address: Address,
    tables: Tables,
    settings: Settings,
    session: PerProcess<(Arc<Session>, Arc<GroupCommit<Session>>)>,
    notifier: PerProcess<Arc<Notifier>>,
}

impl SqlStore {
    /// Makes a store, which connects only when it is first used.
    pub fn new(address: Address, lease: Millis, options: Options) -> Result<Self> {
        let Options { schema, table_prefix, pool_size, create_tables } = options;
        if address.dialect() == Dialect::Sqlite {
            // Installs the fork handlers before any thread of ours can be inside SQLite. A failure is reported on use.
            let _ = crate::sqlite::protection();
        }
        let tables = Tables::new(address.dialect(), schema, table_prefix)?;
        let settings = Settings { pool_size, create_tables, lease: Arc::new(lease.into()) };
        Ok(Self { address, tables, settings, session: PerProcess::new(), notifier: PerProcess::new() })
    }

    pub fn set_lease(&self, lease: Millis) {
        self.settings.lease.store(lease, Ordering::Relaxed);
    }

    pub fn address(&self) -> &Address {
        &self.address
    }

    /// The statements that create the tables, or bring older ones up to date.
    pub fn schema_sql(&self) -> String {
        let schema = self.tables.schema.iter().filter(|_| self.tables.dialect == Dialect::Postgres);
        let schema = schema.map(|schema| format!("CREATE SCHEMA IF NOT EXISTS \"{schema}\""));
        schema.chain(self.tables.migration(0)).map(|statement| statement + ";\n").collect()
    }

    /// Returns whether the store can keep snapshots, which is unknown before its first request.
    pub fn has_snapshots(&self) -> Option<bool> {
        self.session().usable().map(|usable| usable.has_snapshots())
    }

    pub fn lacks_queue(&self) -> Error {
        schema::lacks_queue(&self.address)
    }

    pub async fn close(&self) {
        self.notifier.get(Arc::default).flush(self.session()).await;
        self.session().close().await;
    }

    /// Closes the idle connections but one, to make room under the server's limit.
    pub async fn shrink(&self) {
        self.session().shrink().await;
    }

    async fn nonce_of(&self, run_id: &str) -> Result<Option<Vec<u8>>> {
        let find = format!("SELECT nonce FROM {} WHERE id = {}", self.tables.runs, self.tables.dialect.text(run_id));
        Ok(self.session().read(find, &[Column::Bytes]).await?.rows.pop().map(|mut run| run.take_bytes(0)))
    }

    fn session(&self) -> &Session {
        &self.per_process().0
    }

    fn per_process(&self) -> &(Arc<Session>, Arc<GroupCommit<Session>>) {
        self.session.get(|| {
            let session = Arc::new(Session::new(self.address.clone(), self.tables.clone(), self.settings.clone()));
            (session.clone(), GroupCommit::new(session))
        })
    }
}

#[async_trait]
impl Store for SqlStore {
    async fn append(&self, append: &Append) -> Result<bool> {
        let (session, commits) = self.per_process();
        let mut append = append.clone();
        let usable = session.ready().await?;
        if !usable.has_snapshots() {
            append.snapshots.clear();
        }
        if !usable.has_queue() && append.summary.as_ref().is_some_and(|summary| summary.queue.is_some()) {
            return Err(self.lacks_queue());
        }
        commits.append(append).await
    }

    async fn load(&self, run_id: &str, start: u64) -> Result<Vec<Bytes>> {
        self.read_entries(run_id, start).await
    }

    async fn delete(&self, run_id: &str) -> Result<()> {
        let Tables { dialect, runs, entries, labels, .. } = &self.tables;
        let Some(nonce) = self.nonce_of(run_id).await? else { return Ok(()) };
        let nonce = dialect.bytes(&nonce);
        let delete = |(table, key)| format!("DELETE FROM {table} WHERE {key} = {nonce}");
        // The entries are deleted twice, because the first pass may have waited for a transaction that added one.
        let deletes = [(entries, "run"), (runs, "nonce"), (labels, "run"), (entries, "run")].map(delete);
        self.session().write(deletes.into()).await.map(drop)
    }

    async fn run_ids(&self) -> Result<Vec<Name>> {
        let ids = self.session().read(format!("SELECT id FROM {}", self.tables.runs), &[Column::Text]).await?;
        Ok(ids.rows.iter().map(|row| row.text(0).into()).collect())
    }

    fn index(&self) -> Option<&dyn Index> {
        Some(self)
    }

    fn as_sql(&self) -> Option<&SqlStore> {
        Some(self)
    }

    fn retry_deadline(&self) -> Duration {
        Duration::from_secs(600)
    }
}
