//! The rules that make an event of a record's parts, whatever its format.

use std::sync::Arc;

use anyhow::Context;
use jiff::tz::TimeZoneDatabase;

use super::settings::Settings;
use super::shape::{CopyRule, Shape};
use super::time::TimeParser;
use crate::model::identity::Id;
use crate::model::{Millis, Rejection, check_id};

pub struct RecordTimes {
    /// On the server's clock, where a preset corrects it.
    pub timestamp: Option<Millis>,
    /// The time of receipt, or else the Kafka record's time.
    pub received: Option<Millis>,
    /// What the copies of the event have in common.
    pub compared: Option<Millis>,
}

/// The parts of an accepted event. The times are those of [`crate::model::Event`].
pub struct Admitted<S, T> {
    pub sender: S,
    pub event_type: T,
    pub time: Millis,
    pub clock: Millis,
    pub sent: Option<Millis>,
}

/// Checked settings. One for each thread.
#[derive(Debug, Clone)]
pub struct Mapping {
    pub shape: Arc<Shape>,
    pub times: TimeParser,
    /// See [`Settings::format_1_clock`]. Set only where the rule has changed since.
    pub(super) format_1_copies: Option<(Vec<String>, Millis)>,
    max_clock_skew: Millis,
    placeholders: Arc<Placeholders>,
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
        let format_1_clock = settings.format_1_clock.filter(|_| shape.copies != CopyRule::SameTimestamp);
        Ok(Self {
            format_1_copies: format_1_clock.map(|clock| (settings.format_1_timestamp(), clock)),
            shape: Arc::new(shape),
            times: TimeParser::new(settings.time_format.clone(), zone.transpose().context("events.timezone")?),
            max_clock_skew: settings.max_clock_skew.0,
            placeholders: Arc::new(Placeholders::new(&settings.placeholders())),
        })
    }

    /// The one rule that makes an event of a record's parts, or rejects it. `times` is asked only if the rest is there.
    #[inline(always)]
    pub fn admit<S, T>(
        &self,
        sender: Option<S>,
        event_type: Option<T>,
        times: impl FnOnce() -> Result<RecordTimes, Rejection>,
        now: Millis,
    ) -> Result<Admitted<S, T>, Rejection> {
        let sender = sender.ok_or(Rejection::NoUser)?;
        let event_type = event_type.ok_or(Rejection::NoType)?;
        let RecordTimes { timestamp, received, compared } = times()?;
        let time = match (timestamp, received) {
            (Some(timestamp), Some(received)) if timestamp.saturating_sub(received) > self.max_clock_skew => received,
            _ => timestamp.or(received).ok_or(Rejection::NoTime)?,
        };
        if time.saturating_sub(now) > self.max_clock_skew {
            return Err(Rejection::Future);
        }
        Ok(Admitted { sender, event_type, time, clock: time.min(received.unwrap_or(time)), sent: compared })
    }

    /// The tenant of an event with this text, if any, in its tenant field.
    #[inline(always)]
    pub fn tenant<'a>(&'a self, text: Option<&'a str>) -> &'a str {
        text.filter(|text| !text.is_empty()).unwrap_or(&self.shape.default_tenant)
    }

    /// Who sent an event with these texts in its two id fields, and the device that it links.
    #[inline]
    pub fn sender<'a>(&self, user: &'a str, anonymous: &'a str) -> Option<(Id<'a>, Option<&'a str>)> {
        let id = |text: &'a str| Some(text).filter(|text| !self.is_missing_id(text));
        Id::of_sender(id(user), id(anonymous))
    }

    pub fn has_numeric_placeholder(&self) -> bool {
        self.placeholders.ids.iter().any(|id| id.parse::<i64>().is_ok())
    }

    /// Whether a text in a user's or an anonymous id's field stands for nobody.
    #[inline]
    pub fn is_missing_id(&self, text: &str) -> bool {
        let Some(&last) = text.as_bytes().last() else { return true };
        self.placeholders.lengths[usize::from(last)] & length_bit(text) != 0
            && self.placeholders.ids.iter().any(|id| id.eq_ignore_ascii_case(text))
    }
}

#[derive(Debug)]
struct Placeholders {
    ids: Vec<String>,
    /// For each byte, the lengths of the placeholders that end in it. This rules out nearly every real id at once.
    lengths: [u64; 256],
}

impl Placeholders {
    fn new(ids: &[String]) -> Self {
        let mut lengths = [0; 256];
        for id in ids {
            if let Some(last) = id.as_bytes().last() {
                lengths[usize::from(last.to_ascii_lowercase())] |= length_bit(id);
                lengths[usize::from(last.to_ascii_uppercase())] |= length_bit(id);
            }
        }
        Self { ids: ids.to_vec(), lengths }
    }
}

#[inline]
fn length_bit(text: &str) -> u64 {
    1 << (text.len() % 64)
}
