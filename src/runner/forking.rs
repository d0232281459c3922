//! A new run that inherits another's records up to one of its steps. It needs none of the workflow's code.

use std::collections::{HashMap, HashSet};

use bytes::Bytes;

use super::{
    SHORT_RETRY_DEADLINE, StoreClient,
    items::{Batch, ItemStatus},
    retry,
    starting::differing_key,
};
use crate::{
    error::{Error, Result},
    journal::*,
    value::Blob,
};

#[derive(serde::Deserialize)]
pub struct ForkRequest {
    pub run_id: Name,
    /// The step's name or path, with as many of its indices as matter.
    pub from_step: Name,
    pub keeps_answers: bool,
    /// Whether the step is a `for_each` whose finished items are inherited too.
    pub only_failed: bool,
}

fn step_of(record: &Record) -> Option<&Name> {
    use Record::*;
    match record {
        Done { step, .. } | Skipped { step, .. } | Noted { step, .. } | Decided { step, .. } | Forked { step, .. } => {
            Some(step)
        }
        Asked { step, .. } | Waiting { step, .. } | Planned { step, .. } | Spawned { step, .. } => Some(step),
        Abandoned { step, .. } | Joined { step, .. } | Returned { step, .. } | Won { step, .. } => Some(step),
        MeanwhileEnded { step, .. } => Some(step),
        AttemptFailed { failure, .. } => Some(&failure.step),
        _ => None,
    }
}

/// Returns the record as a fork inherits it. Finished work is inherited, but not owners, failures, token usage,
/// children or the duty to undo.
fn inherited(record: &Record) -> Option<Record> {
    use Record::*;
    match record.clone() {
        Done { step, lane, writes, result, is_declined, took, .. } => {
            Some(Done { step, lane, writes, result, undoable: false, is_declined, took })
        }
        Started(_) | Claimed { .. } | Heartbeat | Released { .. } | Completed { .. } | Failed { .. } | Cancelled => {
            None
        }
        AttemptFailed { .. } | Noted { is_failure: Some(true), .. } | Undone { .. } | Used { .. } => None,
        Spawned { .. } | ChildStarted { .. } | ChildEnded { .. } | ChildDropped { .. } | Reported { .. } => None,
        Limited { .. } | CancelledBy { .. } | Published { .. } | RateCounted => None,
        other => Some(other),
    }
}

/// Returns the lane in which the step at this position in the outline runs with these indices.
fn lane_of(outline: &[OutlineNode], mut at: usize, indices: &[u32]) -> Option<Lane> {
    let parent = |at: usize| parent_node(outline, at);
    while !matches!(outline[parent(at)?].kind, Kind::Parallel | Kind::First | Kind::ForEach) {
        at = parent(at)?;
    }
    let fork = parent(at)?;
    let adds_index = |at: &usize| outline[*at].kind.adds_index();
    let outer = std::iter::successors(parent(fork), |at| parent(*at)).filter(adds_index).count();
    let holds_steps = |node: &&OutlineNode| {
        matches!(
            node.kind,
            Kind::Sequence | Kind::Loop | Kind::When | Kind::Switch | Kind::Parallel | Kind::First | Kind::ForEach
        )
    };
    let name = match outline[fork].kind {
        Kind::ForEach => indices.get(outer)?.to_string().into(),
        _ => outline[at..].iter().find(|node| !holds_steps(node))?.identity().clone(),
    };
    Some(Lane { fork: outline[fork].identity().indexed(indices.get(..outer)?), name })
}

/// Returns the lane that is named after this step, as those of a parallel round are. The outline does not show these.
fn own_lane(records: &[Record], step: &Name) -> Option<Lane> {
    records.iter().find_map(|record| match record {
        Record::Forked { step: fork, lanes: Lanes::Named(lanes), .. } if lanes.contains(step) => {
            Some(Lane { fork: fork.clone(), name: step.clone() })
        }
        _ => None,
    })
}

