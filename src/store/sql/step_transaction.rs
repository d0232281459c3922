//! Statements that begin and guard the transaction of a `transaction=` step, on the agent's own connection.
//!
//! Each such transaction holds a named lock. The run's next owner and the step's next attempt find it by that lock,
//! and end it, since a frozen or cut-off process would otherwise keep the step's rows locked.

use std::time::Duration;

use xxhash_rust::xxh3::xxh3_64;

use super::{SqlStore, schema::Tables};
use crate::{
    database::{Column, Dialect},
    error::Result,
    journal::Nonce,
};

/// MySQL has no shared named locks, so each open transaction of a run takes the first free one of this many.
const MYSQL_RUN_LOCKS: u64 = 16;

/// One attempt of a step, or of its undoing.
pub struct StepTransaction {
    tables: Tables,
    nonce: Nonce,
    owner: u64,
    /// The lock that only this attempt may hold. For an undoing it is the run's, so that it ends any step of the run.
    own_lock: u64,
    run_lock: u64,
}

impl SqlStore {
    /// `step_key` is the same for each attempt of a step, and `None` for an undoing.
    pub fn step_transaction(&self, nonce: Nonce, owner: u64, step_key: Option<&str>) -> StepTransaction {
        let run_lock = lock_number(&nonce.0);
        let own_lock = step_key.map_or(run_lock, |key| lock_number(key.as_bytes()));
        StepTransaction { tables: self.tables.clone(), nonce, owner, own_lock, run_lock }
    }

    /// Returns the statements that end the open transactions of a run's steps, or none if there are none.
    pub(super) async fn ending_statements(&self, run_id: &str) -> Result<Vec<String>> {
        let dialect = self.tables.dialect;
        if dialect == Dialect::Sqlite {
            return Ok(Vec::new());
        }
        let Some(nonce) = self.nonce_of(run_id).await? else { return Ok(Vec::new()) };
        let lock = lock_number(&nonce);
        let (is_held, end): (Vec<_>, Vec<_>) = match dialect {
            Dialect::MySql => {
                mysql_run_locks(lock).map(|name| (format!("IS_USED_LOCK({name})"), kill_holder(&name))).unzip()
            }
            _ => (vec![format!("(SELECT MIN(pid) {})", holders(lock))], vec![terminate_holders(lock)]),
        };
        let held = self.session().read(format!("SELECT {}", is_held.join(", ")), &vec![Column::Int; end.len()]).await?;
        Ok(end
            .into_iter()
            .enumerate()
            .filter(|(index, _)| held.rows[0].int(*index).is_some())
            .map(|(_, end)| end)
            .collect())
    }
}

impl StepTransaction {
    /// Returns a query that has a row only in the store's own database. Its columns say whether this process still owns
    /// the run, and whether it got its lock. On MySQL they end with `autocommit` and the two settings that
    /// `restoring_statement` takes.
    pub fn opening_query(&self) -> String {
        let Self { tables: Tables { dialect, runs, .. }, nonce, owner, own_lock, run_lock } = self;
        let if_owner = |lock: String| format!("CASE WHEN owner = {owner} THEN {lock} END");
        let columns = match dialect {
            Dialect::Sqlite => "1".into(),
            Dialect::Postgres => [
                if_owner(format!("pg_try_advisory_xact_lock({own_lock})")),
                if_owner(format!("pg_try_advisory_xact_lock_shared({run_lock})")),
            ]
            .join(", "),
            Dialect::MySql => {
                let take = |name: String| format!("GET_LOCK({name}, 0)");
                let take_first_free: String =
                    self.shared_mysql_locks().map(|name| format!("WHEN {} THEN 1 ", take(name))).collect();
                let refuse_if_held: String = (self.exclusive_mysql_locks().skip(1))
                    .map(|name| format!("WHEN IS_USED_LOCK({name}) IS NOT NULL THEN 0 "))
                    .collect();
                let take_own =
                    format!("CASE WHEN FALSE THEN 0 {refuse_if_held}ELSE {} END", take(mysql_name(*own_lock)));
                let locks = [take_own, format!("CASE WHEN FALSE THEN 0 {take_first_free}END")].map(if_owner);
                format!("{}, @@autocommit, @@wait_timeout, @@net_read_timeout", locks.join(", "))
            }
        };
        format!("SELECT owner = {owner}, {columns} FROM {runs} WHERE nonce = {}", dialect.bytes(&nonce.0))
    }

