//! Keeps a connection that listens for other processes' hints, for as long as they are wanted.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::watch,
    time::{Instant, MissedTickBehavior, interval_at},
};

use crate::{
    database::{Address, Notifications},
    store::{Hint, HintReceiver},
};

/// At this interval the connection is pinged, or closed if nobody has asked for hints since the last time.
const CHECK_INTERVAL: Duration = Duration::from_secs(5);
/// The pause after a connection is lost, and the one after it could not be had or was needed for something else.
const SHORT_PAUSE: Duration = Duration::from_secs(1);
const LONG_PAUSE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Listener {
    state: Arc<Mutex<ListenerState>>,
    /// The task holds the only receiver. It ends when this sends, or is dropped.
    stop: watch::Sender<()>,
}

#[derive(Default)]
struct ListenerState {
    is_wanted: bool,
    is_behind_pooler: bool,
    paused_until: Option<Instant>,
}

impl ListenerState {
    fn pause(&mut self, pause: Duration) {
        self.paused_until = self.paused_until.max(Some(Instant::now() + pause));
    }
}

impl Listener {
    /// Starts to listen, or goes on for at least one more interval.
    pub fn keep(&self, address: &Address, channel: impl FnOnce() -> String, receiver: &Arc<dyn HintReceiver>) {
        let mut state = self.state.lock();
        state.is_wanted = true;
        let is_paused = state.paused_until.is_some_and(|until| until > Instant::now());
        if self.stop.is_closed() && !is_paused && !state.is_behind_pooler {
            let (state, stop) = (self.state.clone(), self.stop.subscribe());
            tokio::spawn(listen(address.clone(), channel(), receiver.clone(), state, stop));
        }
    }

    /// Gives the connection up for a while, since the server may have too few.
    pub fn make_room(&self) {
        self.state.lock().pause(LONG_PAUSE);
        self.stop.send_replace(());
    }

    pub async fn close(&self) {
        self.state.lock().pause(SHORT_PAUSE);
        self.stop.send_replace(());
        self.stop.closed().await;
    }
}

async fn listen(
    address: Address,
    channel: String,
    receiver: Arc<dyn HintReceiver>,
    state: Arc<Mutex<ListenerState>>,
    mut stop: watch::Receiver<()>,
) {
    let opened = tokio::select! {
        opened = Notifications::open(&address, &channel) => opened,
        _ = stop.changed() => return,
    };
    let mut notifications = match opened {
        Ok(Some(notifications)) => notifications,
        Ok(None) => return state.lock().is_behind_pooler = true,
        Err(_) => return state.lock().pause(LONG_PAUSE),
    };
    tokio::select! {
        () = pass_on(&mut notifications, &*receiver, &state) => state.lock().pause(SHORT_PAUSE),
        _ = stop.changed() => {}
    }
    notifications.close().await;
}

/// Passes hints on until the connection is lost or no longer wanted.
async fn pass_on(notifications: &mut Notifications, receiver: &dyn HintReceiver, state: &Mutex<ListenerState>) {
    let mut checks = interval_at(Instant::now() + CHECK_INTERVAL, CHECK_INTERVAL);
    checks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            payload = notifications.next() => match payload {
                Some(payload) => Hint::from_payload(&payload).into_iter().for_each(|hint| receiver.receive(hint)),
                None => return,
            },
            _ = checks.tick() => {
                let is_wanted = std::mem::take(&mut state.lock().is_wanted);
                if !is_wanted || !notifications.answers_within(CHECK_INTERVAL).await {
                    return;
                }
            }
        }
    }
}
