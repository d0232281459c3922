//! The bytes of one journal entry.
//!
//! | Bytes | Field |
//! |---|---|
//! | 1 | format version |
//! | 1 | flags, for compression and encryption |
//! | 8 | XXH3 checksum of the flags, the entry's number and all that follows |
//! | 16 | the run's nonce |
//! | rest | CBOR: time, writer, records |

use bytes::Bytes;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{Millis, Record};

const FORMAT: u8 = 1;
const CHECKED_FROM: usize = 10;
const HEADER: usize = 26;

/// Tells a run from an earlier one with the same id. Nonces sort by creation time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Nonce(pub [u8; 16]);

#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub nonce: Nonce,
    pub at: Millis,
    /// Random for each owner and each outside write, so that a writer knows its own entry.
    pub writer: u64,
    pub records: Vec<Record>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Unreadable {
    #[error("it has format {0}, from a newer Perdure; upgrade this one")]
    NewerFormat(u8),
    #[error("{0}; check that the store returns entries unchanged and in order, or restore the run from a backup")]
    Damaged(String),
}

fn checksum(flags: u8, seq: u64, checked: &[u8]) -> [u8; 8] {
    xxh3_64_with_seed(checked, seq << 8 | u64::from(flags)).to_be_bytes()
}

impl Entry {
    pub fn encode(&self, seq: u64) -> Bytes {
        let mut bytes = vec![0; CHECKED_FROM];
        bytes[0] = FORMAT;
        bytes.extend_from_slice(&self.nonce.0);
        minicbor::encode((self.at, self.writer, &self.records), &mut bytes).expect("writing to memory cannot fail");
        let sum = checksum(0, seq, &bytes[CHECKED_FROM..]);
        bytes[2..CHECKED_FROM].copy_from_slice(&sum);
        bytes.into()
    }

    /// The entry at `seq`, or `None` if it belongs to another run than `expected`.
    pub fn decode(bytes: &[u8], seq: u64, expected: Option<Nonce>) -> Result<Option<Self>, Unreadable> {
        let Some((header, body)) = bytes.split_first_chunk::<HEADER>() else {
            return Err(Unreadable::Damaged("it is cut short".into()));
        };
        if header[2..CHECKED_FROM] != checksum(header[1], seq, &bytes[CHECKED_FROM..]) {
            return Err(Unreadable::Damaged("its checksum does not match".into()));
        }
        if header[0] != FORMAT || header[1] != 0 {
            return Err(Unreadable::NewerFormat(header[0]));
        }
        let nonce = Nonce(header[CHECKED_FROM..].try_into().expect("the header ends with the nonce"));
        if expected.is_some_and(|expected| expected != nonce) {
            return Ok(None);
        }
        let (at, writer, records) = minicbor::decode(body).map_err(|error| match error.is_unknown_variant() {
            true => Unreadable::NewerFormat(FORMAT),
            false => Unreadable::Damaged(error.to_string()),
        })?;
        Ok(Some(Self { nonce, at, writer, records }))
    }

    pub fn nonce_of(bytes: &[u8]) -> Option<Nonce> {
        bytes.get(CHECKED_FROM..HEADER)?.try_into().ok().map(Nonce)
    }

    /// A number that tells these bytes from any other entry's.
    pub fn stamp(bytes: &[u8]) -> i64 {
        bytes.get(2..CHECKED_FROM).and_then(|sum| sum.try_into().ok()).map_or(0, i64::from_be_bytes) >> 1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry() -> Entry {
        Entry { nonce: Nonce([7; 16]), at: 1, writer: 2, records: vec![Record::Heartbeat, Record::Cancelled] }
    }

    #[test]
    fn round_trips() {
        assert_eq!(Entry::decode(&entry().encode(3), 3, None), Ok(Some(entry())));
    }

    #[test]
    fn any_flipped_bit_or_other_position_is_noticed() {
        let bytes = entry().encode(3);
        assert!(Entry::decode(&bytes, 4, None).is_err());
        for bit in 0..bytes.len() * 8 {
            let mut damaged = bytes.to_vec();
            damaged[bit / 8] ^= 1 << (bit % 8);
            assert!(Entry::decode(&damaged, 3, None).is_err(), "bit {bit}");
        }
    }

    #[test]
    fn a_foreign_nonce_is_passed_over() {
        assert_eq!(Entry::decode(&entry().encode(3), 3, Some(Nonce([8; 16]))), Ok(None));
    }
}
