//! Finds out for all of this process's owners and waiters whether another process has changed their runs.
//!
//! A store with an index is asked about many runs in one query, which reads no entry. In any other store each
//! subscriber has to read for itself, so they are woken a few at a time.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures_util::{FutureExt, StreamExt, stream};
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, oneshot},
    time::{Instant, sleep, sleep_until, timeout},
};

use crate::{
    journal::Nonce,
    process::PerProcess,
    store::{Head, HintReceiver, Index, Store},
};

const RUNS_PER_QUERY: usize = 500;
/// Without an index, this many subscribers read at once, and each permit lasts between these two times.
const CONCURRENT_READS: usize = 4;
const SHORTEST_PERMIT: Duration = Duration::from_millis(20);
const LONGEST_PERMIT: Duration = Duration::from_secs(1);

/// Why a run is polled, which decides how often.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Interest {
    /// An owner looks for a cancellation.
    Cancellation,
    /// An owner has questions open, or awaits events.
    Answers,
    /// A caller waits for a run that someone else drives.
    Progress,
}

impl Interest {
    pub fn interval(self) -> Duration {
        Duration::from_millis(match self {
            Self::Cancellation => 1000,
            Self::Answers => 200,
            Self::Progress => 50,
        })
    }
}

/// An interest, and whether the store has an index.
type GroupKey = (Interest, bool);
/// A run's nonce, and a number that tells its subscribers apart.
type RunKey = (Nonce, u64);

#[derive(Clone, Default)]
pub struct Poller(Arc<PerProcess<Arc<Mutex<Groups>>>>);

#[derive(Default)]
struct Groups {
    /// A group exists for as long as the task that polls it.
    by_key: BTreeMap<GroupKey, BTreeMap<RunKey, PolledRun>>,
    last_number: u64,
}

struct PolledRun {
    store: Arc<dyn Store>,
    /// How many entries the subscriber knows, and since when.
    len: u64,
    since: Instant,
    wakers: Arc<Wakers>,
    /// The subscriber's permit, from its wake-up until it begins to read.
    permit: Option<ReadPermit>,
}

struct Wakers {
    signal: Arc<Notify>,
    /// Notified when the stored length is not the known one. That is void once the subscriber knows another, since the
    /// poll has probably seen the subscriber's own entry. The next poll shows any other change.
    length_differs: Notify,
}

/// A subscriber holds its permit while it reads, and the poller waits until that is dropped.
pub type ReadPermit = oneshot::Sender<()>;

/// Keeps one run polled until it is dropped.
pub struct Polling {
    groups: Arc<Mutex<Groups>>,
    keys: Option<(GroupKey, RunKey)>,
    wakers: Arc<Wakers>,
}

impl Poller {
    /// Returns a subscription. Its run is polled from its first `update` on.
    pub fn subscribe(&self, signal: Arc<Notify>) -> Polling {
        let wakers = Arc::new(Wakers { signal, length_differs: Notify::new() });
        Polling { groups: self.0.get(Arc::default).clone(), keys: None, wakers }
    }

    /// Wakes the subscribers of a run that is said to have changed.
    pub fn wake(&self, nonce: Nonce) {
        let groups = self.0.get(Arc::default).lock();
        let runs = groups.by_key.values().flat_map(|group| group.range((nonce, 0)..=(nonce, u64::MAX)));
        runs.for_each(|(_, run)| run.wakers.signal.notify_one());
    }
}

impl Polling {
    /// Has the subscriber woken for as long as the stored journal differs from `head`. If it stays idle, the store is
    /// also asked to pass its hints to `hints`.
    pub fn update(
        &mut self,
        store: &Arc<dyn Store>,
        head: Head,
        interest: Interest,
        hints: &(impl HintReceiver + Clone),
    ) {
        let (key, mut groups) = ((interest, store.index().is_some()), self.groups.lock());
        let same_keys = self.keys.filter(|(group, (nonce, _))| (*group, *nonce) == (key, head.nonce));
        if let Some(run) = same_keys.and_then(|(group, run)| groups.get(group, run)) {
            if run.len != head.len {
                (run.len, run.since) = (head.len, Instant::now());
                self.wakers.length_differs.notified().now_or_never();
            }
            return;
        }
        groups.remove(self.keys);
        self.wakers.length_differs.notified().now_or_never();
        groups.last_number += 1;
        let run_key = (head.nonce, groups.last_number);
        let start = || {
            tokio::spawn(poll_until_none_is_left(self.groups.clone(), key, Arc::new(hints.clone())));
            BTreeMap::new()
        };
        let (store, wakers) = (store.clone(), self.wakers.clone());
        let run = PolledRun { store, len: head.len, since: Instant::now(), wakers, permit: None };
        groups.by_key.entry(key).or_insert_with(start).insert(run_key, run);
        self.keys = Some((key, run_key));
    }