/// Returns how many records come before the step's first one, and the lane that the step is in.
fn find_cut(state: &State, records: &[Record], from_step: &Name) -> Option<(usize, Option<Lane>)> {
    let ((name, wanted), outline) = (from_step.split_indices(), &state.outline);
    let at = find_node(outline, name)?;
    let inside = nodes_inside(outline, at).map(|(_, node)| node);
    let identities: HashSet<&str> = inside.chain([&outline[at]]).map(|node| &**node.identity()).collect();
    records.iter().enumerate().find_map(|(cut, record)| {
        let step = step_of(record)?;
        let (identity, indices) = step.split_indices();
        let is_pick = || !indices.is_empty() && **outline[at].identity() == *identity;
        let lane = || own_lane(&records[..cut], step).filter(|_| is_pick()).or_else(|| lane_of(outline, at, &indices));
        (identities.contains(identity) && indices.starts_with(&wanted)).then(|| (cut, lane()))
    })
}

/// Returns the opening of a `for_each`, and the records of its finished items.
///
/// The events that were sent meanwhile are kept and stay used, since a queue cannot tell whose they were.
fn finished_items(batch: &Batch, records: &[Record], updates: &[(Name, Blob)]) -> Result<Vec<Record>> {
    if let Record::Forked { lanes: Lanes::Items { items, items_key, .. }, .. } = &records[batch.span.start] {
        let is_source = |key: &Name| items_key.as_ref() == Some(key) || *items == ValueSource::Key(key.clone());
        if let Some((key, _)) = updates.iter().find(|(key, _)| is_source(key)) {
            return Err(Error::InvalidArgument(format!(
                "only_failed=True keeps the items as they were, so updates cannot change {key:?}; leave one of the two \
                 out"
            )));
        }
    }
    let (items, mut questions) = (batch.items(records)?.1, HashSet::new());
    let has_finished =
        |step: &Name| batch.item_of(step).is_some_and(|index| items[index].status == ItemStatus::Completed);
    let is_kept = |record: &&Record| match record {
        Record::Asked { step, question, .. } if has_finished(step) => {
            questions.insert(question.id.clone());
            true
        }
        Record::Answered { question, .. }
        | Record::Voted { question, .. }
        | Record::Rejected { question, .. }
        | Record::Expired { question } => questions.contains(question),
        Record::Forked { step, .. } if *step == batch.step => true,
        Record::Sent { .. } | Record::Received { .. } => true,
        other => step_of(other).is_some_and(has_finished),
    };
    Ok(records[batch.span.clone()].iter().filter(is_kept).filter_map(inherited).collect())
}

/// Returns the answers given after the cut: first those to questions that the fork inherits, then those to questions
/// that it may come to ask.
fn answers_after(records: &[Record], cut: usize) -> (Vec<Record>, Vec<Carried>) {
    let (mut questions, mut to_inherited, mut carried) = (HashMap::new(), Vec::new(), indexmap::IndexMap::new());
    for (at, record) in records.iter().enumerate() {
        match record {
            Record::Asked { question, .. } => drop(questions.insert(&question.id, (at, question))),
            Record::Answered { question: id, value, by, with, .. } if at >= cut => match questions.get(id) {
                Some((asked_at, _)) if *asked_at < cut => to_inherited.push(record.clone()),
                Some((_, question)) => {
                    let question = Question::clone(question);
                    carried.insert(id, Carried { question, value: value.clone(), by: by.clone(), with: with.clone() });
                }
                None => {}
            },
            _ => {}
        }
    }
    (to_inherited, carried.into_values().collect())
}

/// Whether two first entries make the same fork: of one run, from one step, with the same updates and answers.
fn is_same_fork(old: &[Record], new: &[Record]) -> bool {
    let (
        [_, old_records @ .., Record::Branched { origin: old_origin, writes: old_writes, answers: old_answers, .. }],
        [_, new_records @ .., Record::Branched { origin: new_origin, writes: new_writes, answers: new_answers, .. }],
    ) = (old, new)
    else {
        return false;
    };
    let updates = |writes: &[Write]| -> Vec<_> {
        let set = |Write { key, change }: &Write| match change {
            Change::Set(value) => Some((key.clone(), value.clone())),
            _ => None,
        };
        writes.iter().filter_map(set).collect()
    };
    (old_origin, old_records, old_answers) == (new_origin, new_records, new_answers)
        && differing_key(&updates(old_writes), &updates(new_writes)).is_none()
}

