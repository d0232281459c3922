//! The visible part of a database's schema. Nothing hidden is kept here.

mod read;
mod schema;
mod visibility;

pub use read::{LIMITS, fetch};
pub use schema::{Catalogue, Column, Reference, Table};

use super::{execute::Database, settings::Settings};
use crate::error::{Error, Result};

impl Catalogue {
    pub async fn read(database: &Database, settings: &Settings) -> Result<Self> {
        let catalogue = visibility::restrict(read::everything(database, settings).await?, settings)?;
        // Each row filter is tried on its own table. In a subquery, a column that the table lacks would be taken from
        // the query around it.
        for (index, table) in catalogue.tables.iter().enumerate() {
            let Some(filter) = &table.filter else { continue };
            let trial =
                format!("SELECT 1 FROM {} WHERE {} LIMIT 0", catalogue.qualified_name(index), filter.unbound()?);
            match database.run(&trial, read::LIMITS, None).await {
                Err(Error::QueryRefused(cause)) => {
                    let cause = cause.split("; ").next().unwrap_or_default();
                    return Err(Error::InvalidArgument(format!(
                        "the row filter of {:?} does not fit it: {cause}; correct it",
                        table.name
                    )));
                }
                // Other failures are ignored, since the trial's NULL may be invalid where a real value is not.
                Ok(_) | Err(Error::QueryFailed(_)) => {}
                Err(other) => return Err(other),
            }
        }
        Ok(catalogue)
    }
}
