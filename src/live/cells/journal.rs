//! A cell as stored: frames that hold either changes, one by one, or the counters that they were added up into.

use std::hash::BuildHasher;

use hashbrown::{DefaultHashBuilder, HashTable};

use super::counters::CellCounters;
use crate::live::dictionary::HASHED;
use crate::live::distinct::DistinctUserDelta;
use crate::live::encoding::{self, Decode, Encode, FIRST_TAG};
use crate::matching::Attempt;
use crate::model::MAX_STEPS;
use crate::rollup::Histogram;

const MAX_LABELS: usize = 1000;
/// Below this, changes take less room than their counters would, and little time to add up.
const WORTH_COMPACTING: usize = 16 << 10;

const IS_USER: u8 = 1;
const IS_TAKEN_BACK: u8 = 2;
const HAS_ENDED: u8 = 4;
const IS_FIRST: u8 = 8;

/// How an attempt enters a journal.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum AttemptChange {
    Added = 0,
    TakenBack = IS_TAKEN_BACK,
    /// Its user's first. It also counts the user, with no gap, in the totals and under each of its labels.
    First = IS_FIRST,
}

#[derive(Clone, Copy, Encode, Decode)]
struct JournalHeader {
    has_counters: bool,
    steps: u8,
    segments: u8,
}

#[inline(always)]
pub(super) fn write_attempt<'a>(
    out: &mut Vec<u8>,
    attempt: &Attempt<'_>,
    hour: u8,
    change: AttemptChange,
    labels: impl Iterator<Item = &'a [u8]>,
) {
    let flags = change as u8 + u8::from(attempt.ended_by.is_some()) * HAS_ENDED;
    out.extend_from_slice(&[flags, hour, attempt.depth() as u8]);
    for pair in attempt.times.windows(2) {
        encoding::put_number(out, (pair[1] - pair[0]) as u64);
    }
    for label in labels {
        encoding::put_bytes(out, label);
    }
}

#[inline]
pub(super) fn write_user(out: &mut Vec<u8>, segment: usize, label: &[u8], delta: &DistinctUserDelta) {
    let flags = IS_USER + u8::from(delta.sign < 0) * IS_TAKEN_BACK;
    out.extend_from_slice(&[flags, delta.steps.start, delta.steps.end, segment as u8]);
    encoding::put_number(out, delta.gap.into());
    encoding::put_bytes(out, label);
}

/// Wraps changes as a frame of a stored cell.
pub(super) fn write_changes(out: &mut Vec<u8>, steps: usize, segments: usize, changes: &[u8]) {
    let header = JournalHeader { has_counters: false, steps: steps as u8, segments: segments as u8 };
    encoding::put_frame(out, FIRST_TAG, header, changes);
}

/// The same cell as one frame of counters, or `None` if that would not pay yet. A `purge` compacts every cell, since a
/// journal still has the labels of attempts that were taken back.
pub fn compact_cell(stored: &[u8], purge: bool) -> Option<Vec<u8>> {
    let counters = encoding::frames::<JournalHeader>(stored).filter(|(header, _)| header.has_counters);
    let largest = counters.map(|(_, body)| body.len()).max().unwrap_or(0);
    if stored.is_empty() || !purge && stored.len() <= WORTH_COMPACTING + largest * 3 / 2 {
        return None;
    }
    let mut rollup = DayRollup::default();
    rollup.read(stored, |_| true);
    Some(rollup.to_stored())
}

/// The counters of one segment, by label; segment 0 is the totals, with one empty label.
#[derive(Debug, Default)]
pub struct SegmentRollup {
    pub labels: Vec<(Box<[u8]>, CellCounters)>,
    /// Some labels were too many or too long to keep.
    pub overflowed: bool,
    is_wanted: bool,
    positions: HashTable<usize>,
    hasher: DefaultHashBuilder,
    /// The position last asked for. A user's changes come together, and mostly under one label.
    last: usize,
}

impl SegmentRollup {
    #[inline(always)]
    fn counters(&mut self, label: &[u8]) -> Option<&mut CellCounters> {
        if !self.labels.get(self.last).is_some_and(|(last, _)| encoding::same(last, label)) {
            self.last = self.find(label)?;
        }
        Some(&mut self.labels[self.last].1)
    }

