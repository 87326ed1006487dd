//! A cell as stored: pieces that hold either changes, one by one, or the counters that they were folded into.

use std::hash::BuildHasher;

use hashbrown::{DefaultHashBuilder, HashTable};

use super::Sheet;
use crate::live::dictionary::HASHED;
use crate::live::user::Filing;
use crate::live::wire;
use crate::matching::Attempt;
use crate::model::MAX_STEPS;
use crate::rollup::Histogram;

const MAX_LABELS: usize = 1000;
/// Below this, changes take less room than their counters would, and little time to fold.
const WORTH_FOLDING: usize = 16 << 10;

const IS_FILING: u8 = 1;
const IS_TAKEN_BACK: u8 = 2;
const HAS_ENDED: u8 = 4;
const IS_FIRST: u8 = 8;

/// How an attempt enters a journal.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub(super) enum Entered {
    Added = 0,
    TakenBack = IS_TAKEN_BACK,
    /// As its user's first: it also files the user, with no gap, in the totals and under each of its labels.
    First = IS_FIRST,
}

/// Whether the piece holds counters; the funnel's steps; its segments.
type Header = (bool, u8, u8);

#[inline(always)]
pub(super) fn write_attempt<'a>(
    out: &mut Vec<u8>,
    attempt: &Attempt<'_>,
    hour: u8,
    how: Entered,
    labels: impl Iterator<Item = &'a [u8]>,
) {
    let flags = how as u8 + u8::from(attempt.ended_by.is_some()) * HAS_ENDED;
    out.extend_from_slice(&[flags, hour, attempt.depth() as u8]);
    attempt.times.windows(2).for_each(|pair| wire::put_number(out, (pair[1] - pair[0]) as u64));
    labels.for_each(|label| wire::put_bytes(out, label));
}

#[inline]
pub(super) fn write_filing(out: &mut Vec<u8>, segment: usize, label: &[u8], filing: &Filing, sign: i64) {
    let flags = IS_FILING + u8::from(sign < 0) * IS_TAKEN_BACK;
    out.extend_from_slice(&[flags, filing.steps.start, filing.steps.end, segment as u8]);
    wire::put_number(out, filing.gap.into());
    wire::put_bytes(out, label);
}

/// Wraps changes as a piece of a stored cell.
pub(super) fn write_changes(out: &mut Vec<u8>, steps: usize, segments: usize, changes: &[u8]) {
    wire::put_piece(out, (false, steps as u8, segments as u8), changes);
}

/// The same cell as one piece of counters, or `None` if that would not pay yet.
pub fn condense(stored: &[u8]) -> Option<Vec<u8>> {
    let folded = wire::pieces::<Header>(stored).filter(|((folded, ..), _)| *folded).map(|(_, body)| body.len());
    (stored.len() > WORTH_FOLDING + folded.max().unwrap_or(0) * 3 / 2).then(|| {
        let mut rollup = DayRollup::default();
        rollup.read(stored, |_| true);
        rollup.to_stored()
    })
}

/// The sheets of one segment; segment 0 is the totals, with one empty label.
#[derive(Debug, Default)]
pub struct SegmentRollup {
    pub sheets: Vec<(Box<[u8]>, Sheet)>,
    /// Some labels were too many or too long to keep.
    pub overflowed: bool,
    is_wanted: bool,
    places: HashTable<usize>,
    hasher: DefaultHashBuilder,
    /// The place last asked for. A user's changes come together, and mostly under one label.
    last: usize,
}

impl SegmentRollup {
    #[inline(always)]
    fn sheet(&mut self, label: &[u8]) -> Option<&mut Sheet> {
        if !self.sheets.get(self.last).is_some_and(|(last, _)| wire::same(last, label)) {
            self.last = self.find(label)?;
        }
        Some(&mut self.sheets[self.last].1)
    }

