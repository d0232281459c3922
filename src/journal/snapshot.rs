//! The bytes of a snapshot. A snapshot only spares folding entries, so one that cannot be read is ignored.
//!
//! | Bytes | Field |
//! |---|---|
//! | 1 | the version of the state's layout |
//! | 8 | XXH3 checksum of the run's id, the position and all that follows |
//! | rest | CBOR, which is encrypted if the store has keys |

use bytes::Bytes;
use minicbor::{Decode, Encode};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::{Detail, Keyring, Nonce, State, value_table::ValueTable};

/// Raise it with any change to the fields that a snapshot holds, or to what the fold makes of a record.
const LAYOUT: u8 = 5;
const HEADER: usize = 9;

/// The place in a run's journal that follows its first `len` entries.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Position {
    pub nonce: Nonce,
    pub len: u64,
    /// The stamp of the last of those entries. It shows whether a restored backup has replaced that entry.
    pub stamp: i64,
}

impl Position {
    pub fn start(nonce: Nonce) -> Self {
        Self { nonce, len: 0, stamp: 0 }
    }

    /// Returns the bytes that a snapshot is bound to, so that it cannot be moved, nor be taken for an entry or for
    /// plain bytes.
    fn associated_data(self, run_id: &str, keys: &Keyring) -> Vec<u8> {
        let (kind, is_sealed) = (b"snapshot", u8::from(!keys.is_empty()));
        let (len, stamp) = (self.len.to_be_bytes(), self.stamp.to_be_bytes());
        [&kind[..], &[LAYOUT, is_sealed], &self.nonce.0, &len, &stamp, run_id.as_bytes()].concat()
    }
}

fn checksum(associated_data: &[u8], body: &[u8]) -> [u8; 8] {
    xxh3_64_with_seed(body, xxh3_64(associated_data)).to_be_bytes()
}

/// A trimmed state in the form that a snapshot holds.
pub struct EncodedState(Vec<u8>);

impl EncodedState {
    pub fn size(&self) -> u64 {
        self.0.len() as u64
    }

    /// Returns the snapshot of a run as of `position`, which also holds the caller's `extra`.
    pub fn seal(self, extra: &impl Encode<()>, run_id: &str, position: Position, keys: &Keyring) -> Bytes {
        let (associated_data, mut body) = (position.associated_data(run_id, keys), self.0);
        minicbor::encode(extra, &mut body).expect("writing to memory cannot fail");
        if !keys.is_empty() {
            body = keys.seal(&associated_data, body);
        }
        [&[LAYOUT][..], &checksum(&associated_data, &body), &body].concat().into()
    }
}

impl State {
    pub fn encoded(&self, detail: Detail) -> EncodedState {
        let mut state = self.clone();
        state.trim(detail.min(Detail::Live));
        EncodedState(minicbor::to_vec_with(state, &mut ValueTable::default()).expect("writing to memory cannot fail"))
    }

    /// Returns `None` unless the bytes are a sound snapshot of this run at this position.
    pub fn from_snapshot<T: for<'b> Decode<'b, ()>>(
        bytes: &[u8],
        run_id: &str,
        position: Position,
        keys: &Keyring,
    ) -> Option<(Self, T)> {
        let ((header, body), associated_data) =
            (bytes.split_first_chunk::<HEADER>()?, position.associated_data(run_id, keys));
        if header[0] != LAYOUT || header[1..] != checksum(&associated_data, body) {
            return None;
        }
        let opened = if keys.is_empty() { None } else { Some(keys.open(&associated_data, body).ok()?) };
        let mut decoder = minicbor::Decoder::new(opened.as_deref().unwrap_or(body));
        Some((decoder.decode_with(&mut ValueTable::default()).ok()?, decoder.decode().ok()?))
    }
}