    /// The locks that no other session may hold, with this attempt's own first. For an undoing they are all the run's.
    fn exclusive_mysql_locks(&self) -> impl Iterator<Item = String> {
        let count = if self.own_lock == self.run_lock { MYSQL_RUN_LOCKS } else { 1 };
        (self.own_lock..self.own_lock + count).map(mysql_name)
    }

    fn shared_mysql_locks(&self) -> impl Iterator<Item = String> {
        mysql_run_locks(self.run_lock).filter(|_| self.own_lock != self.run_lock)
    }

    /// Returns the statements that end the sessions which hold this attempt's lock, and then take it. On MySQL, the
    /// statement for a lock that nobody holds fails with "unknown thread".
    pub fn evicting_statements(&self) -> Vec<String> {
        let lock = self.own_lock;
        match self.tables.dialect {
            Dialect::Sqlite => Vec::new(),
            Dialect::Postgres => vec![terminate_holders(lock), format!("SELECT pg_advisory_xact_lock({lock})")],
            Dialect::MySql => (self.exclusive_mysql_locks().map(|name| kill_holder(&name)))
                .chain([format!("SELECT GET_LOCK({}, 1)", mysql_name(lock))])
                .collect(),
        }
    }

    /// Returns the statement after which the server ends the transaction if it hears nothing for as long as `limit`.
    pub fn idle_limit_statement(&self, limit: Duration) -> Option<String> {
        let (millis, seconds) = (limit.as_millis().min(i32::MAX as u128), limit.as_secs_f64().ceil().min(2_147_483.0));
        match self.tables.dialect {
            Dialect::Sqlite => None,
            Dialect::Postgres => Some(format!("SET LOCAL idle_in_transaction_session_timeout = {millis}")),
            Dialect::MySql => Some(format!("SET wait_timeout = {seconds}, net_read_timeout = {seconds}")),
        }
    }

    /// Returns the statement that leaves a MySQL session as it was found. Its locks and settings outlast a transaction.
    pub fn restoring_statement(&self, wait_timeout: u64, net_read_timeout: u64) -> String {
        let releases: Vec<_> = [mysql_name(self.own_lock)]
            .into_iter()
            .chain(self.shared_mysql_locks())
            .map(|name| format!("RELEASE_LOCK({name})"))
            .collect();
        format!(
            "SET wait_timeout = {wait_timeout}, net_read_timeout = {net_read_timeout}, @perdure_released = \
             CONCAT_WS(',', {})",
            releases.join(", ")
        )
    }

    /// Returns a query for the `seq`, `part` and `body` of the run's entries from `start` on. On MySQL only a locking
    /// read sees past the transaction's snapshot.
    pub fn missed_entries_query(&self, start: u64) -> String {
        let Tables { dialect, entries, .. } = &self.tables;
        let lock = if *dialect == Dialect::MySql { " LOCK IN SHARE MODE" } else { "" };
        format!(
            "SELECT seq, part, body FROM {entries} WHERE run = {} AND seq >= {start}{lock}",
            dialect.bytes(&self.nonce.0)
        )
    }
}

/// A lock's number has 63 bits, so that it fits a signed literal.
fn lock_number(key: &[u8]) -> u64 {
    xxh3_64(key) >> 1
}

fn holders(lock: u64) -> String {
    format!(
        "FROM pg_locks WHERE locktype = 'advisory' AND classid = {} AND objid = {} AND objsubid = 1 \
         AND pid <> pg_backend_pid() AND database = (SELECT oid FROM pg_database WHERE datname = current_database())",
        lock >> 32,
        lock as u32
    )
}

fn terminate_holders(lock: u64) -> String {
    format!("SELECT pg_terminate_backend(pid) {}", holders(lock))
}

fn kill_holder(name: &str) -> String {
    format!("KILL IS_USED_LOCK({name})")
}

fn mysql_name(lock: u64) -> String {
    format!("'perdure:{lock}'")
}

fn mysql_run_locks(run_lock: u64) -> impl Iterator<Item = String> {
    (run_lock..run_lock + MYSQL_RUN_LOCKS).map(mysql_name)
}
