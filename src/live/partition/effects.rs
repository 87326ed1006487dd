//! What a partition asks of the world.

use crate::history::RecordPosition;
use crate::live::outcomes::OutcomeEvent;
use crate::model::{Event, Rejection};

/// All that a step tells here must be durable before a checkpoint that includes the step is committed.
pub trait Effects {
    /// An accepted event, to be stored. One that `is_erased` is stored for its links, and is not counted.
    fn store(&mut self, event: &Event<'_>, position: RecordPosition<'_>, is_erased: bool);

    /// The events stored from now on come after the erasure with this number.
    fn erased_through(&mut self, erasure: u64);

    /// A record, or one of its events, cannot be counted.
    fn reject(&mut self, reason: Rejection, position: RecordPosition<'_>, record: &[u8]);

    /// A record for a partition of the exchange, to be written at least once.
    fn send(&mut self, partition: u32, record: Vec<u8>);

    /// An outcome, to be written at least once and in order.
    fn report(&mut self, outcome: OutcomeEvent);

    /// For metrics: events that came below the watermark, and events that their subject's log had no room for.
    fn note_uncounted(&mut self, late: u64, refused: u64);
}
