//! Where all that leaves a partition goes, besides its counts and its stored events.

use std::sync::Arc;

use super::rejections::RejectionLog;
use crate::kafka::Transport;

/// One for each process. What has no transport is not sent.
#[derive(Default)]
pub struct Outbox {
    pub exchange: Option<Arc<dyn Transport>>,
    pub outcomes: Option<Arc<dyn Transport>>,
    pub dead_letters: Option<Arc<dyn Transport>>,
    pub rejections: RejectionLog,
}
