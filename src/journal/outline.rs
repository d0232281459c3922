//! Searches of an outline, which lists a workflow's steps depth first.

use super::{Kind, OutlineNode};

/// Returns the position in the outline of the step with this path, or else with this name.
pub fn find_node(outline: &[OutlineNode], name: &str) -> Option<usize> {
    let by_last_part = || outline.iter().position(|node| node.name.rsplit('/').next() == Some(name));
    outline.iter().position(|node| *node.name == *name).or_else(by_last_part)
}

pub fn parent_node(outline: &[OutlineNode], at: usize) -> Option<usize> {
    outline[..at].iter().rposition(|node| node.depth < outline[at].depth)
}

/// Returns the step in whose `meanwhile` this one is.
pub fn asking_node_around(outline: &[OutlineNode], at: usize) -> Option<usize> {
    let mut ancestors = std::iter::successors(parent_node(outline, at), |at| parent_node(outline, *at));
    ancestors.find(|at| outline[*at].kind.takes_meanwhile())
}

pub fn nodes_inside(outline: &[OutlineNode], at: usize) -> impl Iterator<Item = (usize, &OutlineNode)> {
    outline.iter().enumerate().skip(at + 1).take_while(move |(_, node)| node.depth > outline[at].depth)
}

pub(super) fn has_undoable_race(outline: &[OutlineNode]) -> bool {
    let can_undo = |at| nodes_inside(outline, at).any(|(_, node)| node.undoable == Some(true));
    (0..outline.len()).any(|at| outline[at].kind == Kind::First && can_undo(at))
}
