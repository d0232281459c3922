//! Sends hints to other processes with PostgreSQL's `NOTIFY`.
//!
//! Transactions that notify commit one at a time, in the whole server. So hints have a transaction of their own, which
//! writes nothing and needs no sync, and those that arrive together share it.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until, timeout};

use super::{schema::Tables, session::Session};
use crate::{journal::Nonce, store::Hint};

/// The least time between two requests.
const GAP: Duration = Duration::from_millis(5);
/// Hints beyond this many are dropped, as are those that cannot be sent in this time. Polling finds their changes.
const MOST_UNSENT: usize = 1000;
const SEND_TIMEOUT: Duration = Duration::from_secs(1);

impl Tables {
    /// The schema is left out, since one store may name it where another relies on the connection's.
    pub fn channel(&self) -> String {
        format!("{}hints", self.prefix)
    }
}

impl Hint {
    /// Any role that can connect can listen, so a payload names a run only by its nonce.
    fn payload(self) -> String {
        match self {
            Hint::Work => String::new(),
            Hint::Changed(nonce) => hex::encode(nonce.0),
        }
    }

    pub(super) fn from_payload(payload: &str) -> Option<Self> {
        match payload {
            "" => Some(Hint::Work),
            _ => Some(Hint::Changed(Nonce(hex::decode(payload).ok()?.try_into().ok()?))),
        }
    }
}

#[derive(Default)]
pub struct Notifier {
    unsent: Mutex<BTreeSet<Hint>>,
    /// The earliest time for the next request. It is locked during a request.
    next_request: tokio::sync::Mutex<Option<Instant>>,
}

impl Notifier {
    pub fn notify(self: &Arc<Self>, session: &Arc<Session>, hint: Hint) {
        let mut unsent = self.unsent.lock();
        if unsent.len() < MOST_UNSENT && unsent.insert(hint) && unsent.len() == 1 {
            let (notifier, session) = (self.clone(), session.clone());
            tokio::spawn(async move { notifier.flush(&session).await });
        }
    }

    /// Returns once every earlier hint has been sent or given up.
    pub async fn flush(&self, session: &Session) {
        let mut next_request = self.next_request.lock().await;
        if self.unsent.lock().is_empty() {
            return;
        }
        if let Some(time) = next_request.filter(|time| *time > Instant::now()) {
            sleep_until(time).await;
        }
        let (hints, channel) = (std::mem::take(&mut *self.unsent.lock()), session.tables.channel());
        let statements: Vec<_> =
            hints.iter().map(|hint| format!("NOTIFY \"{channel}\", '{}'", hint.payload())).collect();
        *next_request = Some(Instant::now() + GAP);
        drop(timeout(SEND_TIMEOUT, session.read(statements.join(";"), &[])).await);
    }
}
