//! The inputs of a partition, and what each leads to.

use std::sync::Arc;

use anyhow::{Result, bail};

use super::backfill::BackfillPass;
use super::effects::Effects;
use super::records::input_seed;
use super::scratch::WorkerScratch;
use super::state::{Hold, InputState, Partition};
use crate::decode::Record;
use crate::history::{Erasures, StoredEvent};
use crate::live::progress::{InputKind, InputProgress, RecordOffset};
use crate::matching::Plan;
use crate::model::Millis;
use crate::store::Refusal;

/// An input is named by its position in [`crate::live::Progress::inputs`].
pub enum Input<'a> {
    /// Reads these inputs from now on, each from the offset given. Records up to `gap_until` were skipped to get there.
    Open {
        inputs: Vec<InputProgress>,
        gap_until: Option<Millis>,
    },
    /// The next record of an input, or one that was read before. `now` only tells events from the future.
    Record {
        input: usize,
        at: RecordOffset,
        record: Record<'a>,
        now: Millis,
    },
    /// The input has nothing more before `offset`: transaction markers and aborted records leave gaps.
    End {
        input: usize,
        offset: i64,
    },
    /// What a source of files needs to resume after the records so far.
    Cursor(Vec<u8>),
    /// The input's next record cannot be fetched, so its later ones must be ignored.
    Unreadable {
        input: usize,
        reason: String,
    },
    /// A held input is being fetched anew, from its next offset.
    Refetch {
        input: usize,
    },
    /// An event that the partition read before, from a file with this `stamp`.
    Stored {
        pass: &'a BackfillPass,
        event: &'a StoredEvent<'a>,
        stamp: u64,
    },
    /// All the stored events have been given, and what they led to has reached its home.
    Backfilled(&'a BackfillPass),
    /// Counts the records so far. It must follow them before the partition is read, flushed or let go.
    EndOfBatch,
    Plan(Arc<Plan>),
    Erasures(Arc<Erasures>),
    Tick(Tick),
}

#[derive(Debug, Clone, Copy)]
pub struct Tick {
    /// The wall clock. It only spaces out the purges of erased users.
    pub now: Millis,
    /// A time of the stream's clock by which every event has reached its home. It must have been established since the
    /// partition was opened.
    pub settled: Option<Millis>,
}

impl Partition {
    /// After an error the state is unusable, and so is `scratch`.
    #[inline]
    pub fn step(&mut self, input: Input<'_>, scratch: &mut WorkerScratch, effects: &mut impl Effects) -> Result<()> {
        match input {
            Input::Record { input, at, record, now } => self.take_record(input, at, record, now, scratch, effects),
            Input::Stored { pass, event, stamp } => self.take_stored_event(pass, event, stamp, scratch),
            other => self.step_between_records(other, scratch, effects),
        }
    }

    fn step_between_records(
        &mut self,
        input: Input<'_>,
        scratch: &mut WorkerScratch,
        effects: &mut impl Effects,
    ) -> Result<()> {
        self.finish_batch(scratch, effects)?;
        match input {
            Input::Record { .. } | Input::Stored { .. } | Input::EndOfBatch => {}
            Input::Backfilled(pass) => self.finish_backfill(pass),
            Input::Open { inputs, gap_until } => self.open_inputs(inputs, gap_until),
            Input::End { input, offset } if self.inputs[input].hold.is_none() => {
                let progress = &mut self.progress.inputs[input];
                progress.next_offset = progress.next_offset.max(offset);
            }
            Input::End { .. } => {}
            Input::Cursor(cursor) => self.progress.cursor = cursor,
            Input::Unreadable { input, reason } => self.inputs[input].hold = Some(Hold::Unavailable(reason)),
            Input::Refetch { input } => self.inputs[input].hold = None,
            Input::Plan(plan) => {
                scratch.follow(&plan)?;
                if !Arc::ptr_eq(&plan, &self.active.plan) {
                    self.bind(plan, &self.active.activations().collect::<Vec<_>>());
                }
            }
            Input::Erasures(erasures) => self.erasures = erasures,
            Input::Tick(Tick { now, settled }) => {
                self.plan_purge(now);
                // An attempt that lacks its past may have converted.
                let lacks_events = self.awaiting_backfill().any(|planned| planned.funnel.has_outcomes());
                if let Some(settled) = settled.filter(|_| !lacks_events) {
                    self.pass_windows(settled, effects)?;
                }
            }
        }
        self.apply_due_erasures(scratch, effects)?;
        self.keep_within_budget();
        Ok(())
    }

    #[inline]
    fn take_record(
        &mut self,
        input: usize,
        at: RecordOffset,
        record: Record<'_>,
        now: Millis,
        scratch: &mut WorkerScratch,
        effects: &mut impl Effects,
    ) -> Result<()> {
        let progress = &self.progress.inputs[input];
        if self.inputs[input].hold.is_some() {
            return Ok(());
        }
        if at.offset < progress.next_offset {
            // The last record is fetched again at each start, to see that the log still has it.
            if progress.last_record.is_some_and(|last| last.offset == at.offset && last != at) {
                bail!(Refusal(progress.cut_back("has other records there")));
            }
            return Ok(());
        }
        let hold = match progress.kind {
            InputKind::Exchange => self.take_exchange_record(input, at.offset, record.value, scratch, effects)?,
            _ if at.offset >= self.inputs[input].erasure_at => {
                match self.reach_erasure(input, at.offset, scratch, effects)? {
                    None => self.take_events(input, at.offset, record, now, scratch, effects)?,
                    hold => hold,
                }
            }
            _ => self.take_events(input, at.offset, record, now, scratch, effects)?,
        };
        if hold.is_some() {
            self.inputs[input].hold = hold;
            return Ok(());
        }
        let progress = &mut self.progress.inputs[input];
        progress.last_record = Some(at);
        progress.next_offset = at.offset + 1;
        Ok(())
    }

    /// [`Input::Open`], for a partition that has had no input yet.
    pub fn open_inputs(&mut self, opened: Vec<InputProgress>, gap_until: Option<Millis>) {
        let Self { progress, inputs, .. } = self;
        progress.gap_until = progress.gap_until.max(gap_until);
        for input in opened {
            match progress.find_input(&input.topic, input.partition) {
                Some(known) => progress.inputs[known] = input,
                None => progress.inputs.push(input),
            }
        }
        inputs.extend(progress.inputs[inputs.len()..].iter().map(|input| InputState {
            hold: None,
            erasure_at: i64::MAX,
            seed: input_seed(&input.topic, input.partition),
        }));
    }
}
