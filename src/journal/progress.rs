//! How far the steps of a run have come, and the items of its `for_each` steps. It needs none of the workflow's code.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde::Serialize;

use super::{
    Asked, Choice, ErrorInfo, HistoryEventKind, Kind, Name, PassedSteps, State, Tokens, asking_node_around,
    nodes_inside, parent_node,
};

/// Why an unfinished item does not go on.
pub enum Halt<'a> {
    Failed(&'a ErrorInfo),
    Waiting,
}

/// How far one step of the outline has come, over all the passes and items in which the run has reached it.
#[derive(Default, Serialize)]
pub struct StepProgress<'a> {
    /// Whether it has begun somewhere and has more to do there.
    pub is_unfinished: bool,
    pub has_finished: bool,
    /// Whether an unfinished `for_each` around it has items that may yet come to it.
    pub awaits_items: bool,
    /// How many indices its paths have.
    pub indices: usize,
    pub items: Option<ItemCounts<'a>>,
}

#[derive(Default, Serialize)]
pub struct ItemCounts<'a> {
    pub total: usize,
    pub completed: usize,
    pub waiting: usize,
    /// Each failed item's indices, with its error's class and message.
    pub failed: Vec<(Vec<u32>, &'a str, &'a str)>,
    /// The input and output tokens, as far as the state holds its history.
    pub tokens: (u64, u64),
}

impl State {
    /// Whether the step at this position in the outline has ended with these indices.
    pub fn has_finished(&self, at: usize, indices: &[u32]) -> bool {
        let node = &self.outline[at];
        let step = self.steps.get(&node.identity().indexed(indices));
        let mut children = nodes_inside(&self.outline, at).filter(|(_, inner)| inner.depth == node.depth + 1);
        let last = match (node.kind, &step.details().choice) {
            _ if step.finished => return true,
            (Kind::Sequence | Kind::Workflow, _) => children.last(),
            (Kind::When | Kind::Switch, Some(Choice::Arm(arm))) => {
                children.find(|(_, inner)| inner.arm.as_ref() == Some(arm))
            }
            _ => return false,
        };
        last.is_none_or(|(last, _)| self.has_finished(last, indices))
    }

