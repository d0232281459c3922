//! Writes one batch of appends.

use async_trait::async_trait;

use super::session::Session;
use crate::{
    database::{Checkout, Column, Dialect},
    error::Result,
    store::{Append, group_commit::BatchWriter},
};

#[async_trait]
impl BatchWriter for Session {
    type Permit = Checkout;

    async fn permit(&self) -> Result<Checkout> {
        self.writer().await
    }

    async fn commit(&self, checkout: Checkout, appends: &[&Append]) -> Result<Vec<bool>> {
        let statements = self.tables.append_statements(&self.templates, appends);
        let affected = self.transact(checkout, &statements.sql).await?;
        if affected.get(statements.decisive).is_some_and(|counts| counts.iter().sum::<u64>() == appends.len() as u64) {
            return Ok(vec![true; appends.len()]);
        }
        let stored = Box::pin(self.read(self.tables.stored_query(appends), &[Column::Int])).await?.rows;
        Ok(appends.iter().map(|append| stored.iter().any(|row| row.int(0) == Some(append.stamp))).collect())
    }

    fn give_back(&self, checkout: Checkout) {
        self.writers().give_back(checkout);
    }

    fn concurrency(&self) -> Option<usize> {
        (self.tables.dialect != Dialect::Sqlite).then(|| self.writers().size())
    }
}