impl StoreClient {
    async fn all_entries(&self, run_id: &Name) -> Result<(State, Vec<Bytes>)> {
        let entries = retry(SHORT_RETRY_DEADLINE, || self.store.load(run_id, 0)).await?;
        let journal = self.fold(run_id, &entries)?.ok_or_else(|| Error::NoSuchRun(run_id.to_string()))?;
        Ok((journal.state, entries))
    }

    /// Returns a run's whole state, and all its records.
    pub(super) async fn all_records(&self, run_id: &Name) -> Result<(State, Vec<Record>)> {
        let (state, entries) = self.all_entries(run_id).await?;
        let mut records = Vec::new();
        for (seq, bytes) in (0..).zip(&entries) {
            records.extend(
                self.decode(run_id, seq, bytes, Some(state.nonce))?.into_iter().flat_map(|entry| entry.records),
            );
        }
        Ok((state, records))
    }

    /// Creates a fork as a queued run. Making the same fork under the same id again changes nothing.
    pub async fn fork(&self, origin: &Name, fork: ForkRequest, updates: Vec<(Name, Blob)>) -> Result<State> {
        check_text("a run's id", origin).and(check_text("a run's id", &fork.run_id))?;
        let (source, records) = self.all_records(origin).await?;
        let Some((cut, lane)) = find_cut(&source, &records, &fork.from_step) else {
            let steps: indexmap::IndexSet<_> = records.iter().filter_map(step_of).collect();
            return Err(Error::InvalidArgument(format!(
                "run {origin:?} has no record of {:?}; fork from a step that it has reached, such as {:?}",
                fork.from_step,
                steps.iter().take(20).collect::<Vec<_>>()
            )));
        };

        let named = find_node(&source.outline, fork.from_step.split_indices().0);
        if let Some(asking) = named.and_then(|at| asking_node_around(&source.outline, at)) {
            return Err(Error::InvalidArgument(format!(
                "{:?} runs only while {1:?} asks; fork from {1:?}",
                fork.from_step, source.outline[asking].name
            )));
        }
        let batch = if fork.only_failed { Batch::find(&source, &records, &fork.from_step)? } else { None };
        let kept = batch.as_ref().map_or(Ok(Vec::new()), |batch| finished_items(batch, &records, &updates))?;
        let mut start =
            Start { run_id: fork.run_id.clone(), not_before: None, parent: None, ..Start::clone(&source.start) };
        let siblings = source.start.parent.as_ref().and_then(|parent| parent.quota.as_ref());
        start.gate.iter_mut().for_each(|gate| gate.retain(|quota| Some(quota) != siblings));
        // A fork must not add to the memory of its origin's conversation.
        start.labels.retain(|(name, _)| name != CONVERSATION_LABEL);
        let writes = updates.into_iter().map(|(key, value)| Write { key, change: Change::Set(value) }).collect();
        let (answered, answers) = if fork.keeps_answers { answers_after(&records, cut) } else { Default::default() };
        let branched =
            Record::Branched { origin: origin.clone(), lane, writes, answers, rebased: batch.map(|batch| batch.step) };
        let new: Vec<_> = [Record::Started(Box::new(start))]
            .into_iter()
            .chain(records[..cut].iter().filter_map(inherited))
            .chain(kept)
            .chain(answered)
            .chain([branched])
            .collect();
        State::begin(&Entry { nonce: source.nonce, at: 0, writer: 0, records: new.clone() }).map_err(|cause| {
            Error::InvalidArgument(format!(
                "run {origin:?} cannot be forked at {:?}: {cause}; choose an earlier step",
                fork.from_step
            ))
        })?;
        let (journal, append) = self.new_journal(self.world.token(), new.clone());
        let state = if self.append(&append, SHORT_RETRY_DEADLINE).await? {
            journal.state
        } else {
            self.same_fork(&fork.run_id, &new).await?
        };
        self.announce(&state);
        Ok(state)
    }

    /// Returns the existing run with this id, if it began with the same fork as `records`.
    async fn same_fork(&self, run_id: &Name, records: &[Record]) -> Result<State> {
        let (state, entries) = self.all_entries(run_id).await?;
        if self.decode(run_id, 0, &entries[0], None)?.is_some_and(|first| is_same_fork(&first.records, records)) {
            return Ok(state);
        }
        Err(Error::RunConflict(format!(
            "there is already a run {run_id:?}, which is not a fork from this step with these updates and answers; \
             give the fork another id"
        )))
    }
}
