//! One planner for each kind of step.

mod agent;
mod child;
mod choose;
mod for_each;
mod fork;
mod meanwhile;
mod race;
mod repeat;
mod rounds;
mod sequence;
mod under_way;
mod unwind;
mod waits;

pub use repeat::decision_after_test;
pub use unwind::{Unwind, undone_agent};

use super::{Node, planner::Planner};
use crate::journal::Kind;

/// The arm of an `else` or a default. It may be chosen without existing.
pub const OTHERWISE: &str = "otherwise";

pub fn for_node(node: &Node) -> Box<dyn Planner> {
    let kind = node.spec.behaviour.kind();
    match kind.takes_meanwhile() && !node.children.is_empty() {
        true => Box::new(meanwhile::Meanwhile::around(for_kind(kind))),
        false => for_kind(kind),
    }
}

fn for_kind(kind: Kind) -> Box<dyn Planner> {
    match kind {
        Kind::Agent => Box::new(agent::Agent),
        Kind::Sequence | Kind::Workflow => Box::<sequence::Sequence>::default(),
        Kind::Loop => Box::<repeat::Repeat>::default(),
        Kind::When | Kind::Switch => Box::<choose::Choose>::default(),
        Kind::Parallel => Box::<fork::Parallel>::default(),
        Kind::ForEach => Box::<for_each::ForEach>::default(),
        Kind::Planner | Kind::LlmAgent => Box::<rounds::RoundPlanner>::default(),
        Kind::First => Box::<race::Race>::default(),
        Kind::Child => Box::<child::ChildRun>::default(),
        Kind::Human => Box::new(waits::Human),
        Kind::Sleep => Box::new(waits::Sleep),
        Kind::WaitFor => Box::new(waits::WaitFor),
    }
}
