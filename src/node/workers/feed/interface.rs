//! What a worker asks of a feed.

use std::time::Duration;

use anyhow::Result;

use crate::live::InputProgress;
use crate::node::workers::processor::{InputId, RecordProcessor};

/// How long a poll waits for records.
pub const POLL_TIMEOUT: Duration = Duration::from_millis(100);

pub trait Feed: Send {
    /// Begins to read an input where `progress` and `cursor` end.
    fn start(&mut self, id: InputId, progress: &InputProgress, cursor: &[u8]) -> Result<()>;

    fn stop(&mut self, id: InputId);

    /// Gives `processor` the records that are at hand, waiting a moment if there are none.
    fn poll(&mut self, processor: &mut RecordProcessor<'_>);
}