    /// Returns the items of the `for_each` at this position that have a step which has failed or waits, by their
    /// indices.
    pub fn halted_items(&self, at: usize) -> HashMap<Vec<u32>, Halt<'_>> {
        let (passed, length, mut halted) = (PassedSteps::of(self), self.index_count(at) + 1, HashMap::new());
        // A failure in a `meanwhile` does not stop its item.
        let counts = |inner: usize| asking_node_around(&self.outline, inner).is_none_or(|asking| asking < at);
        let inside: HashSet<&str> = nodes_inside(&self.outline, at)
            .filter(|(inner, _)| counts(*inner))
            .map(|(_, node)| &**node.identity())
            .collect();
        for (id, step) in self.steps.iter().filter(|(id, step)| !step.finished && !passed.contains(id)) {
            let (identity, indices) = id.split_indices();
            let Some(item) = indices.get(..length).filter(|_| inside.contains(identity)) else { continue };
            let waits = step.details().wait.is_some()
                || self.questions_of(id).any(Asked::is_open)
                || self.children.get(id).is_some();
            match (halted.get(item), &step.details().failure) {
                (None | Some(Halt::Waiting), Some((error, _))) if step.has_stopped() => {
                    halted.insert(item.to_vec(), Halt::Failed(error));
                }
                (None, _) if waits => _ = halted.insert(item.to_vec(), Halt::Waiting),
                _ => {}
            }
        }
        halted
    }

    /// Returns the progress of each step of the outline, in its order. The state must have its values.
    pub fn progress(&self) -> Vec<StepProgress<'_>> {
        let (outline, passed) = (&**self.outline, PassedSteps::of(self));
        let parents: Vec<_> = (0..outline.len()).map(|at| parent_node(outline, at)).collect();
        let positions: HashMap<&str, _> =
            outline.iter().enumerate().map(|(at, node)| (&**node.identity(), at)).collect();
        let mut progress: Vec<_> =
            (0..outline.len()).map(|at| StepProgress { indices: self.index_count(at), ..Default::default() }).collect();
        // This holds each occurrence of a step that has begun, and whether the run may still go on with it.
        let mut begun = BTreeMap::<(usize, Vec<u32>), bool>::new();
        for (id, _) in self.steps.iter().filter(|(id, step)| !id.is_empty() && !step.displaced) {
            let ((identity, indices), is_live) = (id.split_indices(), !self.completed && !passed.contains(id));
            for at in std::iter::successors(positions.get(identity).copied(), |at| parents[*at]) {
                let Some(own) = indices.get(..progress[at].indices) else { break };
                *begun.entry((at, own.to_vec())).or_default() |= is_live;
            }
        }
        for ((at, indices), is_live) in &begun {
            let has_finished = self.has_finished(*at, indices);
            progress[*at].has_finished |= has_finished;
            progress[*at].is_unfinished |= *is_live && !has_finished;
        }
        let occurrences =
            |at| begun.range((at, Vec::new())..(at + 1, Vec::new())).map(|((_, indices), _)| &indices[..]);
        for at in (0..outline.len()).filter(|at| outline[*at].kind == Kind::ForEach) {
            let Some(items) = self.count_items(at, occurrences(at)) else { continue };
            let (length, is_unfinished) = (progress[at].indices + 1, progress[at].is_unfinished);
            for (inner, _) in nodes_inside(outline, at).filter(|_| is_unfinished) {
                let failed = items.failed.iter().map(|(indices, ..)| &indices[..]);
                let settled: HashSet<_> = occurrences(inner).map(|indices| &indices[..length]).chain(failed).collect();
                progress[inner].awaits_items |= settled.len() < items.total;
            }
            progress[at].items = Some(items);
        }
        progress
    }

    fn index_count(&self, at: usize) -> usize {
        let parent = |at: &usize| parent_node(&self.outline, *at);
        std::iter::successors(parent(&at), parent).filter(|at| self.outline[*at].kind.adds_index()).count()
    }

    /// Returns `None` if no occurrence has listed its items.
    fn count_items<'a>(&self, at: usize, occurrences: impl Iterator<Item = &'a [u32]>) -> Option<ItemCounts<'_>> {
        let (halted, mut counts) = (self.halted_items(at), None::<ItemCounts>);
        let (errors, tokens) = self.errors_and_tokens(at);
        for indices in occurrences {
            let step = self.steps.get(&self.outline[at].identity().indexed(indices));
            let Some(total) = step.details().lanes else { continue };
            let counts = counts.get_or_insert_with(|| ItemCounts { tokens, ..Default::default() });
            counts.total += total as usize;
            for index in 0..total {
                let item = [indices, &[index]].concat();
                match halted.get(&item) {
                    Some(Halt::Failed(error)) => counts.failed.push((item, &error.class, &error.message)),
                    _ if step.details().abandoned.contains(&index) => {
                        let (class, message) = errors.get(&item).map_or(("", ""), |it| (&it.class, &it.message));
                        counts.failed.push((item, class, message));
                    }
                    _ if step.finished || self.has_finished(at + 1, &item) => counts.completed += 1,
                    Some(Halt::Waiting) => counts.waiting += 1,
                    None => {}
                }
            }
        }
        counts
    }

    /// Returns the latest error of each item of a `for_each`, and the tokens of them all.
    fn errors_and_tokens(&self, at: usize) -> (HashMap<Vec<u32>, &ErrorInfo>, (u64, u64)) {
        let inside: HashSet<&str> = nodes_inside(&self.outline, at).map(|(_, node)| &**node.identity()).collect();
        let is_inside = |id: &Name| !id.is_empty() && inside.contains(id.split_indices().0);
        let (length, mut errors, mut tokens) = (self.index_count(at) + 1, HashMap::new(), Tokens::default());
        for event in self.history.since(0).filter(|event| is_inside(&event.step)) {
            tokens.add(event.tokens.unwrap_or_default());
            if let HistoryEventKind::Failed(error) = &event.kind {
                errors.insert(event.step.split_indices().1.into_iter().take(length).collect(), &**error);
            }
        }
        let steps = self.steps.iter().filter(|(id, _)| is_inside(id));
        steps.filter_map(|(_, step)| step.details().unlogged).for_each(|unlogged| tokens.add(unlogged));
        (errors, (tokens.input, tokens.output))
    }
}
