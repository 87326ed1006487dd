//! The columns of stored events.

use anyhow::{Context, Result};
use arrow_array::types::{Int32Type, Int64Type, TimestampMillisecondType, UInt32Type, UInt64Type};
use arrow_array::{Array, ArrowPrimitiveType, BooleanArray, RecordBatch, StringViewArray, cast::AsArray};
use xxhash_rust::xxh3::xxh3_128;

use super::parquet_file::Coded;
use crate::model::identity::{IDENTIFY_TYPES, Id, Links, Merge};
use crate::model::{Event, Millis, Values};

pub mod name {
    pub const TENANT: &str = "tenant_id";
    pub const USER: &str = "user_id";
    pub const USER_HASH: [&str; 2] = ["user_hash_high", "user_hash_low"];
    pub const ANONYMOUS: &str = "anonymous";
    pub const LINKED_ID: &str = "linked_id";
    pub const ALIAS: &str = "alias";
    pub const ALIAS_DEVICE: &str = "alias_device_id";
    pub const EVENT_TYPE: &str = "event_type";
    pub const TIME: &str = "time";
    pub const RESTAMPED: &str = "restamped";
    pub const FINGERPRINT: &str = "fingerprint";
    pub const TOPIC: &str = "topic";
    pub const PARTITION: &str = "partition";
    pub const OFFSET: &str = "offset";
    pub const ORDINAL: &str = "ordinal";
    pub const BODY: &str = "body";
    /// Begins the name of a column that holds a field of the body.
    pub const FIELD: &str = "field.";

    /// Whose event it is, and what erasures go by.
    pub const WHOSE: [&str; 9] = [TENANT, USER, ANONYMOUS, LINKED_ID, ALIAS, TIME, TOPIC, PARTITION, OFFSET];
    pub const LINK: [&str; 4] = [LINKED_ID, ALIAS, ALIAS_DEVICE, EVENT_TYPE];
    /// All that an event is made of.
    pub const ALL: [&str; 15] = [
        TENANT,
        USER,
        ANONYMOUS,
        LINKED_ID,
        ALIAS,
        ALIAS_DEVICE,
        EVENT_TYPE,
        TIME,
        RESTAMPED,
        FINGERPRINT,
        TOPIC,
        PARTITION,
        OFFSET,
        ORDINAL,
        BODY,
    ];

    /// Whether a column has few distinct texts, and is read as a dictionary.
    pub fn is_coded(column: &str) -> bool {
        [TENANT, EVENT_TYPE, TOPIC].contains(&column) || column.starts_with(FIELD)
    }
}

/// What the batch path knows a user by. Sorted files have it beside the id, which most questions then need not
/// read, and are in its order, so that a scan fills its slices in turn.
#[inline]
pub fn user_hash(id: &str) -> (u64, u32) {
    let hash = xxh3_128(id.as_bytes());
    ((hash >> 64) as u64, hash as u32)
}

/// Where an event's record is in the input.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct RecordPosition<'a> {
    /// Empty for files and imports, and in format 1.
    pub topic: &'a str,
    /// Negative for an import.
    pub partition: i32,
    pub offset: i64,
}

/// One row.
#[derive(Debug, Clone, Copy)]
pub struct StoredEvent<'a> {
    pub tenant: &'a str,
    pub user: &'a str,
    pub anonymous: bool,
    pub links: Links<'a>,
    pub event_type: &'a str,
    pub time: Millis,
    /// `time` is not the `timestamp` as sent.
    pub restamped: bool,
    pub fingerprint: u64,
    pub position: RecordPosition<'a>,
    /// The event's place among those of its record.
    pub ordinal: i32,
    pub body: &'a str,
}

impl<'a> StoredEvent<'a> {
    #[inline]
    pub fn new(event: &Event<'a>, position: RecordPosition<'a>, ordinal: i32) -> Result<Self> {
        let Event { tenant, user, anonymous, links, event_type, time, .. } = *event;
        let restamped = event.sent != Some(time);
        let fingerprint = event.fingerprint();
        let body = simdutf8::basic::from_utf8(event.body)?;
        Ok(Self { tenant, user, anonymous, links, event_type, time, restamped, fingerprint, position, ordinal, body })
    }

    pub fn sender(&self) -> Id<'a> {
        Id { anonymous: self.anonymous, text: self.user }
    }

    /// The event as it was counted, with `values` read from its body.
    #[inline]
    pub fn to_event(self, values: &'a Values) -> Event<'a> {
        let Self { tenant, user, anonymous, links, event_type, time, .. } = self;
        Event {
            tenant,
            user,
            anonymous,
            links,
            event_type,
            time,
            sent: Some(time).filter(|_| !self.restamped),
            clock: time,
            id: None,
            stored_fingerprint: Some(self.fingerprint),
            values,
            body: self.body.as_bytes(),
        }
    }
}

/// The columns of one batch. Those that were not read are `None`, or empty.
pub struct Columns<'a> {
    pub tenant: Coded<'a>,
    pub time: &'a [Millis],
    pub event_type: Option<Coded<'a>>,
    pub fingerprint: &'a [u64],
    user: Option<&'a StringViewArray>,
    user_hash: (&'a [u64], &'a [u32]),
    /// A column of flags that are all false is `None` too.
    anonymous: Option<&'a BooleanArray>,
    restamped: Option<&'a BooleanArray>,
    linked_id: Option<&'a StringViewArray>,
    alias: Option<&'a BooleanArray>,
    /// Format 1 has no such column.
    alias_device: Option<&'a StringViewArray>,
    topic: Option<Coded<'a>>,
    partition: &'a [i32],
    offset: &'a [i64],
    ordinal: &'a [i32],
    body: Option<&'a StringViewArray>,
}

