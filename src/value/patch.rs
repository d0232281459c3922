//! One value described as ranges of another and new bytes. The numbers in `#[n(..)]` are the stored format.

use minicbor::{Decode, Encode};
use xxhash_rust::xxh3::xxh3_64;

use super::matching::Matcher;

/// A value with fewer bytes is always stored whole.
const MIN_PATCHED_BYTES: usize = 2048;
/// What an edit counts as, in bytes. It is about what a reader holds in memory for one, and ten times its stored size.
const EDIT_COST: usize = 128;

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
#[rustfmt::skip]
pub struct Patch {
    /// The checksum of the only value that the patch applies to.
    #[n(0)] pub(super) base: u64,
    /// The checksum of the result, so that the next patch is checked without assembling it.
    #[n(1)] pub(super) result: u64,
    #[n(2)] pub(super) edits: Vec<Edit>,
    /// The new bytes of all edits, back to back.
    #[cbor(n(3), with = "minicbor::bytes")] pub(super) inserted: Vec<u8>,
}

/// Takes the next `inserted` new bytes, and then `copied` bytes of the base from `start`.
#[derive(Clone, Copy, Debug, PartialEq, Encode, Decode)]
#[rustfmt::skip]
pub(super) struct Edit {
    #[n(0)] pub inserted: usize,
    #[n(1)] pub start: usize,
    #[n(2)] pub copied: usize,
}

pub(super) fn checksum(bytes: &[u8]) -> u64 {
    xxh3_64(bytes)
}

impl Patch {
    /// Returns a patch that turns `old` into `new`, if `new` is large and the patch saves at least half of it.
    pub fn between(old: &[u8], new: &[u8]) -> Option<Patch> {
        if new.len() < MIN_PATCHED_BYTES || old.len() < new.len() / 2 {
            return None;
        }
        let mut matcher = Matcher::new(old, new);
        let (mut edits, mut inserted) = (Vec::new(), Vec::new());
        let (mut done, mut may_copy, mut may_spend) = (0, old.len(), new.len() / 2);
        while done < new.len() {
            let found = if may_copy > 0 { matcher.next_match(may_spend) } else { None };
            let (at, start, copied) = found.map_or((new.len(), 0, 0), |it| (it.new, it.old, it.len.min(may_copy)));
            may_spend = may_spend.checked_sub(at - done + EDIT_COST)?;
            may_copy -= copied;
            edits.push(Edit { inserted: at - done, start, copied });
            inserted.extend_from_slice(&new[done..at]);
            done = at + copied;
        }
        Some(Patch { base: checksum(old), result: checksum(new), edits, inserted })
    }

    /// Whether the edits use exactly the new bytes, and stay inside a base of this size. Together they may copy no more
    /// than that size, so that a few damaged entries cannot describe a value that fills the memory.
    pub(super) fn fits(&self, size: usize) -> bool {
        let left = self.edits.iter().try_fold((self.inserted.len(), size), |(to_insert, may_copy), edit| {
            size.checked_sub(edit.start)?.checked_sub(edit.copied)?;
            Some((to_insert.checked_sub(edit.inserted)?, may_copy.checked_sub(edit.copied)?))
        });
        matches!(left, Some((0, _)))
    }
}
