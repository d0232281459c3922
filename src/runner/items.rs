//! How far each item of a `for_each` has come. It needs none of the workflow's code.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use super::StoreClient;
use crate::{
    error::{Error, Result},
    journal::*,
    value::Blob,
};

#[derive(Clone, Copy, PartialEq)]
pub enum ItemStatus {
    /// The item has not begun, or its code is running.
    Pending,
    Waiting,
    Completed,
    Failed,
}

pub struct Item {
    pub value: Blob,
    pub status: ItemStatus,
    pub result: Option<Blob>,
    pub error: Option<ErrorInfo>,
    pub tokens: Tokens,
}

/// One occurrence of a `for_each` in a run's records.
pub(super) struct Batch<'a> {
    outline: &'a Arc<Vec<OutlineNode>>,
    node: usize,
    pub step: Name,
    indices: Vec<u32>,
    inside: HashSet<&'a str>,
    /// The positions of its `Forked` record and of its `Joined` record, or of the end.
    pub span: std::ops::Range<usize>,
}

impl<'a> Batch<'a> {
    /// Returns `None` if the run has not reached the step.
    pub fn find(state: &'a State, records: &[Record], step: &Name) -> Result<Option<Self>> {
        let (outline, (name, wanted), run_id) = (&state.outline, step.split_indices(), &state.start.run_id);
        let Some(node) = find_node(outline, name).filter(|at| outline[*at].kind == Kind::ForEach) else {
            let names: Vec<_> =
                outline.iter().filter(|node| node.kind == Kind::ForEach).map(|node| &node.name).collect();
            return Err(Error::InvalidArgument(format!(
                "run {run_id:?} has no for_each named {step:?}, only {names:?}"
            )));
        };
        let occurrence = |(at, record): (usize, &Record)| match record {
            Record::Forked { step, .. } => {
                let (identity, indices) = step.split_indices();
                (**outline[node].identity() == *identity && indices.starts_with(&wanted))
                    .then(|| (at, step.clone(), indices))
            }
            _ => None,
        };
        let mut found: Vec<_> = records.iter().enumerate().filter_map(occurrence).collect();
        if let [(.., first), _, ..] = &found[..] {
            return Err(Error::InvalidArgument(format!(
                "run {run_id:?} has come to {step:?} {} times; say which, as in {:?}",
                found.len(),
                outline[node].name.indexed(first)
            )));
        }
        Ok(found.pop().map(|(forked, step, indices)| {
            let joined =
                records.iter().position(|it| matches!(it, Record::Joined { step: joined, .. } if *joined == step));
            let inside = nodes_inside(outline, node).map(|(_, node)| &**node.identity()).collect();
            Self { outline, node, step, indices, inside, span: forked..joined.unwrap_or(records.len()) }
        }))
    }

    /// Returns the item that a step belongs to.
    pub fn item_of(&self, step: &Name) -> Option<usize> {
        let (identity, indices) = step.split_indices();
        let index = indices.strip_prefix(&self.indices[..])?.first()?;
        self.inside.contains(identity).then_some(*index as usize)
    }

    /// Returns the value that the items come from, and the items as they stood before the step ended.
    pub fn items(&self, records: &[Record]) -> Result<(Option<Blob>, Vec<Item>)> {
        let before = Entry { nonce: Nonce([0; 16]), at: 0, writer: 0, records: records[..self.span.end].to_vec() };
        let mut state = State::begin(&before).map_err(|cause| Error::Internal(cause.to_string()))?;
        // The step's position is in the run's latest outline, which may be newer than these records.
        state.outline = self.outline.clone();
        let Record::Forked { lane, lanes: Lanes::Items { items_key, collect, .. }, .. } = &records[self.span.start]
        else {
            return Ok((None, Vec::new()));
        };
        let collect = match records.get(self.span.end) {
            Some(Record::Joined { join: Join::Collect { collect, .. }, .. }) => collect,
            _ => collect,
        };
        let halted = state.halted_items(self.node);
        let item = |(index, (value, error, result)): (u32, (Blob, Option<ErrorInfo>, Option<Blob>))| {
            let indices = [&self.indices[..], &[index]].concat();
            let (status, error) = match (error, halted.get(&indices)) {
                (Some(error), _) => (ItemStatus::Failed, Some(error)),
                _ if state.has_finished(self.node + 1, &indices) => (ItemStatus::Completed, None),
                (_, Some(Halt::Failed(error))) => (ItemStatus::Failed, Some(ErrorInfo::clone(error))),
                (_, Some(Halt::Waiting)) => (ItemStatus::Waiting, None),
                (_, None) => (ItemStatus::Pending, None),
            };
            Item {
                value,
                status,
                result: result.filter(|_| status == ItemStatus::Completed),
                error,
                tokens: Tokens::default(),
            }
        };
        let mut items: Vec<_> = (0..).zip(state.branches.items(&self.step, collect.as_ref())).map(item).collect();
        self.count_tokens(records, &mut items);
        let source = items_key.as_ref().and_then(|key| state.branches.scope(lane.as_ref()).get(key).map(Stored::blob));
        Ok((source, items))
    }

    fn count_tokens(&self, records: &[Record], items: &mut [Item]) {
        let mut add = |step: &Name, tokens| {
            self.item_of(step).and_then(|index| items.get_mut(index)).map(|it| it.tokens.add(tokens))
        };
        // Each report holds all the tokens of its child.
        let mut reports = BTreeMap::new();
        for record in &records[self.span.clone()] {
            match record {
                Record::Used { step, tokens, .. } => drop(add(step, *tokens)),
                Record::ChildEnded { step, report } if !report.tokens.is_empty() => drop(reports.insert(step, report)),
                _ => {}
            }
        }
        for (step, report) in reports {
            report.tokens.iter().for_each(|(_, tokens)| _ = add(step, *tokens));
        }
    }
}

impl StoreClient {
    /// Returns the items of a `for_each` as they stood in this state, and the value that they come from.
    pub async fn items(&self, seen: &State, step: &Name) -> Result<(Option<Blob>, Vec<Item>)> {
        let (state, mut records) = self.all_records(&seen.start.run_id).await?;
        if state.nonce != seen.nonce {
            return Err(Error::NoSuchRun(seen.start.run_id.to_string()));
        }
        // A state counts neither heartbeats nor its start.
        records.retain(|record| *record != Record::Heartbeat);
        records.truncate(seen.records as usize + 1);
        Batch::find(&state, &records, step)?.map_or(Ok((None, Vec::new())), |batch| batch.items(&records))
    }
}
