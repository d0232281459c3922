//! The calls in flight, and the concurrency limits of `for_each`.

use std::{collections::HashMap, sync::Arc};

use crate::journal::Name;

/// An item of a `for_each`. It counts against the limit only while it has a call in flight, not while it waits.
#[derive(Clone, Debug)]
pub struct Slot {
    pub fork: Name,
    pub index: u32,
    pub limit: usize,
}

#[derive(Debug, Default)]
pub struct InFlightCalls {
    calls: HashMap<Name, Arc<[Slot]>>,
    /// For each fork, its busy items and their number of calls.
    busy: HashMap<Name, HashMap<u32, u32>>,
    /// For each race, the step whose call is turning an answer or a default into its result.
    ending_waits: HashMap<Name, Name>,
}

impl InFlightCalls {
    pub fn is_empty(&self) -> bool {
        self.calls.is_empty()
    }

    pub fn contains(&self, step: &str) -> bool {
        self.calls.contains_key(step)
    }

    pub fn steps(&self) -> impl Iterator<Item = &Name> {
        self.calls.keys()
    }

    pub fn busy_items(&self, fork: &str) -> impl Iterator<Item = u32> {
        self.busy.get(fork).into_iter().flat_map(|busy| busy.keys().copied())
    }

    pub fn is_ending_a_wait(&self, race: &str) -> bool {
        self.ending_waits.contains_key(race)
    }

    /// Starts a call that ends a wait in a race. It takes no slot, since the race must not depend on a free one.
    pub fn start_ending_a_wait(&mut self, step: &Name, race: &Name) {
        self.calls.insert(step.clone(), Arc::default());
        self.ending_waits.insert(race.clone(), step.clone());
    }

    /// Returns the first of `slots` whose fork is at its concurrency limit.
    pub fn full<'a>(&self, slots: &'a [Slot]) -> Option<&'a Slot> {
        let is_full = |slot: &&Slot| {
            self.busy.get(&slot.fork).is_some_and(|busy| busy.len() >= slot.limit && !busy.contains_key(&slot.index))
        };
        slots.iter().find(is_full)
    }

    pub fn start(&mut self, step: &Name, slots: &Arc<[Slot]>) {
        for slot in slots.iter() {
            *self.busy.entry(slot.fork.clone()).or_default().entry(slot.index).or_default() += 1;
        }
        self.calls.insert(step.clone(), slots.clone());
    }

    pub fn end(&mut self, step: &str, race: Option<&Name>) {
        if let Some(race) = race.filter(|race| self.ending_waits.get(*race).is_some_and(|it| **it == *step)) {
            self.ending_waits.remove(race);
        }
        for slot in self.calls.remove(step).iter().flat_map(|slots| slots.iter()) {
            let Some(busy) = self.busy.get_mut(&slot.fork) else { continue };
            if let Some(calls) = busy.remove(&slot.index).filter(|calls| *calls > 1) {
                busy.insert(slot.index, calls - 1);
            }
            if busy.is_empty() {
                self.busy.remove(&slot.fork);
            }
        }
    }
}
