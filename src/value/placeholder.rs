//! Stands in for a large value that was left in the store, and tells how to find it there.

use xxhash_rust::xxh3::xxh3_128;

use super::Blob;

/// No value begins with this byte, which is CBOR's "break".
const MARK: u8 = 0xff;
/// A value up to this size is never left out.
const SMALL: usize = 1 << 10;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Placeholder {
    pub digest: u128,
    /// The number of the first entry that may hold the value.
    pub seq: u64,
}

impl Placeholder {
    pub fn blob(self) -> Blob {
        Blob::new([&[MARK][..], &self.digest.to_be_bytes(), &self.seq.to_be_bytes()].concat())
    }

    pub fn stands_for(self, value: &Blob) -> bool {
        value.large_digest() == Some(self.digest)
    }
}

impl Blob {
    /// Returns the digest that its placeholder would have, or `None` if the value is too small to be left out.
    pub fn large_digest(&self) -> Option<u128> {
        (self.bytes().len() > SMALL).then(|| xxh3_128(self.bytes()))
    }

    pub fn small_or_placeholder(&self) -> Blob {
        self.large_digest().map_or_else(|| self.clone(), |digest| Placeholder { digest, seq: 0 }.blob())
    }

    pub fn placeholder(&self) -> Option<Placeholder> {
        let (digest, seq) = self.bytes().strip_prefix(&[MARK])?.split_first_chunk()?;
        Some(Placeholder { digest: u128::from_be_bytes(*digest), seq: u64::from_be_bytes(seq.try_into().ok()?) })
    }
}
