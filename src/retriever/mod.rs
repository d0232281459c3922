//! Answers questions from a relational database: catalogue, prompt, guard, execution.

mod catalogue;
mod execute;
mod extract;
mod guard;
mod inquiry;
mod settings;

use std::{collections::HashMap, sync::Arc};

pub use execute::{Datum, Rows};
pub use extract::{Extracted, extract};
pub use inquiry::{Inquiry, Outcome};
use parking_lot::Mutex;
pub use settings::{Param, Params, Settings};

use self::{
    catalogue::{Catalogue, Samples},
    execute::{Database, Limits},
};
use crate::{database::Address, error::Result, process::PerProcess};

/// Sample values are the first distinct ones in this many rows.
const SAMPLED_ROWS: usize = 100;

pub struct Retriever {
    settings: Settings,
    database: Database,
    known: PerProcess<tokio::sync::Mutex<Option<Arc<Known>>>>,
}

struct Known {
    catalogue: Catalogue,
    /// By table. Those of a filtered table depend on who asks, and are not kept.
    samples: Mutex<HashMap<usize, Samples>>,
}

impl Retriever {
    /// Connects only when first used.
    pub fn new(address: Address, settings: Settings) -> Result<Self> {
        settings
            .row_filters
            .iter()
            .try_for_each(|(table, filter)| guard::Filter::check(address.dialect(), table, filter))?;
        Ok(Self { settings, database: Database::new(address), known: PerProcess::new() })
    }

    pub fn address(&self) -> &Address {
        &self.database.address
    }

    async fn known(&self) -> Result<Arc<Known>> {
        let mut known = self.known.get(Default::default).lock().await;
        if known.is_none() {
            let catalogue = Catalogue::read(&self.database, &self.settings).await?;
            *known = Some(Arc::new(Known { catalogue, samples: Mutex::default() }));
        }
        Ok(known.clone().expect("it has just been read"))
    }

    /// The catalogue is read again when it is next needed.
    pub async fn refresh(&self) {
        *self.known.get(Default::default).lock().await = None;
    }

    pub async fn close(&self) {
        self.database.close().await;
    }

    pub async fn query(&self, sql: &str, params: &Params) -> Result<Rows> {
        self.run(&self.known().await?.catalogue, sql, params, self.settings.max_rows).await
    }

    async fn run(&self, catalogue: &Catalogue, sql: &str, params: &Params, max_rows: usize) -> Result<Rows> {
        let Settings { functions, max_bytes, timeout, .. } = &self.settings;
        let checked = guard::check(catalogue, functions, sql, params)?;
        let limits = Limits { max_rows, max_bytes: *max_bytes, timeout: std::time::Duration::from_millis(*timeout) };
        let mut rows = self.database.run(&checked.sql, limits, Some(checked.permit.clone())).await?;
        checked.restore_names(&mut rows.columns);
        Ok(rows)
    }

    /// The schema as the model sees it. With a question, a catalogue over the budget is cut down to fit.
    pub async fn describe(&self, question: Option<&str>, params: &Params) -> Result<String> {
        let known = self.known().await?;
        let catalogue = &known.catalogue;
        let shown = match question {
            Some(question) => catalogue.select(question, self.settings.schema_budget),
            None => (0..catalogue.tables.len()).collect(),
        };
        let mut text = Vec::new();
        for index in shown {
            text.push(catalogue.describe(index, &self.samples(&known, index, params).await));
        }
        Ok(text.join("\n"))
    }

    /// Read through the guard, like anything else. A table that cannot be read just has none.
    async fn samples(&self, known: &Known, index: usize, params: &Params) -> Samples {
        let (Known { catalogue, samples }, wanted) = (known, self.settings.samples);
        if let Some(kept) = samples.lock().get(&index).cloned().or((wanted == 0).then(Samples::new)) {
            return kept;
        }
        let sql = format!("SELECT * FROM {} LIMIT {SAMPLED_ROWS}", catalogue.qualified_name(index));
        let Ok(rows) = self.run(catalogue, &sql, params, SAMPLED_ROWS).await else { return Samples::new() };
        let found = catalogue::samples_of(&rows, wanted);
        if catalogue.tables[index].filter.is_none() {
            samples.lock().insert(index, found.clone());
        }
        found
    }
}
