//! What the parts of one schedule share, and a simulated process.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    sync::Arc,
    time::Duration,
};

use fastrand::Rng;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::{database::Database, places::PlaceTable, program::Features, run::Run};
use crate::{
    error::catch_panic,
    journal::{Millis, Name, Nonce, Owner},
    runner::Thresholds,
    world::World,
};

pub const RUN_IDS: [&str; 3] = ["x", "y", "z"];
pub const LEASE: Millis = 1_500;
pub const MOST_SKEW: Millis = 40;
const EPOCH: Millis = 1_000_000;

pub struct Sim {
    /// The runs that are started from outside, and then each child that one of them may come to start.
    pub runs: Vec<Run>,
    pub has_index: bool,
    pub thresholds: Thresholds,
    /// How many of a hundred store operations fail.
    pub fault_rate: u8,
    pub faults_end: Millis,
    began: Instant,
    rng: Mutex<Rng>,
    pub database: Database,
    pub places: PlaceTable,
    pub notes: Mutex<Notes>,
}

#[derive(Default)]
pub struct Notes {
    pub trace: Option<Vec<String>>,
    pub violation: Option<String>,
    pub covered: BTreeSet<&'static str>,
    /// The idempotency key of each call of each run.
    pub idempotency_keys: BTreeMap<String, String>,
    pub provably_dead: BTreeSet<Name>,
}

pub async fn pause(millis: Millis) {
    sleep(Duration::from_millis(millis as u64)).await;
}

/// Returns thresholds that a schedule's short runs reach, each after some entries or never.
fn random_thresholds(seed: u64) -> Thresholds {
    let mut rng = Rng::with_seed(!seed);
    let mut one_of = |weights: &[u64]| weights[rng.usize(..weights.len())];
    Thresholds {
        cached: one_of(&[0, u64::MAX]),
        snapshot: one_of(&[0, 256, 2 << 10, 4 << 10, 1 << 30]),
        short: 0,
        trim: one_of(&[0, 4 << 10, u64::MAX]),
        heavy: one_of(&[0, u64::MAX]),
    }
}

impl Sim {
    pub fn new(seed: u64, traces: bool) -> Self {
        let mut rng = Rng::with_seed(seed);
        let has_index = rng.u8(..4) > 0;
        let pool_size = (has_index && rng.bool()).then(|| [1, 1, 2, 3][rng.usize(..4)]);
        // Large values slow a schedule down, so only some have them.
        let has_documents = seed.is_multiple_of(3);
        let ids = &RUN_IDS[..[1, 1, 1, 2, 3][rng.usize(..5)]];
        let has_families = seed % 4 >= 2;
        let features = Features {
            is_contended: pool_size.is_some(),
            has_documents,
            has_races: has_families,
            has_approvals: matches!(seed % 10, 1 | 3 | 6),
            generations: if has_families { 2 } else { 0 },
            capacity: (has_families && has_index && seed % 8 >= 4).then_some(1 + (seed / 8 % 2) as u32),
        };
        let mut runs: Vec<_> = ids.iter().map(|id| Run::random(&mut rng, id, features)).collect();
        for parent in 0.. {
            let Some(children) = runs.get(parent).map(Run::possible_children) else { break };
            runs.extend(children);
        }
        Self {
            runs,
            places: PlaceTable::default(),
            has_index,
            thresholds: random_thresholds(seed),
            fault_rate: [0, 5, 15, 35][rng.usize(..4)],
            faults_end: EPOCH + rng.i64(2_000..20_000),
            began: Instant::now(),
            rng: rng.into(),
            database: Database::new(pool_size),
            notes: Notes { trace: traces.then(Vec::new), ..Notes::default() }.into(),
        }
    }

    pub fn run(&self, id: &str) -> &Run {
        self.runs.iter().find(|run| *run.id == *id).expect("the schedule has this run")
    }

    pub fn roots(&self) -> impl Iterator<Item = &Run> {
        self.runs.iter().filter(|run| run.parent.is_none())
    }

    pub fn now(&self) -> Millis {
        EPOCH + self.began.elapsed().as_millis() as Millis
    }

    pub fn pick(&self, range: Range<i64>) -> i64 {
        self.rng.lock().i64(range)
    }

    pub fn chance(&self, percent: u8) -> bool {
        self.pick(0..100) < percent.into()
    }

    pub fn is_injecting_faults(&self) -> bool {
        self.now() < self.faults_end
    }

    pub fn trace(&self, line: impl FnOnce() -> String) {
        if let Some(trace) = &mut self.notes.lock().trace {
            trace.push(format!("{:>6} {}", self.now() - EPOCH, line()));
        }
    }

    pub fn cover(&self, what: &'static str) {
        self.trace(|| format!("({what})"));
        self.notes.lock().covered.insert(what);
    }

    /// Keeps the first violation, from which the others may follow.
    pub fn check(&self, verdict: Result<(), String>) {
        if let Err(violation) = verdict {
            self.trace(|| format!("VIOLATION: {violation}"));
            self.notes.lock().violation.get_or_insert(violation);
        }
    }

    /// Spawns a task and reports its panic as a violation, since Tokio would swallow it.
    pub fn spawn(self: &Arc<Self>, work: impl Future<Output = ()> + Send + 'static) {
        let sim = self.clone();
        tokio::spawn(async move {
            let work = async {
                work.await;
                Ok(())
            };
            sim.check(catch_panic(work).await.map_err(|error| error.to_string()));
        });
    }
}

/// A simulated process, which is its own store handle, host and world.
#[derive(Clone)]
pub struct Process {
    pub sim: Arc<Sim>,
    pub name: Name,
    skew: Millis,
    pub health: Arc<Mutex<Health>>,
}

#[derive(Default)]
pub struct Health {
    pub has_crashed: bool,
    pub frozen_until: Millis,
    pub offline_until: Millis,
    /// When a renewal of leases failed or went silent.
    pub failed_renewals: Vec<Millis>,
    abandoned: BTreeSet<u64>,
}

impl Process {
    pub fn new(sim: &Arc<Sim>, name: String) -> Self {
        Self { sim: sim.clone(), name: name.into(), skew: sim.pick(0..MOST_SKEW), health: Arc::default() }
    }

    /// Takes this long, or longer if the process is frozen meanwhile, or for ever if it crashes.
    pub async fn spend(&self, millis: Range<i64>) {
        let mut left = self.sim.pick(millis);
        while left > 0 {
            pause(left).await;
            left = self.health.lock().frozen_until - self.sim.now();
        }
        if self.health.lock().has_crashed {
            std::future::pending().await
        }
    }
}

impl World for Process {
    fn now(&self) -> Millis {
        self.sim.now() + self.skew
    }

    fn nonce(&self, _: &str) -> Nonce {
        Nonce(self.sim.rng.lock().u128(..).to_be_bytes())
    }

    fn token(&self) -> u64 {
        self.sim.rng.lock().u64(..) >> 1
    }

    fn process(&self) -> Name {
        self.name.clone()
    }

    fn abandon(&self, token: u64) {
        self.health.lock().abandoned.insert(token);
    }

    fn is_dead(&self, owner: &Owner) -> bool {
        self.health.lock().abandoned.contains(&owner.token)
            || self.sim.notes.lock().provably_dead.contains(&owner.process)
    }
}
