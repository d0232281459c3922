//! Orders what the branches of a race have been waiting for by when it came, and not by when an owner looked.
//!
//! Turning an answer into a result takes a call of the host. The race's other waits stand back during that call, or a
//! timer that ran out later would win.

use std::collections::{BTreeSet, HashMap};

use crate::journal::{Millis, Name};

#[derive(Default)]
pub(super) struct RaceOrder {
    /// For each race, the time at which each wait was over, a number that breaks ties, and its frame.
    due: HashMap<Name, BTreeSet<(Millis, u64, u64)>>,
    added: u64,
    /// The races in which a wait may be ready to go on.
    changed: Vec<Name>,
}

impl RaceOrder {
    pub fn add(&mut self, race: &Name, at: Millis, frame: u64) {
        self.added += 1;
        self.due.entry(race.clone()).or_default().insert((at, self.added, frame));
        self.reconsider(race);
    }

    pub fn reconsider(&mut self, race: &Name) {
        self.changed.push(race.clone());
    }

    pub fn next(&mut self, is_held: impl Fn(&Name) -> bool) -> Option<u64> {
        while let Some(race) = self.changed.last() {
            if !is_held(race) {
                match self.due.get_mut(race).and_then(BTreeSet::pop_first) {
                    Some((.., frame)) => return Some(frame),
                    None => drop(self.due.remove(race)),
                }
            }
            self.changed.pop();
        }
        None
    }
}
