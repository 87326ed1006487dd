//! Exact distinct users over any range of days, without a sketch.
//!
//! At each step a user is filed on every day on which one of their attempts reaches it, under the gap to their
//! previous such day. The users of a range are those filed in it with no gap, or one that reaches back before it.

use std::ops::Range;

use crate::model::Day;

/// A day on which a user entered, and the most steps that any of that day's attempts reached.
pub type Reach = (Day, u8);

/// A user's place in one day's counts.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Filing {
    pub day: Day,
    /// Days since the user's previous day at these steps; 0 for none.
    pub gap: u32,
    pub steps: Range<u8>,
}

/// Reports the filings to take back (−1) and to make (+1) when a user's days, in order, change from `old` to `new`.
#[inline]
pub fn refile(old: &[Reach], new: &[Reach], mut report: impl FnMut(Filing, i64)) {
    let same = old.iter().zip(new).take_while(|(old, new)| old == new).count();
    for (days, sign) in [(old, -1), (new, 1)] {
        for (at, &(day, reached)) in days.iter().enumerate().skip(same) {
            let mut filed = 0;
            for &(earlier, then) in days[..at].iter().rev() {
                if then.min(reached) > filed {
                    report(Filing { day, gap: (day.0 - earlier.0) as u32, steps: filed..then.min(reached) }, sign);
                    filed = then.min(reached);
                }
            }
            if filed < reached {
                report(Filing { day, gap: 0, steps: filed..reached }, sign);
            }
        }
    }
}

/// Adds an attempt to a user's days. Attempts come in order of day.
#[inline]
pub fn add_reach(days: &mut Vec<Reach>, (day, reached): Reach) {
    match days.last_mut() {
        Some(last) if last.0 == day => last.1 = last.1.max(reached),
        _ => days.push((day, reached)),
    }
}
