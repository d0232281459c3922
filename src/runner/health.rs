//! What a worker shows of itself to a health check.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use crate::error::Error;

/// A worker looks at its store at least every two seconds, so after this long the request hangs.
const LONGEST_SILENCE: Duration = Duration::from_secs(10);

#[derive(Clone, Default)]
pub struct Health(Arc<Mutex<Readings>>);

#[derive(Default)]
struct Readings {
    last_contact: Option<Instant>,
    error: Option<String>,
    running: usize,
}

impl Health {
    /// Returns why the store is out of reach if it is, and how many runs the worker has.
    pub fn read(&self) -> (Option<String>, usize) {
        let Readings { last_contact, error, running } = &*self.0.lock();
        let silence = match last_contact.map(|at| at.elapsed()) {
            None => Some("the store has not answered yet".into()),
            Some(age) => (age > LONGEST_SILENCE).then(|| format!("the store has not answered for {} s", age.as_secs())),
        };
        (error.clone().or(silence), *running)
    }

    pub(super) fn note_request(&self, error: Option<&Error>) {
        let mut readings = self.0.lock();
        readings.error = error.map(Error::to_string);
        readings.last_contact = error.is_none().then(Instant::now).or(readings.last_contact);
    }

    pub(super) fn note_load(&self, running: usize) {
        self.0.lock().running = running;
    }
}
