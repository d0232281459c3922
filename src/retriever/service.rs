//! The retriever itself. It keeps the catalogue up to date, and runs queries through the guard.

use std::sync::Arc;

use indexmap::IndexSet;

use super::{
    catalogue::Catalogue,
    execute::{Database, QueryLimits, Rows},
    guarded::GuardedDatabase,
    prompt::SchemaText,
    server::{Server, ServerClock, schema_checksum},
    settings::{Params, Settings},
    syntax::RowFilter,
    values::{SlowReads, ValueReader},
};
use crate::{
    database::Address,
    error::{Error, Result},
    process::PerProcess,
};

pub struct Retriever {
    pub(super) settings: Settings,
    database: Database,
    cached: PerProcess<tokio::sync::Mutex<Option<Latest>>>,
}

#[derive(Clone)]
struct Latest {
    cached: Arc<CachedCatalogue>,
    /// The checksum of the schema when it was last read.
    checksum: String,
    /// Whether that reading was given up, because a rule no longer fits.
    is_outdated: bool,
}

pub(super) struct CachedCatalogue {
    pub catalogue: Catalogue,
    server: Server,
    slow_reads: SlowReads,
}

impl CachedCatalogue {
    pub fn text(&self) -> SchemaText<'_> {
        SchemaText { catalogue: &self.catalogue, server: &self.server }
    }
}

impl Retriever {
    /// Makes a retriever, which connects only when it is first used.
    pub fn new(address: Address, settings: Settings) -> Result<Self> {
        settings
            .row_filters
            .iter()
            .try_for_each(|(table, filter)| RowFilter::check(address.dialect(), table, filter))?;
        Ok(Self { settings, database: Database::new(address), cached: PerProcess::new() })
    }

    pub fn address(&self) -> &Address {
        &self.database.address
    }

    /// Returns the catalogue, which is read again if the schema has changed.
    pub(super) async fn current(&self) -> Result<Arc<CachedCatalogue>> {
        Ok(self.latest().await?.cached)
    }

    async fn latest(&self) -> Result<Latest> {
        // The checksum is taken first, so that a change during the reading is noticed next time.
        let schemas: IndexSet<_> = self.settings.named_schemas().collect();
        let checksum = schema_checksum(&self.database, &Vec::from_iter(schemas)).await?;
        let mut latest = self.cached.get(Default::default).lock().await;
        let (cached, is_outdated) = match &*latest {
            Some(known) if known.checksum == checksum => return Ok(known.clone()),
            known => match (self.read().await, known) {
                // A rule may name a column that has just been renamed. The old catalogue still hides that column.
                (Err(Error::InvalidArgument(_)), Some(known)) => (known.cached.clone(), true),
                (read, _) => (Arc::new(read?), false),
            },
        };
        Ok(latest.insert(Latest { cached, checksum, is_outdated }).clone())
    }

    async fn read(&self) -> Result<CachedCatalogue> {
        let catalogue = Catalogue::read(&self.database, &self.settings).await?;
        let server = Server::read(&self.database, &catalogue).await?;
        Ok(CachedCatalogue { catalogue, server, slow_reads: SlowReads::default() })
    }

    pub(super) async fn clock(&self) -> Result<ServerClock> {
        ServerClock::read(&self.database).await
    }

    pub(super) fn reader<'a>(&'a self, cached: &'a CachedCatalogue, params: &'a Params) -> ValueReader<'a> {
        ValueReader::new(self.guarded(cached), &cached.slow_reads, params)
    }

    /// Forgets the catalogue, so that it is read again when it is next needed.
    pub async fn refresh(&self) {
        *self.cached.get(Default::default).lock().await = None;
    }

    pub async fn close(&self) {
        self.database.close().await;
    }

    /// Runs a query. The schema is checked for changes only if the query is refused, so a good one costs nothing more.
    pub async fn query(&self, sql: &str, params: &Params) -> Result<Rows> {
        let Settings { max_rows, max_bytes, .. } = self.settings;
        let limits = QueryLimits { max_rows, max_bytes, timeout: self.settings.timeout() };
        let known = self.cached.get(Default::default).lock().await.clone();
        let Some(Latest { cached: known, .. }) = known else {
            return self.guarded(&*self.current().await?).run(sql, params, limits).await;
        };
        match self.guarded(&known).run(sql, params, limits).await {
            Err(Error::QueryRefused(reason)) => match self.latest().await? {
                Latest { is_outdated: true, .. } => Err(Error::QueryRefused(format!(
                    "{reason} (the schema has changed, and a rule no longer fits it; use refresh() to see which)"
                ))),
                Latest { cached, .. } if Arc::ptr_eq(&cached, &known) => Err(Error::QueryRefused(reason)),
                Latest { cached, .. } => self.guarded(&cached).run(sql, params, limits).await,
            },
            outcome => outcome,
        }
    }

    fn guarded<'a>(&'a self, cached: &'a CachedCatalogue) -> GuardedDatabase<'a> {
        GuardedDatabase { database: &self.database, catalogue: &cached.catalogue, settings: &self.settings }
    }
}
