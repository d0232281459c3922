//! A workflow's structure, built once from the host's description.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, OnceLock, Weak},
};

use indexmap::IndexSet;
use serde::Deserialize;

use super::{Limit, UnlimitedRounds};
use crate::{
    error::{Error, Result},
    journal::{Kind, Millis, Name, OutlineNode, check_text},
};

const MAX_DEPTH: u16 = 64;
const MAX_NAME_BYTES: usize = 200;

/// One step as the host describes it. A workflow is a depth-first list of these, itself first.
#[derive(Clone, Debug, Deserialize)]
pub struct Spec {
    pub depth: u16,
    pub name: Option<String>,
    #[serde(default)]
    pub renamed_from: Vec<String>,
    pub arm: Option<Name>,
    pub output_key: Option<Name>,
    /// A workflow's limits count its runs, and an agent's its calls.
    #[serde(default)]
    pub limits: Vec<Limit>,
    #[serde(default)]
    pub unlimited_rounds: UnlimitedRounds,
    #[serde(flatten)]
    pub behaviour: Behaviour,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Behaviour {
    Agent(AgentPolicy),
    Planner(AgentPolicy),
    /// A planner whose children, its tools, are named within it.
    LlmAgent(AgentPolicy),
    Sequence,
    Workflow {
        version: Option<Name>,
        compensate_on_failure: bool,
    },
    Loop {
        until: bool,
        max_iterations: u32,
        stepwise: bool,
        fail_when_exhausted: bool,
    },
    When,
    Switch,
    Parallel,
    First {
        winner_key: Option<Name>,
    },
    /// The policy applies to the call that decides on the child, and not to the child run.
    Child(AgentPolicy),
    ForEach {
        items_key: Name,
        item_key: Name,
        index_key: Option<Name>,
        collect: Option<Name>,
        concurrency: usize,
        collect_failures: bool,
        max_failures: Option<u32>,
    },
    Human {
        timeout: Option<Millis>,
        has_default: bool,
        by_key: Option<Name>,
    },
    /// Without a duration, the host says when it ends.
    Sleep {
        duration: Option<Millis>,
    },
    WaitFor {
        event: Name,
        timeout: Option<Millis>,
        has_default: bool,
    },
}

#[derive(Clone, Debug, Default, Deserialize)]
pub struct AgentPolicy {
    pub retries: u32,
    pub backoff: Millis,
    pub max_backoff: Millis,
    pub timeout: Option<Millis>,
    pub retry_timeouts: bool,
    pub recovers: bool,
    pub undoable: bool,
    #[serde(default)]
    pub transactional: bool,
}

impl Behaviour {
    pub fn policy(&self) -> Option<&AgentPolicy> {
        match self {
            Behaviour::Agent(policy)
            | Behaviour::Planner(policy)
            | Behaviour::LlmAgent(policy)
            | Behaviour::Child(policy) => Some(policy),
            _ => None,
        }
    }

    fn is_undoable(&self) -> bool {
        self.policy().is_some_and(|policy| policy.undoable)
    }

