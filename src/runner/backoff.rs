//! The runs that a worker skips for a while, so that a run that it cannot advance holds up no other.

use std::{collections::HashMap, time::Duration};

use tokio::time::Instant;

use crate::{error::Error, journal::Name, store::Candidate};

/// The pause for a run that looked due and was not, as happens when clocks differ.
const SHORT_PAUSE: Duration = Duration::from_millis(200);
const FIRST_PAUSE: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);

struct Backoff {
    /// The backoff ends early once the run has moved on from this number. It is `None` if this worker's own attempts
    /// move the run.
    seq: Option<u64>,
    until: Instant,
    last_error: Option<(Error, Duration)>,
}

pub(super) struct BackoffTable {
    runs: HashMap<Name, Backoff>,
    lease: Duration,
}

impl BackoffTable {
    pub fn new(lease: Duration) -> Self {
        Self { runs: HashMap::new(), lease }
    }

    pub fn is_backing_off(&self, run: &Candidate) -> bool {
        let applies = |backoff: &Backoff| backoff.seq.is_none_or(|seq| seq == run.seq);
        self.runs.get(&run.id).is_some_and(|backoff| Instant::now() < backoff.until && applies(backoff))
    }

    pub fn is_failing(&self, run: &Candidate) -> bool {
        self.is_backing_off(run) && self.runs[&run.id].last_error.is_some()
    }

    /// Counts the runs that are backing off after an error. So many may stand at the head of the queue without being
    /// taken.
    pub fn failing_runs(&self) -> usize {
        self.runs.values().filter(|backoff| backoff.last_error.is_some()).count()
    }

    /// Records how an execution of the run ended. Returns false for a repeat of the same error, which is not reported
    /// again.
    pub fn record_outcome(&mut self, run: &Candidate, error: Option<&Error>) -> bool {
        let (earlier, now) = (self.runs.remove(&run.id), Instant::now());
        let Some(error) = error.filter(|error| {
            error.is_store_failure() || matches!(error, Error::WorkflowChanged(_) | Error::Internal(_))
        }) else {
            self.runs
                .insert(run.id.clone(), Backoff { seq: Some(run.seq), until: now + SHORT_PAUSE, last_error: None });
            return true;
        };
        let repeat =
            earlier.and_then(|earlier| Some((earlier.seq, earlier.last_error.filter(|(old, _)| old == error)?.1)));
        // Once the store is mended, the run has to move within a lease.
        let (first, longest) = match error {
            _ if error.is_transient() => (SHORT_PAUSE, self.lease / 4),
            Error::Store(_) => (FIRST_PAUSE, self.lease / 2),
            _ => (FIRST_PAUSE, LONGEST_PAUSE),
        };
        let pause = repeat.map_or(first, |(_, pause)| pause * 2).min(longest.clamp(SHORT_PAUSE, LONGEST_PAUSE));
        let seq = Some(run.seq).filter(|_| repeat.is_none_or(|(seq, _)| seq == Some(run.seq)));
        self.runs.insert(run.id.clone(), Backoff { seq, until: now + pause, last_error: Some((error.clone(), pause)) });
        repeat.is_none()
    }

    /// Forgets backoffs that have ended. A failing run is remembered for longer, so that its next pause can be longer.
    pub fn remove_expired(&mut self) {
        let now = Instant::now();
        self.runs.retain(|_, backoff| {
            now < backoff.until + backoff.last_error.as_ref().map_or(Duration::ZERO, |_| LONGEST_PAUSE)
        });
    }
}
