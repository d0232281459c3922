//! One schedule from its seed to its verdict.

use std::{collections::BTreeSet, sync::Arc};

use bytes::Bytes;

use super::{
    actors::{self, Job},
    verdict,
    world::{Process, RUN, Sim, pause},
};
use crate::{
    error::catch_panic,
    journal::{Millis, State},
    value::Value,
};

/// How long a run may take to end after the faults have stopped.
const TIME_TO_END: Millis = 1_800_000;
/// How long the schedule goes on after the run has ended, so that late writes and frozen owners can still harm it.
const SETTLING_TIME: Millis = 3_000;

pub struct Report {
    pub violation: Option<String>,
    pub trace: Vec<String>,
    pub covered: BTreeSet<&'static str>,
    pub entries: Vec<Bytes>,
}

pub fn simulate(seed: u64, traces: bool) -> Report {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    runtime.block_on(async {
        let sim = Arc::new(Sim::new(seed, traces));
        let verdict = catch_panic(async { Ok(play(&sim).await) }).await;
        sim.check(verdict.unwrap_or_else(|panic| Err(panic.to_string())));
        let mut notes = std::mem::take(&mut *sim.notes.lock());
        notes.covered.extend(&sim.checker.lock().covered);
        let entries = sim.database.lock().entries.clone();
        Report { violation: notes.violation, trace: notes.trace.unwrap_or_default(), covered: notes.covered, entries }
    })
}

async fn play(sim: &Arc<Sim>) -> Result<(), String> {
    sim.program.0.iter().for_each(|step| sim.trace(|| format!("{step:?}")));
    sim.cover(if sim.has_index { "index" } else { "no index" });
    let items = || (0..sim.pick(0..4)).map(Value::Int).collect();
    let inputs = vec![("list".into(), Value::List(items()).encode()), ("tuple".into(), Value::Tuple(items()).encode())];
    let job = Job { plan: Arc::new(sim.program.plan()), inputs };
    for name in ["a", "b"] {
        sim.spawn(actors::machine(sim.clone(), name, job.clone()));
    }
    sim.spawn(actors::people(sim.clone()));
    if sim.chance(20) {
        sim.spawn(actors::canceller(sim.clone()));
    }

    let has_ended = || sim.database.lock().summary.as_ref().is_some_and(|summary| summary.status.has_ended());
    loop {
        while !has_ended() {
            if sim.notes.lock().violation.is_some() {
                return Ok(());
            }
            if sim.now() > sim.faults_end + TIME_TO_END {
                return Err(format!("the run never ended: {:?}", sim.database.lock().summary));
            }
            pause(250).await;
        }
        pause(SETTLING_TIME).await;
        // A failed run can still be cancelled, and then has steps to undo.
        if has_ended() {
            return verdict::judge(sim, &job, &fold(sim)?);
        }
    }
}

fn fold(sim: &Arc<Sim>) -> Result<State, String> {
    let journal = Process::new(sim, "judge".into()).client().fold(RUN, &sim.database.lock().entries);
    Ok(journal.map_err(|error| error.to_string())?.ok_or("the run has no entries")?.state)
}
