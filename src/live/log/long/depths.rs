//! How far a long log's attempts at one funnel got, by label and day. Counting the user as distinct needs no more.

use hashbrown::HashMap;

use crate::live::distinct::{self, DayDepth};
use crate::live::log::folds::FunnelLog;
use crate::live::log::sink::AttemptSink;
use crate::matching::Attempt;
use crate::model::{Day, Label};

/// How many attempts have each day and depth, in order.
type AttemptCounts = Vec<(DayDepth, i64)>;
/// A segment, and a label in it.
type SegmentLabel = (usize, Label);

#[derive(Debug, Default)]
pub struct AttemptDepths {
    counts: HashMap<SegmentLabel, AttemptCounts>,
    /// The days on which the sink has the user, for each label where a count has since come or gone.
    reported: HashMap<SegmentLabel, Vec<DayDepth>>,
}

impl AttemptDepths {
    /// Adds an attempt, or with a `sign` of -1 takes it back. Returns the bytes of memory that this took.
    pub fn add(&mut self, of: FunnelLog<'_>, attempt: &Attempt<'_>, sign: i64) -> usize {
        let depth = of.active.day_depth(of.funnel, attempt);
        let mut bytes = 0;
        for segment in 0..=of.planned.segments.len() {
            let key = (segment, Label::from(of.label(segment, attempt.entry)));
            let counts = self.counts.entry(key.clone()).or_default();
            // From the end, where nearly every change is.
            let after = counts.iter().rposition(|(other, _)| *other <= depth).map_or(0, |at| at + 1);
            let known = counts[..after].last().filter(|(other, _)| *other == depth).map(|(_, count)| *count);
            if known.is_none_or(|count| count <= 0 || count + sign <= 0) {
                self.reported.entry(key).or_insert_with(|| days(counts, of.active.first_day(of.funnel)));
            }
            if known.is_some() {
                counts[after - 1].1 += sign;
            } else {
                bytes += if counts.is_empty() { 256 } else { 32 };
                counts.insert(after, (depth, sign));
            }
        }
        bytes
    }

    /// Says that the sink has the user as the counts now stand.
    pub fn mark_reported(&mut self) {
        self.reported = HashMap::new();
    }

    pub fn report(&mut self, of: FunnelLog<'_>, sink: &mut impl AttemptSink) {
        for (key, old) in std::mem::take(&mut self.reported) {
            let new = days(&self.counts[&key], of.active.first_day(of.funnel));
            let (segment, label) = key;
            distinct::diff(&old, &new, |delta| sink.move_user(of.funnel, segment, label.packed(), delta));
        }
    }
}

fn days(counts: &AttemptCounts, first_day: Day) -> Vec<DayDepth> {
    let mut days = Vec::with_capacity(counts.len());
    for &(depth, count) in counts {
        if count > 0 && depth.day >= first_day {
            distinct::add_attempt(&mut days, depth);
        }
    }
    days
}
