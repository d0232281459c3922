//! The places of quotas: who holds one, and for how long.

use std::collections::{BTreeMap, HashMap};

use async_trait::async_trait;
use parking_lot::Mutex;

use crate::{
    error::Result,
    journal::{Gate, Millis},
};

/// How long a place of a rate is held.
pub const RATE_WINDOW: Millis = 60_000;

/// Asks for one place of each quota, all or none. Sending it twice takes no more.
#[derive(Clone, Debug)]
pub struct PlaceRequest {
    pub gate: Gate,
    /// A number that stands for these places.
    pub holder: u64,
    /// The token of the run's owner. Places that are not those of a rate last as long as its lease.
    pub owner: u64,
    pub lease: Millis,
    /// The lost owner whose run is being taken over. Its places do not count.
    pub replaces: Option<u64>,
    pub now: Millis,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Release {
    /// This holder's places of these quotas.
    Holder(u64, Vec<i64>),
    /// All that this owner holds, apart from places of rates.
    Owner(u64),
}

impl Release {
    /// Gives back all the places of the gate, those of rates too.
    pub fn of_gate(holder: u64, gate: &Gate) -> Self {
        Self::Holder(holder, gate.iter().map(|quota| quota.key).collect())
    }
}

/// How many places are free, by the key of each quota of which some are held.
pub type FreePlaces = HashMap<i64, u32>;

#[async_trait]
pub trait Places: Send + Sync {
    async fn take(&self, request: &PlaceRequest) -> Result<bool>;

    async fn release(&self, which: &Release) -> Result<()>;

    async fn free(&self, now: Millis) -> Result<FreePlaces>;
}

struct Place {
    capacity: u32,
    /// A place lasts either until its owner releases it, or until a time.
    owner: Option<u64>,
    until: Millis,
}

/// Places that only this process knows of, by their quota's key and their holder.
#[derive(Default)]
pub struct LocalPlaces(Mutex<BTreeMap<i64, BTreeMap<u64, Place>>>);

impl LocalPlaces {
    pub fn release_now(&self, which: &Release) {
        self.retain(|key, holder, place| match which {
            Release::Holder(released, keys) => holder != *released || !keys.contains(&key),
            Release::Owner(owner) => place.owner != Some(*owner),
        });
    }

    fn retain(&self, keeps: impl Fn(i64, u64, &Place) -> bool) {
        self.0.lock().retain(|key, places| {
            places.retain(|holder, place| keeps(*key, *holder, place));
            !places.is_empty()
        });
    }
}

#[async_trait]
impl Places for LocalPlaces {
    async fn take(&self, PlaceRequest { gate, holder, owner, replaces, now, .. }: &PlaceRequest) -> Result<bool> {
        self.retain(|_, _, place| place.until > *now);
        let mut quotas = self.0.lock();
        let counts =
            |(other, place): &(&u64, &Place)| *other != holder && (replaces.is_none() || place.owner != *replaces);
        let held = |key| quotas.get(key).map_or(0, |places| places.iter().filter(counts).count());
        let has_room = gate.iter().all(|quota| held(&quota.key) < quota.capacity as usize);
        for quota in gate.iter().filter(|_| has_room) {
            let (owner, until) = if quota.is_rate { (None, now + RATE_WINDOW) } else { (Some(*owner), Millis::MAX) };
            quotas.entry(quota.key).or_default().insert(*holder, Place { capacity: quota.capacity, owner, until });
        }
        Ok(has_room)
    }

    async fn release(&self, which: &Release) -> Result<()> {
        self.release_now(which);
        Ok(())
    }

    async fn free(&self, now: Millis) -> Result<FreePlaces> {
        self.retain(|_, _, place| place.until > now);
        let free = |places: &BTreeMap<u64, Place>| {
            places.values().map(|place| place.capacity).max().unwrap_or(0).saturating_sub(places.len() as u32)
        };
        Ok(self.0.lock().iter().map(|(key, places)| (*key, free(places))).collect())
    }
}
