use std::sync::Arc;

use indexmap::IndexMap;

use super::{Name, Stored};

/// Keys and their values: a branch's own changes over what it started with.
#[derive(Clone, Debug, Default)]
pub struct Scope {
    base: Option<Arc<Scope>>,
    /// `None` hides a key of the base.
    own: IndexMap<Name, Option<Stored>>,
}

impl Scope {
    pub fn over(base: Arc<Scope>) -> Self {
        Self { base: Some(base), own: IndexMap::new() }
    }

    pub fn get(&self, key: &str) -> Option<&Stored> {
        match self.own.get(key) {
            Some(value) => value.as_ref(),
            None => self.base.as_ref()?.get(key),
        }
    }

    pub fn put(&mut self, key: Name, value: Option<Stored>) {
        if value.is_none() && self.base.is_none() {
            self.own.shift_remove(&key);
        } else {
            self.own.insert(key, value);
        }
    }

    /// Every key, in the order of first writing.
    pub fn keys(&self) -> Vec<Name> {
        let mut keys = self.base.as_ref().map(|base| base.keys()).unwrap_or_default();
        keys.retain(|key| !matches!(self.own.get(key), Some(None)));
        let inherited = |key: &Name| self.base.as_ref().is_some_and(|base| base.get(key).is_some());
        keys.extend(
            self.changes().filter(|(key, value)| value.is_some() && !inherited(key)).map(|(key, _)| key.clone()),
        );
        keys
    }

    pub fn changes(&self) -> impl Iterator<Item = (&Name, Option<&Stored>)> {
        self.own.iter().map(|(key, value)| (key, value.as_ref()))
    }

    pub fn has_changed(&self, key: &str) -> bool {
        self.own.contains_key(key)
    }
}
