//! The clock, randomness and other processes, behind a trait so that tests can supply their own.

use std::{
    collections::HashSet,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use parking_lot::Mutex;

use crate::{
    journal::{Millis, Name, Nonce, Owner},
    process::{self, PerProcess},
};

pub trait World: Send + Sync {
    fn now(&self) -> Millis;

    /// Lets a test's clock jump to a time before which an owner has nothing to do. Returns whether the clock jumped.
    fn skip_to(&self, _time: Millis) -> bool {
        false
    }

    fn nonce(&self, run_id: &str) -> Nonce;

    fn token(&self) -> u64;

    /// Names this process, so that others on the host can tell when it has died.
    fn process(&self) -> Name;

    /// Notes that an owner in this process has stopped without being able to say so in the store.
    fn abandon(&self, token: u64);

    /// True only when the owner is provably gone.
    fn is_dead(&self, owner: &Owner) -> bool;
}

/// Lets a test put this process's clock ahead.
pub mod test_clock {
    use std::sync::atomic::{AtomicI64, Ordering::SeqCst};

    use crate::journal::Millis;

    /// How far the clock is ahead. It is negative while no test controls the clock.
    static AHEAD: AtomicI64 = AtomicI64::new(-1);

    pub fn ahead() -> Millis {
        AHEAD.load(SeqCst).max(0)
    }

    /// Puts the clock ahead, or releases it with `None`. Returns the previous setting.
    pub fn set(ahead: Option<Millis>) -> Option<Millis> {
        Some(AHEAD.swap(ahead.unwrap_or(-1), SeqCst)).filter(|ahead| *ahead >= 0)
    }

    /// Moves the clock forward. Returns false, and does nothing, unless a test controls the clock.
    pub fn skip(by: Millis) -> bool {
        AHEAD.fetch_update(SeqCst, SeqCst, |ahead| (ahead >= 0).then(|| ahead + by)).is_ok()
    }
}

pub struct RealWorld;

fn since_epoch() -> Duration {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()
}

fn abandoned() -> &'static Mutex<HashSet<u64>> {
    static ABANDONED: PerProcess<Mutex<HashSet<u64>>> = PerProcess::new();
    ABANDONED.get(Mutex::default)
}

impl World for RealWorld {
    fn now(&self) -> Millis {
        since_epoch().as_millis() as Millis + test_clock::ahead()
    }

    fn skip_to(&self, time: Millis) -> bool {
        test_clock::skip((time - self.now()).max(0))
    }

    fn nonce(&self, _: &str) -> Nonce {
        let mut nonce = [0; 16];
        nonce[..7].copy_from_slice(&(since_epoch().as_micros() as u64).to_be_bytes()[1..]);
        getrandom::fill(&mut nonce[7..]).expect("the system has a source of randomness");
        Nonce(nonce)
    }

    fn token(&self) -> u64 {
        // A token has 63 bits, so that it fits a signed column.
        getrandom::u64().expect("the system has a source of randomness") >> 1
    }

    fn process(&self) -> Name {
        process::identity()
    }

    fn abandon(&self, token: u64) {
        abandoned().lock().insert(token);
    }

    fn is_dead(&self, owner: &Owner) -> bool {
        abandoned().lock().contains(&owner.token) || process::is_dead(&owner.process)
    }
}
