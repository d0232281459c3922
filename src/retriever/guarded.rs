//! Runs a query through both layers of protection.

use super::{
    catalogue::Catalogue,
    execute::{Database, QueryLimits, Rows},
    guard,
    settings::{Params, Settings},
};
use crate::error::Result;

/// The part of a database that the user has made visible.
#[derive(Clone, Copy)]
pub struct GuardedDatabase<'a> {
    pub database: &'a Database,
    pub catalogue: &'a Catalogue,
    pub settings: &'a Settings,
}

impl GuardedDatabase<'_> {
    pub async fn run(self, sql: &str, params: &Params, limits: QueryLimits) -> Result<Rows> {
        let checked = guard::check(self.catalogue, &self.settings.functions, sql, params)?;
        let mut rows = self.database.run(&checked.sql, limits, Some(checked.permissions.clone())).await?;
        checked.restore_names(&mut rows.columns);
        Ok(rows)
    }
}
