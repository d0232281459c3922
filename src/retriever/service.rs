//! The retriever itself. It caches the catalogue, describes it for the model, and runs queries through the guard.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;

use super::{
    catalogue::{Catalogue, Samples, samples_of},
    execute::{Database, Limits, Rows},
    guard,
    settings::{Params, Settings},
    syntax::Filter,
};
use crate::{database::Address, error::Result, process::PerProcess};

/// Sample values are the first distinct ones in this many rows.
const SAMPLED_ROWS: usize = 100;

pub struct Retriever {
    pub(super) settings: Settings,
    database: Database,
    cached: PerProcess<tokio::sync::Mutex<Option<Arc<CachedCatalogue>>>>,
}

pub(super) struct CachedCatalogue {
    pub catalogue: Catalogue,
    /// The sample values by table. Those of a filtered table depend on who asks, and are not cached.
    samples: Mutex<HashMap<usize, Samples>>,
}

impl Retriever {
    /// Makes a retriever, which connects only when it is first used.
    pub fn new(address: Address, settings: Settings) -> Result<Self> {
        settings.row_filters.iter().try_for_each(|(table, filter)| Filter::check(address.dialect(), table, filter))?;
        Ok(Self { settings, database: Database::new(address), cached: PerProcess::new() })
    }

    pub fn address(&self) -> &Address {
        &self.database.address
    }

    pub(super) async fn cached(&self) -> Result<Arc<CachedCatalogue>> {
        let mut cached = self.cached.get(Default::default).lock().await;
        if cached.is_none() {
            let catalogue = Catalogue::read(&self.database, &self.settings).await?;
            *cached = Some(Arc::new(CachedCatalogue { catalogue, samples: Mutex::default() }));
        }
        Ok(cached.clone().expect("it has just been read"))
    }

    /// Forgets the catalogue, so that it is read again when it is next needed.
    pub async fn refresh(&self) {
        *self.cached.get(Default::default).lock().await = None;
    }

    pub async fn close(&self) {
        self.database.close().await;
    }

    pub async fn query(&self, sql: &str, params: &Params) -> Result<Rows> {
        self.run(&self.cached().await?.catalogue, sql, params, self.settings.max_rows).await
    }

    async fn run(&self, catalogue: &Catalogue, sql: &str, params: &Params, max_rows: usize) -> Result<Rows> {
        let Settings { functions, max_bytes, timeout, .. } = &self.settings;
        let checked = guard::check(catalogue, functions, sql, params)?;
        let limits = Limits { max_rows, max_bytes: *max_bytes, timeout: std::time::Duration::from_millis(*timeout) };
        let mut rows = self.database.run(&checked.sql, limits, Some(checked.permissions.clone())).await?;
        checked.restore_names(&mut rows.columns);
        Ok(rows)
    }

    /// The schema as the model sees it. With a question, a catalogue over the budget is cut down to fit.
    pub async fn describe(&self, question: Option<&str>, params: &Params) -> Result<String> {
        let cached = self.cached().await?;
        let catalogue = &cached.catalogue;
        let shown = match question {
            Some(question) => catalogue.select(question, self.settings.schema_budget),
            None => (0..catalogue.tables.len()).collect(),
        };
        let mut text = Vec::new();
        for index in shown {
            text.push(catalogue.describe(index, &self.samples(&cached, index, params).await?));
        }
        Ok(text.join("\n"))
    }

    /// Returns a table's sample values, which are read through the guard like any query. A table that cannot be read
    /// has none, but a server that cannot be reached is an error, or each table would wait for it in turn.
    async fn samples(&self, cached: &CachedCatalogue, index: usize, params: &Params) -> Result<Samples> {
        let (CachedCatalogue { catalogue, samples }, wanted) = (cached, self.settings.samples);
        if let Some(kept) = samples.lock().get(&index).cloned().or((wanted == 0).then(Samples::new)) {
            return Ok(kept);
        }
        let sql = format!("SELECT * FROM {} LIMIT {SAMPLED_ROWS}", catalogue.qualified_name(index));
        let rows = match self.run(catalogue, &sql, params, SAMPLED_ROWS).await {
            Ok(rows) => rows,
            Err(error) if error.is_transient() => return Err(error),
            Err(_) => return Ok(Samples::new()),
        };
        let found = samples_of(&rows, wanted);
        if catalogue.tables[index].filter.is_none() {
            samples.lock().insert(index, found.clone());
        }
        Ok(found)
    }
}
