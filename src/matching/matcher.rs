//! The fold over one user's instants.

use std::ops::RangeInclusive;

use super::attempts::Attempts;
use super::mark::Mark;
use super::ties::Ties;
use crate::model::{Funnel, MAX_STEPS, Millis, OrderMode};

/// What the matcher needs to know of a funnel.
#[derive(Debug, Clone, Copy)]
pub struct Rules {
    pub steps: usize,
    pub window: Millis,
    pub mode: OrderMode,
}

impl Rules {
    pub fn of(funnel: &Funnel) -> Self {
        Self { steps: funnel.steps().len(), window: funnel.window, mode: funnel.definition.order_mode }
    }

    /// The steps at which an attempt can stand: all but the last.
    #[inline]
    fn waiting_steps(&self) -> u32 {
        (1 << (self.steps - 1)) - 1
    }

    /// The steps at which this event ends an attempt that its instant does not advance.
    #[inline]
    pub fn breaks(&self, mark: &Mark) -> u32 {
        let by_order = match self.mode {
            OrderMode::Loose => 0,
            OrderMode::Strict => u32::MAX.checked_shr((mark.steps >> 2).leading_zeros()).unwrap_or(0),
            OrderMode::Consecutive => !mark.steps,
        };
        (by_order | mark.excludes) & self.waiting_steps()
    }

    /// The steps at which no attempt is left standing after this event: it advances or ends them.
    #[inline]
    pub fn stops(&self, mark: &Mark) -> u32 {
        mark.steps >> 1 | self.breaks(mark)
    }
}

/// Follows attempts. It holds only scratch space, so one serves any number of users and funnels.
#[derive(Debug, Default)]
pub struct Matcher {
    /// The open attempts by the step they stand at. Those of one step share their future and move as a run.
    standing: [Vec<u32>; MAX_STEPS],
    /// The steps whose list in `standing` is in use.
    occupied: u32,
    ties: Ties,
}

impl Matcher {
    /// Adds to `attempts` one for every entry of a track, which is sorted by time.
    #[inline(always)]
    pub fn follow(&mut self, rules: &Rules, track: &[Mark], entries: &RangeInclusive<Millis>, attempts: &mut Attempts) {
        self.occupied = 0;
        for instant in track.chunk_by(|a, b| a.time == b.time) {
            self.visit(rules, instant, entries.contains(&instant[0].time), attempts);
        }
    }

    /// Like [`Self::follow`] for a funnel that holds values constant: each value's events are a track of their own.
    /// Reorders `track`.
    pub fn follow_each<K: Ord>(
        &mut self,
        rules: &Rules,
        track: &mut [Mark],
        held: impl Fn(&Mark) -> K,
        entries: &RangeInclusive<Millis>,
        attempts: &mut Attempts,
    ) {
        track.sort_by_key(&held);
        for part in track.chunk_by(|a, b| held(a) == held(b)) {
            self.follow(rules, part, entries, attempts);
        }
    }

    /// The steps at which attempts stand. An instant with no entry that [`Rules::stops`] none of them may be skipped.
    pub fn occupied(&self) -> u32 {
        self.occupied
    }

    /// Takes the attempts through one instant, and opens those of its entries if `open`.
    #[inline(always)]
    pub fn visit(&mut self, rules: &Rules, instant: &[Mark], open: bool, attempts: &mut Attempts) {
        let [mark] = instant else { return self.visit_tie(rules, instant, open, attempts) };
        for step in downwards(rules.stops(mark) & self.occupied) {
            self.shift(rules, step, (mark.steps >> (step + 1) & 1) as usize, mark, attempts);
        }
        if open && mark.steps & 1 != 0 {
            let attempt = attempts.open(mark.event, mark.time);
            self.stand(rules, 0, attempt);
        }
    }

    #[cold]
    fn visit_tie(&mut self, rules: &Rules, instant: &[Mark], open: bool, attempts: &mut Attempts) {
        self.ties.load(instant, rules.steps);
        for step in downwards(instant.iter().fold(0, |all, mark| all | rules.stops(mark)) & self.occupied) {
            let breaker = instant.iter().find(|mark| rules.breaks(mark) >> step & 1 != 0);
            let filled = self.ties.fill(step + 1, None);
            self.shift(rules, step, filled, breaker.unwrap_or(&instant[0]), attempts);
        }
        for (place, mark) in instant.iter().enumerate().filter(|(_, mark)| open && mark.steps & 1 != 0) {
            let attempt = attempts.open(mark.event, mark.time);
            let filled = self.ties.fill_after_entry(place);
            attempts.advance(attempt, filled, mark.time);
            self.stand(rules, filled, attempt);
        }
    }

    /// Moves the run at `step` on by `filled` steps or, if that is none, ends it.
    #[inline]
    fn shift(&mut self, rules: &Rules, step: usize, filled: usize, mark: &Mark, attempts: &mut Attempts) {
        self.occupied &= !(1 << step);
        for at in 0..self.standing[step].len() {
            let attempt = self.standing[step][at];
            if mark.time - attempts.entered_at(attempt) > rules.window {
                continue;
            }
            if filled == 0 {
                attempts.end(attempt, mark.event);
            } else {
                attempts.advance(attempt, filled, mark.time);
                self.stand(rules, step + filled, attempt);
            }
        }
    }

    #[inline]
    fn stand(&mut self, rules: &Rules, step: usize, attempt: u32) {
        if step + 1 < rules.steps {
            if self.occupied >> step & 1 == 0 {
                self.standing[step].clear();
                self.occupied |= 1 << step;
            }
            self.standing[step].push(attempt);
        }
    }
}

/// The set bits from the highest, so that an attempt that has just advanced is not visited again.
#[inline]
fn downwards(mut steps: u32) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let step = steps.checked_ilog2()?;
        steps ^= 1 << step;
        Some(step as usize)
    })
}
