//! A task as the publisher's source of counts.

use std::sync::Arc;

use super::handle::Task;
use crate::live::{Partition, StepTotals};
use crate::publish::{self, Activation, Cell, Count, Position, Roster, Update};

/// A lag that is read in a moment.
const KEEPING_UP: i64 = 10_000;
/// The same for the exchange, whose records are batches.
const KEEPING_UP_WITH_EXCHANGE: i64 = 1000;

impl publish::Source for Task {
    fn position(&self) -> Position {
        let report = self.report();
        let keeps_up = report.lag() < KEEPING_UP && report.exchange_lag() < KEEPING_UP_WITH_EXCHANGE;
        Position { next_offset: report.offsets, at_end: keeps_up && !report.is_behind }
    }

    fn counts(&self, whole: bool) -> Option<Update> {
        let state = &mut *self.state()?;
        let totals = state.partition.totals(whole).map_err(|error| self.fail(error)).ok()?;
        let count = |StepTotals { entries, users }| Count { entries: entries as u64, users: users as u64 };
        let cell =
            |(funnel, day, steps): (_, _, Vec<_>)| Cell { funnel, day, steps: steps.into_iter().map(count).collect() };
        let progress = state.partition.progress();
        Some(Update {
            next_offset: progress.all_offsets(),
            watermark: progress.watermark,
            roster: state.roster.get_or_insert_with(|| roster(&state.partition)).clone(),
            cells: totals.into_iter().map(cell).collect(),
        })
    }
}

fn roster(partition: &Partition) -> Arc<Roster> {
    let plan = partition.plan();
    let funnels = plan.funnels.iter().zip(partition.activations()).map(|(planned, (id, live_since))| Activation {
        funnel: planned.funnel.clone(),
        id: id.into(),
        live_since,
    });
    Arc::new(Roster { revision: plan.revision, funnels: funnels.collect() })
}
