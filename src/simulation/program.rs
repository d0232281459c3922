//! Random workflows.

use std::sync::Arc;

use fastrand::Rng;

use crate::engine::{AgentPolicy, Behaviour, Limit, Plan, Spec};

/// The steps, depth first, as in a [`Plan`].
#[derive(Debug)]
pub struct Program(pub Vec<Step>);

#[derive(Debug)]
pub struct Step {
    pub spec: Spec,
    /// The step's name, after those of its enclosing workflows.
    pub path: String,
    pub parent: Option<usize>,
    pub children: Vec<usize>,
    pub body: Body,
    /// The workflow of a `child` step.
    pub workflow: Option<Arc<Workflow>>,
}

pub struct Workflow {
    pub program: Program,
    pub plan: Arc<Plan>,
}

#[derive(Clone, Copy, Default)]
pub struct Features {
    /// Whether the program has more forks and transactions than usual.
    pub is_contended: bool,
    /// Whether the steps that append also edit a large value.
    pub has_documents: bool,
    pub has_races: bool,
    /// Whether `human` steps may have a quorum and a `meanwhile`.
    pub has_approvals: bool,
    /// How many generations of child runs there may be below it.
    pub generations: u32,
    /// The capacity of the two limits that all workflows share, one for runs and one for calls.
    pub capacity: Option<u32>,
}

/// What the code of an agent or a planner does.
#[derive(Debug, Default)]
pub struct Body {
    /// The agent is skipped unless the scope has this key.
    pub needs: Option<String>,
    /// This many attempts fail first.
    pub failures: u32,
    pub appends: bool,
    /// The key of a large value that it changes a little, which is stored as a patch.
    pub edits: Option<String>,
    pub notes: bool,
    pub asks: bool,
    /// How many rounds a planner decides on before it gives its result.
    pub rounds: u32,
    /// The round in which a planner's attempts fail.
    pub failing_round: u32,
    pub picks_in_parallel: bool,
    /// Whether two people have to agree on a `human` step's answer.
    pub has_quorum: bool,
}

#[derive(Clone, Default)]
struct Surroundings {
    parent: Option<usize>,
    depth: u16,
    workflow: String,
    prefix: String,
    /// Whether the step is in a parallel branch, where it needs a key of its own.
    in_parallel: bool,
    collected: bool,
    in_meanwhile: bool,
    /// A race inside a `meanwhile` can have no steps to undo.
    forbids_undo: bool,
    /// How many indices the step has, or 2 inside a planner or a `meanwhile`. A schedule can list the children of a
    /// step with at most one.
    indices: u32,
    features: Features,
}

fn shared_key(rng: &mut Rng) -> String {
    format!("k{}", rng.u8(..3))
}

/// Returns a duration on either side of the longest sleep for which an owner keeps its run.
fn duration(rng: &mut Rng) -> i64 {
    if rng.u8(..5) == 0 { rng.i64(5_001..7_000) } else { rng.i64(1..1_200) }
}

fn agent(rng: &mut Rng, around: &Surroundings) -> (AgentPolicy, Body) {
    let style = if around.features.is_contended && rng.bool() { 1 } else { rng.u8(..10) };
    let (retries, recovers) = (rng.u32(..3), rng.u8(..4) == 0);
    let may_give_up = recovers || around.collected || rng.u8(..12) == 0;
    let policy = AgentPolicy {
        retries,
        backoff: duration(rng),
        max_backoff: 6_000,
        timeout: (style == 0).then_some(300),
        retry_timeouts: true,
        recovers,
        undoable: rng.u8(..3) == 0 && !around.forbids_undo,
        transactional: (1..4).contains(&style),
    };
    let body = Body {
        needs: (rng.u8(..6) == 0).then(|| shared_key(rng)),
        failures: if rng.bool() { rng.u32(..=retries + u32::from(may_give_up)) } else { 0 },
        appends: rng.bool(),
        notes: (4..7).contains(&style),
        asks: style == 6,
        ..Body::default()
    };
    (policy, body)
}

fn planner(rng: &mut Rng, around: &Surroundings) -> (Behaviour, Body) {
    let ((policy, body), rounds) = (agent(rng, around), rng.u32(..4));
    let kind = if rng.bool() { Behaviour::Planner } else { Behaviour::LlmAgent };
    let body = Body { needs: None, rounds, failing_round: rng.u32(..=rounds), picks_in_parallel: rng.bool(), ..body };
    (kind(AgentPolicy { transactional: false, ..policy }), body)
}

