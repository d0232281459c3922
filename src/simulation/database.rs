//! The database server: its rows, its open transactions with their locks, and a pooler in front of it.

use std::{collections::BTreeMap, sync::Arc};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::{
    invariants::ensure,
    run::Run,
    world::{LEASE, Sim, pause},
};
use crate::{
    error::{Error, Result},
    journal::{Detail, Entry, Millis, Name, Nonce, Owner, Position, Record, Status, Summary},
    store::{Append, HintReceiver},
};

/// How long a statement waits for a number that an open transaction has taken.
const LOCK_TIMEOUT: Millis = 500;

#[derive(Default)]
pub struct StoredRun {
    pub entries: Vec<Bytes>,
    /// The business table: the steps whose transactions committed, each with its owner's token.
    pub rows: Vec<(String, u64)>,
    pub snapshots: BTreeMap<Detail, (Position, Bytes)>,
    pub summary: Option<Summary>,
    pub lease_ends: Millis,
    /// The token of the latest owner that renewed its lease only after it had ended.
    pub renewed_late: Option<u64>,
}

impl StoredRun {
    pub fn nonce(&self) -> Option<Nonce> {
        Entry::nonce_of(self.entries.first()?)
    }

    pub fn owner(&self) -> Option<&Owner> {
        self.summary.as_ref()?.owner.as_ref()
    }

    pub fn renew_lease(&mut self, now: Millis, lease: Millis) {
        if self.lease_ends <= now {
            self.renewed_late = self.owner().map(|owner| owner.token);
        }
        self.lease_ends = now + lease;
    }

    pub fn entries_from(&self, start: u64) -> Vec<Bytes> {
        self.entries.get(start as usize..).unwrap_or_default().to_vec()
    }
}

/// One of the pooler's connections, if there is a pooler.
pub type Connection = Option<OwnedSemaphorePermit>;

pub struct OpenTransaction {
    process: Name,
    _connection: Connection,
    /// The entry that the transaction has inserted. Its number is locked until the transaction ends.
    pub inserted: Option<Append>,
    pub is_in_agent: bool,
}

pub struct Database {
    /// How many connections all processes share, for their agents' transactions and their stores' requests alike.
    pub pool_size: Option<usize>,
    pool: Option<Arc<Semaphore>>,
    pool_was_full_at: Mutex<Millis>,
    pub transactions: Mutex<BTreeMap<u64, OpenTransaction>>,
    /// The processes that listen for hints.
    pub listeners: Mutex<BTreeMap<Name, Arc<dyn HintReceiver>>>,
}

pub fn unavailable<T>() -> Result<T> {
    Err(Error::Unavailable("the connection was lost".into()))
}

impl Database {
    pub fn new(pool_size: Option<usize>) -> Self {
        let pool = pool_size.map(|size| Arc::new(Semaphore::new(size)));
        Self {
            pool_size,
            pool,
            pool_was_full_at: Mutex::default(),
            transactions: Mutex::default(),
            listeners: Mutex::default(),
        }
    }

    pub fn begin(&self, id: u64, process: Name, connection: Connection) {
        let open = OpenTransaction { process, _connection: connection, inserted: None, is_in_agent: false };
        self.transactions.lock().insert(id, open);
    }

    /// Rolls back the transactions of a process that has gone.
    pub fn disconnect(&self, process: &Name) {
        self.transactions.lock().retain(|_, open| open.process != *process);
        self.listeners.lock().remove(process);
    }

    pub fn pool_was_full_at(&self) -> Millis {
        *self.pool_was_full_at.lock()
    }

    /// Whether every connection is in a transaction, and one will come free once its agent returns.
    pub fn is_pool_taken_by_agents(&self) -> bool {
        let transactions = self.transactions.lock();
        self.pool_size == Some(transactions.len()) && transactions.values().any(|open| open.is_in_agent)
    }

