//! Compares a run that has ended with the reference.

use super::{
    code::{self, Datum},
    invariants::{Fact, ensure},
    reference::{Branch, Ending, Reference},
    run::Run,
    world::Sim,
};
use crate::{engine::Behaviour, journal::State};

pub fn judge(sim: &Sim, run: &Run, state: &State) -> Result<(), String> {
    sim.cover(state.status().label());
    let (stored, checker, calls) = (run.stored.lock(), run.checker.lock(), run.calls.lock());
    let has = |fact| checker.facts.contains_key(&fact);
    let mut reference = Reference::new(run.program(), &checker.endings, &checker.winners, &checker.passes);
    let scope = run.inputs.iter().map(|(key, value)| (key.to_string(), Datum::of(value))).collect();
    let mut root = Branch { scope, ..Branch::default() };
    let outcome = reference.run(0, &[], &mut root);

    if let Some((step, _)) = calls.difference(&reference.calls).next() {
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
            ensure!(!state.completed || checker.has_lost(run.program(), id), "the run completed without {id}");
            continue;
        }
        let (result, failures) = (checker.results.get(id), checker.failures.get(id).copied().unwrap_or(0));
        ensure!(result.is_none_or(|result| *result == expected.result), "{id} has the result {result:?}");
        let is_expected = expected.failures.is_none_or(|expected| failures == expected);
        ensure!(is_expected, "{id} has {failures} failed attempts, not {:?}", expected.failures);
        ensure!(checker.undoable.contains(id) == expected.undoable, "{id} is wrongly marked for undoing");
        if expected.transactional {
            let (name, indices) = id.split_at(id.find('[').unwrap_or(id.len()));
            rows.push(id.clone());
            rows.extend(has(Fact::Undone(id.clone())).then(|| format!("{name}/undo{indices}")));
        }
    }
    let mut written: Vec<_> = stored.rows.iter().map(|(step, _)| step.clone()).collect();
    written.sort();
    rows.sort();
    ensure!(written == rows, "the transactions wrote {written:?}, not {rows:?}");
    ensure!(!has(Fact::Unwinding) || checker.to_undo.is_empty(), "{:?} were never undone", checker.to_undo);
    ensure!(stored.summary == Some(state.summary()), "the index says {:?}", stored.summary);

    if let Some((parent, step)) = &run.parent {
        let output = state.output.as_ref().map_or(Datum::None, |output| Datum::of(&output.blob()));
        let expected = if state.completed { Ending::Given(output) } else { Ending::TimedOut };
        let parent = sim.run(parent).checker.lock();
        let (told, was_given_up) =
            (parent.endings.get(step), parent.dropped.contains(step) || parent.facts.contains_key(&Fact::Unwinding));
        ensure!(
            told.map_or(was_given_up, |told| *told == expected),
            "it ended with {expected:?}, and its parent has {told:?}"
        );
    }

    // Sleeps and event waits may end without a call, so their coverage is noted here.
    for step in run.program().0.iter().filter(|step| has(Fact::Finished(step.path.clone()))) {
        if let Behaviour::Sleep { .. } | Behaviour::WaitFor { .. } = step.spec.behaviour {
            sim.cover(step.spec.behaviour.kind().label());
        }
    }
    Ok(())
}
