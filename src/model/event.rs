//! An accepted event, and the reasons for which a record is not one.

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::calendar::Millis;
use super::identity::{Claim, Id, Links};
use super::ids::UserKey;
use super::values::Values;

/// An accepted event, borrowed from the record that held it.
#[derive(Debug, Clone, Copy)]
pub struct Event<'a> {
    pub tenant: &'a str,
    /// The user id or, if `anonymous`, the anonymous id.
    pub user: &'a str,
    pub anonymous: bool,
    pub links: Links<'a>,
    pub event_type: &'a str,
    /// Where the event stands in its user's timeline.
    pub time: Millis,
    /// The time that the event's copies share: the `timestamp` as sent or, under some presets, the device's own time.
    /// Where `time` is another, copies may stand at other times.
    pub sent: Option<Millis>,
    /// What the event shows of the stream's clock: `time`, but no later than its receipt.
    pub clock: Millis,
    pub id: Option<&'a str>,
    /// For an event that is read back from a stored file, which keeps this in place of its id.
    pub stored_fingerprint: Option<u64>,
    /// The fields that the decoder was asked for, in the order asked.
    pub values: &'a Values,
    /// The whole event as a JSON object. Empty if the source has no such form at hand.
    pub body: &'a [u8],
}

impl<'a> Event<'a> {
    /// The id that the event was sent under.
    #[inline]
    pub fn sender(&self) -> Id<'a> {
        Id { anonymous: self.anonymous, text: self.user }
    }

    #[inline]
    pub fn user_key(&self) -> UserKey {
        self.sender().key(self.tenant)
    }

    /// What the event says of who owns which id.
    #[inline]
    pub fn claims(&self) -> impl Iterator<Item = Claim<'a>> + use<'a> {
        self.links.claims(self.user, self.time).into_iter()
    }

    /// Equal for the copies of one event among a user's events; 0 for an event with no id, which has no copies.
    #[inline]
    pub fn fingerprint(&self) -> u64 {
        self.stored_fingerprint.unwrap_or_else(|| Self::fingerprint_of(self.id, self.event_type, self.sent))
    }

    #[inline]
    pub fn fingerprint_of(id: Option<&str>, event_type: &str, sent: Option<Millis>) -> u64 {
        id.map_or(0, |id| {
            let seed = xxh3_64(event_type.as_bytes()) ^ sent.unwrap_or(Millis::MIN) as u64;
            xxh3_64_with_seed(id.as_bytes(), seed).max(1)
        })
    }
}

/// Why a record was not counted.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Rejection {
    Malformed,
    TooLarge,
    TooDeep,
    NoUser,
    NoType,
    NoTime,
    BadTime,
    Future,
    UserLimit,
}

impl Rejection {
    pub const ALL: [Self; 9] = [
        Self::Malformed,
        Self::TooLarge,
        Self::TooDeep,
        Self::NoUser,
        Self::NoType,
        Self::NoTime,
        Self::BadTime,
        Self::Future,
        Self::UserLimit,
    ];

    /// The word for it in metrics, logs and dead letters.
    pub fn name(self) -> &'static str {
        self.words().0
    }

    pub fn explanation(self) -> &'static str {
        self.words().1
    }

    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Malformed => ("malformed", "the record cannot be parsed as an event"),
            Self::TooLarge => ("too_large", "the event is larger than 1 MiB"),
            Self::TooDeep => ("too_deep", "the event is nested more than 64 levels deep"),
            Self::NoUser => ("no_user", "the event has neither a user id nor an anonymous id"),
            Self::NoType => ("no_type", "the event has no type"),
            Self::NoTime => ("no_time", "the event has no time"),
            Self::BadTime => ("bad_time", "the event's time cannot be read"),
            Self::Future => ("future", "the event's time is ahead of the wall clock"),
            Self::UserLimit => ("user_limit", "the user has more than 1,000,000 events within the retention"),
        }
    }
}