    fn is_locked(&self, append: &Append) -> bool {
        let locks = |held: &Append| held.nonce == append.nonce && held.seq == append.seq;
        self.transactions.lock().values().any(|open| open.inserted.as_ref().is_some_and(locks))
    }
}

impl Sim {
    /// Waits for as long as the pooler has no connection free.
    pub async fn take_connection(&self) -> Connection {
        let pool = self.database.pool.clone()?;
        if self.database.pool_size == Some(self.database.transactions.lock().len()) {
            self.cover("pool taken by transactions");
        }
        let was_full = pool.available_permits() == 0;
        let mut connection = std::pin::pin!(pool.acquire_owned());
        loop {
            if was_full {
                *self.database.pool_was_full_at.lock() = self.now();
            }
            tokio::select! {
                biased;
                connection = &mut connection => return connection.ok(),
                () = pause(100) => {}
            }
        }
    }

    /// Waits until no open transaction holds the number of one of the appends.
    pub async fn wait_for_locks(&self, appends: &[Append]) -> Result<()> {
        let deadline = self.now() + LOCK_TIMEOUT;
        let is_blocked = || appends.iter().any(|append| self.database.is_locked(append));
        if is_blocked() {
            self.cover(if appends.len() > 1 { "batch behind a transaction" } else { "write behind a transaction" });
        }
        while is_blocked() {
            if self.now() >= deadline {
                return Err(Error::Blocked("another transaction holds a lock".into()));
            }
            pause(10).await;
        }
        Ok(())
    }

    /// Writes appends in one transaction, and returns whether each is stored. Only a store with an index recognises
    /// what an earlier try has stored.
    pub async fn write_batch(&self, appends: &[Append]) -> Result<Vec<bool>> {
        self.wait_for_locks(appends).await?;
        let is_stored = |append: &Append| {
            self.run(&append.start.run_id).stored.lock().entries.get(append.seq as usize) == Some(&append.bytes)
        };
        Ok(appends.iter().map(|append| self.commit(append, None) || (self.has_index && is_stored(append))).collect())
    }

    /// Stores both the entry and the row, or neither.
    pub fn commit(&self, append: &Append, row: Option<String>) -> bool {
        let run = self.run(&append.start.run_id);
        let mut stored = run.stored.lock();
        if stored.entries.len() as u64 != append.seq {
            return false;
        }
        let entry = Entry::decode(&append.bytes, append.seq, None).unwrap().unwrap();
        let may_write = run.progress.lock().check_takeover(self, &stored, &entry);
        stored.entries.push(append.bytes.clone());
        stored.rows.extend(row.map(|step| (step, entry.writer)));
        if append.summary.is_some() {
            if append.by_owner {
                stored.renew_lease(self.now(), LEASE);
            }
            stored.summary.clone_from(&append.summary);
        }
        self.check(
            self.store_snapshots(&mut stored, append).map_err(|violation| format!("run {}: {violation}", run.id)),
        );
        self.trace(|| format!("entry {} of {} by {:x}: {:?}", append.seq, run.id, entry.writer, entry.records));
        run.progress.lock().observe(&entry);
        let verdict = may_write.and(run.checker.lock().observe(run.program(), &entry, append.seq));
        let verdict = verdict.and(entry.records.iter().try_for_each(|record| self.check_dropped_child(run, record)));
        self.check(verdict.map_err(|violation| format!("run {}: {violation}", run.id)));
        true
    }

    /// A parent may forget a child only once that has ended or been cancelled.
    fn check_dropped_child(&self, parent: &Run, record: &Record) -> std::result::Result<(), String> {
        if let Record::ChildDropped { step } = record
            && parent.checker.lock().started_children.contains(&**step)
        {
            let status = self.run(&parent.child_id(step)).stored.lock().summary.as_ref().map(|summary| summary.status);
            let has_stopped = status.is_some_and(|status| status.has_ended() || status == Status::Compensating);
            ensure!(has_stopped, "the child of {step} was dropped while it was {status:?}");
        }
        Ok(())
    }
}