fn wait(rng: &mut Rng, index: usize) -> Behaviour {
    let timeout = rng.bool().then(|| duration(rng));
    let has_default = timeout.is_some() && rng.u8(..6) > 0;
    match rng.u8(..4) {
        0 => Behaviour::Sleep { duration: Some(duration(rng)) },
        1 => Behaviour::WaitFor { event: format!("e{}", index % 2).into(), timeout, has_default },
        _ => Behaviour::Human { timeout, has_default, by_key: None },
    }
}

fn composite(rng: &mut Rng, around: &Surroundings) -> Behaviour {
    if around.features.has_races && rng.u8(..3) == 0 {
        return Behaviour::First { winner_key: None };
    }
    let must_fork = around.features.is_contended && rng.bool();
    match rng.u8(if must_fork { 5..9 } else { 0..9 }) {
        0 => Behaviour::Sequence,
        1 => Behaviour::Workflow { version: None, compensate_on_failure: false },
        2 => Behaviour::Loop {
            until: rng.u8(..4) > 0,
            max_iterations: rng.u32(1..4),
            stepwise: rng.bool(),
            fail_when_exhausted: rng.u8(..5) == 0,
        },
        3 => Behaviour::When,
        4 => Behaviour::Switch,
        5 | 6 => Behaviour::Parallel,
        _ => Behaviour::ForEach {
            index_key: None,
            items_key: if rng.bool() { "list" } else { "tuple" }.into(),
            item_key: "item".into(),
            collect: (rng.u8(..3) == 0).then(|| shared_key(rng).into()),
            concurrency: rng.usize(1..4),
            collect_failures: rng.bool(),
            max_failures: None,
        },
    }
}

impl Program {
    /// Returns the steps around this one, innermost first.
    pub fn ancestors(&self, step: &Step) -> impl Iterator<Item = &Step> {
        std::iter::successors(step.parent, |inner| self.0[*inner].parent).map(|outer| &self.0[outer])
    }

    /// Whether the step `id` is in the race `race`, and outside its branch that begins with the step `winner`.
    pub fn has_lost(&self, id: &str, race: &str, winner: &str) -> bool {
        let find = |id: &str| self.0.iter().position(|step| Some(&*step.path) == id.split('[').next());
        let branch_of = |step: Option<usize>| {
            std::iter::successors(step, |inner| self.0[*inner].parent).find(|it| self.0[*it].parent == find(race))
        };
        let indices = |id: &str| id.find('[').map_or(String::new(), |at| id[at..].into());
        indices(id).starts_with(&indices(race))
            && branch_of(find(id)).is_some_and(|own| Some(own) != branch_of(find(winner)))
    }

