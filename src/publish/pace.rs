//! When the next round is due: soon enough to be fresh, and seldom enough to leave the CPU to counting. Pure.

use std::time::{Duration, Instant};

/// How often the partitions' positions are looked at, while they move and once they have stood still.
const TICK: Duration = Duration::from_millis(50);
const IDLE_TICK: Duration = Duration::from_millis(200);
/// The longest time between rounds when there is little to write.
pub const HEARTBEAT: Duration = Duration::from_secs(1);
const SHORTEST_REST: Duration = Duration::from_millis(150);
/// About twenty times what a cell costs this process and Redis together.
const REST_PER_CELL: Duration = Duration::from_micros(200);
/// The longest rest while the partitions keep up with their logs, and while they do not.
const LONGEST_REST: Duration = Duration::from_secs(2);
const LONGEST_REST_BEHIND: Duration = Duration::from_secs(15);
/// Partitions count as behind once none has been at its end for this long.
const BEHIND_AFTER: Duration = Duration::from_secs(2);

/// What the partitions' positions say.
#[derive(Debug, Clone, Copy)]
pub struct Outlook {
    /// Some partition is past what Redis shows.
    pub news: bool,
    pub any_at_end: bool,
    pub all_at_end: bool,
    /// The sum of their offsets.
    pub offsets: i64,
}

#[derive(Debug)]
pub struct Pace {
    last_round: Instant,
    took: Duration,
    rest: Duration,
    any_at_end: Instant,
    /// When all partitions last stood still at their ends.
    still: Instant,
    offsets: i64,
    is_idle: bool,
    /// The last round did not wait for its turn, so the next one must.
    hurried: bool,
}

impl Pace {
    pub fn new(now: Instant) -> Self {
        let (took, rest) = Default::default();
        Self { last_round: now, took, rest, any_at_end: now, still: now, offsets: 0, is_idle: false, hurried: false }
    }

    pub fn tick(&self) -> Duration {
        if self.is_idle { IDLE_TICK } else { TICK }
    }

    pub fn is_due(&mut self, now: Instant, outlook: Outlook) -> bool {
        let is_still = std::mem::replace(&mut self.offsets, outlook.offsets) == outlook.offsets && outlook.all_at_end;
        let caught_up_now = is_still && now - self.still > 10 * TICK;
        self.is_idle = is_still && !outlook.news;
        if outlook.any_at_end {
            self.any_at_end = now;
        }
        if is_still {
            self.still = now;
        }
        let longest = if now - self.any_at_end >= BEHIND_AFTER { LONGEST_REST_BEHIND } else { LONGEST_REST };
        let rest = self.rest.min(longest.max(self.took)).max(if outlook.news { SHORTEST_REST } else { HEARTBEAT });
        let rested = now - self.last_round >= rest;
        let due = rested || (caught_up_now && outlook.news && !self.hurried);
        if due {
            self.hurried = !rested;
        }
        due
    }

    pub fn ran(&mut self, started: Instant, now: Instant, cells: usize) {
        (self.last_round, self.took) = (now, now - started);
        self.rest = REST_PER_CELL.saturating_mul(cells.try_into().unwrap_or(u32::MAX));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEEPING_UP: Outlook = Outlook { news: true, any_at_end: true, all_at_end: true, offsets: 0 };
    const BEHIND: Outlook = Outlook { news: true, any_at_end: false, all_at_end: false, offsets: 0 };

    /// The milliseconds from a round of `cells` to the next, given each tick's outlook.
    fn wait(cells: usize, outlook: impl Fn(u128) -> Outlook) -> u128 {
        let start = Instant::now();
        let mut pace = Pace::new(start);
        pace.ran(start, start, cells);
        let due = (1..).map(|ticks| ticks * TICK).find(|&since| pace.is_due(start + since, outlook(since.as_millis())));
        due.unwrap().as_millis()
    }

    #[test]
    fn the_rest_follows_the_work_within_the_freshness_limit() {
        assert_eq!(wait(10, |_| KEEPING_UP), 150);
        assert_eq!(wait(8000, |_| KEEPING_UP), 1600);
        assert_eq!(wait(100_000, |_| KEEPING_UP), 2000);
        assert_eq!(wait(0, |_| Outlook { news: false, ..KEEPING_UP }), 1000);
    }

    #[test]
    fn a_catch_up_is_seldom_interrupted_and_its_end_is_published_at_once() {
        assert_eq!(wait(100_000, |_| BEHIND), 15_000);
        assert_eq!(wait(100_000, |millis| if millis < 700 { BEHIND } else { KEEPING_UP }), 700);
    }
}
