//! Which events are copies of one another, and which of them counts.
//!
//! Copies share a fingerprint ([`crate::model::Event::fingerprint`]), and count once, at the earliest of their times.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::calendar::Millis;

/// The fingerprint of an event that has no id, and so no copies.
pub const NO_FINGERPRINT: u64 = 0;

/// Whether two events of one user are copies.
#[inline]
pub fn are_copies(fingerprint: u64, other: u64) -> bool {
    fingerprint == other && fingerprint != NO_FINGERPRINT
}

/// Calls `discard` on every copy but the earliest, among one user's events. It leaves them in another order.
#[inline]
pub fn each_later_copy<T>(
    events: &mut [T],
    fingerprint_and_time: impl Fn(&T) -> (u64, Millis),
    mut discard: impl FnMut(&mut T),
) {
    events.sort_unstable_by_key(&fingerprint_and_time);
    for copies in events.chunk_by_mut(|a, b| are_copies(fingerprint_and_time(a).0, fingerprint_and_time(b).0)) {
        copies[1..].iter_mut().for_each(&mut discard);
    }
}

/// An event's fingerprint among the events of an account, session or the like. Two of its users may use the same event id.
#[inline]
pub fn among_senders(fingerprint: u64, sender: &[u8]) -> u64 {
    if fingerprint == NO_FINGERPRINT { NO_FINGERPRINT } else { xxh3_64_with_seed(sender, fingerprint).max(1) }
}
