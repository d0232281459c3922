//! The tokens of a model call that is under way. They are recorded even if its step times out or is cancelled.

use parking_lot::Mutex;

use crate::journal::{Name, Record, Tokens};

/// Returns the tokens that have been billed so far, by model.
type ReadTokens = Box<dyn FnOnce() -> Vec<(String, Tokens)> + Send>;

/// The run's owner reads a meter once: when the model call ends, or when it revokes the step's call.
pub struct Meter {
    step: Name,
    read: Mutex<Option<ReadTokens>>,
}

impl Meter {
    pub(super) fn new(step: Name, read: impl FnOnce() -> Vec<(String, Tokens)> + Send + 'static) -> Self {
        Self { step, read: Mutex::new(Some(Box::new(read))) }
    }

    pub(super) fn is_read(&self) -> bool {
        self.read.lock().is_none()
    }

    pub(super) fn take_records(&self) -> Vec<Record> {
        let charges = self.read.lock().take().map_or_else(Vec::new, |read| read());
        charges.into_iter().map(|(model, tokens)| Record::Used { step: self.step.clone(), model, tokens }).collect()
    }
}
