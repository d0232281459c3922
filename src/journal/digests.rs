//! A set that only tells whether it has seen a text. It is read from a snapshot without being rebuilt.

use aws_lc_rs::digest::{Context, SHA256};
use bytes::Bytes;
use minicbor::{Decode, Decoder, Encode, Encoder, decode, encode};

use super::map::Map;

/// The first half of a SHA-256 digest. Outsiders choose the keys of events, so a plain hash would not do.
type Digest = [u8; 16];

#[derive(Clone, Debug, Default)]
pub struct Digests {
    /// The digests that came from a snapshot, in order and back to back.
    sorted: Bytes,
    added: Map<Digest, ()>,
}

pub(super) fn digest(parts: &[&str]) -> Digest {
    let mut context = Context::new(&SHA256);
    for part in parts {
        context.update(&(part.len() as u64).to_be_bytes());
        context.update(part.as_bytes());
    }
    *context.finish().as_ref().first_chunk().expect("a digest is longer than its half")
}

impl Digests {
    pub fn contains(&self, parts: &[&str]) -> bool {
        let is_empty = self.sorted.is_empty() && self.added.is_empty();
        !is_empty && self.has(&digest(parts))
    }

    pub fn insert(&mut self, parts: &[&str]) {
        let digest = digest(parts);
        if !self.has(&digest) {
            self.added.insert_mut(digest, ());
        }
    }

    fn has(&self, digest: &Digest) -> bool {
        self.added.contains_key(digest) || self.sorted.as_chunks().0.binary_search(digest).is_ok()
    }
}

impl<C> Encode<C> for Digests {
    fn encode<W: encode::Write>(&self, to: &mut Encoder<W>, _: &mut C) -> Result<(), encode::Error<W::Error>> {
        let mut all: Vec<Digest> = self.sorted.as_chunks().0.iter().chain(self.added.keys()).copied().collect();
        all.sort();
        to.bytes(all.as_flattened())?.ok()
    }
}

impl<'b, C> Decode<'b, C> for Digests {
    fn decode(from: &mut Decoder<'b>, _: &mut C) -> Result<Self, decode::Error> {
        Ok(Self { sorted: Bytes::copy_from_slice(from.bytes()?), added: Map::default() })
    }
}
