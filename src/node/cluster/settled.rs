//! Knowing that all events up to some time have reached their homes, so that windows may pass and backfills end.
//!
//! Under steady traffic the exchange is never empty, so this follows a *wave* instead. Note the stream's clock. Once
//! every partition has read what its inputs held at that moment, and sent what that led to, the wave has made one hop.
//! Once all have done the same for the moment of that finding, it has made two, and so on.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::time::{Duration, Instant};

use super::peers::Cluster;
use crate::model::Millis;

/// An event is read, claims an id, which watches its owner, which answers with its chain, and the id's events are
/// shared. Longer chains of aliases take more, and may then see an outcome corrected.
const HOPS: u32 = 5;
const SURVEY_EVERY: Duration = Duration::from_millis(250);
const SURVEY_TIMEOUT: Duration = Duration::from_secs(3);
/// More are not begun while a partition is stuck.
const MAX_WAVES: usize = 16;

struct Wave {
    /// `None` if a backfill may yet bring older events for some outcome.
    clock: Option<Millis>,
    began_at: Instant,
    hops: u32,
    /// The next hop is made once every partition is drained up to this moment.
    awaits: Instant,
}

impl Cluster {
    /// The newest time by which every event has reached its home, if that was established after `since`.
    pub fn settled_clock(&self, since: Instant) -> Option<Millis> {
        self.settled.lock().filter(|(_, began_at)| *began_at >= since).map(|(clock, _)| clock)
    }

    /// Waits until all that has been sent so far has reached its home, and so has what that led to.
    pub async fn await_arrivals(&self) {
        let now = Some(Instant::now());
        // The sender lives as long as `self`.
        let _ = self.arrived.subscribe().wait_for(|&arrived| arrived >= now).await;
    }

    pub async fn follow_settled_clock(&self) -> Infallible {
        let mut waves: VecDeque<Wave> = VecDeque::new();
        loop {
            tokio::time::sleep(SURVEY_EVERY).await;
            if !self.pipeline.plan.borrow().has_outcomes && self.arrived.is_closed() {
                continue;
            }
            let asked_at = Instant::now();
            let Ok(survey) = tokio::time::timeout(SURVEY_TIMEOUT, self.survey()).await else { continue };
            let now = Instant::now();
            // Pods' clocks differ, so each tells how long ago it was drained, and not when.
            let drained =
                survey.by_partition().map(|report| asked_at.checked_sub(Duration::from_millis(report?.drained_ago?)));
            let drained_at = drained.min().flatten();
            let hops = if survey.reports().any(|report| report.uses_exchange) { HOPS } else { 1 };
            for wave in waves.iter_mut().filter(|wave| Some(wave.awaits) <= drained_at) {
                wave.hops += 1;
                wave.awaits = now;
            }
            let lacks_events = survey.reports().any(|report| report.outcomes_await_backfill);
            for wave in waves.iter_mut().filter(|_| lacks_events) {
                wave.clock = None;
            }
            while let Some(wave) = waves.pop_front_if(|wave| wave.hops >= hops) {
                self.arrived.send_replace(Some(wave.began_at));
                if let Some(clock) = wave.clock {
                    *self.settled.lock() = Some((clock, wave.began_at));
                }
            }
            if waves.len() < MAX_WAVES {
                let clock = survey.as_of().filter(|_| !lacks_events);
                waves.push_back(Wave { clock, began_at: asked_at, hops: 0, awaits: now });
            }
        }
    }
}
