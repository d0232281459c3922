//! Drops from a state what its holder does not need, so that its size follows the work at hand and not the history.

use std::{collections::HashMap, sync::Arc};

use minicbor::{Decode, Encode};

use super::{Asked, Branches, Name, OutlineNode, State, Steps};

/// How much a state holds. Each level has all that the ones before it have. The history is apart from these.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode, serde::Deserialize)]
#[cbor(index_only)]
#[serde(rename_all = "snake_case")]
#[rustfmt::skip]
pub enum Detail {
    /// The status, the open questions and the keys of events: enough to list a run and to act on it.
    #[n(0)] Overview,
    /// Also the scopes, and the steps that the engine may still visit: enough to go on with the same plan.
    #[n(1)] Live,
    /// Also every step, question and scope of the past: enough to change the plan, or to undo the run.
    #[n(2)] Whole,
}

/// Tells which steps the engine has left behind for good.
pub struct PassedSteps<'a> {
    outline: &'a [OutlineNode],
    steps: &'a Steps,
    /// Each node's parent, and how many indices its steps have.
    nesting: Vec<(Option<usize>, usize)>,
    by_identity: HashMap<&'a str, usize>,
}

impl<'a> PassedSteps<'a> {
    pub fn of(state: &'a State) -> Self {
        let (outline, mut nesting, mut ancestors) = (&**state.outline, Vec::<(_, usize)>::new(), Vec::<usize>::new());
        for (at, node) in outline.iter().enumerate() {
            ancestors.retain(|ancestor| outline[*ancestor].depth < node.depth);
            let parent = ancestors.last().copied();
            nesting.push((parent, parent.map_or(0, |at| nesting[at].1 + usize::from(outline[at].kind.adds_index()))));
            ancestors.push(at);
        }
        let by_identity = outline.iter().enumerate().map(|(at, node)| (&**node.identity(), at)).collect();
        Self { outline, steps: &state.steps, nesting, by_identity }
    }

    /// Whether a step around this one has finished, or has gone on to a later pass.
    pub fn contains(&self, id: &Name) -> bool {
        let (identity, indices) = id.split_indices();
        let Some(&at) = self.by_identity.get(identity).filter(|_| !identity.is_empty()) else { return false };
        // A planner's round has the planner's name, and one more index.
        let is_round = self.outline[at].kind.has_rounds() && indices.len() == self.nesting[at].1 + 1;
        if !is_round && indices.len() != self.nesting[at].1 {
            return false;
        }
        let innermost = if is_round { Some(at) } else { self.nesting[at].0 };
        std::iter::successors(innermost, |at| self.nesting[*at].0).any(|at| {
            let (node, (outer, inner)) = (&self.outline[at], indices.split_at(self.nesting[at].1));
            let step = self.steps.get(&node.identity().indexed(outer));
            !node.identity().is_empty() && (step.finished || (node.kind.has_passes() && inner[0] < step.details().pass))
        })
    }
}

impl State {
    /// Drops all that is beyond `detail`, and the history.
    pub fn trim(&mut self, detail: Detail) {
        self.history.clear();
        self.checkpoints.clear();
        self.spawned.clear();
        self.detail = self.detail.min(detail);
        match self.detail {
            Detail::Whole => return,
            Detail::Live => self.trim_to_live(),
            Detail::Overview => self.trim_to_overview(),
        }
        self.undo.trim();
        let start = Arc::make_mut(&mut self.start);
        start.inputs.iter_mut().for_each(|(_, value)| *value = value.small_or_placeholder());
        start.outline = Vec::new();
    }

    /// An item whose failure was collected may have left a question open, although it has been passed.
    fn is_asking(&self, step: &Name) -> bool {
        self.questions_of(step).any(Asked::is_open)
    }

    fn trim_to_live(&mut self) {
        let passed = PassedSteps::of(self);
        let steps = self.steps.filter_map(|id, step| match step {
            _ if self.is_asking(id) => Some(step.clone()),
            _ if passed.contains(id) => None,
            _ if step.finished => Some(step.without_details()),
            _ => Some(step.clone()),
        });
        let mut questions = self.questions.clone();
        questions
            .retain(|asked| asked.is_open() || !(self.steps.get(&asked.step).finished || passed.contains(&asked.step)));
        (self.steps, self.questions) = (steps, questions);
    }

    fn trim_to_overview(&mut self) {
        let passed = PassedSteps::of(self);
        let steps =
            self.steps.filter_map(|id, step| step.overview().filter(|_| self.is_asking(id) || !passed.contains(id)));
        self.questions.reduce_to_overview(|asked| asked.is_open() || steps.is_under_way(&asked.step));
        self.events.drop_values();
        self.children.drop_values();
        (self.steps, self.branches, self.outline) = (steps, Branches::default(), Arc::default());
        (self.output, self.carried) = (None, Arc::default());
    }

    /// The detail that an owner needs to go on with the same plan.
    pub fn detail_to_execute(&self) -> Detail {
        if self.has_undoable_race || (self.is_unwinding() && !self.undo.is_empty()) {
            Detail::Whole
        } else {
            Detail::Live
        }
    }
}
