//! Spaces out this process's requests to one model.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::process::PerProcess;

type LastRequest = Arc<tokio::sync::Mutex<Option<Instant>>>;

/// Waits until `interval` has passed since the last request to this model. Callers queue on a fair lock instead of
/// booking times, so one that gives up delays no other.
pub async fn wait_for_slot(address: &str, model: &str, interval: Duration) {
    static MODELS: PerProcess<Mutex<HashMap<(String, String), LastRequest>>> = PerProcess::new();
    let last = MODELS.get(Mutex::default).lock().entry((address.into(), model.into())).or_default().clone();
    let mut last = last.lock().await;
    if let Some(last) = *last {
        sleep(interval.saturating_sub(last.elapsed())).await;
    }
    *last = Some(Instant::now());
}
