//! The bytes of one journal entry.
//!
//! | Bytes | Field |
//! |---|---|
//! | 1 | format version: 1, or 2 if one of the records needs that |
//! | 1 | flags: 1 if the rest after the nonce is encrypted |
//! | 8 | XXH3 checksum of the flags, the entry's number and all that follows |
//! | 16 | the run's nonce |
//! | rest | CBOR: time, writer, records |

use bytes::Bytes;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{Keyring, Millis, Record};

const NEWEST_FORMAT: u8 = 2;
const SEALED: u8 = 1;
const CHECKED_FROM: usize = 10;
const HEADER: usize = 26;

/// Tells a run from an earlier one with the same id. Nonces sort by creation time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, minicbor::Encode, minicbor::Decode)]
#[cbor(transparent)]
pub struct Nonce(#[cbor(with = "minicbor::bytes")] pub [u8; 16]);

#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub nonce: Nonce,
    pub at: Millis,
    /// A random number for each owner and for each write without ownership, so that a writer knows its own entry.
    pub writer: u64,
    pub records: Vec<Record>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Unreadable {
    #[error("it has format {0}, from a newer Perdure; upgrade this one")]
    NewerFormat(u8),
    #[error("{0}; check that the store returns entries unchanged and in order, or restore the run from a backup")]
    Damaged(String),
    #[error("it is encrypted with a key that this store was not given; add that key to encryption_keys")]
    NoKey,
    #[error("it was altered, or moved from another run or position; restore the run from a backup")]
    Forged,
    #[error("it is not encrypted, though this store is; keep plain runs in a store of their own")]
    Plain,
}

fn checksum(flags: u8, seq: u64, checked: &[u8]) -> [u8; 8] {
    xxh3_64_with_seed(checked, seq << 8 | u64::from(flags)).to_be_bytes()
}

/// Returns the bytes that a sealed entry is bound to, so that it cannot be moved to another run or position.
fn associated_data(format: u8, run_id: &str, nonce: Nonce, seq: u64) -> Vec<u8> {
    [&[format][..], &nonce.0, &seq.to_be_bytes(), run_id.as_bytes()].concat()
}

impl Entry {
    /// The oldest format that can hold the entry, so that older releases read every run that they can.
    fn format(&self) -> u8 {
        if self.records.iter().any(Record::needs_format_2) { 2 } else { 1 }
    }

    #[cfg(test)]
    pub fn encode(&self, seq: u64) -> Bytes {
        self.seal(&Keyring::default(), "", seq)
    }

    /// Encodes the entry, and encrypts it if there are keys.
    pub fn seal(&self, keys: &Keyring, run_id: &str, seq: u64) -> Bytes {
        let (format, flags) = (self.format(), if keys.is_empty() { 0 } else { SEALED });
        let mut bytes = [&[format, flags][..], &[0; 8], &self.nonce.0].concat();
        minicbor::encode((self.at, self.writer, &self.records), &mut bytes).expect("writing to memory cannot fail");
        if flags == SEALED {
            let sealed = keys.seal(&associated_data(format, run_id, self.nonce, seq), bytes.split_off(HEADER));
            bytes.extend(sealed);
        }
        let sum = checksum(flags, seq, &bytes[CHECKED_FROM..]);
        bytes[2..CHECKED_FROM].copy_from_slice(&sum);
        bytes.into()
    }

    #[cfg(test)]
    pub fn decode(bytes: &[u8], seq: u64, expected: Option<Nonce>) -> Result<Option<Self>, Unreadable> {
        Self::open(bytes, &Keyring::default(), "", seq, expected)
    }

    /// Decodes the entry at `seq`. Returns `None` if it belongs to another run than `expected`.
    pub fn open(
        bytes: &[u8],
        keys: &Keyring,
        run_id: &str,
        seq: u64,
        expected: Option<Nonce>,
    ) -> Result<Option<Self>, Unreadable> {
        let Some((header, mut body)) = bytes.split_first_chunk::<HEADER>() else {
            return Err(Unreadable::Damaged("it is cut short".into()));
        };
        if header[2..CHECKED_FROM] != checksum(header[1], seq, &bytes[CHECKED_FROM..]) {
            return Err(Unreadable::Damaged("its checksum does not match".into()));
        }
        let format = header[0];
        if !(1..=NEWEST_FORMAT).contains(&format) || header[1] > SEALED {
            return Err(Unreadable::NewerFormat(format));
        }
        let nonce = Nonce(header[CHECKED_FROM..].try_into().expect("the header ends with the nonce"));
        // The entry is authenticated before its nonce is compared, or one moved from another run would be skipped
        // silently.
        let opened;
        if header[1] == SEALED {
            opened = keys.open(&associated_data(format, run_id, nonce, seq), body)?;
            body = &opened;
        } else if !keys.is_empty() {
            return Err(Unreadable::Plain);
        }
        if expected.is_some_and(|expected| expected != nonce) {
            return Ok(None);
        }
        let (at, writer, records) = minicbor::decode(body).map_err(|error| match error.is_unknown_variant() {
            true => Unreadable::NewerFormat(format),
            false => Unreadable::Damaged(error.to_string()),
        })?;
        Ok(Some(Self { nonce, at, writer, records }))
    }

    /// Returns the nonce of a run's first entry, or `None` if these bytes are not one.
    pub fn checked_nonce(bytes: &[u8]) -> Option<Nonce> {
        Self::nonce_of(bytes).filter(|_| bytes[2..CHECKED_FROM] == checksum(bytes[1], 0, &bytes[CHECKED_FROM..]))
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
    use crate::{
        journal::{Change, Write},
        value::Patch,
    };

    fn entry() -> Entry {
        Entry { nonce: Nonce([7; 16]), at: 1, writer: 2, records: vec![Record::Heartbeat, Record::Cancelled] }
    }

    #[test]
    fn round_trips() {
        assert_eq!(Entry::decode(&entry().encode(3), 3, None), Ok(Some(entry())));
    }

    #[test]
    fn a_round_has_format_2_only_if_it_is_parallel_or_pins_values() {
        for (is_parallel, pinned, format) in [(None, None, 1), (Some(true), None, 2), (None, Some(vec!["k".into()]), 2)]
        {
            let (step, memo) = ("s".into(), crate::value::Blob::none());
            let round = Record::Planned {
                step,
                lane: None,
                memo,
                picks: vec![],
                writes: vec![],
                is_parallel,
                pinned,
                took: None,
            };
            let entry = Entry { records: vec![round], ..entry() };
            let bytes = entry.encode(3);
            assert_eq!((bytes[0], Entry::decode(&bytes, 3, None)), (format, Ok(Some(entry))));
        }
    }

    #[test]
    fn a_write_has_format_2_only_if_it_is_a_patch() {
        let patch = Patch::between(&[1; 3000], &[1; 3001]).unwrap();
        for (change, format) in [(Change::Keep, 1), (Change::Patch(patch.into()), 2)] {
            let writes = vec![Write { key: "k".into(), change }];
            let done = Record::Done {
                step: "s".into(),
                lane: None,
                writes,
                result: None,
                undoable: false,
                is_declined: None,
                took: None,
            };
            let entry = Entry { records: vec![Record::Heartbeat, done], ..entry() };
            let bytes = entry.encode(3);
            assert_eq!((bytes[0], Entry::decode(&bytes, 3, None)), (format, Ok(Some(entry))));
        }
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
    fn an_entry_with_another_runs_nonce_is_skipped() {
        assert_eq!(Entry::decode(&entry().encode(3), 3, Some(Nonce([8; 16]))), Ok(None));
    }
}
