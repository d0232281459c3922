//! Stops owners, after a grace in which their steps in flight may finish.

use std::time::Duration;

use tokio::{sync::watch, time::Instant};

use crate::error::{Error, Result};

/// How long after its grace a stopped owner may take to record that it has released the run.
const RELEASE_TIME: Duration = Duration::from_secs(3);

/// Tells owners to release their runs.
#[derive(Clone, Default)]
pub struct Stopper(watch::Sender<Option<Instant>>);

impl Stopper {
    /// Stops new steps from starting. Those in flight get `grace` to finish.
    pub fn stop(&self, grace: Duration) {
        let deadline = Instant::now() + grace;
        self.0.send_modify(|current| *current = Some(current.map_or(deadline, |current| current.min(deadline))));
    }

    pub fn is_stopping(&self) -> bool {
        self.0.borrow().is_some()
    }

    pub fn is_overdue(&self) -> bool {
        self.0.borrow().is_some_and(|deadline| deadline <= Instant::now())
    }

    pub async fn stopping(&self) {
        drop(self.0.subscribe().wait_for(Option::is_some).await);
    }

    /// Runs `work`, but gives it up soon after the grace has run out, in case the store is down.
    pub(super) fn within_grace<T>(&self, work: impl Future<Output = Result<T>>) -> impl Future<Output = Result<T>> {
        // An `async fn` would have room for the work twice, and a run's is kilobytes long.
        self.race_grace(Box::pin(work))
    }

    async fn race_grace<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let out_of_time = async {
            self.overdue().await;
            tokio::time::sleep(RELEASE_TIME).await;
        };
        tokio::select! {
            biased;
            outcome = work => outcome,
            () = out_of_time => Err(Error::Unavailable("the store did not answer in time to release the run".into())),
        }
    }

    /// Ends when the grace has run out.
    pub async fn overdue(&self) {
        let mut changes = self.0.subscribe();
        while !self.is_overdue() {
            let deadline = *changes.borrow_and_update();
            match deadline {
                Some(deadline) => drop(tokio::time::timeout_at(deadline, changes.changed()).await),
                None => drop(changes.changed().await),
            }
        }
    }
}