    fn find(&mut self, label: &[u8]) -> Option<usize> {
        let hash = self.is_wanted.then(|| self.hasher.hash_one(label))?;
        if let Some(&position) = self.positions.find(hash, |&position| encoding::same(&self.labels[position].0, label))
        {
            return Some(position);
        }
        if label.first() == Some(&HASHED) || self.labels.len() == MAX_LABELS {
            self.overflowed = true;
            return None;
        }
        self.positions
            .insert_unique(hash, self.labels.len(), |&position| self.hasher.hash_one(&*self.labels[position].0));
        self.labels.push((label.into(), CellCounters::default()));
        Some(self.labels.len() - 1)
    }
}

/// A cell with all its changes added up.
#[derive(Debug, Default)]
pub struct DayRollup {
    steps: usize,
    pub segments: Vec<SegmentRollup>,
}

impl DayRollup {
    /// Adds stored frames, for the segments that are `wanted`.
    pub fn read(&mut self, stored: &[u8], wanted: impl Fn(usize) -> bool) {
        let times = &mut [0; MAX_STEPS];
        for (JournalHeader { has_counters, steps, segments }, mut body) in encoding::frames(stored) {
            self.steps = steps.into();
            let missing = self.segments.len()..=usize::from(segments);
            self.segments.extend(missing.map(|at| SegmentRollup { is_wanted: wanted(at), ..SegmentRollup::default() }));
            if has_counters {
                self.read_counters(body);
            }
            while !has_counters && !body.is_empty() {
                self.read_change(&mut body, times);
            }
        }
    }

    fn read_counters(&mut self, mut body: &[u8]) {
        for segment in &mut self.segments {
            let (overflowed, labels): (bool, u32) = encoding::take(&mut body);
            segment.overflowed |= overflowed;
            for _ in 0..labels {
                let (label, stored) = encoding::take(&mut body);
                if let Some(counters) = segment.counters(label) {
                    counters.read(stored);
                }
            }
        }
    }

    #[inline]
    fn read_change(&mut self, body: &mut &[u8], times: &mut [i64; MAX_STEPS]) {
        let steps = self.steps;
        let [flags, first, second] = encoding::take_array(body);
        let sign = if flags & IS_TAKEN_BACK == 0 { 1 } else { -1 };
        if flags & IS_USER != 0 {
            let [segment] = encoding::take_array(body);
            let gap = encoding::take_number(body) as usize;
            if let Some(counters) = self.segments[usize::from(segment)].counters(encoding::take_bytes(body)) {
                for step in first..second {
                    counters.users.add(gap * steps + usize::from(step), sign);
                }
            }
            return;
        }
        let row = usize::from(first) * 2 + usize::from(flags & HAS_ENDED != 0);
        let depth = usize::from(second);
        for step in 1..=depth {
            times[step] = times[step - 1] + encoding::take_number(body) as i64;
        }
        let attempt = Attempt { entry: 0, times: &times[..=depth], ended_by: None };
        for (at, segment) in self.segments.iter_mut().enumerate() {
            let Some(counters) = segment.counters(if at == 0 { &[] } else { encoding::take_bytes(body) }) else {
                continue;
            };
            counters.attempts.add(row * steps + depth, sign);
            if flags & IS_FIRST != 0 {
                for step in 0..=depth {
                    counters.users.add(step, 1);
                }
            }
            for (step, duration) in attempt.durations(steps) {
                counters.sums.add(step, sign * duration);
                if at == 0 {
                    counters.buckets.add(usize::from(Histogram::bucket_of(duration)) * steps + step, sign);
                }
            }
        }
    }

    fn to_stored(&self) -> Vec<u8> {
        let mut body = Vec::new();
        let mut encoded = Vec::new();
        for segment in &self.segments {
            let mut labels: Vec<_> = segment.labels.iter().filter(|(_, counters)| !counters.is_empty()).collect();
            labels.sort_unstable_by_key(|(label, _)| label);
            encoding::put(&mut body, (segment.overflowed, labels.len() as u32));
            for (label, counters) in labels {
                encoded.clear();
                counters.write(&mut encoded);
                encoding::put(&mut body, (&label[..], &encoded[..]));
            }
        }
        let mut stored = Vec::new();
        let header =
            JournalHeader { has_counters: true, steps: self.steps as u8, segments: self.segments.len() as u8 - 1 };
        encoding::put_frame(&mut stored, FIRST_TAG, header, &body);
        stored
    }
}