    fn add(&mut self, rng: &mut Rng, mut around: Surroundings, arm: Option<&str>) {
        let index = self.0.len();
        let (behaviour, mut body) = match rng.u8(..10) {
            _ if index == 0 => {
                (Behaviour::Workflow { version: None, compensate_on_failure: rng.bool() }, Body::default())
            }
            4 if around.depth < 3 && index < 12 => planner(rng, &around),
            0..5 if around.depth < 4 && index < 12 => (composite(rng, &around), Body::default()),
            7 if around.features.generations > 0 && around.indices < 2 => {
                (Behaviour::Child(AgentPolicy::default()), Body::default())
            }
            0 | 5 | 6 => {
                (wait(rng, index), Body { has_quorum: around.features.has_approvals && rng.bool(), ..Body::default() })
            }
            _ => {
                let (mut policy, mut body) = agent(rng, &around);
                if policy.transactional && rng.u8(..4) == 0 {
                    let timeout = Some(rng.i64(60..900));
                    policy = AgentPolicy { timeout, retries: u32::MAX, backoff: 20, max_backoff: 400, ..policy };
                    body.failures = 0;
                }
                (Behaviour::Agent(policy), body)
            }
        };
        if around.features.has_documents && body.appends {
            body.edits = Some(if around.in_parallel { format!("document{index}") } else { "document".into() });
        }
        let name = format!("n{index}");
        let path = format!("{}{name}", around.prefix);
        let key = if around.in_parallel || rng.bool() { format!("out{index}") } else { shared_key(rng) };
        let plain = |count| vec![None; count];
        let (output_key, arms) = match &behaviour {
            Behaviour::Agent(_) => ((rng.u8(..5) > 0).then_some(key), plain(0)),
            Behaviour::Human { .. } if around.features.has_approvals && around.depth < 4 => {
                (around.prefix, around.indices) = (format!("{path}/"), 2);
                (around.in_parallel, around.collected, around.in_meanwhile) = (false, true, true);
                (Some(key), plain(1))
            }
            Behaviour::Human { .. } | Behaviour::WaitFor { .. } | Behaviour::Child(_) => (Some(key), plain(0)),
            Behaviour::Sleep { .. } => (None, plain(0)),
            Behaviour::Planner(_) | Behaviour::LlmAgent(_) => {
                if matches!(behaviour, Behaviour::LlmAgent(_)) {
                    around.prefix = format!("{path}/");
                }
                around.in_parallel |= body.picks_in_parallel;
                around.indices = 2;
                ((rng.u8(..5) > 0).then_some(key), plain(rng.usize(1..4)))
            }
            Behaviour::Workflow { .. } => {
                if index > 0 {
                    around.prefix = format!("{path}/");
                }
                (rng.bool().then(|| shared_key(rng)), plain(rng.usize(2..5)))
            }
            Behaviour::Sequence | Behaviour::Loop { .. } => (None, plain(rng.usize(1..4))),
            Behaviour::When => (None, [Some("then"), Some("otherwise")][..rng.usize(1..3)].to_vec()),
            Behaviour::Switch => (None, vec![Some("0"), Some("1"), Some("otherwise")]),
            Behaviour::Parallel => {
                around.in_parallel = true;
                (None, plain(rng.usize(1..4)))
            }
            Behaviour::First { .. } => {
                (around.collected, around.forbids_undo) = (true, around.in_meanwhile);
                (None, plain(rng.usize(2..4)))
            }
            Behaviour::ForEach { collect_failures, .. } => {
                (around.in_parallel, around.collected) = (false, around.collected || *collect_failures);
                ((rng.u8(..5) > 0).then_some(key), plain(1))
            }
        };
        around.indices += u32::from(behaviour.kind().adds_index());
        let workflow = matches!(behaviour, Behaviour::Child(_)).then(|| {
            let features =
                Features { generations: around.features.generations - 1, has_documents: false, ..around.features };
            Workflow::random(rng, &format!("{}.{name}", around.workflow), features)
        });
        let counts =
            if index == 0 { Some("runs") } else { behaviour.policy().filter(|_| workflow.is_none()).map(|_| "calls") };
        let limit = counts.zip(around.features.capacity).filter(|_| rng.bool()).map(|(name, capacity)| Limit {
            identity: name.into(),
            name: name.into(),
            concurrent: Some(capacity),
            per_minute: None,
            per: None,
        });
        let spec = Spec {
            depth: around.depth,
            name: Some(name).filter(|_| !matches!(behaviour, Behaviour::Sequence) || rng.bool()),
            renamed_from: Vec::new(),
            arm: arm.map(Into::into),
            output_key: output_key.map(Into::into),
            limits: limit.into_iter().collect(),
            unlimited_rounds: Default::default(),
            behaviour,
        };
        self.0.push(Step { spec, path, parent: around.parent, children: Vec::new(), body, workflow });
        if let Some(parent) = around.parent {
            self.0[parent].children.push(index);
        }
        for arm in arms {
            self.add(rng, Surroundings { parent: Some(index), depth: around.depth + 1, ..around.clone() }, arm);
        }
    }
}

impl std::fmt::Debug for Workflow {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str(self.plan.workflow())
    }
}

impl Workflow {
    pub fn random(rng: &mut Rng, name: &str, features: Features) -> Arc<Self> {
        let mut program = Program(Vec::new());
        program.add(rng, Surroundings { workflow: name.into(), features, ..Surroundings::default() }, None);
        program.0[0].spec.name = Some(name.into());
        let specs = program.0.iter().map(|step| step.spec.clone()).collect();
        let plan = Arc::new(Plan::new(0, specs).expect("the program is well formed"));
        for (node, step) in program.0.iter().enumerate() {
            step.workflow.iter().for_each(|child| plan.link(node, &child.plan));
        }
        Arc::new(Self { program, plan })
    }
}

impl Body {
    /// How many attempts fail first in this round. An agent has only round 0.
    pub fn failures_in(&self, round: u32) -> u32 {
        if round == self.failing_round { self.failures } else { 0 }
    }
}

impl Step {
    /// Whether the step's timeout can come at any point of its transaction. It is retried until it succeeds.
    pub fn races_its_timeout(&self) -> bool {
        self.spec.behaviour.policy().is_some_and(|policy| policy.transactional && policy.timeout.is_some())
    }

    pub fn id(&self, indices: &[u32]) -> String {
        indices.iter().fold(self.path.clone(), |id, index| format!("{id}[{index}]"))
    }
}
