//! For how long a failed request to the store is repeated.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::time::Instant;

use super::{Host, Stopper};
use crate::{
    error::{Error, Result},
    journal::Name,
};

/// How long a call that owns no run retries an unavailable store.
pub const SHORT_RETRY_DEADLINE: Duration = Duration::from_secs(2);
/// The longest pause between tries. When an outage ends, an owner has to write before a worker takes its run over.
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// Retries `attempt` with growing pauses while the store is unavailable, for at most `retry_deadline`.
pub async fn retry<T, F: Future<Output = Result<T>>>(
    retry_deadline: Duration,
    attempt: impl FnMut() -> F,
) -> Result<T> {
    retry_while(attempt, |error, next_try| error.is_transient() && next_try < retry_deadline).await
}

/// Retries `attempt` for as long as `may_retry` agrees. That gets the error, and the time from the first try to the
/// next.
async fn retry_while<T, F: Future<Output = Result<T>>>(
    mut attempt: impl FnMut() -> F,
    mut may_retry: impl FnMut(&Error, Duration) -> bool,
) -> Result<T> {
    let (began, mut pause) = (Instant::now(), Duration::from_millis(10));
    loop {
        match attempt().await {
            Err(error) if may_retry(&error, began.elapsed() + pause) => tokio::time::sleep(pause).await,
            outcome => return outcome,
        }
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
}

/// How an owner retries. Giving up loses the results that it has not recorded.
pub(super) struct OwnerRetries {
    pub run_id: Name,
    /// How long it retries transient errors. Without a limit it retries permanent ones too, since someone may mend
    /// them.
    pub limit: Option<Duration>,
    /// An owner with a limit waits only this long for room on a full disk.
    pub lease: Duration,
    pub host: Arc<dyn Host>,
    pub stopper: Stopper,
    /// Whether the host has been told of the outage that is under way.
    pub is_reported: AtomicBool,
}

impl OwnerRetries {
    /// Retries `attempt`, which must fail only when the store does. `is_hopeless` can end the retries early.
    pub async fn run<T, F: Future<Output = Result<T>>>(
        &self,
        attempt: impl FnMut() -> F,
        is_hopeless: impl Fn(Duration) -> bool,
    ) -> Result<T> {
        let may_retry = |error: &Error, next_try| {
            let may_retry = match self.limit {
                _ if is_hopeless(next_try) => false,
                Some(_) if matches!(error, Error::Exhausted(_)) => next_try < self.lease,
                Some(limit) => error.is_transient() && next_try < limit,
                None => error.is_transient() || (error.is_store_failure() && !self.stopper.is_stopping()),
            };
            if may_retry
                && next_try >= SHORT_RETRY_DEADLINE.min(self.lease / 2)
                && !self.is_reported.swap(true, Relaxed)
            {
                self.host.report_retry(&self.run_id, error);
            }
            may_retry
        };
        retry_while(attempt, may_retry).await.inspect(|_| self.is_reported.store(false, Relaxed))
    }
}
