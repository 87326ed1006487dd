//! When the next round is due: soon enough to be fresh, and seldom enough to leave the CPU to counting. Pure.
//!
//! The rest after a round follows its work. After 10 cells it is the shortest, 150 ms, and after 8,000 cells it is 1.6 s.

use std::time::{Duration, Instant};

/// How often the partitions' positions are looked at, while they move and once they have stood still.
const TICK: Duration = Duration::from_millis(50);
const IDLE_TICK: Duration = Duration::from_millis(200);
/// The time between rounds when there is nothing to write, and after a failure.
pub const HEARTBEAT: Duration = Duration::from_secs(1);
const SHORTEST_REST: Duration = Duration::from_millis(150);
/// About twenty times what a cell costs this process and Redis together.
const REST_PER_CELL: Duration = Duration::from_micros(200);
/// The longest rest while the partitions keep up with their logs, and while they do not.
const LONGEST_REST: Duration = Duration::from_secs(2);
const LONGEST_REST_BEHIND: Duration = Duration::from_secs(15);
/// Partitions count as behind once none has been at its end for this long.
const BEHIND_AFTER: Duration = Duration::from_secs(2);
/// Reading that went on for longer than this, and then stops, was a catch-up.
const SHORTEST_CATCH_UP: Duration = Duration::from_millis(500);

/// What the partitions' positions say.
#[derive(Debug, Clone, Copy)]
pub struct PublishDemand {
    /// Some partition is past what Redis shows.
    pub has_changes: bool,
    pub any_at_end: bool,
    pub all_at_end: bool,
    /// The sum of the partitions' offsets, which moves when any of them does.
    pub offset_sum: i64,
}

#[derive(Debug)]
pub struct RoundSchedule {
    last_round_end: Instant,
    last_round_took: Duration,
    /// The rest that the last round's work has earned.
    earned_rest: Duration,
    /// No round is due before this, after one has failed.
    retry_at: Instant,
    /// When some partition was last at its log's end.
    last_at_end: Instant,
    /// When all partitions last stood still at their ends.
    last_still: Instant,
    offset_sum: i64,
    is_idle: bool,
    /// The last round did not wait for its turn, so the next one must.
    was_early: bool,
}

impl RoundSchedule {
    pub fn new(now: Instant) -> Self {
        Self {
            last_round_end: now,
            last_round_took: Duration::ZERO,
            earned_rest: Duration::ZERO,
            retry_at: now,
            last_at_end: now,
            last_still: now,
            offset_sum: 0,
            is_idle: false,
            was_early: false,
        }
    }

    /// How long to wait before asking [`Self::is_due`] again.
    pub fn tick(&self) -> Duration {
        if self.is_idle { IDLE_TICK } else { TICK }
    }

    pub fn is_due(&mut self, now: Instant, demand: PublishDemand) -> bool {
        let is_still = demand.all_at_end && demand.offset_sum == self.offset_sum;
        let has_just_caught_up = is_still && now - self.last_still > SHORTEST_CATCH_UP;
        self.offset_sum = demand.offset_sum;
        self.is_idle = is_still && !demand.has_changes;
        if demand.any_at_end {
            self.last_at_end = now;
        }
        if is_still {
            self.last_still = now;
        }
        let has_rested = now - self.last_round_end >= self.rest(now, demand);
        let may_be_early = has_just_caught_up && demand.has_changes && !self.was_early;
        let is_due = now >= self.retry_at && (has_rested || may_be_early);
        if is_due {
            self.was_early = !has_rested;
        }
        is_due
    }

    fn rest(&self, now: Instant, demand: PublishDemand) -> Duration {
        let shortest = if demand.has_changes { SHORTEST_REST } else { HEARTBEAT };
        let longest = if now - self.last_at_end >= BEHIND_AFTER { LONGEST_REST_BEHIND } else { LONGEST_REST };
        // Rounds that take longer than the longest rest still leave half of the time to counting.
        self.earned_rest.min(longest.max(self.last_round_took)).max(shortest)
    }

    pub fn succeeded(&mut self, started: Instant, now: Instant, cells: usize) {
        self.last_round_end = now;
        self.last_round_took = now - started;
        self.earned_rest = REST_PER_CELL.saturating_mul(cells.try_into().unwrap_or(u32::MAX));
    }

    pub fn failed(&mut self, now: Instant) {
        self.retry_at = now + HEARTBEAT;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEEPING_UP: PublishDemand =
        PublishDemand { has_changes: true, any_at_end: true, all_at_end: true, offset_sum: 0 };
    const BEHIND: PublishDemand = PublishDemand { any_at_end: false, all_at_end: false, ..KEEPING_UP };

    /// The milliseconds from a round of `cells` to the next, given each tick's demand.
    fn wait(cells: usize, demand: impl Fn(u128) -> PublishDemand) -> u128 {
        let start = Instant::now();
        let mut schedule = RoundSchedule::new(start);
        schedule.succeeded(start, start, cells);
        let mut ticks = (1..).map(|ticks| ticks * TICK);
        ticks.find(|&since| schedule.is_due(start + since, demand(since.as_millis()))).unwrap().as_millis()
    }

    #[test]
    fn the_rest_follows_the_work_within_the_freshness_limit() {
        assert_eq!(wait(10, |_| KEEPING_UP), 150);
        assert_eq!(wait(8000, |_| KEEPING_UP), 1600);
        assert_eq!(wait(100_000, |_| KEEPING_UP), 2000);
        assert_eq!(wait(0, |_| PublishDemand { has_changes: false, ..KEEPING_UP }), 1000);
    }

    #[test]
    fn a_catch_up_is_seldom_interrupted_and_its_end_is_published_at_once() {
        assert_eq!(wait(100_000, |_| BEHIND), 15_000);
        assert_eq!(wait(100_000, |millis| if millis < 700 { BEHIND } else { KEEPING_UP }), 700);
    }

    #[test]
    fn a_failed_round_is_tried_again_after_a_second() {
        let start = Instant::now();
        let mut schedule = RoundSchedule::new(start);
        schedule.failed(start);
        assert!(!schedule.is_due(start + HEARTBEAT - TICK, KEEPING_UP));
        assert!(schedule.is_due(start + HEARTBEAT, KEEPING_UP));
    }
}
