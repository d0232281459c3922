//! The production engine and runner over a simulated clock, host and store. One seed decides a whole schedule.
//!
//! `PERDURE_SEED=n cargo test --lib simulation` replays one, and `PERDURE_SCHEDULES=n` runs that many.

mod actors;
mod code;
mod database;
mod fuzz;
mod host;
mod invariants;
mod network;
mod places;
mod program;
mod progress;
mod reference;
mod run;
mod schedule;
mod snapshots;
mod store;
mod transaction;
mod verdict;
mod world;

use std::{collections::BTreeSet, sync::LazyLock, thread};

use schedule::simulate;

const QUICK: u64 = 400;

/// The cases that the quick set must cover, or it proves less than it seems to.
const EXPECTED: &str = "agent, sequence, workflow, loop, when, switch, parallel, for_each, human, sleep, wait_for, \
    append, skip, retry, timeout, on_error, note, note reused, ask, items, default, undo, collected failure, answer, \
    rejected answer, repeated answer, conflicting answer, late answer, expiry, event, cancel, completed, failed, \
    cancelled, worker, index, no index, crash, freeze, stop, takeover, fenced, repeated call, failed read, failed \
    write, late write, lost reply, outage, transaction, renumbered transaction, failed commit, late commit, lost \
    commit reply, planner, llm_agent, round, parallel round, last chance, shared commit, failed batch, write behind a \
    transaction, batch behind a transaction, silent read, silently lost write, silently late write, silently lost \
    reply, request sent again, failed renewal, silent renewal, silently lost commit, silently late commit, silently \
    lost commit reply, pool taken by transactions, offer with unsaved records, refused transaction, revoked call that \
    committed, empty commit, overview snapshot, live snapshot, read from a snapshot, damaged snapshot, whole journal \
    read again, read in pages, claim by the overview, patch, patch in a lane, patch in a round, polled change, change \
    in a shared poll, hint of work, hint of a change, first, undone loser, returned event, child, child in place, \
    failed child, cancelled child, grandchild, place, full limit, lapsed place, limited call, limited round, run \
    behind a gate, silent write of places, quorum, meanwhile, later pass, stopped meanwhile";

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| text.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}

#[derive(Default)]
struct Findings {
    covered: BTreeSet<&'static str>,
    failures: Vec<(u64, String)>,
}

fn run_many(count: u64) -> Findings {
    const ENOUGH_FAILURES: usize = 3;
    let threads = thread::available_parallelism().map_or(1, usize::from);
    let share = |first: usize| {
        let mut tally = Findings::default();
        for seed in (first as u64..count).step_by(threads) {
            let report = simulate(seed, false);
            tally.covered.extend(report.covered);
            tally.failures.extend(report.violation.map(|violation| (seed, violation)));
            if tally.failures.len() == ENOUGH_FAILURES {
                break;
            }
        }
        tally
    };
    let mut all = Findings::default();
    thread::scope(|scope| {
        for share in (0..threads).map(|first| scope.spawn(move || share(first))).collect::<Vec<_>>() {
            let Findings { covered, failures } = share.join().unwrap();
            all.covered.extend(covered);
            all.failures.extend(failures);
        }
    });
    all.failures.sort();
    all
}

static QUICK_SET: LazyLock<Findings> = LazyLock::new(|| run_many(QUICK));

#[test]
fn the_promises_hold() {
    let failures = match (setting("PERDURE_SEED"), setting("PERDURE_SCHEDULES")) {
        (Some(seed), _) => {
            let report = simulate(seed, true);
            println!("{}", report.trace.join("\n"));
            report.violation.map(|violation| (seed, violation)).into_iter().collect()
        }
        (None, Some(count)) => run_many(count).failures,
        (None, None) => QUICK_SET.failures.clone(),
    };
    let describe = |(seed, violation): &(u64, String)| {
        format!("seed {seed}: {violation}\n    replay: PERDURE_SEED={seed} cargo test --lib simulation\n")
    };
    assert!(failures.is_empty(), "\n{}", failures.iter().map(describe).collect::<String>());
}

/// In these schedules, transactions that keep a pooler's one connection idle would starve another run.
#[test]
fn a_full_pooler_starves_no_run() {
    for seed in [64385, 112840, 117377, 126800] {
        assert_eq!(simulate(seed, false).violation, None, "seed {seed}");
    }
}

#[test]
fn a_seed_gives_the_same_trace_twice() {
    for seed in setting("PERDURE_SEED").map_or(0..=14, |seed| seed..=seed) {
        let trace = simulate(seed, true).trace;
        assert!(!trace.is_empty(), "seed {seed} gave no trace");
        assert!(simulate(seed, true).trace == trace, "seed {seed} gave two traces");
    }
}

#[test]
fn the_quick_set_covers_every_fault_and_step() {
    // A set that has failed was cut short, so its coverage is not checked.
    if setting("PERDURE_SEED").is_none() && QUICK_SET.failures.is_empty() {
        let missed: Vec<_> = EXPECTED.split(", ").filter(|kind| !QUICK_SET.covered.contains(kind)).collect();
        assert!(missed.is_empty(), "no schedule covered {missed:?}");
    }
}
