//! Gives a plan's steps the names by which one run knows them, so that a rename changes no record and no key.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use super::Plan;
use crate::journal::{Name, OutlineNode};

impl Plan {
    pub fn for_run(self: &Arc<Self>, recorded: &[OutlineNode]) -> Arc<Self> {
        if self.outline() == recorded {
            return self.clone();
        }
        let known: HashMap<_, _> = recorded.iter().map(|node| (&node.name, node.identity())).collect();
        let by_name = self.nodes.iter().map(|node| {
            let mut names = [&node.name].into_iter().chain(&node.former_names).filter(|name| !name.is_empty());
            names.find_map(|name| known.get(name).copied())
        });
        let mut inherited: Vec<_> = by_name.collect();
        let mut taken: HashSet<&Name> = inherited.iter().flatten().copied().collect();
        for (index, node) in self.nodes.iter().enumerate() {
            if inherited[index].is_none() && node.spec.name.is_none() && !node.name.is_empty() {
                inherited[index] = self.previous_identity(index, recorded, &inherited, &taken);
                taken.extend(inherited[index]);
            }
        }

        let mut plan = Self::clone(self);
        for (node, inherited) in plan.nodes.iter_mut().zip(inherited).filter(|(node, _)| !node.name.is_empty()) {
            // A new step may take a name that a renamed one is still recorded under.
            let mut candidates = std::iter::successors(Some(node.name.clone()), |name| Some(format!("{name}'").into()));
            let fresh = || candidates.find(|name| !taken.contains(name)).expect("the candidates never run out");
            node.identity = inherited.cloned().unwrap_or_else(fresh);
        }
        plan.index();
        Arc::new(plan)
    }

    /// Finds the identity under which the run knows an unnamed composite, whose derived name changes with its first
    /// step. The match is an unnamed composite of the same kind that held some of the same steps.
    fn previous_identity<'a>(
        &self,
        index: usize,
        recorded: &'a [OutlineNode],
        inherited: &[Option<&Name>],
        taken: &HashSet<&Name>,
    ) -> Option<&'a Name> {
        let node = &self.nodes[index];
        let kind = node.spec.behaviour.kind();
        let inside = self.nodes[index + 1..].iter().take_while(|inner| inner.spec.depth > node.spec.depth);
        let steps: HashSet<_> = inside.zip(&inherited[index + 1..]).filter_map(|(_, identity)| *identity).collect();
        let derived = format!("{}:", kind.label());
        let was_it = |(at, old): &(usize, &OutlineNode)| {
            let mut held = recorded[at + 1..].iter().take_while(|inner| inner.depth > old.depth);
            old.kind == kind
                && old.name.rsplit('/').next().is_some_and(|name| name.starts_with(&derived))
                && !taken.contains(old.identity())
                && held.any(|inner| steps.contains(inner.identity()))
        };
        recorded.iter().enumerate().find(was_it).map(|(_, old)| old.identity())
    }
}
