//! Finds the steps that are cut off when a lane is given up.

use crate::{
    engine::planner::{Occurrence, PlannerContext},
    journal::{Kind, Name},
};

/// Adds the steps at and inside `occurrence` that have begun and not finished.
pub(super) fn add_steps_under_way(context: &PlannerContext, occurrence: &Occurrence, steps: &mut Vec<Name>) {
    let (node, step) = (&context.plan.nodes[occurrence.node], context.recorder.state.steps.get(&occurrence.id));
    if step.finished {
        return;
    }
    let (kind, details) = (node.spec.behaviour.kind(), step.details());
    let indices: Vec<_> = match kind {
        _ if kind.has_passes() => vec![Some(details.pass)],
        Kind::ForEach => (0..details.lanes.unwrap_or(0)).map(Some).collect(),
        _ if kind.has_rounds() => {
            let picked: u32 = details.rounds.values().map(|round| round.picks.len() as u32).sum();
            let latest = details.rounds.last().map_or(0, |(_, round)| round.picks.len() as u32);
            steps.push(occurrence.id.indexed(&[details.rounds_ever]));
            (picked - latest..picked).map(Some).collect()
        }
        _ => vec![None],
    };
    steps.extend((step.span.is_some() || details.failure.is_some()).then(|| occurrence.id.clone()));
    for (index, &child) in indices.iter().flat_map(|index| node.children.iter().map(move |child| (*index, child))) {
        add_steps_under_way(context, &occurrence.inner(context.plan, child, index), steps);
    }
}
