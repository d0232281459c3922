//! The tokens that one question to a model has cost, over all its requests and however they ended.

use parking_lot::Mutex;

#[derive(Clone)]
pub struct Charge {
    /// The model's name as the server reported it, or else empty.
    pub model: String,
    pub input_tokens: u64,
    pub output_tokens: u64,
}

/// A bill is kept up to date during a stream, so it is right even if the request is dropped.
pub struct Bill {
    /// The name of the model that was asked.
    model: String,
    requests: Mutex<Vec<Vec<Charge>>>,
}

impl Bill {
    pub(super) fn new(model: String) -> Self {
        Self { model, requests: Mutex::default() }
    }

    /// Returns the charges so far, each with a model's name.
    pub fn charges(&self) -> Vec<Charge> {
        let mut charges = self.requests.lock().concat();
        charges.retain(|charge| charge.input_tokens > 0 || charge.output_tokens > 0);
        charges.iter_mut().filter(|charge| charge.model.is_empty()).for_each(|it| it.model.clone_from(&self.model));
        charges
    }

    pub(super) fn begin_request(&self) {
        self.requests.lock().push(Vec::new());
    }

    /// Replaces the latest request's charges, since the counts in a stream are running totals.
    pub(super) fn update(&self, charges: Vec<Charge>) {
        *self.requests.lock().last_mut().expect("a request has begun") = charges;
    }
}