impl<'a> Columns<'a> {
    pub fn of(batch: &'a RecordBatch) -> Result<Self> {
        fn numbers<'a, T: ArrowPrimitiveType>(batch: &'a RecordBatch, name: &str) -> &'a [T::Native] {
            batch.column_by_name(name).and_then(|column| column.as_primitive_opt::<T>()).map_or(&[], |it| it.values())
        }
        let coded = |name| Coded::of(batch, name);
        let texts = |name| batch.column_by_name(name).and_then(|column| column.as_string_view_opt());
        let flags = |name| batch.column_by_name(name)?.as_boolean_opt().filter(|flags| flags.true_count() > 0);
        Ok(Self {
            tenant: coded(name::TENANT).context("the file has no tenants")?,
            user: texts(name::USER),
            user_hash: (
                numbers::<UInt64Type>(batch, name::USER_HASH[0]),
                numbers::<UInt32Type>(batch, name::USER_HASH[1]),
            ),
            time: numbers::<TimestampMillisecondType>(batch, name::TIME),
            offset: numbers::<Int64Type>(batch, name::OFFSET),
            event_type: coded(name::EVENT_TYPE),
            fingerprint: numbers::<UInt64Type>(batch, name::FINGERPRINT),
            anonymous: flags(name::ANONYMOUS),
            restamped: flags(name::RESTAMPED),
            linked_id: texts(name::LINKED_ID),
            alias: flags(name::ALIAS),
            alias_device: texts(name::ALIAS_DEVICE),
            topic: coded(name::TOPIC),
            partition: numbers::<Int32Type>(batch, name::PARTITION),
            ordinal: numbers::<Int32Type>(batch, name::ORDINAL),
            body: texts(name::BODY),
        })
    }

    pub fn rows(&self) -> std::ops::Range<usize> {
        0..self.time.len()
    }

    #[inline]
    pub fn user(&self, row: usize) -> &'a str {
        self.user.map_or("", |users| users.value(row))
    }

    #[inline]
    pub fn user_hash(&self, row: usize) -> (u64, u32) {
        match self.user_hash {
            ([], _) => user_hash(self.user(row)),
            (highs, lows) => (highs[row], lows[row]),
        }
    }

    #[inline]
    pub fn is_anonymous(&self, row: usize) -> bool {
        // Format 1 has an event with the same id in both fields as a user's.
        flag(self.anonymous, row) || (text(self.linked_id, row) == Some(self.user(row)) && !flag(self.alias, row))
    }

    #[inline]
    pub fn sender(&self, row: usize) -> Id<'a> {
        Id { anonymous: self.is_anonymous(row), text: self.user(row) }
    }

    #[inline]
    pub fn is_restamped(&self, row: usize) -> bool {
        flag(self.restamped, row)
    }

    /// The rows that have links, if [`name::LINK`] was read.
    pub fn linking_rows(&self) -> impl Iterator<Item = (usize, Links<'a>)> {
        let has_none = |ids: &StringViewArray| ids.null_count() == ids.len() && self.alias_device.is_some();
        let rows = 0..self.linked_id.filter(|ids| !has_none(ids)).map_or(0, Array::len);
        rows.map(|row| (row, self.links(row))).filter(|(_, links)| !links.is_empty())
    }

    #[inline]
    fn links(&self, row: usize) -> Links<'a> {
        let linked_id = text(self.linked_id, row);
        let event_type = || self.event_type.as_ref().map_or("", |types| types.text(row));
        let merge = |earlier| Merge::new(self.sender(row), event_type(), earlier);
        if flag(self.alias, row) {
            Links { device: text(self.alias_device, row), merge: merge(linked_id) }
        } else if self.alias_device.is_none() && event_type() == IDENTIFY_TYPES[0] {
            // Format 1 did not mark an `$identify` that names no earlier id.
            Links { device: linked_id, merge: merge(None) }
        } else {
            Links { device: linked_id, merge: None }
        }
    }

    #[inline]
    pub fn body(&self, row: usize) -> &'a str {
        self.body.map_or("", |bodies| bodies.value(row))
    }

    /// Needs [`name::WHOSE`].
    pub(super) fn position(&self, row: usize) -> RecordPosition<'a> {
        let topic = self.topic.as_ref().map_or("", |topics| topics.text(row));
        RecordPosition { topic, partition: self.partition[row], offset: self.offset[row] }
    }

    /// Needs all columns.
    pub fn event(&self, row: usize) -> StoredEvent<'a> {
        StoredEvent {
            tenant: self.tenant.text(row),
            user: self.user(row),
            anonymous: self.is_anonymous(row),
            links: self.links(row),
            event_type: self.event_type.as_ref().map_or("", |types| types.text(row)),
            time: self.time[row],
            restamped: self.is_restamped(row),
            fingerprint: self.fingerprint[row],
            position: self.position(row),
            ordinal: self.ordinal[row],
            body: self.body(row),
        }
    }
}

#[inline]
fn flag(column: Option<&BooleanArray>, row: usize) -> bool {
    column.is_some_and(|flags| flags.value(row))
}

#[inline]
fn text(column: Option<&StringViewArray>, row: usize) -> Option<&str> {
    column.filter(|texts| texts.is_valid(row)).map(|texts| texts.value(row))
}
