//! The tokens that one question to a model has cost, over all its requests and however they ended.

use parking_lot::Mutex;

#[derive(Clone, Default)]
pub struct Charge {
    /// The model's name as the server reported it, or else empty.
    pub model: String,
    pub input_tokens: u64,
    pub output_tokens: u64,
}

/// It is kept up to date during a stream, so it is right even if the request is dropped.
#[derive(Default)]
pub struct Bill(Mutex<Vec<Charge>>);

impl Bill {
    pub fn charges(&self) -> Vec<Charge> {
        self.0.lock().iter().filter(|charge| charge.input_tokens > 0 || charge.output_tokens > 0).cloned().collect()
    }

    pub(super) fn begin_request(&self) {
        self.0.lock().push(Charge::default());
    }

    /// Replaces the latest request's charge, since the counts in a stream are running totals.
    pub(super) fn update(&self, charge: Charge) {
        *self.0.lock().last_mut().expect("a request has begun") = charge;
    }
}
