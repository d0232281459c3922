//! The places of quotas, in a table that all processes share.
//!
//! A place lasts as long as its owner's lease in the runs table, so it needs no renewal of its own. Its `expires_at`
//! only says when to look at that lease again. An ended lease may mean no more than that the database was down, so such
//! a place is first marked as doubtful, which shows that writes go through, and its owner gets a moment to renew.

use async_trait::async_trait;

use super::{SqlStore, schema::Tables};
use crate::{
    database::{Column, Dialect},
    error::Result,
    journal::Millis,
    store::{FreePlaces, PlaceRequest, Places, RATE_WINDOW, Release},
};

/// The holder of the row that a transaction locks to have a quota to itself.
const LOCK: u64 = 0;
const LAST_CHANCE: Millis = 1_000;
/// About one release in so many also deletes the rows of quotas that are no longer in use.
const RELEASES_PER_SWEEP: u64 = 64;

fn list(numbers: impl IntoIterator<Item = impl ToString>) -> String {
    numbers.into_iter().map(|number| number.to_string()).collect::<Vec<_>>().join(",")
}

impl Tables {
    /// Returns the end of the lease of a place's owner, or NULL if that has passed.
    fn owners_lease(&self) -> String {
        let Self { dialect, runs, places, .. } = self;
        format!(
            "(SELECT MAX(r.lease_until) FROM {runs} r WHERE r.owner = {places}.owner AND r.lease_until > {})",
            dialect.now()
        )
    }

    fn taking_statements(
        &self,
        PlaceRequest { gate, holder, owner, lease, replaces, .. }: &PlaceRequest,
    ) -> Vec<String> {
        let (Self { dialect, places, .. }, now, lease_until) = (self, self.dialect.now(), self.owners_lease());
        // The locks are taken in one order, so that two transactions cannot wait for each other.
        let mut gate: Vec<_> = gate.iter().collect();
        gate.sort_by_key(|quota| (quota.key, quota.capacity));
        gate.dedup_by_key(|quota| quota.key);
        let target = format!("{places} (quota, holder, capacity, owner, expires_at, is_doubtful)");
        let locks = list(gate.iter().map(|quota| format!("({},{LOCK},0,NULL,{now},0)", quota.key)));
        let relock = match dialect {
            Dialect::MySql => "ON DUPLICATE KEY UPDATE",
            Dialect::Sqlite | Dialect::Postgres => "ON CONFLICT (quota, holder) DO UPDATE SET",
        };
        let ours = format!("quota IN ({}) AND holder <> {LOCK}", list(gate.iter().map(|quota| quota.key)));
        let is_gone = format!("expires_at <= {now} AND (owner IS NULL OR (is_doubtful = 1 AND {lease_until} IS NULL))");
        let counts = replaces.map_or(String::new(), |lost| format!(" AND (owner IS NULL OR owner <> {lost})"));
        let held = list(
            (0..)
                .zip(&gate)
                .map(|(n, quota): (u8, _)| format!("COUNT(CASE WHEN quota = {} THEN 1 END) AS held{n}", quota.key)),
        );
        let has_room: Vec<_> =
            (0..).zip(&gate).map(|(n, quota): (u8, _)| format!("held{n} < {}", quota.capacity)).collect();
        let rows = dialect.rows(gate.iter().map(|quota| {
            [quota.key, quota.capacity.into(), quota.is_rate.into()].map(|number: i64| number.to_string()).into()
        }));
        vec![
            format!("INSERT INTO {target} VALUES {locks} {relock} expires_at = {now}"),
            format!("DELETE FROM {places} WHERE {ours} AND (holder = {holder} OR ({is_gone}))"),
            format!(
                "UPDATE {places} SET is_doubtful = CASE WHEN {lease_until} IS NULL THEN 1 ELSE 0 END, \
                 expires_at = COALESCE({lease_until}, {now} + {}) \
                 WHERE {ours} AND owner IS NOT NULL AND expires_at <= {now}",
                LAST_CHANCE.min(lease / 2)
            ),
            format!(
                "INSERT INTO {target} SELECT v.column1, {holder}, v.column2, CASE WHEN v.column3 = 0 THEN {owner} END, \
                 {now} + CASE WHEN v.column3 = 0 THEN {lease} ELSE {RATE_WINDOW} END, 0 \
                 FROM {rows}, (SELECT {held} FROM {places} WHERE {ours}{counts}) AS held WHERE {}",
                has_room.join(" AND ")
            ),
        ]
    }
}

#[async_trait]
impl Places for SqlStore {
    async fn take(&self, request: &PlaceRequest) -> Result<bool> {
        let statements = self.tables.taking_statements(request);
        let insert = statements.len() - 1;
        Ok(self.session().write(statements).await?[insert] > 0)
    }

    async fn release(&self, which: &Release) -> Result<()> {
        let Tables { dialect, places, .. } = &self.tables;
        let (condition, number) = match which {
            Release::Holder(holder, keys) => (format!("quota IN ({}) AND holder = {holder}", list(keys)), holder),
            Release::Owner(owner) => (format!("owner = {owner}"), owner),
        };
        self.session().write(vec![format!("DELETE FROM {places} WHERE {condition}")]).await?;
        if number % RELEASES_PER_SWEEP == 0 {
            let (long_ago, lease_until) =
                (format!("{} - {}", dialect.now(), 10 * RATE_WINDOW), self.tables.owners_lease());
            let sweep = format!("DELETE FROM {places} WHERE expires_at < {long_ago} AND {lease_until} IS NULL");
            // A sweep that fails leaves its rows to the next.
            drop(self.session().write(vec![sweep]).await);
        }
        Ok(())
    }

    async fn free(&self, _: Millis) -> Result<FreePlaces> {
        let Tables { dialect, places, .. } = &self.tables;
        let sql = format!(
            "SELECT quota, MAX(capacity) - COUNT(*) FROM {places} WHERE holder <> {LOCK} AND expires_at > {} \
             GROUP BY quota",
            dialect.now()
        );
        let rows = self.session().read(sql, &[Column::Int, Column::Int]).await?.rows;
        Ok(rows.iter().filter_map(|row| Some((row.int(0)?, row.int(1)?.max(0) as u32))).collect())
    }
}
