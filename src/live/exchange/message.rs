//! The records of the exchange. These are stored types: `state-schema/exchange.md` describes them.

use std::borrow::Cow;

use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use crate::live::encoding::{self, BorrowDecode, Decode, Encode};
use crate::model::{Millis, UserKey};

const FORMAT: u8 = 2;
/// A longer id travels, and shows in outcomes, as its start and a hash.
const MAX_ID_BYTES: usize = 1024;

/// Where messages for a subject go.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub struct Address {
    key: [u8; 16],
    pub home: u32,
}

impl Address {
    #[inline]
    pub fn new(key: UserKey, home: u32) -> Self {
        Self { key: (u128::from(key.0) << 64 | u128::from(key.1)).to_le_bytes(), home }
    }

    #[inline]
    pub fn key(&self) -> UserKey {
        let key = u128::from_le_bytes(self.key);
        UserKey((key >> 64) as u64, key as u64)
    }
}

/// A user who has claimed an id.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub struct Claimant {
    pub address: Address,
    pub id: String,
    /// The last erasure of this user before the claim, or 0. A user who returns after an erasure is another person.
    pub erased_by: u64,
}

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub struct WireClaim {
    /// The number of a [`crate::model::identity::ClaimKind`].
    pub kind: u8,
    pub time: Millis,
    pub owner: Claimant,
}

/// A classified event. It has no body.
#[derive(Debug, Clone, Copy, Encode, BorrowDecode)]
pub struct WireEvent<'a> {
    pub time: Millis,
    pub fingerprint: [u8; 8],
    /// In the sender's numbers, which the record's header translates.
    pub terms: &'a [u8],
    /// The subject's id, if outcomes may need it.
    pub name: &'a str,
}

/// Each is addressed to one subject. A variant's position is its stored number, so new ones go last.
#[derive(Debug, Clone, Encode, BorrowDecode)]
pub enum Message<'a> {
    /// An event of the subject that was read in another partition.
    Event(WireEvent<'a>),
    /// An event of an account or another unit, and who sent it.
    UnitEvent { sender: Address, event: WireEvent<'a> },
    /// An event of an id that the subject owns. One of a higher version replaces all that the id has shared before.
    Share { origin: Address, version: u64, event: WireEvent<'a> },
    /// Nothing that `origin` shared before this version is the subject's any more.
    Withdraw { origin: Address, version: u64, name: &'a str },
    /// An event showed that the subject, whose text is `id`, belongs to a user.
    Claim { id: &'a str, claim: WireClaim },
    /// The subject has claimed `watcher`, which wants to hear if the subject gets an owner or is erased.
    Watch { watcher: Address, erased_by: u64 },
    /// The subject's `owner` belongs in turn to the first of `above`, that one to the second, and so on.
    Chain { owner: Address, version: u64, above: Vec<Claimant> },
    /// The claims that `owner` made before this erasure are void.
    Unclaim { owner: Address, erasure: u64 },
    /// The subject's events were erased, so its owner needs them anew under a new version.
    Reshare,
}

impl Message<'_> {
    #[inline]
    pub fn event(&self) -> Option<&WireEvent<'_>> {
        match self {
            Self::Event(event) | Self::UnitEvent { event, .. } | Self::Share { event, .. } => Some(event),
            _ => None,
        }
    }
}

/// How far the sender had got.
#[derive(Debug, Clone, Copy, Encode, Decode)]
pub struct RecordHeader {
    /// Of the store. A topic may outlive a store's generation, and its old records then mean nothing.
    pub generation: u64,
    /// Of the definitions. A receiver that went ahead without them would log terms and never count them.
    pub revision: u64,
    /// The number of the last erasure that the sender had applied.
    pub erasures: u64,
    pub clock: Option<Millis>,
    pub watermark: Option<Millis>,
}

#[derive(Debug, thiserror::Error)]
pub enum Unreadable {
    #[error("it was not written by funneld, or is damaged")]
    Foreign,
    #[error("it has format {0}, and this funneld reads format {FORMAT}: run the release that wrote it")]
    NewerFormat(u8),
}

/// One record: a batch of messages from one partition to another.
pub struct ExchangeRecord<'a> {
    pub header: RecordHeader,
    /// The sender's number and the hash of each term that the messages use.
    pub terms: Vec<(u32, [u8; 8])>,
    /// By revision, from when the sender takes the funnels with outcomes that it activated to be live.
    pub live_from: Vec<(u64, Millis)>,
    pub messages: &'a [u8],
}

impl<'a> ExchangeRecord<'a> {
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(self.messages.len() + 16 * self.terms.len() + 64);
        encoding::put(&mut bytes, (FORMAT, self.header, &self.terms, &self.live_from));
        bytes.extend_from_slice(self.messages);
        bytes.extend(xxh3_64(&bytes).to_le_bytes());
        bytes
    }

    pub fn read(bytes: &'a [u8]) -> Result<Self, Unreadable> {
        let (content, checksum) = bytes.split_last_chunk().ok_or(Unreadable::Foreign)?;
        match content {
            _ if xxh3_64(content) != u64::from_le_bytes(*checksum) => Err(Unreadable::Foreign),
            [FORMAT, rest @ ..] => {
                let mut messages = rest;
                let (header, terms, live_from) = encoding::try_take(&mut messages).ok_or(Unreadable::Foreign)?;
                Ok(Self { header, terms, live_from, messages })
            }
            _ => Err(Unreadable::NewerFormat(content.first().copied().unwrap_or(0))),
        }
    }

    /// The next message and its subject; `None` at the end.
    #[inline]
    pub fn next_message(&mut self) -> Result<Option<(Address, Message<'a>)>, Unreadable> {
        if self.messages.is_empty() {
            return Ok(None);
        }
        encoding::try_take(&mut self.messages).map(Some).ok_or(Unreadable::Foreign)
    }
}

/// An id of bounded length that stands for `id` alone.
#[inline]
pub fn shorten(id: &str) -> Cow<'_, str> {
    if id.len() <= MAX_ID_BYTES {
        return Cow::Borrowed(id);
    }
    format!("{}…{:032x}", &id[..id.floor_char_boundary(MAX_ID_BYTES)], xxh3_128(id.as_bytes())).into()
}
