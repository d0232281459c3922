//! Snapshots and pages of entries in the simulated database, and the check that a snapshot is what the entries make.

use std::sync::Arc;

use super::{database::StoredRun, world::Sim};
use crate::{
    journal::{Detail, Entry, Keyring, Name, Nonce, Position, Record, State},
    runner::{Journal, StoreClient},
    store::{Append, FoundRun, MemoryStore, Page},
    world::RealWorld,
};

/// Returns all that a snapshot of the state would hold, but for the engine's marks, and for steps that an overview may
/// keep although it need not.
fn describe(state: &State, detail: Detail) -> String {
    let (position, keys) = (Position::start(state.nonce), Keyring::default());
    let bytes = state.encoded(detail).seal(&(), &state.start.run_id, position, &keys);
    let (mut state, ()) = State::from_snapshot(&bytes, &state.start.run_id, position, &keys).unwrap();
    state.branches.unmark_all();
    let open: Vec<_> = state.questions.iter_open().cloned().collect();
    if detail == Detail::Overview {
        (state.steps, state.questions) = Default::default();
    }
    format!("{state:?} {open:?}")
}

impl Sim {
    pub fn store_snapshots(&self, stored: &mut StoredRun, append: &Append) -> Result<(), String> {
        let (run_id, keys) = (&append.start.run_id, Keyring::default());
        let position = Position { nonce: append.nonce, len: append.seq + 1, stamp: append.stamp };
        for snapshot in &append.snapshots {
            self.cover(if snapshot.detail == Detail::Live { "live snapshot" } else { "overview snapshot" });
            stored.snapshots.retain(|detail, (at, _)| *detail > snapshot.detail || *at == position);
            stored.snapshots.insert(snapshot.detail, (position, snapshot.bytes.clone()));

            let opened =
                Journal::from_snapshot(&snapshot.bytes, run_id, position, &keys).ok_or("an unreadable snapshot")?;
            let client = StoreClient::new(Arc::<MemoryStore>::default(), Arc::new(RealWorld), 1);
            let whole = client.fold(run_id, &stored.entries).map_err(|error| error.to_string())?.ok_or("no entries")?;
            let (opened, whole) = (describe(&opened.state, snapshot.detail), describe(&whole.state, snapshot.detail));
            if opened != whole {
                let at = opened.bytes().zip(whole.bytes()).take_while(|(a, b)| a == b).count();
                let [opened, whole] = [opened, whole].map(|text| format!("{:.300}", &text[at.saturating_sub(100)..]));
                return Err(format!("the snapshot at {} holds\n{opened}\nand its entries make\n{whole}", append.seq));
            }
        }
        Ok(())
    }

    pub fn find_run(&self, reader: &Name, id: &str, detail: Detail) -> Option<FoundRun> {
        let run = self.runs.iter().find(|run| *run.id == *id)?;
        let stored = run.stored.lock();
        let nonce = stored.nonce()?;
        if stored.owner().is_some_and(|owner| owner.process == *reader) {
            let last = Entry::decode(stored.entries.last()?, stored.entries.len() as u64 - 1, None).unwrap()?;
            match (detail, last.records.last()) {
                (Detail::Live, Some(Record::Claimed { .. })) => self.cover("claim by the overview"),
                (Detail::Whole, _) => self.cover("whole journal read again"),
                _ => {}
            }
        }
        let mut snapshot = stored.snapshots.range(detail..).next().map(|(_, snapshot)| snapshot.clone());
        match &mut snapshot {
            Some((_, bytes)) if self.chance(5) => {
                self.cover("damaged snapshot");
                *bytes = bytes.slice(..bytes.len() - 1);
            }
            Some(_) => self.cover("read from a snapshot"),
            None => {}
        }
        Some(FoundRun { id: run.id.clone(), nonce, snapshot })
    }

    pub fn page_of_entries(&self, nonce: Nonce, start: u64, rows: usize) -> Page {
        let wanted = self.runs.iter().map(|run| run.stored.lock()).find(|stored| stored.nonce() == Some(nonce));
        let all = wanted.map(|stored| stored.entries.clone()).unwrap_or_default();
        let rest = all.get(start as usize..).unwrap_or_default();
        let count = if rest.len() > 1 && self.chance(10) { rest.len() / 2 } else { rest.len() }.min(rows);
        if count < rest.len() {
            self.cover("read in pages");
        }
        Page {
            previous: start.checked_sub(1).and_then(|seq| all.get(seq as usize)).map(|entry| Entry::stamp(entry)),
            entries: rest[..count].iter().map(|entry| (Entry::stamp(entry), entry.clone())).collect(),
            more: (count < rest.len()).then_some(rows),
        }
    }
}
