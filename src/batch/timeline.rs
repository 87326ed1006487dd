//! Rows, and how a slice of them becomes each user's timeline.

use anyhow::Result;

use super::slices::{SliceWriter, Slices};
use super::subject_hash::{SubjectHash, part};
use crate::model::Millis;
use crate::model::duplicates::{NO_FINGERPRINT, each_later_copy};

/// What is kept of an event.
#[derive(Debug, Clone, Copy, Default)]
pub struct Row {
    pub user: SubjectHash,
    /// The number of the event's shape, and the flags below.
    pub tag: u32,
    pub time: Millis,
    /// As [`crate::model::Event::fingerprint`], unless [`Self::DEFERRED`].
    pub fingerprint: u64,
    /// A hash of the values held constant.
    pub held: u64,
}

impl Row {
    /// The time is not the `timestamp` as sent, so copies of the event may stand at other times.
    pub const RESTAMPED: u32 = 1 << 30;
    /// The event's id has not been read, and `fingerprint` says where to find it.
    pub const DEFERRED: u32 = 1 << 29;
    /// The event is an entry that passes the query's filters.
    pub const ENTRY: u32 = 1 << 28;
    /// A deferred row's `fingerprint` is the number of its id reader, then this many bits of its row's number.
    pub const PLACE_BITS: u32 = 40;

    #[inline]
    pub fn flags(restamped: bool) -> u32 {
        u32::from(restamped) * Self::RESTAMPED
    }

    #[inline]
    pub fn shape(&self) -> usize {
        (self.tag & (Self::ENTRY - 1)) as usize
    }

    #[inline]
    pub fn is(&self, flag: u32) -> bool {
        self.tag & flag != 0
    }
}

/// How rows are laid out in slices: `held` is left out unless the funnel holds values constant.
#[derive(Debug, Clone, Copy)]
pub struct RowLayout {
    pub with_held: bool,
}

impl RowLayout {
    #[inline]
    fn width(self) -> usize {
        if self.with_held { 40 } else { 32 }
    }

    #[inline]
    pub fn write(self, row: &Row, out: &mut SliceWriter<'_>) -> Result<()> {
        let mut bytes = [0; 32];
        bytes[..12].copy_from_slice(&row.user.to_bytes());
        bytes[12..16].copy_from_slice(&row.tag.to_le_bytes());
        bytes[16..24].copy_from_slice(&row.time.to_le_bytes());
        bytes[24..].copy_from_slice(&row.fingerprint.to_le_bytes());
        let buffer = out.room(row.user, self.width())?;
        buffer.extend_from_slice(&bytes);
        if self.with_held {
            buffer.extend_from_slice(&row.held.to_le_bytes());
        }
        Ok(())
    }

    #[inline]
    pub fn rows(self, bytes: &[u8]) -> impl Iterator<Item = Row> {
        bytes.chunks_exact(self.width()).map(move |bytes| Row {
            user: SubjectHash::from_bytes(&part(bytes, 0)),
            tag: u32::from_le_bytes(part(bytes, 12)),
            time: Millis::from_le_bytes(part(bytes, 16)),
            fingerprint: u64::from_le_bytes(part(bytes, 24)),
            held: if self.with_held { u64::from_le_bytes(part(bytes, 32)) } else { 0 },
        })
    }
}

/// Groups a slice's rows by user: a counting sort on the key's next bits, which leaves a few rows to each bucket.
pub struct Grouper {
    layout: RowLayout,
    /// A larger slice is gone through in several passes.
    most_rows: usize,
    rows: Vec<Row>,
    /// For each bucket, the number of rows in those before it; then the total.
    starts: Vec<usize>,
    next: Vec<u32>,
}

impl Grouper {
    pub fn new(layout: RowLayout, memory: usize) -> Self {
        let most_rows = (memory / size_of::<Row>()).clamp(1, i32::MAX as usize);
        Self { layout, most_rows, rows: Vec::new(), starts: Vec::new(), next: Vec::new() }
    }

    /// Visits the rows of each user who has an entry, in the order of time.
    pub fn each_user(
        &mut self,
        slices: &Slices,
        slice: usize,
        mut visit: impl FnMut(&mut [Row]) -> Result<()>,
    ) -> Result<()> {
        let Self { layout, most_rows, rows, starts, next } = self;
        let bits = (slices.bytes_in(slice) / layout.width()).max(2).ilog2().min(16);
        starts.clear();
        starts.resize((1 << bits) + 1, 0);
        slices.read(slice, |bytes| {
            for row in layout.rows(bytes) {
                starts[row.user.bucket(bits) + 1] += 1;
            }
            Ok(())
        })?;
        for bucket in 1..starts.len() {
            starts[bucket] += starts[bucket - 1];
        }

        // Each round takes as many buckets as fit the memory, and one at least.
        let mut first = 0;
        while first < 1 << bits {
            let base = starts[first];
            let count = starts[first + 1..].partition_point(|end| end - base <= *most_rows).max(1);
            next.clear();
            next.extend(starts[first..first + count].iter().map(|start| (start - base) as u32));
            rows.resize(rows.len().max(starts[first + count] - base), Row::default());
            slices.read(slice, |bytes| {
                for row in layout.rows(bytes) {
                    if let Some(place) = next.get_mut(row.user.bucket(bits).wrapping_sub(first)) {
                        rows[*place as usize] = row;
                        *place += 1;
                    }
                }
                Ok(())
            })?;
            for bounds in starts[first..=first + count].windows(2) {
                let bucket = &mut rows[bounds[0] - base..bounds[1] - base];
                if has_entry(bucket) {
                    bucket.sort_unstable_by_key(|row| (row.user, row.time));
                    let users = bucket.chunk_by_mut(|a, b| a.user == b.user);
                    users.filter(|rows| has_entry(rows)).try_for_each(&mut visit)?;
                }
            }
            first += count;
        }
        Ok(())
    }
}

#[inline]
fn has_entry(rows: &[Row]) -> bool {
    rows.iter().any(|row| row.is(Row::ENTRY))
}

/// Visits each group of a timeline's rows within which there may be copies of one event. Copies have the same time
/// unless they were restamped, so as a rule a group is one instant.
#[inline]
pub fn possible_copies(rows: &mut [Row], mut visit: impl FnMut(&mut [Row])) {
    if rows.len() > 1
        && rows.iter().any(|row| row.is(Row::RESTAMPED) && (row.fingerprint != NO_FINGERPRINT || row.is(Row::DEFERRED)))
    {
        return visit(rows);
    }
    rows.chunk_by_mut(|a, b| a.time == b.time).filter(|instant| instant.len() > 1).for_each(visit);
}

/// The timeline with only the earliest copy of each event.
#[inline]
pub fn without_copies(rows: &mut [Row]) -> &[Row] {
    const COPY: Millis = Millis::MAX;
    let mut copies = 0;
    possible_copies(rows, |group| {
        // A row that is still deferred is the only one of its type in the group.
        let fingerprint = |row: &Row| if row.is(Row::DEFERRED) { NO_FINGERPRINT } else { row.fingerprint };
        let discard = |copy: &mut Row| {
            copy.time = COPY;
            copies += 1;
        };
        each_later_copy(group, |row| (fingerprint(row), row.time), discard);
        group.sort_unstable_by_key(|row| row.time);
    });
    if copies > 0 {
        rows.sort_unstable_by_key(|row| row.time);
    }
    &rows[..rows.len() - copies]
}
