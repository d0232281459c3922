//! The keys and values that the steps of one branch see.

use std::sync::Arc;

use minicbor::{Decode, Encode};

use super::{Name, Stored, map::Map, value_table::ValueTable};

/// Keys and their values: a branch's own changes over what it started with.
#[derive(Clone, Debug, Default, Encode, Decode)]
#[cbor(context_bound = "AsMut<ValueTable>")]
#[rustfmt::skip]
pub struct Scope {
    /// The scope that the branch started with. A snapshot leaves it out, since all lanes of a fork have the same one.
    #[cbor(skip)] pub(super) base: Option<Arc<Scope>>,
    /// Each key's place in the order of first writing, and its value. `None` hides a key of the base.
    #[n(0)] own: Map<Name, (u64, Option<Stored>)>,
    #[n(1)] keys_ever: u64,
}

impl Scope {
    pub fn over(base: Arc<Scope>) -> Self {
        Self { base: Some(base), ..Self::default() }
    }

    pub fn get(&self, key: &str) -> Option<&Stored> {
        match self.own.get(key) {
            Some((_, value)) => value.as_ref(),
            None => self.base.as_ref()?.get(key),
        }
    }

    pub fn put(&mut self, key: Name, value: Option<Stored>) {
        if value.is_none() && self.base.is_none() {
            self.own.remove_mut(&key);
            return;
        }
        let place = self.own.get(&key).map_or(self.keys_ever, |(place, _)| *place);
        self.keys_ever = self.keys_ever.max(place + 1);
        self.own.insert_mut(key, (place, value));
    }

    /// Every key, in the order of first writing.
    pub fn keys(&self) -> Vec<Name> {
        let mut keys = self.base.as_ref().map(|base| base.keys()).unwrap_or_default();
        keys.retain(|key| !matches!(self.own.get(key), Some((_, None))));
        let inherited = |key: &Name| self.base.as_ref().is_some_and(|base| base.get(key).is_some());
        keys.extend(
            self.changes().filter(|(key, value)| value.is_some() && !inherited(key)).map(|(key, _)| key.clone()),
        );
        keys
    }

    /// The branch's own changes, in the order of first writing.
    pub fn changes(&self) -> impl Iterator<Item = (&Name, Option<&Stored>)> {
        let mut changes: Vec<_> = self.own.iter().collect();
        changes.sort_by_key(|(_, (place, _))| place);
        changes.into_iter().map(|(key, (_, value))| (key, value.as_ref()))
    }

    pub fn has_changed(&self, key: &str) -> bool {
        self.own.contains_key(key)
    }

    /// Whether the two share their base and their values. It does not compare the values' bytes.
    pub(super) fn is_same_as(&self, other: &Scope) -> bool {
        fn changes(scope: &Scope) -> impl Iterator<Item = (&Name, Option<(usize, usize)>)> {
            scope.changes().map(|(key, value)| (key, value.map(Stored::identity)))
        }
        std::ptr::eq(self, other)
            || (self.base.as_ref().map(Arc::as_ptr) == other.base.as_ref().map(Arc::as_ptr)
                && changes(self).eq(changes(other)))
    }

    /// Returns the same keys and values in a scope without a base.
    pub(super) fn flattened(&self) -> Self {
        let mut flat = Self::default();
        self.keys().into_iter().for_each(|key| flat.put(key.clone(), self.get(&key).cloned()));
        flat
    }
}
