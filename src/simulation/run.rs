//! One run of a schedule: its workflow, its rows in the database, and what the checks know of it.

use std::{collections::BTreeSet, sync::Arc};

use fastrand::Rng;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{code, database::StoredRun, invariants::InvariantChecker, program::Program, progress::ProgressChecker};
use crate::{
    engine::Plan,
    journal::{Millis, Name},
    runner::NewRun,
    value::{Blob, Value},
};

pub struct Run {
    /// The run's id, which is also its workflow's name.
    pub id: Name,
    pub program: Program,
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
    pub fn random(rng: &mut Rng, id: &str, is_contended: bool, has_documents: bool) -> Self {
        let program = Program::random(rng, id, is_contended, has_documents);
        let mut items = || (0..rng.i64(0..4)).map(Value::Int).collect();
        let (list, tuple) = (Value::List(items()), Value::Tuple(items()));
        let mut inputs = vec![("list".into(), list.encode()), ("tuple".into(), tuple.encode())];
        let documents: BTreeSet<_> = program.0.iter().filter_map(|step| step.body.edits.as_deref()).collect();
        inputs.extend(documents.into_iter().map(|key| (key.into(), code::document())));
        Self {
            id: id.into(),
            plan: Arc::new(program.plan()),
            program,
            inputs,
            stored: Mutex::default(),
            checker: Mutex::default(),
            progress: Mutex::default(),
            transaction_began: Notify::new(),
            calls: Mutex::default(),
        }
    }

    pub fn new_run(&self) -> NewRun {
        NewRun { inputs: Some(self.inputs.clone()), labels: Vec::new() }
    }

    pub fn needs_owner(&self, now: Millis) -> bool {
        let stored = self.stored.lock();
        stored.summary.as_ref().is_none_or(|summary| match summary.owner {
            Some(_) => stored.lease_ends <= now,
            None => summary.wake_at.is_some_and(|at| at <= now),
        })
    }

    pub fn has_ended(&self) -> bool {
        self.stored.lock().summary.as_ref().is_some_and(|summary| summary.status.has_ended())
    }
}
