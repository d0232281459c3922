//! One schedule from its seed to its verdict.

use std::{collections::BTreeSet, sync::Arc};

use bytes::Bytes;

use super::{
    actors,
    invariants::ensure,
    progress::{TICK, TIME_TO_END},
    run::Run,
    verdict,
    world::{Process, Sim, pause},
};
use crate::{
    error::catch_panic,
    journal::{Millis, State},
};

/// How long the schedule goes on after its runs have ended, so that late writes and frozen owners can still harm them.
const SETTLING_TIME: Millis = 3_000;

pub struct Report {
    pub violation: Option<String>,
    pub trace: Vec<String>,
    pub covered: BTreeSet<&'static str>,
    /// The first run's journal.
    pub entries: Vec<Bytes>,
}

pub fn simulate(seed: u64, traces: bool) -> Report {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    runtime.block_on(async {
        let sim = Arc::new(Sim::new(seed, traces));
        let verdict = catch_panic(async { Ok(play(&sim).await) }).await;
        sim.check(verdict.unwrap_or_else(|panic| Err(panic.to_string())));
        let mut notes = std::mem::take(&mut *sim.notes.lock());
        sim.runs.iter().for_each(|run| notes.covered.extend(&run.checker.lock().covered));
        let entries = sim.runs[0].stored.lock().entries.clone();
        Report { violation: notes.violation, trace: notes.trace.unwrap_or_default(), covered: notes.covered, entries }
    })
}

async fn play(sim: &Arc<Sim>) -> Result<(), String> {
    sim.cover(if sim.has_index { "index" } else { "no index" });
    sim.trace(|| format!("the pooler has {:?} connections", sim.database.pool_size));
    // With one machine, no other process can hide that it is stuck.
    for name in &["a", "b"][..if sim.chance(15) { 1 } else { 2 }] {
        sim.spawn(actors::machine(sim.clone(), name));
    }
    let person = Process::new(sim, "person".into());
    let client = person.client();
    for run in &sim.runs {
        run.program().0.iter().for_each(|step| sim.trace(|| format!("{} {step:?}", run.id)));
        sim.spawn(actors::people(person.clone(), client.clone(), run.id.clone()));
        if sim.chance(20) {
            sim.spawn(actors::canceller(sim.clone(), run.id.clone()));
        }
    }

    let blame = |run: &Run, violation| format!("run {}: {violation}", run.id);
    let mut settled_for = 0;
    while settled_for < SETTLING_TIME {
        pause(TICK).await;
        if sim.notes.lock().violation.is_some() {
            return Ok(());
        }
        sim.runs.iter().try_for_each(|run| run.check_progress(sim).map_err(|violation| blame(run, violation)))?;
        // A failed run can still be cancelled, and then has steps to undo.
        ensure!(sim.now() <= sim.faults_end + TIME_TO_END, "a place was never given back");
        settled_for =
            if sim.runs.iter().all(Run::has_ended) && !sim.any_place_is_held() { settled_for + TICK } else { 0 };
    }
    let judge = |run| verdict::judge(sim, run, &fold(sim, run)?);
    sim.runs
        .iter()
        .filter(|run| run.is_expected())
        .try_for_each(|run| judge(run).map_err(|violation| blame(run, violation)))
}

fn fold(sim: &Arc<Sim>, run: &Run) -> Result<State, String> {
    let journal = Process::new(sim, "judge".into()).client().fold(&run.id, &run.stored.lock().entries);
    Ok(journal.map_err(|error| error.to_string())?.ok_or("the run has no entries")?.state)
}
