//! Windows that pass.

use std::ops::ControlFlow;

use anyhow::Result;

use super::effects::Effects;
use super::state::Partition;
use crate::live::encoding;
use crate::live::outcomes::{TimerPayload, Verdict};
use crate::live::storage::Key;
use crate::model::{Funnel, Millis};

/// About how many timers are read at once. After a catch-up, millions may be due.
const TIMERS_AT_ONCE: usize = 20_000;

impl Partition {
    /// Drops some of the attempts whose window `settled` has passed; later ticks drop the rest.
    pub(super) fn pass_windows(&mut self, settled: Millis, effects: &mut impl Effects) -> Result<()> {
        if self.active.plan.has_outcomes && settled > self.outcomes.passed {
            let end = self.end_of_next_timers(self.outcomes.passed, settled)?;
            self.each_timer(end, |funnel, timer| {
                // The entry of a longer window expires first, and a conversion after that would go unseen.
                if funnel.window <= self.config.retention {
                    effects.report(timer.outcome(funnel, Verdict::Dropped, false));
                }
            })?;
            self.outcomes.passed = end;
            self.progress.passed = Some(end);
        }
        if !self.active.plan.has_outcomes || self.outcomes.passed >= settled {
            self.outcomes.is_replaying = false;
        }
        Ok(())
    }

    /// Shows the timers that have not fired and are due before `end`, in order.
    pub(super) fn each_timer(&self, end: Millis, mut visit: impl FnMut(&Funnel, TimerPayload)) -> Result<()> {
        if !self.active.plan.has_outcomes {
            return Ok(());
        }
        let funnels = self.active.funnels_by_activation();
        let mut start = self.outcomes.passed;
        while start < end {
            let stop = self.end_of_next_timers(start, end)?;
            let keys = Key::timer(start, 0)..Key::timer(stop, 0);
            let mut timers = self.storage.range(&keys)?;
            self.outcomes.timers.overlay(&keys, &mut timers);
            for timer in timers.values().flat_map(|stored| encoding::headers::<TimerPayload>(stored)) {
                if let Some(&funnel) = funnels.get(&timer.activation) {
                    visit(&self.active.planned(funnel).funnel, timer);
                }
            }
            start = stop;
        }
        Ok(())
    }

    /// A time after `start`, and no later than `end`, before which not too many timers are due.
    fn end_of_next_timers(&self, start: Millis, mut end: Millis) -> Result<Millis> {
        let mut count = 0;
        self.storage.scan(&(Key::timer(start, 0)..Key::timer(end, 0)), |key, _| {
            count += 1;
            if count < TIMERS_AT_ONCE {
                return ControlFlow::Continue(());
            }
            end = key.deadline() + 1;
            ControlFlow::Break(())
        })?;
        Ok(end)
    }
}
