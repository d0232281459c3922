//! How long a request may go unanswered before it is given up and sent again.
//!
//! A dead connection looks like a slow server. The first deadline is therefore well inside the lease, and each further
//! one is twice as long, so that a request which is only slow still ends.

use std::time::Duration;

use crate::journal::Millis;

const SHORTEST: Duration = Duration::from_secs(1);
const LONGEST_FIRST: Duration = Duration::from_secs(10);
/// No request is sent again once it has had this long.
const LAST: Duration = Duration::from_secs(120);
/// The first deadline grows by a second for this many bytes.
const BYTES_PER_SECOND: f64 = (4 << 20) as f64;

#[derive(Clone, Copy)]
pub struct Deadline {
    first: Duration,
    factor: u32,
}

impl Deadline {
    pub fn first(lease: Millis) -> Self {
        Self { first: Duration::from_millis(lease as u64 / 6).clamp(SHORTEST, LONGEST_FIRST), factor: 1 }
    }

    /// Returns the deadline of each try of one request.
    pub fn series(lease: Millis) -> impl Iterator<Item = Self> {
        let next = |last: &Self| (last.for_bytes(0) < LAST).then_some(Self { factor: last.factor * 2, ..*last });
        std::iter::successors(Some(Self::first(lease)), next)
    }

    pub fn is_first(self) -> bool {
        self.factor == 1
    }

    /// Returns how long to wait for the answer to a request of this size.
    pub fn for_bytes(self, bytes: usize) -> Duration {
        (self.first + Duration::from_secs_f64(bytes as f64 / BYTES_PER_SECOND)) * self.factor
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn deadlines_start_inside_the_lease_and_double() {
        let seconds = |lease, bytes| Deadline::series(lease).map(|each| each.for_bytes(bytes).as_secs()).collect();
        let all: [Vec<u64>; 3] = [seconds(30_000, 0), seconds(30_000, 8 << 20), seconds(3_600_000, 0)];
        assert_eq!(all, [vec![5, 10, 20, 40, 80, 160], vec![7, 14, 28, 56, 112, 224], vec![10, 20, 40, 80, 160]]);
    }
}
