//! Compares a run that has ended with the reference.

use super::{
    actors::Job,
    code::{self, Datum},
    invariants::{Fact, ensure},
    reference::{Branch, Reference},
    world::Sim,
};
use crate::{engine::Behaviour, journal::State};

pub fn judge(sim: &Sim, job: &Job, state: &State) -> Result<(), String> {
    sim.cover(state.status().label());
    let (database, checker, mut notes) = (sim.database.lock(), sim.checker.lock(), sim.notes.lock());
    let has = |fact| checker.facts.contains_key(&fact);
    let mut reference = Reference::new(&sim.program, &checker.endings);
    let scope = job.inputs.iter().map(|(key, value)| (key.to_string(), Datum::of(value))).collect();
    let mut root = Branch { scope, last: None };
    let outcome = reference.run(0, &[], &mut root);

    if let Some((step, _)) = notes.calls.difference(&reference.calls).next() {
        return Err(format!("{step} was called, and the reference never calls it with that scope"));
    }
    if state.completed {
        ensure!(outcome.is_ok(), "the run completed, and the reference ends with {outcome:?}");
        let scope = code::read(&state.branches.scope(None));
        ensure!(scope == root.scope, "the scope is {scope:?}, not {:?}", root.scope);
        let output = state.output.as_ref().map_or(Datum::None, |output| Datum::of(&output.blob()));
        ensure!(output == root.last.clone().unwrap_or(Datum::None), "the output is {output:?}, not {:?}", root.last);
    } else if let Some(failure) = &state.failure {
        ensure!(reference.failures.contains(&*failure.step), "the reference does not fail with {failure:?}");
    }

    let mut rows = Vec::new();
    for (id, expected) in &reference.finished {
        if !has(Fact::Finished(id.clone())) {
            ensure!(!state.completed, "the run completed without {id}");
            continue;
        }
        let (result, failures) = (checker.results.get(id), checker.failures.get(id).copied().unwrap_or(0));
        ensure!(result.is_none_or(|result| *result == expected.result), "{id} has the result {result:?}");
        ensure!(failures == expected.failures, "{id} has {failures} failed attempts, not {}", expected.failures);
        ensure!(checker.undoable.contains(id) == expected.undoable, "{id} is wrongly marked for undoing");
        if expected.transactional {
            let (name, indices) = id.split_at(id.find('[').unwrap_or(id.len()));
            rows.push(id.clone());
            rows.extend(has(Fact::Undone(id.clone())).then(|| format!("{name}/undo{indices}")));
        }
    }
    let mut written = database.rows.clone();
    written.sort();
    rows.sort();
    ensure!(written == rows, "the transactions wrote {written:?}, not {rows:?}");
    ensure!(!has(Fact::Unwinding) || checker.to_undo.is_empty(), "{:?} were never undone", checker.to_undo);
    ensure!(database.summary == Some(state.summary()), "the index says {:?}", database.summary);

    // Sleeps and event waits may end without a call, so their coverage is noted here.
    for step in sim.program.0.iter().filter(|step| has(Fact::Finished(step.path.clone()))) {
        if let Behaviour::Sleep { .. } | Behaviour::WaitFor { .. } = step.spec.behaviour {
            notes.covered.insert(step.spec.behaviour.kind().label());
        }
    }
    Ok(())
}
