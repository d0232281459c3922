//! The finished steps that can be undone.

use std::sync::Arc;

use minicbor::{Decode, Encode};

use super::{Name, Scope, Stored, map::Map};

#[derive(Clone, Debug)]
pub struct Undo {
    pub step: Name,
    pub result: Option<Stored>,
    /// The scope just after the step.
    pub scope: Arc<Scope>,
}

#[derive(Clone, Debug, Default, Encode, Decode)]
#[rustfmt::skip]
pub struct UndoStack {
    #[cbor(skip)] held: Map<u64, Undo>,
    /// How many older steps have been trimmed away. Undoing them takes the whole journal.
    #[n(0)] trimmed: u64,
    #[cbor(skip)] pushed: u64,
    /// The steps that were pushed before this count have only their names left.
    #[cbor(skip)] emptied: u64,
}

impl UndoStack {
    pub fn is_empty(&self) -> bool {
        self.held.is_empty() && self.trimmed == 0
    }

    pub fn last(&self) -> Option<&Undo> {
        self.held.last().map(|(_, undo)| undo)
    }

    /// The steps that have not been trimmed away, oldest first.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &Undo> {
        self.held.values()
    }

    pub(super) fn push(&mut self, undo: Undo) {
        self.held.insert_mut(self.pushed, undo);
        self.pushed += 1;
    }

    pub(super) fn remove(&mut self, step: &Name) {
        match self.held.iter().rfind(|(_, undo)| undo.step == *step).map(|(number, _)| *number) {
            Some(number) => drop(self.held.remove_mut(&number)),
            None => self.trimmed = self.trimmed.saturating_sub(1),
        }
    }

    pub(super) fn retain(&mut self, keeps: impl Fn(&Name) -> bool) {
        self.held = self.held.filter_map(|_, undo| keeps(&undo.step).then(|| undo.clone()));
    }

    /// Keeps only the steps' names, for a reader who will not undo them.
    pub fn drop_values(&mut self) {
        for number in std::mem::replace(&mut self.emptied, self.pushed)..self.pushed {
            if let Some(undo) = self.held.get_mut(&number) {
                (undo.result, undo.scope) = (None, Arc::default());
            }
        }
    }

    pub(super) fn trim(&mut self) {
        self.trimmed += std::mem::take(&mut self.held).size() as u64;
    }
}
