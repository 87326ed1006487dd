//! A task as the publisher's source of counts.

use std::sync::Arc;

use super::handle::Task;
use crate::live::{Partition, StepTotals};
use crate::publish::{self, ActiveFunnel, ActiveFunnels, CountUpdate, DayCounts, ReadPosition, StepCount};

/// A lag that is read in a moment.
const KEEPING_UP: i64 = 10_000;
/// The same for the exchange, whose records are batches.
const KEEPING_UP_WITH_EXCHANGE: i64 = 1000;

impl publish::CountSource for Task {
    fn position(&self) -> ReadPosition {
        let report = self.report();
        let keeps_up = report.lag() < KEEPING_UP && report.exchange_lag() < KEEPING_UP_WITH_EXCHANGE;
        ReadPosition {
            next_offset: report.offsets,
            whole_revision: report.whole_revision,
            at_end: keeps_up && !report.is_behind,
        }
    }

    fn counts(&self, whole: bool) -> Option<CountUpdate> {
        let state = &mut *self.state()?;
        let whole = std::mem::take(&mut state.republishes) || whole;
        let totals = state.partition.totals(whole).map_err(|error| self.fail(error)).ok()?;
        let count = |StepTotals { entries, users }| StepCount { entries: entries as u64, users: users as u64 };
        let cell = |(funnel, day, steps): (_, _, Vec<_>)| DayCounts {
            funnel,
            day,
            steps: steps.into_iter().map(count).collect(),
        };
        let progress = state.partition.progress();
        Some(CountUpdate {
            next_offset: progress.all_offsets(),
            whole_revision: state.partition.whole_revision(),
            watermark: progress.watermark,
            active: state.active_funnels.get_or_insert_with(|| active_funnels(&state.partition)).clone(),
            cells: totals.into_iter().map(cell).collect(),
        })
    }
}

fn active_funnels(partition: &Partition) -> Arc<ActiveFunnels> {
    let plan = partition.plan();
    let funnels = plan.funnels.iter().zip(partition.activations()).map(|(planned, (id, live_since))| ActiveFunnel {
        funnel: planned.funnel.clone(),
        id: id.into(),
        live_since,
    });
    Arc::new(ActiveFunnels { revision: plan.revision, funnels: funnels.collect() })
}