    fn find(&mut self, label: &[u8]) -> Option<usize> {
        let hash = self.is_wanted.then(|| self.hasher.hash_one(label))?;
        if let Some(&place) = self.places.find(hash, |&place| wire::same(&self.sheets[place].0, label)) {
            return Some(place);
        }
        if label.first() == Some(&HASHED) || self.sheets.len() == MAX_LABELS {
            self.overflowed = true;
            return None;
        }
        self.places.insert_unique(hash, self.sheets.len(), |&place| self.hasher.hash_one(&*self.sheets[place].0));
        self.sheets.push((label.into(), Sheet::default()));
        Some(self.sheets.len() - 1)
    }
}

/// A cell with everything folded.
#[derive(Debug, Default)]
pub struct DayRollup {
    steps: usize,
    pub segments: Vec<SegmentRollup>,
}

impl DayRollup {
    /// Adds stored pieces, for the segments that are `wanted`.
    pub fn read(&mut self, stored: &[u8], wanted: impl Fn(usize) -> bool) {
        let times = &mut [0; MAX_STEPS];
        for ((folded, steps, segments), mut body) in wire::pieces::<Header>(stored) {
            self.steps = steps.into();
            let missing = self.segments.len()..=usize::from(segments);
            self.segments.extend(missing.map(|at| SegmentRollup { is_wanted: wanted(at), ..SegmentRollup::default() }));
            if folded {
                self.read_counters(body);
            }
            while !folded && !body.is_empty() {
                self.read_change(&mut body, times);
            }
        }
    }

    fn read_counters(&mut self, mut body: &[u8]) {
        for segment in &mut self.segments {
            let (overflowed, labels): (bool, u32) = wire::take(&mut body);
            segment.overflowed |= overflowed;
            for _ in 0..labels {
                let (label, counters) = wire::take(&mut body);
                segment.sheet(label).into_iter().for_each(|sheet| sheet.read(counters));
            }
        }
    }

    #[inline]
    fn read_change(&mut self, body: &mut &[u8], times: &mut [i64; MAX_STEPS]) {
        let ([flags, first, second], steps): ([u8; 3], _) = (wire::take_array(body), self.steps);
        let sign = if flags & IS_TAKEN_BACK == 0 { 1 } else { -1 };
        if flags & IS_FILING != 0 {
            let ([segment], gap, label) = (wire::take_array(body), wire::take_number(body), wire::take_bytes(body));
            if let Some(sheet) = self.segments[usize::from(segment)].sheet(label) {
                (first..second).for_each(|step| sheet.users.add(gap as usize * steps + usize::from(step), sign));
            }
            return;
        }
        let (row, depth) = (usize::from(first) * 2 + usize::from(flags & HAS_ENDED != 0), usize::from(second));
        (1..=depth).for_each(|step| times[step] = times[step - 1] + wire::take_number(body) as i64);
        let attempt = Attempt { entry: 0, times: &times[..=depth], ended_by: None };
        for (at, segment) in self.segments.iter_mut().enumerate() {
            let Some(sheet) = segment.sheet(if at == 0 { &[] } else { wire::take_bytes(body) }) else { continue };
            sheet.attempts.add(row * steps + depth, sign);
            if flags & IS_FIRST != 0 {
                (0..=depth).for_each(|step| sheet.users.add(step, 1));
            }
            attempt.durations(steps).for_each(|(step, duration)| {
                sheet.sums.add(step, sign * duration);
                if at == 0 {
                    sheet.buckets.add(usize::from(Histogram::bucket_of(duration)) * steps + step, sign);
                }
            });
        }
    }

    fn to_stored(&self) -> Vec<u8> {
        let (mut body, mut counters) = (Vec::new(), Vec::new());
        for segment in &self.segments {
            let mut sheets: Vec<_> = segment.sheets.iter().filter(|(_, sheet)| !sheet.is_empty()).collect();
            sheets.sort_unstable_by_key(|(label, _)| label);
            wire::put(&mut body, (segment.overflowed, sheets.len() as u32));
            for (label, sheet) in sheets {
                counters.clear();
                sheet.write(&mut counters);
                wire::put(&mut body, (&label[..], &counters[..]));
            }
        }
        let mut stored = Vec::new();
        wire::put_piece(&mut stored, (true, self.steps as u8, self.segments.len() as u8 - 1), &body);
        stored
    }
}