    pub fn kind(&self) -> Kind {
        match self {
            Behaviour::Agent(_) => Kind::Agent,
            Behaviour::Planner(_) => Kind::Planner,
            Behaviour::LlmAgent(_) => Kind::LlmAgent,
            Behaviour::Sequence => Kind::Sequence,
            Behaviour::Workflow { .. } => Kind::Workflow,
            Behaviour::Loop { .. } => Kind::Loop,
            Behaviour::When => Kind::When,
            Behaviour::Switch => Kind::Switch,
            Behaviour::Parallel => Kind::Parallel,
            Behaviour::First { .. } => Kind::First,
            Behaviour::Child(_) => Kind::Child,
            Behaviour::ForEach { .. } => Kind::ForEach,
            Behaviour::Human { .. } => Kind::Human,
            Behaviour::Sleep { .. } => Kind::Sleep,
            Behaviour::WaitFor { .. } => Kind::WaitFor,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Node {
    pub spec: Spec,
    /// The step's name, after those of its enclosing workflows. It is empty for the root and for unnamed sequences,
    /// which record nothing.
    pub name: Name,
    /// The names of the enclosing workflows, each followed by a slash.
    pub prefix: Name,
    pub(super) former_names: Vec<Name>,
    /// The name under which one run records this step. It differs from `name` after a rename.
    pub identity: Name,
    pub children: Vec<usize>,
    /// For a `child` step, its workflow's plan. The host keeps that alive, and it may be this very plan.
    child_plan: Arc<OnceLock<Weak<Plan>>>,
}

#[derive(Clone, Debug)]
pub struct Plan {
    /// The host's own number for this plan.
    pub id: u64,
    pub nodes: Vec<Node>,
    by_identity: HashMap<Name, usize>,
}

fn invalid<T>(message: String) -> Result<T> {
    Err(Error::InvalidWorkflow(message))
}

fn check_name(name: &str) -> Result<()> {
    if name.is_empty() || name.len() > MAX_NAME_BYTES || name.contains(['/', '[', ']', '\0']) {
        return invalid(format!(
            "{name:?} cannot name a step or workflow: use 1 to {MAX_NAME_BYTES} bytes without '/', '[' or ']', \
             through name= if it came from a key"
        ));
    }
    Ok(())
}

impl Plan {
    pub fn new(id: u64, specs: Vec<Spec>) -> Result<Self> {
        let mut plan = Self { id, nodes: Vec::with_capacity(specs.len()), by_identity: HashMap::new() };
        let mut ancestors: Vec<usize> = Vec::new();
        for (index, spec) in specs.into_iter().enumerate() {
            if spec.depth > MAX_DEPTH {
                return invalid(format!("steps nest more than {MAX_DEPTH} deep; flatten the workflow"));
            }
            spec.name.iter().try_for_each(|name| check_name(name))?;
            spec.renamed_from.iter().try_for_each(|name| match name.strip_prefix('/') {
                Some(path) => path.split('/').try_for_each(check_name),
                None => check_name(name),
            })?;
            if matches!(spec.behaviour, Behaviour::Workflow { compensate_on_failure: true, .. })
                && index > 0
                && !plan.unwinds_on_failure()
            {
                return invalid(format!(
                    "{:?} has compensate_on_failure=True, but a run is undone as a whole; set it on {:?} too",
                    spec.name.unwrap_or_default(),
                    plan.workflow()
                ));
            }
            if let Behaviour::WaitFor { event, .. } = &spec.behaviour {
                check_text("an event's name", event)?;
            }
            ancestors.truncate(spec.depth.into());
            if let Some(&parent) = ancestors.last() {
                plan.nodes[parent].children.push(index);
            }
            ancestors.push(index);
            let unnamed = Name::default;
            let (name, prefix, identity) = (unnamed(), unnamed(), unnamed());
            let (former_names, children, child_plan) = Default::default();
            plan.nodes.push(Node { spec, name, prefix, former_names, identity, children, child_plan });
        }
        plan.name_children(0, &[String::new()])?;
        plan.check_unique()?;
        plan.check_meanwhiles()?;
        plan.declared_keys(0)?;
        plan.index();
        Ok(plan)
    }

    pub fn workflow(&self) -> &str {
        self.nodes[0].spec.name.as_deref().unwrap_or_default()
    }

    /// The workflow's name, then those it had before.
    pub fn workflow_names(&self) -> impl Iterator<Item = &String> {
        self.nodes[0].spec.name.iter().chain(&self.nodes[0].spec.renamed_from)
    }

    pub fn version(&self) -> Option<&Name> {
        match &self.nodes[0].spec.behaviour {
            Behaviour::Workflow { version, .. } => version.as_ref(),
            _ => None,
        }
    }

    pub fn has_transactions(&self) -> bool {
        self.nodes.iter().filter_map(|node| node.spec.behaviour.policy()).any(|policy| policy.transactional)
    }

    pub fn unwinds_on_failure(&self) -> bool {
        matches!(self.nodes[0].spec.behaviour, Behaviour::Workflow { compensate_on_failure: true, .. })
    }

    pub fn find(&self, identity: &str) -> Option<usize> {
        self.by_identity.get(identity).copied()
    }

    /// Gives a `child` step its workflow. Only the first call for a step counts.
    pub fn link(&self, node: usize, child: &Arc<Plan>) {
        self.nodes[node].child_plan.get_or_init(|| Arc::downgrade(child));
    }

    pub fn child_plan(&self, node: usize) -> Option<Arc<Plan>> {
        self.nodes[node].child_plan.get()?.upgrade()
    }

    /// Returns the plans of the workflow's children, of theirs, and so on.
    pub fn descendants(&self) -> Vec<Arc<Plan>> {
        let children = |plan: &Plan| (0..plan.nodes.len()).filter_map(|node| plan.child_plan(node)).collect::<Vec<_>>();
        let (mut found, mut next) = (Vec::<Arc<Plan>>::new(), children(self));
        while let Some(plan) = next.pop() {
            if !found.iter().any(|known| Arc::ptr_eq(known, &plan)) {
                next.extend(children(&plan));
                found.push(plan);
            }
        }
        found
    }

    /// Returns the nodes at and inside this one.
    fn subtree(&self, node: usize) -> std::ops::Range<usize> {
        node..self.nodes[node].children.last().map_or(node + 1, |&last| self.subtree(last).end)
    }

    pub fn contains(&self, outer: usize, inner: usize) -> bool {
        self.subtree(outer).contains(&inner)
    }

    /// Returns the last of a call's indices, leaving out the passes of a `meanwhile`.
    pub fn iteration(&self, node: usize, indices: &[u32]) -> u32 {
        let inner = |&outer: &usize| self.nodes[outer].children.iter().copied().rfind(|&child| child <= node);
        let ancestors = std::iter::successors(Some(0), inner).take_while(|&outer| outer != node);
        let indexing = ancestors.map(|outer| self.nodes[outer].spec.behaviour.kind()).filter(|kind| kind.adds_index());
        // A round's decision has one more index than the steps around it give.
        let counts = indexing.map(|kind| !kind.takes_meanwhile()).chain([true]);
        indices.iter().zip(counts).filter(|(_, counts)| *counts).last().map_or(0, |(index, _)| *index)
    }

    pub fn has_undoable_within(&self, node: usize) -> bool {
        self.nodes[self.subtree(node)].iter().any(|node| node.spec.behaviour.is_undoable())
    }

    /// Returns the name that was given to a node, or else to the first step in it that has one.
    pub fn label(&self, node: usize) -> Name {
        self.nodes[self.subtree(node)].iter().find_map(|node| node.spec.name.as_deref()).unwrap_or_default().into()
    }

    /// The agent that can undo this recorded step.
    pub fn undoer(&self, step: &Name) -> Option<usize> {
        self.find(step.split_indices().0).filter(|node| self.nodes[*node].spec.behaviour.is_undoable())
    }

    /// The child of a `when` or `switch` that this choice leads to.
    pub fn arm(&self, node: usize, arm: &Name) -> Option<usize> {
        self.nodes[node].children.iter().copied().find(|&child| self.nodes[child].spec.arm.as_ref() == Some(arm))
    }

    /// The first step within `node` that has a name of its own. A nested workflow or planner counts as one, and
    /// so does a step with a `meanwhile`.
    fn first_leaf(&self, node: usize) -> &Node {
        let node = &self.nodes[node];
        let kind = node.spec.behaviour.kind();
        match node.children.first() {
            Some(&child) if kind != Kind::Workflow && !kind.has_rounds() && !kind.takes_meanwhile() => {
                self.first_leaf(child)
            }
            _ => node,
        }
    }

    /// Returns a name for a node among its siblings that stays the same when steps are added after it.
    pub fn stable_name(&self, node: usize) -> &Name {
        &self.first_leaf(node).identity
    }

    /// Returns the position among `node`'s children of the one with this stable name.
    pub fn child_at(&self, node: usize, stable_name: &Name) -> Option<usize> {
        self.nodes[node].children.iter().position(|&child| self.stable_name(child) == stable_name)
    }

    /// Returns a node's current name and then its former ones, without the enclosing workflows' names.
    fn local_names(&self, index: usize) -> Result<Vec<String>> {
        let Node { spec, children, .. } = &self.nodes[index];
        let kind = spec.behaviour.kind();
        let mut names = match (&spec.name, children.first()) {
            (Some(name), _) => vec![name.clone()],
            (None, Some(_)) if kind == Kind::Sequence => return Ok(Vec::new()),
            (None, Some(&child)) => {
                let leaf = &self.first_leaf(child).spec;
                let former = leaf.renamed_from.iter().filter(|name| !name.starts_with('/'));
                leaf.name.iter().chain(former).map(|leaf| format!("{}:{leaf}", kind.label())).collect()
            }
            (None, None) => return invalid(format!("{}() needs at least one step", kind.label())),
        };
        names.extend(spec.renamed_from.iter().cloned());
        Ok(names)
    }

    fn name_children(&mut self, parent: usize, prefixes: &[String]) -> Result<()> {
        for index in self.nodes[parent].children.clone() {
            let local = self.local_names(index)?;
            let within = |prefix: &String, name: &String| match name.strip_prefix('/') {
                Some(path) => path.to_owned(),
                None => format!("{prefix}{name}"),
            };
            let names: IndexSet<_> =
                prefixes.iter().flat_map(|prefix| local.iter().map(move |name| within(prefix, name))).collect();
            let node = &mut self.nodes[index];
            node.prefix = prefixes[0].as_str().into();
            node.name = names.first().map_or("", String::as_str).into();
            node.identity = node.name.clone();
            node.former_names = names.iter().skip(1).map(|name| name.as_str().into()).collect();
            match node.spec.behaviour.kind() {
                kind if matches!(kind, Kind::Workflow | Kind::LlmAgent) || kind.takes_meanwhile() => {
                    self.name_children(index, &names.iter().map(|name| format!("{name}/")).collect::<Vec<_>>())
                }
                _ => self.name_children(index, prefixes),
            }?;
        }
        Ok(())
    }

    fn check_unique(&self) -> Result<()> {
        let mut seen = HashSet::new();
        // Leaves are checked first, because a clash between composites usually follows from one between leaves.
        let (leaves, composites): (Vec<_>, Vec<_>) = self.nodes.iter().partition(|node| node.children.is_empty());
        for node in leaves.iter().chain(&composites).filter(|node| !node.name.is_empty()) {
            if !seen.insert(&node.name) {
                return invalid(format!(
                    "two steps of {:?} are named {:?}, and a run finds its place by name; give one of them name=, \
                     or reuse an agent or workflow with .named(\"other\")",
                    self.workflow(),
                    node.name
                ));
            }
        }
        for node in &self.nodes {
            if let Some(taken) = node.former_names.iter().find(|name| !seen.insert(name)) {
                return invalid(format!(
                    "{:?} is renamed from {taken:?}, which another step uses too; an old name can lead to one step \
                     only",
                    node.name
                ));
            }
        }
        Ok(())
    }

    /// A race would have to go on undoing its losers after the `meanwhile` around it had been stopped.
    fn check_meanwhiles(&self) -> Result<()> {
        let of_kind = |test: fn(Kind) -> bool| move |node: &usize| test(self.nodes[*node].spec.behaviour.kind());
        for asking in (0..self.nodes.len()).filter(of_kind(Kind::takes_meanwhile)) {
            if self.subtree(asking).filter(of_kind(|kind| kind == Kind::First)).any(|it| self.has_undoable_within(it)) {
                return invalid(format!(
                    "the meanwhile= of {:?} has compensate= inside a first(), whose undoing an answer could cut short; \
                     move that part into a child()",
                    self.nodes[asking].name
                ));
            }
        }
        Ok(())
    }

    /// The keys that `index` is declared to set, each with a step that sets it.
    fn declared_keys(&self, index: usize) -> Result<HashMap<&Name, &Name>> {
        let node = &self.nodes[index];
        let kind = node.spec.behaviour.kind();
        let mut keys = HashMap::new();
        for &child in &node.children {
            for (key, step) in self.declared_keys(child)? {
                if let (Some(other), Kind::Parallel) = (keys.insert(key, step), kind) {
                    return invalid(format!(
                        "{other:?} and {step:?} both set {key:?} in parallel branches; give each its own output_key, \
                         or add to one list with ctx.scope.append"
                    ));
                }
            }
        }
        if kind == Kind::ForEach || kind.takes_meanwhile() {
            keys.clear();
        }
        if let Behaviour::Human { by_key: Some(key), .. } = &node.spec.behaviour {
            keys.insert(key, &node.name);
        }
        // A workflow's output key is read, not written.
        keys.extend(node.spec.output_key.iter().filter(|_| kind != Kind::Workflow).map(|key| (key, &node.name)));
        Ok(keys)
    }

    pub(super) fn index(&mut self) {
        let named = self.nodes.iter().enumerate().filter(|(_, node)| !node.identity.is_empty());
        self.by_identity = named.map(|(index, node)| (node.identity.clone(), index)).collect();
    }

    pub fn outline(&self) -> Vec<OutlineNode> {
        let outline = self.nodes.iter().skip(1).map(|Node { spec, name, identity, .. }| OutlineNode {
            kind: spec.behaviour.kind(),
            depth: spec.depth,
            name: name.clone(),
            arm: spec.arm.clone(),
            recorded_as: (identity != name).then(|| identity.clone()),
            undoable: spec.behaviour.is_undoable().then_some(true),
        });
        outline.collect()
    }
}
