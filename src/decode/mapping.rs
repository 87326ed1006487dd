//! The rules that make an event of a record's parts, whatever its format.

use std::sync::Arc;

use anyhow::Context;
use jiff::tz::TimeZoneDatabase;

use super::{Settings, Shape, Times};
use crate::model::identity::Id;
use crate::model::{Millis, Rejection, check_id};

/// Checked settings. One for each thread.
#[derive(Debug, Clone)]
pub struct Mapping {
    pub shape: Arc<Shape>,
    pub times: Times,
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
        Ok(Self {
            shape: Arc::new(shape),
            times: Times::new(settings.time_format.clone(), zone.transpose().context("events.timezone")?),
            max_clock_skew: settings.max_clock_skew.0,
            placeholders: Arc::new(Placeholders::new(&settings.placeholder_ids)),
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
