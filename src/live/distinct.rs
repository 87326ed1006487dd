//! Exact distinct users over any range of days, from counters that only ever add up.
//!
//! At each step, a user is counted on the entry day of each of their attempts that reaches it, under the *gap* to their
//! previous such day. The users of a range are those counted in it with no gap, or a gap that reaches back before it.
//!
//! ```text
//! Ana enters on days 3, 5 and 9, and at the first step is counted as (day 3, no gap), (day 5, gap 2) and (day 9, gap 4).
//! Days 1..=9: only (3, no gap) qualifies, since 5 - 2 and 9 - 4 lie in the range.     One user.
//! Days 4..=9: only (5, gap 2) does, since 5 - 2 is before the range and 9 - 4 is not. One user.
//! ```

use std::ops::Range;

use crate::model::Day;

/// A day on which a user entered, and the most steps that any of that day's attempts reached.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct DayDepth {
    pub day: Day,
    pub steps: u8,
}

/// A change to one day's distinct users.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DistinctUserDelta {
    pub day: Day,
    /// Days since the user's previous day at these steps; 0 for none.
    pub gap: u32,
    pub steps: Range<u8>,
    /// 1 counts the user, and -1 takes that back.
    pub sign: i64,
}

/// Reports the changes when a user's days, in order, go from `old` to `new`.
#[inline]
pub fn diff(old: &[DayDepth], new: &[DayDepth], mut report: impl FnMut(DistinctUserDelta)) {
    // A gap looks only backwards, so the days before the first difference stay as they are.
    let unchanged = old.iter().zip(new).take_while(|(old, new)| old == new).count();
    for (days, sign) in [(old, -1), (new, 1)] {
        for (at, &DayDepth { day, steps }) in days.iter().enumerate().skip(unchanged) {
            // Each step takes its gap from the nearest earlier day that reached it.
            let mut done = 0;
            for earlier in days[..at].iter().rev() {
                let shared = earlier.steps.min(steps);
                if shared > done {
                    report(DistinctUserDelta { day, gap: (day.0 - earlier.day.0) as u32, steps: done..shared, sign });
                    done = shared;
                }
            }
            if done < steps {
                report(DistinctUserDelta { day, gap: 0, steps: done..steps, sign });
            }
        }
    }
}

/// Adds an attempt to a user's days. Attempts come in order of day.
#[inline]
pub fn add_attempt(days: &mut Vec<DayDepth>, attempt: DayDepth) {
    match days.last_mut() {
        Some(last) if last.day == attempt.day => last.steps = last.steps.max(attempt.steps),
        _ => days.push(attempt),
    }
}

/// Whether a user who is counted on `day` under `gap` is new to a range that begins on `first_day`.
pub fn is_first_in_range(day: Day, gap: usize, first_day: Day) -> bool {
    gap == 0 || day.plus(-(gap as i32)) < first_day
}
