//! What a new run begins with, and whether an existing run is the one that is asked for.

use std::collections::BTreeMap;

use super::{Journal, StoreClient};
use crate::{
    engine::Plan,
    error::{Error, Result},
    journal::{Entry, HIGHEST_PRIORITY, Millis, Name, Parent, Record, Start, State, check_labels, check_text},
    store::Append,
    value::Blob,
};

const MAX_LABELS: usize = 32;

#[derive(Clone, Default)]
pub struct NewRun {
    /// The run's inputs. `None` matches whatever inputs an existing run has.
    pub inputs: Option<Vec<(Name, Blob)>>,
    /// An existing run must have these labels, and may have more.
    pub labels: Vec<(String, String)>,
    pub priority: i32,
    pub not_before: Option<Millis>,
    /// An existing run must be the child of this step.
    pub parent: Option<Parent>,
}

impl NewRun {
    pub fn check(&self, plan: &Plan) -> Result<()> {
        if self.labels.len() > MAX_LABELS {
            return Err(Error::InvalidArgument(format!(
                "a run can have {MAX_LABELS} labels; put other data in its inputs"
            )));
        }
        check_labels(&self.labels)?;
        if self.parent.is_none() {
            plan.check_limit_labels(&self.labels)?;
        }
        if self.priority.unsigned_abs() > HIGHEST_PRIORITY.unsigned_abs() {
            let priority = self.priority;
            return Err(Error::InvalidArgument(format!("priority must be within ±{HIGHEST_PRIORITY}, not {priority}")));
        }
        Ok(())
    }

    /// Whether the state shows enough of its inputs. Two encodings of one value have different placeholders.
    pub(super) fn can_be_compared_with(&self, state: &State) -> bool {
        let differing = self.inputs.as_ref().and_then(|new| differing_key(&state.start.inputs, new));
        !state.start.inputs.iter().any(|(key, old)| Some(key) == differing && old.placeholder().is_some())
    }
}

impl StoreClient {
    /// Returns the journal that a new run would have, and the append of its first entry.
    pub(super) fn first_entry(
        &self,
        plan: &Plan,
        run_id: &Name,
        new: &NewRun,
        claimant: Option<u64>,
    ) -> Result<(Journal, Append)> {
        check_text("a run's id", run_id)?;
        new.check(plan)?;
        let mut gate = plan.run_gate(&new.labels);
        gate.extend(new.parent.as_ref().and_then(|parent| parent.quota.clone()));
        let start = Start {
            run_id: run_id.clone(),
            workflow: plan.workflow().into(),
            version: plan.version().cloned(),
            labels: new.labels.clone(),
            inputs: new.inputs.clone().unwrap_or_default(),
            outline: plan.outline(),
            priority: Some(new.priority).filter(|priority| *priority != 0),
            not_before: new.not_before.filter(|time| *time > self.world.now()),
            gate: Some(gate).filter(|gate| !gate.is_empty()),
            parent: new.parent.clone(),
        };
        let records =
            [Record::Started(Box::new(start))].into_iter().chain(claimant.map(|_| self.claim_record(false))).collect();
        Ok(self.new_journal(claimant.unwrap_or_else(|| self.world.token()), records))
    }

    /// Makes a journal and its first append from `records`, which must begin with `Started`.
    pub(super) fn new_journal(&self, writer: u64, records: Vec<Record>) -> (Journal, Append) {
        let Some(Record::Started(start)) = records.first() else { unreachable!("the entry begins with a start") };
        let entry = Entry { nonce: self.world.nonce(&start.run_id), at: self.world.now(), writer, records };
        let mut journal = Journal::begin(&entry).expect("the entry begins with a start");
        let append = self.add(&mut journal, &entry, None);
        (journal, append)
    }
}

pub(super) fn check_same_run(plan: &Plan, state: &State, new: Option<&NewRun>) -> Result<()> {
    let Start { run_id, workflow, inputs, labels, .. } = &*state.start;
    if !plan.workflow_names().any(|name| *name == **workflow) {
        return Err(Error::RunConflict(format!(
            "run {run_id:?} belongs to the workflow {workflow:?}, not {:?}; use another run_id",
            plan.workflow()
        )));
    }
    let Some(new) = new else { return Ok(()) };
    if let Some(parent) = new.parent.as_ref().filter(|parent| !state.is_child_of(parent.nonce, &parent.step)) {
        return Err(Error::RunConflict(format!(
            "there is already a run {run_id:?}, which is not the child of {:?} in run {:?}; leave run_id= out, or \
             make it differ for each child, also between a run and its forks",
            parent.step, parent.run_id
        )));
    }
    let (what, name) = match new.inputs.as_ref().and_then(|new| differing_key(inputs, new)) {
        Some(key) => ("inputs", &**key),
        None => match new.labels.iter().find(|label| !labels.contains(label)) {
            Some((name, _)) => ("labels", name.as_str()),
            None => return Ok(()),
        },
    };
    Err(Error::RunConflict(format!(
        "run {run_id:?} was started with other {what} ({name:?} differs); use another run_id, or resume({run_id:?}) to \
         go on with it"
    )))
}

/// Returns a key that only one side has, or whose values differ.
pub(super) fn differing_key<'a>(old: &'a [(Name, Blob)], new: &'a [(Name, Blob)]) -> Option<&'a Name> {
    let by_key =
        |values: &'a [(Name, Blob)]| values.iter().map(|(key, value)| (key, value)).collect::<BTreeMap<_, _>>();
    let (old, new) = (by_key(old), by_key(new));
    let is_same = |key: &&Name| match (old.get(key), new.get(key)) {
        (Some(old), Some(new)) => {
            old == new
                || old.placeholder().is_some_and(|old| old.stands_for(new))
                || old.canonical().is_ok_and(|old| new.canonical().is_ok_and(|new| old == new))
        }
        _ => false,
    };
    old.keys().chain(new.keys()).copied().find(|key| !is_same(key))
}
