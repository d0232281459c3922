//! Statements that begin and guard the transaction of a `transaction=` step, on the agent's own connection.
//!
//! Each such transaction holds a named lock. The step's next attempt finds an earlier one by that lock, and ends it,
//! since a frozen or cut-off process would otherwise keep the step's rows locked.

use std::time::Duration;

use xxhash_rust::xxh3::xxh3_64;

use super::{SqlStore, schema::Tables};
use crate::{database::Dialect, journal::Nonce};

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
        // A lock's number has 63 bits, so that it fits a signed literal.
        let run_lock = xxh3_64(&nonce.0) >> 1;
        let own_lock = step_key.map_or(run_lock, |key| xxh3_64(key.as_bytes()) >> 1);
        StepTransaction { tables: self.tables.clone(), nonce, owner, own_lock, run_lock }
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
                let locks = self.mysql_locks().map(|name| if_owner(format!("GET_LOCK({name}, 0)")));
                format!("{}, @@autocommit, @@wait_timeout, @@net_read_timeout", locks.collect::<Vec<_>>().join(", "))
            }
        };
        format!("SELECT owner = {owner}, {columns} FROM {runs} WHERE nonce = {}", dialect.bytes(&nonce.0))
    }

    /// MySQL has no shared named locks, so there only the first of a run's open transactions gets the run's.
    fn mysql_locks(&self) -> impl Iterator<Item = String> {
        let run_lock = Some(self.run_lock).filter(|lock| *lock != self.own_lock);
        [self.own_lock].into_iter().chain(run_lock).map(mysql_name)
    }

    /// Returns the statements that end the sessions which hold this attempt's lock, and then take it.
    pub fn evicting_statements(&self) -> Vec<String> {
        let lock = self.own_lock;
        match self.tables.dialect {
            Dialect::Sqlite => Vec::new(),
            Dialect::Postgres => vec![
                format!(
                    "SELECT pg_terminate_backend(pid) FROM pg_locks WHERE locktype = 'advisory' AND classid = {} \
                     AND objid = {} AND objsubid = 1 AND pid <> pg_backend_pid() \
                     AND database = (SELECT oid FROM pg_database WHERE datname = current_database())",
                    lock >> 32,
                    lock as u32
                ),
                format!("SELECT pg_advisory_xact_lock({lock})"),
            ],
            Dialect::MySql => {
                let name = mysql_name(lock);
                vec![format!("KILL IS_USED_LOCK({name})"), format!("SELECT GET_LOCK({name}, 1)")]
            }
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
        let releases: Vec<_> = self.mysql_locks().map(|name| format!("RELEASE_LOCK({name})")).collect();
        format!(
            "SET wait_timeout = {wait_timeout}, net_read_timeout = {net_read_timeout}, @perdure_released = CONCAT_WS(',', {})",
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

fn mysql_name(lock: u64) -> String {
    format!("'perdure:{lock}'")
}
