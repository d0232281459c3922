//! Finds the ranges of new bytes that old bytes hold too, in linear time.

/// The old bytes are indexed in blocks of this size, which is also the shortest match.
const BLOCK: usize = 32;

/// `len` bytes that are the same from these two positions.
#[derive(Clone, Copy, Default)]
pub struct CommonRange {
    pub old: usize,
    pub new: usize,
    pub len: usize,
}

pub struct Matcher<'a> {
    old: &'a [u8],
    new: &'a [u8],
    /// For each hash, the position of the first block of the old bytes that has it.
    blocks: Vec<u32>,
    previous: CommonRange,
}

impl<'a> Matcher<'a> {
    pub fn new(old: &'a [u8], new: &'a [u8]) -> Self {
        let mut blocks = vec![0; (old.len() / BLOCK * 2).next_power_of_two()];
        let mask = blocks.len() - 1;
        for (number, block) in old.as_chunks().0.iter().enumerate().rev() {
            // A position that is cut short is only a bad guess, since every match is compared.
            blocks[hash(block) & mask] = (number * BLOCK) as u32;
        }
        Self { old, new, blocks, previous: CommonRange::default() }
    }

    /// Returns the next match in the new bytes, unless it begins more than about `max_gap` bytes after the previous
    /// one.
    pub fn next_match(&mut self, max_gap: usize) -> Option<CommonRange> {
        let from = self.previous.new + self.previous.len;
        let mut at = from;
        while at + BLOCK <= self.new.len() && at - from <= max_gap {
            if let Some(CommonRange { old, new, len }) = self.furthest_match_near(at) {
                let before = common_suffix(&self.old[..old], &self.new[from..new]);
                self.previous = CommonRange { old: old - before, new: new - before, len: len + before };
                return Some(self.previous);
            }
            // The steps lengthen so that unrelated bytes cost little. A match is extended back over what was skipped.
            at += BLOCK + (at - from) / 16;
        }
        None
    }

    /// Returns the match that reaches furthest, of those that begin within a block after `at`. Taking the first one
    /// would lose the place for good in a value whose items are much alike.
    fn furthest_match_near(&self, at: usize) -> Option<CommonRange> {
        let (old_end, new_end) = (self.previous.old + self.previous.len, self.previous.new + self.previous.len);
        let mut best = None;
        for probe in at.saturating_sub(BLOCK - 1)..at + BLOCK {
            let Some(block) = self.new[probe..].first_chunk() else { break };
            let new = probe.max(at);
            let after_replacement = old_end + (new - new_end);
            let indexed = self.blocks[hash(block) & (self.blocks.len() - 1)] as usize + (new - probe);
            // The old bytes go on at `old_end` after an insertion.
            for old in [after_replacement, old_end, indexed] {
                best = self.outreach(best, old, new).or(best);
            }
        }
        best
    }

    /// Returns the match from these positions, if it reaches at least a block further than `best`.
    fn outreach(&self, best: Option<CommonRange>, old: usize, new: usize) -> Option<CommonRange> {
        let ahead = best.map_or(0, |best| (best.new + best.len).saturating_sub(new));
        if self.old.get(old + ahead..)?.first_chunk::<BLOCK>()? != self.new[new + ahead..].first_chunk::<BLOCK>()? {
            return None;
        }
        let len = common_prefix(&self.old[old..], &self.new[new..]);
        (len > ahead).then_some(CommonRange { old, new, len })
    }
}

fn hash(block: &[u8; BLOCK]) -> usize {
    const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
    let mix = |hash: u64, word: &[u8; 8]| (hash ^ u64::from_le_bytes(*word)).wrapping_mul(ODD).rotate_left(32);
    (block.as_chunks().0.iter().fold(0, mix).wrapping_mul(ODD) >> 32) as usize
}

fn common_prefix(left: &[u8], right: &[u8]) -> usize {
    let len = left.len().min(right.len());
    [1024, 32, 1].into_iter().fold(0, |mut same, step| {
        while same + step <= len && left[same..same + step] == right[same..same + step] {
            same += step;
        }
        same
    })
}

fn common_suffix(left: &[u8], right: &[u8]) -> usize {
    left.iter().rev().zip(right.iter().rev()).take_while(|(left, right)| left == right).count()
}
