//! Paces a background task, and logs its failures without repeating them.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

/// How often the store and the funnel files are looked at.
pub(super) const POLL_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Poller<T> {
    target: Weak<T>,
    /// What a failure means, for the log.
    consequence: &'static str,
    is_failing: bool,
}

impl<T> Poller<T> {
    pub(super) fn new(target: &Arc<T>, consequence: &'static str) -> Self {
        Self { target: Arc::downgrade(target), consequence, is_failing: false }
    }

    /// Waits, and gives the target unless nothing else holds it any more.
    pub(super) async fn after(&self, pause: Duration) -> Option<Arc<T>> {
        tokio::time::sleep(pause).await;
        self.target.upgrade()
    }

    /// Logs the first of a run of failures. The next poll is the retry.
    pub(super) fn report(&mut self, outcome: anyhow::Result<()>) {
        if let (Err(error), false) = (&outcome, self.is_failing) {
            tracing::warn!("{}: {error:#}", self.consequence);
        }
        self.is_failing = outcome.is_err();
    }

    /// The input has changed, so the next failure is news.
    pub(super) fn expect_another_outcome(&mut self) {
        self.is_failing = false;
    }
}
