//! A map that comes out of a snapshot undecoded, so that a reader pays only for the items that it looks at.

use std::{
    fmt,
    ops::Range,
    sync::{Arc, OnceLock},
};

use minicbor::{Decode, Decoder, Encode, Encoder, decode, encode};

use super::{Name, map::Map, value_table::ValueTable};

pub trait MapValue: Clone + Encode<ValueTable> + for<'b> Decode<'b, ValueTable> {}

impl<T: Clone + Encode<ValueTable> + for<'b> Decode<'b, ValueTable>> MapValue for T {}

#[derive(Clone)]
pub struct LazyMap<V> {
    encoded: Option<Arc<EncodedMap<V>>>,
    /// What has changed since the snapshot. `None` hides an encoded item.
    changes: Map<Name, Option<V>>,
}

struct EncodedMap<V> {
    bytes: Vec<u8>,
    /// The items in the order of their keys.
    items: Vec<EncodedItem<V>>,
}

struct EncodedItem<V> {
    key: Range<usize>,
    value: Range<usize>,
    decoded: OnceLock<Box<(Name, V)>>,
}

impl<V: MapValue> EncodedMap<V> {
    fn find(&self, key: &str) -> Option<&EncodedItem<V>> {
        let at = self.items.binary_search_by(|item| self.bytes[item.key.clone()].cmp(key.as_bytes()));
        at.ok().map(|at| &self.items[at])
    }

    fn decode<'a>(&self, item: &'a EncodedItem<V>) -> &'a (Name, V) {
        item.decoded.get_or_init(|| {
            let key = str::from_utf8(&self.bytes[item.key.clone()]).expect("the key was read as text");
            let value = minicbor::decode_with(&self.bytes[item.value.clone()], &mut ValueTable::default());
            Box::new((key.into(), value.expect("the snapshot's checksum and layout were checked")))
        })
    }
}

impl<V: MapValue> LazyMap<V> {
    fn get_encoded(&self, key: &str) -> Option<&V> {
        let encoded = self.encoded.as_ref()?;
        Some(&encoded.decode(encoded.find(key)?).1)
    }

    pub fn get(&self, key: &str) -> Option<&V> {
        self.changes.get(key).map_or_else(|| self.get_encoded(key), Option::as_ref)
    }

    /// Returns the key's place, which is `None` if the map does not have the key.
    pub fn entry(&mut self, key: &Name) -> &mut Option<V> {
        let encoded = self.get_encoded(key).filter(|_| !self.changes.contains_key(key)).cloned();
        self.changes.get_or_insert_with(key, || encoded)
    }

    /// Returns the items in no particular order, and decodes them all.
    pub fn iter(&self) -> impl Iterator<Item = (&Name, &V)> {
        let encoded = self.encoded.iter().flat_map(|encoded| encoded.items.iter().map(|item| encoded.decode(item)));
        let unchanged = encoded.filter(|(key, _)| !self.changes.contains_key(key)).map(|(key, value)| (key, value));
        unchanged.chain(self.changes.iter().filter_map(|(key, value)| Some((key, value.as_ref()?))))
    }

    /// Returns a map of the same keys with what `change` makes of their values, without those that it refuses.
    pub fn filter_map(&self, mut change: impl FnMut(&Name, &V) -> Option<V>) -> Self {
        let changed = self.iter().filter_map(|(key, value)| Some((key.clone(), Some(change(key, value)?))));
        Self { encoded: None, changes: changed.collect() }
    }
}

impl<V> Default for LazyMap<V> {
    fn default() -> Self {
        Self { encoded: None, changes: Map::default() }
    }
}

impl<V: MapValue + fmt::Debug> fmt::Debug for LazyMap<V> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_map().entries(self.iter()).finish()
    }
}

impl<C, V: MapValue> Encode<C> for LazyMap<V> {
    fn encode<W: encode::Write>(&self, to: &mut Encoder<W>, _: &mut C) -> Result<(), encode::Error<W::Error>> {
        let mut items: Vec<_> = self.iter().collect();
        items.sort_by_key(|(key, _)| *key);
        to.map(items.len() as u64)?;
        items.into_iter().try_for_each(|(key, value)| {
            let value = minicbor::to_vec_with(value, &mut ValueTable::default());
            to.str(key)?.bytes(&value.expect("writing to memory cannot fail"))?.ok()
        })
    }
}

impl<'b, C, V> Decode<'b, C> for LazyMap<V> {
    fn decode(from: &mut Decoder<'b>, _: &mut C) -> Result<Self, decode::Error> {
        let (count, start) = (from.map()?.unwrap_or(0), from.position());
        let just_read = |from: &Decoder, length: usize| from.position() - start - length..from.position() - start;
        let mut items = Vec::new();
        for _ in 0..count {
            let key = from.str().map(|key| just_read(from, key.len()))?;
            let value = from.bytes().map(|value| just_read(from, value.len()))?;
            items.push(EncodedItem { key, value, decoded: OnceLock::new() });
        }
        let encoded = EncodedMap { bytes: from.input()[start..from.position()].to_vec(), items };
        Ok(Self { encoded: Some(encoded.into()), changes: Map::default() })
    }
}
