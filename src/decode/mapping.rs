//! The rules that make an event of a record's parts, whatever its format.

use std::sync::Arc;

use anyhow::Context;
use jiff::tz::TimeZoneDatabase;

use super::{Settings, Shape, Times};
use crate::model::{Millis, Rejection, check_id};

/// Checked settings. One for each thread.
#[derive(Debug, Clone)]
pub struct Mapping {
    pub shape: Arc<Shape>,
    pub times: Times,
    max_clock_skew: Millis,
    placeholders: Vec<String>,
}

impl Mapping {
    pub fn new(settings: &Settings) -> anyhow::Result<Self> {
        let shape = settings.shape();
        check_id("events.default_tenant", &shape.default_tenant)?;
        let zone = settings.timezone.as_deref().map(|name| {
            TimeZoneDatabase::bundled()
                .get(name)
                .ok()
                .with_context(|| format!("{name:?} is not an IANA zone such as \"Europe/Paris\""))
        });
        Ok(Self {
            shape: Arc::new(shape),
            times: Times::new(settings.time_format.clone(), zone.transpose().context("events.timezone")?),
            max_clock_skew: settings.max_clock_skew.0,
            placeholders: settings.placeholder_ids.clone(),
        })
    }

    /// An event's `time` and `clock`. `received` is its `received_at`, or else its Kafka record's time.
    #[inline]
    pub fn place(
        &self,
        sent: Option<Millis>,
        received: Option<Millis>,
        now: Millis,
    ) -> Result<(Millis, Millis), Rejection> {
        let time = match (sent, received) {
            (Some(sent), Some(received)) if sent.saturating_sub(received) > self.max_clock_skew => received,
            _ => sent.or(received).ok_or(Rejection::NoTime)?,
        };
        if time.saturating_sub(now) > self.max_clock_skew {
            return Err(Rejection::Future);
        }
        Ok((time, time.min(received.unwrap_or(time))))
    }

    /// Whether an event that shows both ids links them.
    #[inline]
    pub fn links(&self, user: &str, earlier: &str) -> bool {
        !self.placeholders.iter().any(|id| id.eq_ignore_ascii_case(user) || id.eq_ignore_ascii_case(earlier))
    }
}
