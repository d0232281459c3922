//! A sorted map whose clones share their unchanged parts, so that a state is cloned in constant time.

use std::{
    fmt,
    ops::{Deref, DerefMut},
};

use minicbor::{Decode, Decoder, Encode, Encoder, decode, encode};
use rpds::RedBlackTreeMapSync;

#[derive(Clone)]
pub struct Map<K: Ord, V>(RedBlackTreeMapSync<K, V>);

impl<K: Ord + Clone, V: Clone> Map<K, V> {
    pub fn get_or_insert_with(&mut self, key: &K, make: impl FnOnce() -> V) -> &mut V {
        if !self.contains_key(key) {
            self.insert_mut(key.clone(), make());
        }
        self.get_mut(key).expect("the key was just inserted")
    }

    pub fn get_or_default(&mut self, key: &K) -> &mut V
    where
        V: Default,
    {
        self.get_or_insert_with(key, V::default)
    }

    pub fn take<Q: Ord + ?Sized>(&mut self, key: &Q) -> Option<V>
    where
        K: std::borrow::Borrow<Q>,
    {
        let value = self.get(key).cloned();
        self.remove_mut(key);
        value
    }

    /// Returns a map of the same keys with what `change` makes of their values, without those that it refuses.
    pub fn filter_map(&self, mut change: impl FnMut(&K, &V) -> Option<V>) -> Self {
        self.iter().filter_map(|(key, value)| Some((key.clone(), change(key, value)?))).collect()
    }
}

impl<K: Ord, V> Default for Map<K, V> {
    fn default() -> Self {
        Self(RedBlackTreeMapSync::new_sync())
    }
}

impl<K: Ord + fmt::Debug, V: fmt::Debug> fmt::Debug for Map<K, V> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_map().entries(self.iter()).finish()
    }
}

impl<K: Ord, V> Deref for Map<K, V> {
    type Target = RedBlackTreeMapSync<K, V>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<K: Ord, V> DerefMut for Map<K, V> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}

impl<K: Ord, V> FromIterator<(K, V)> for Map<K, V> {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        Self(pairs.into_iter().collect())
    }
}

impl<C, K: Ord + Encode<C>, V: Encode<C>> Encode<C> for Map<K, V> {
    fn encode<W: encode::Write>(&self, to: &mut Encoder<W>, context: &mut C) -> Result<(), encode::Error<W::Error>> {
        to.map(self.size() as u64)?;
        self.iter().try_for_each(|(key, value)| to.encode_with(key, context)?.encode_with(value, context)?.ok())
    }
}

impl<'b, C, K: Ord + Decode<'b, C>, V: Decode<'b, C>> Decode<'b, C> for Map<K, V> {
    fn decode(from: &mut Decoder<'b>, context: &mut C) -> Result<Self, decode::Error> {
        from.map_iter_with(context)?.collect()
    }
}