    /// Waits for a signal or a change. Returns the subscriber's permit, if the poller is waiting for it to read.
    pub async fn next(&self) -> Option<ReadPermit> {
        tokio::select! {
            biased;
            () = self.wakers.signal.notified() => {}
            () = self.wakers.length_differs.notified() => {}
        }
        let (group, run) = self.keys?;
        self.groups.lock().get(group, run)?.permit.take()
    }
}

impl Drop for Polling {
    fn drop(&mut self) {
        self.groups.lock().remove(self.keys);
    }
}

impl Groups {
    fn get(&mut self, group: GroupKey, run: RunKey) -> Option<&mut PolledRun> {
        self.by_key.get_mut(&group)?.get_mut(&run)
    }

    fn remove(&mut self, keys: Option<(GroupKey, RunKey)>) {
        keys.and_then(|(group, run)| self.by_key.get_mut(&group)?.remove(&run));
    }

    /// Returns the group's next poll. If the group is empty, its next subscriber will start a new task.
    fn next_poll(&mut self, key: GroupKey) -> Option<Poll> {
        let group = self.by_key.remove(&key)?;
        let (store, now, interval) = (group.values().next()?.store.clone(), Instant::now(), key.0.interval());
        // A subscriber that has just written or read has seen all that a poll could show.
        let due = group.iter().filter(|(_, run)| now - run.since >= interval / 20);
        let runs = due.map(|(key, run)| (*key, run.len)).collect();
        let has_idle_run = group.values().any(|run| now - run.since > interval * 5 / 4);
        self.by_key.insert(key, group);
        Some(Poll { store, runs, has_idle_run })
    }
}

struct Poll {
    store: Arc<dyn Store>,
    /// The runs to poll, each with the length that its subscriber knows.
    runs: Vec<(RunKey, u64)>,
    has_idle_run: bool,
}

/// A poll begins only when the one before has ended, so a slow store gets fewer polls and never a queue of them.
async fn poll_until_none_is_left(groups: Arc<Mutex<Groups>>, key: GroupKey, hints: Arc<dyn HintReceiver>) {
    let interest = key.0;
    let mut next = Instant::now() + interest.interval();
    loop {
        sleep_until(next).await;
        next = Instant::now() + interest.interval();
        let Some(Poll { store, runs, has_idle_run }) = groups.lock().next_poll(key) else { return };
        let Some(index) = store.index() else {
            stream::iter(runs).for_each_concurrent(CONCURRENT_READS, |(run, _)| give_permit(&groups, key, run)).await;
            continue;
        };
        // Hints tell of answers and the like, and not of the steps that a waiter is waiting for.
        if has_idle_run && interest != Interest::Progress {
            index.listen(&hints);
        }
        for batch in runs.chunks(RUNS_PER_QUERY) {
            wake_changed(&groups, key, index, batch).await;
        }
    }
}

async fn wake_changed(groups: &Mutex<Groups>, key: GroupKey, index: &dyn Index, batch: &[(RunKey, u64)]) {
    let heads: Vec<_> = batch.iter().map(|&((nonce, _), len)| Head { nonce, len }).collect();
    let changed = match index.changed(&heads).await {
        Ok(changed) => changed,
        // A waiter's own read then meets the error, and raises it.
        Err(error) if key.0 == Interest::Progress && !error.is_transient() => (0..batch.len()).collect(),
        Err(_) => return,
    };
    let mut groups = groups.lock();
    for &(run, len) in changed.into_iter().filter_map(|position| batch.get(position)) {
        if let Some(run) = groups.get(key, run).filter(|run| run.len == len) {
            run.wakers.length_differs.notify_one();
        }
    }
}

async fn give_permit(groups: &Mutex<Groups>, key: GroupKey, run: RunKey) {
    let (permit, has_read) = oneshot::channel();
    // A subscriber that has left its last permit unused is busy, and would only hold the others up.
    match groups.lock().get(key, run).filter(|run| run.permit.is_none()) {
        Some(run) => {
            run.permit = Some(permit);
            run.wakers.signal.notify_one();
        }
        None => return,
    }
    drop(tokio::join!(timeout(LONGEST_PERMIT, has_read), sleep(SHORTEST_PERMIT)));
}
