//! One run of a schedule: its workflow, its rows in the database, and what the checks know of it.

use std::{collections::BTreeSet, sync::Arc};

use fastrand::Rng;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{
    code,
    database::StoredRun,
    invariants::InvariantChecker,
    program::{Features, Program, Workflow},
    progress::ProgressChecker,
};
use crate::{
    engine::Plan,
    journal::{Millis, Name, Summary},
    runner::NewRun,
    value::{Blob, Value},
};

pub struct Run {
    pub id: Name,
    /// The run that may start this one as a child, and its step.
    pub parent: Option<(Name, String)>,
    workflow: Arc<Workflow>,
    pub plan: Arc<Plan>,
    pub inputs: Vec<(Name, Blob)>,
    pub stored: Mutex<StoredRun>,
    pub checker: Mutex<InvariantChecker>,
    pub progress: Mutex<ProgressChecker>,
    /// Notified when a call opens a transaction, so that people can race it.
    pub transaction_began: Notify,
    /// Each step that was called, with the digest of what it saw.
    pub calls: Mutex<BTreeSet<(String, i64)>>,
}

impl Run {
    pub fn random(rng: &mut Rng, id: &str, features: Features) -> Self {
        let workflow = Workflow::random(rng, id, features);
        let mut items = || (0..rng.i64(0..4)).map(Value::Int).collect();
        let (list, tuple) = (Value::List(items()), Value::Tuple(items()));
        let mut inputs = vec![("list".into(), list.encode()), ("tuple".into(), tuple.encode())];
        let documents: BTreeSet<_> = workflow.program.0.iter().filter_map(|step| step.body.edits.as_deref()).collect();
        inputs.extend(documents.into_iter().map(|key| (key.into(), code::document())));
        Self::new(id.into(), None, workflow, inputs)
    }

    pub fn program(&self) -> &Program {
        &self.workflow.program
    }

    pub fn child_id(&self, step: &str) -> Name {
        format!("{}>{step}", self.id).into()
    }

    /// Returns a run for each child that this one may come to start.
    pub fn possible_children(&self) -> Vec<Self> {
        let mut children = Vec::new();
        for (step, workflow) in self.program().0.iter().filter_map(|step| Some((step, step.workflow.as_ref()?))) {
            let has_index = self.program().ancestors(step).any(|outer| outer.spec.behaviour.kind().adds_index());
            for id in if has_index { (0..3).map(|index| step.id(&[index])).collect() } else { vec![step.id(&[])] } {
                let parent = Some((self.id.clone(), id.clone()));
                children.push(Self::new(self.child_id(&id), parent, workflow.clone(), self.inputs[..2].to_vec()));
            }
        }
        children
    }

    /// Whether the run has been started, or is one that will be.
    pub fn is_expected(&self) -> bool {
        self.parent.is_none() || self.stored.lock().summary.is_some()
    }

    fn new(id: Name, parent: Option<(Name, String)>, workflow: Arc<Workflow>, inputs: Vec<(Name, Blob)>) -> Self {
        Self {
            id,
            parent,
            plan: workflow.plan.clone(),
            workflow,
            inputs,
            stored: Mutex::default(),
            checker: Mutex::default(),
            progress: Mutex::default(),
            transaction_began: Notify::new(),
            calls: Mutex::default(),
        }
    }

    pub fn new_run(&self) -> NewRun {
        NewRun { inputs: Some(self.inputs.clone()), ..NewRun::default() }
    }

    pub fn needs_owner(&self, now: Millis) -> bool {
        let stored = self.stored.lock();
        stored.summary.as_ref().is_none_or(|summary| match summary.owner {
            Some(_) => stored.lease_ends <= now,
            None => summary.wake_at.is_some_and(|at| at <= now),
        })
    }

    pub fn has_ended(&self) -> bool {
        let is_settled = |summary: &Summary| summary.status.has_ended() && summary.wake_at.is_none();
        !self.is_expected() || self.stored.lock().summary.as_ref().is_some_and(is_settled)
    }
}
