//! Runs that a worker leaves alone for a while, so that one it cannot move holds up no other.

use std::{collections::HashMap, time::Duration};

use tokio::time::Instant;

use crate::{error::Error, journal::Name, store::Candidate};

/// For a run that looked due and was not, as when clocks differ.
const MOMENT: Duration = Duration::from_millis(200);
const FIRST_PAUSE: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);

struct Shelved {
    /// The run is looked at again as soon as it has moved on from here. `None` if our own tries move it.
    seq: Option<u64>,
    until: Instant,
    trouble: Option<(Error, Duration)>,
}

#[derive(Default)]
pub(super) struct Shelf(HashMap<Name, Shelved>);

impl Shelf {
    pub fn holds(&self, run: &Candidate) -> bool {
        let applies = |shelved: &Shelved| shelved.seq.is_none_or(|seq| seq == run.seq);
        self.0.get(&run.id).is_some_and(|shelved| Instant::now() < shelved.until && applies(shelved))
    }

    /// How many runs may stand at the head of the queue without being taken.
    pub fn troubled(&self) -> usize {
        self.0.values().filter(|shelved| shelved.trouble.is_some()).count()
    }

    /// Notes how a turn with the run ended, and returns whether that is news.
    pub fn put(&mut self, run: &Candidate, error: Option<&Error>) -> bool {
        let (earlier, now) = (self.0.remove(&run.id), Instant::now());
        let Some(error) =
            error.filter(|error| matches!(error, Error::WorkflowChanged(_) | Error::Store(_) | Error::Internal(_)))
        else {
            self.0.insert(run.id.clone(), Shelved { seq: Some(run.seq), until: now + MOMENT, trouble: None });
            return true;
        };
        let repeat =
            earlier.and_then(|earlier| Some((earlier.seq, earlier.trouble.filter(|(old, _)| old == error)?.1)));
        let pause = repeat.map_or(FIRST_PAUSE, |(_, pause)| (pause * 2).min(LONGEST_PAUSE));
        let seq = Some(run.seq).filter(|_| repeat.is_none_or(|(seq, _)| seq == Some(run.seq)));
        self.0.insert(run.id.clone(), Shelved { seq, until: now + pause, trouble: Some((error.clone(), pause)) });
        repeat.is_none()
    }

    /// A run in trouble is remembered past its pause, so that the next pause can be longer.
    pub fn tidy(&mut self) {
        let now = Instant::now();
        self.0.retain(|_, shelved| {
            now < shelved.until + shelved.trouble.as_ref().map_or(Duration::ZERO, |_| LONGEST_PAUSE)
        });
    }
}
