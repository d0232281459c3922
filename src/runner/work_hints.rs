//! Other processes' hints that there is work. Their rate is limited, since each reaches every worker and most of those
//! find nothing.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{
    StoreClient,
    signals::{Subscription, Topic},
};
use crate::store::HintReceiver;

/// This many hints pass at once, before the limit applies.
const HINT_BURST: u32 = 8;

pub(super) struct WorkHints {
    pub receiver: Arc<dyn HintReceiver>,
    subscription: Subscription,
    /// Each hint adds a period to this time, which may run a burst ahead of the clock.
    paid_until: Instant,
}

impl WorkHints {
    pub fn new(client: &StoreClient) -> Self {
        let (receiver, subscription) = (Arc::new(client.signals.clone()), client.signals.subscribe(Topic::HintedWork));
        Self { receiver, subscription, paid_until: Instant::now() }
    }

    pub async fn next(&mut self, period: Duration) {
        let excess = self.paid_until.saturating_duration_since(Instant::now() + period * HINT_BURST);
        if !excess.is_zero() {
            tokio::time::sleep(excess).await;
        }
        self.subscription.next().await;
        self.paid_until = self.paid_until.max(Instant::now()) + period;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        store::{Hint, MemoryStore},
        world::RealWorld,
    };

    #[tokio::test(start_paused = true)]
    async fn hints_of_work_pass_at_once_until_they_flood() {
        let client = StoreClient::new(Arc::<MemoryStore>::default(), Arc::new(RealWorld), 30_000);
        let (mut hints, period) = (WorkHints::new(&client), Duration::from_millis(20));
        for _ in 0..2 {
            assert!(tokio::time::timeout(Duration::from_secs(1), hints.next(period)).await.is_err(), "none was sent");
            let (began, mut times) = (Instant::now(), Vec::new());
            for _ in 0..12 {
                hints.receiver.receive(Hint::Work);
                hints.next(period).await;
                times.push(began.elapsed().as_millis());
            }
            assert_eq!(times, [0, 0, 0, 0, 0, 0, 0, 0, 0, 20, 40, 60]);
        }
    }
}
