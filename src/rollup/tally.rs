//! The accumulator that the live path and the batch path both fill.

use bytesize::ByteSize;
use hashbrown::HashMap;
use serde::{Deserialize, Serialize};

use super::histogram::Histogram;
use super::selection::Selection;
use crate::matching::Attempt;
use crate::model::{Calendar, DAY, DaySpan, HOUR, Invalid, Label, Millis};

/// About what one step of one table takes in an answer, in memory or as JSON, beside its event types.
pub(super) const ROW_BYTES: usize = 320;
const MAX_ROWS: usize = 1_000_000;
/// About 200,000 rows. Many live answers may be under way at once, so a larger one is left to the batch path.
const LIVE_ANSWER_BYTES: usize = 64 << 20;

/// One table of an answer. Users do not add up over segments or cohorts, so each table is counted by itself.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Group {
    pub segment: Option<Label>,
    /// As [`Selection::cohort`] gives it.
    pub cohort: Option<i64>,
}

static TOTAL: Group = Group { segment: None, cohort: None };

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Durations {
    pub sum: i128,
    /// Empty where only the mean is kept.
    pub histogram: Histogram,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct StepCounts {
    pub entries: i64,
    pub users: i64,
    /// Only where the query counts these.
    #[serde(default)]
    pub completions: i64,
    pub in_progress: i64,
    /// The time from the previous step. The first step has none, and keeps the time to convert here.
    pub time: Durations,
    /// The sum over users of their entries squared, which sets the error of a sample. Only `add_user` keeps it.
    pub squares: i64,
    /// The entries of the user last counted here.
    #[serde(skip)]
    last_users_entries: i64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Counts {
    pub steps: Vec<StepCounts>,
    #[serde(skip)]
    last_user: u64,
    /// How many steps that user has been counted at.
    #[serde(skip)]
    last_users_steps: usize,
}

/// Counts over any set of whole users. Tallies of different users add up exactly.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Tally {
    /// The table of no segment and no cohort.
    total: Counts,
    #[serde(with = "pairs")]
    groups: HashMap<Group, Counts>,
    /// Tables were left out, since the answer would be over its limit.
    #[serde(default)]
    is_cut: bool,
    #[serde(skip, default = "live_answer_bytes")]
    max_bytes: usize,
    /// Of the labels in `groups`.
    #[serde(skip)]
    label_bytes: usize,
    /// The number of the user last added.
    #[serde(skip)]
    user: u64,
    /// The local day at the start of each UTC day, since zone look-ups are slow.
    #[serde(skip)]
    days: HashMap<i64, [DaySpan; 2]>,
}

fn live_answer_bytes() -> usize {
    LIVE_ANSWER_BYTES
}

impl Tally {
    /// With the limit of a live answer.
    pub fn new(steps: usize) -> Self {
        Self::with_limit(steps, LIVE_ANSWER_BYTES)
    }

    /// It stops growing once its answer would take over `max_bytes`, and then gives none.
    pub fn with_limit(steps: usize, max_bytes: usize) -> Self {
        Self {
            total: Counts::new(steps),
            groups: HashMap::new(),
            is_cut: false,
            max_bytes,
            label_bytes: 0,
            user: 0,
            days: HashMap::new(),
        }
    }

    #[inline]
    pub fn check_size(&self) -> Result<(), Invalid> {
        if self.is_cut { Err(self.too_large()) } else { Ok(()) }
    }

    /// For an answer in which each table takes `table_bytes` beside its rows.
    pub(super) fn check_size_with(&self, table_bytes: usize) -> Result<(), Invalid> {
        if self.is_over_limit(table_bytes) { Err(self.too_large()) } else { self.check_size() }
    }

    fn is_over_limit(&self, table_bytes: usize) -> bool {
        let bytes = self.rows() * ROW_BYTES + self.groups.len() * table_bytes + self.label_bytes;
        self.rows() > MAX_ROWS || bytes > self.max_bytes
    }

    #[cold]
    fn too_large(&self) -> Invalid {
        let rows = MAX_ROWS.min(self.max_bytes / ROW_BYTES);
        let limit = format!("{rows} rows of steps or {}", ByteSize(self.max_bytes as u64));
        Invalid::new(
            "segment_by",
            format!("the answer is over the limit of {limit}; ask for fewer segments or cohorts"),
        )
    }

    pub fn groups(&self) -> impl Iterator<Item = (&Group, &Counts)> {
        self.groups.iter().chain([(&TOTAL, &self.total)])
    }

    /// The steps of all its tables.
    pub fn rows(&self) -> usize {
        (self.groups.len() + 1) * self.total.steps.len()
    }

    pub fn counts(&mut self, group: Group) -> &mut Counts {
        self.is_cut |= self.is_over_limit(0);
        // A tally that is cut gives no answer, so it does not matter where its counts go.
        if group == TOTAL || self.is_cut {
            return &mut self.total;
        }
        self.groups.entry(group).or_insert_with_key(|group| {
            self.label_bytes += group.segment.as_ref().map_or(0, |label| label.packed().len());
            Counts::new(self.total.steps.len())
        })
    }

    /// Adds all the attempts of one user that pass the query's filters, each with its [`Label::shown`] if the query
    /// has segments, and a bit for each step at which it has the completion.
    pub fn add_user<'a>(
        &mut self,
        selection: &Selection,
        calendar: &Calendar,
        attempts: impl IntoIterator<Item = (Attempt<'a>, Option<&'a Label>, u32)>,
    ) {
        self.user += 1;
        let user = self.user;
        for (attempt, segment, completed) in
            attempts.into_iter().filter(|(attempt, ..)| selection.contains(attempt.entered_at()))
        {
            let entry = attempt.entered_at();
            let mut open = false;
            let mut cohort = None;
            // Most entries are in no cohort and long closed, and need no calendar.
            if selection.cohort_by.is_some() || selection.is_open(entry + HOUR) {
                let span = self.span_at(calendar, entry);
                open = attempt.ended_by.is_none() && selection.is_open(span.hour_end(span.hour_of(entry)));
                cohort = selection.cohort(&span, span.hour_of(entry));
            }
            self.total.add(user, &attempt, completed, open, true);
            if cohort.is_some() {
                self.counts(Group { segment: None, cohort }).add(user, &attempt, completed, open, true);
            }
            if segment.is_some() {
                self.counts(Group { segment: segment.cloned(), cohort: None })
                    .add(user, &attempt, completed, open, false);
            }
            if segment.is_some() && cohort.is_some() {
                self.counts(Group { segment: segment.cloned(), cohort }).add(user, &attempt, completed, open, false);
            }
        }
    }

    pub fn merge(&mut self, other: Self) {
        self.is_cut |= other.is_cut;
        self.total.merge(&other.total);
        for (group, counts) in other.groups {
            self.counts(group).merge(&counts);
        }
    }

    fn span_at(&mut self, calendar: &Calendar, time: Millis) -> DaySpan {
        let utc_day = time.div_euclid(DAY);
        let spans =
            self.days.entry(utc_day).or_insert_with(|| [0, DAY - 1].map(|at| calendar.span_at(utc_day * DAY + at)));
        spans.iter().copied().find(|span| span.contains(time)).unwrap_or_else(|| calendar.span_at(time))
    }
}

impl Counts {
    pub fn new(steps: usize) -> Self {
        Self { steps: vec![StepCounts::default(); steps], last_user: 0, last_users_steps: 0 }
    }

    pub fn merge(&mut self, other: &Self) {
        for (ours, theirs) in self.steps.iter_mut().zip(&other.steps) {
            ours.entries += theirs.entries;
            ours.users += theirs.users;
            ours.completions += theirs.completions;
            ours.in_progress += theirs.in_progress;
            ours.squares += theirs.squares;
            ours.time.sum += theirs.time.sum;
            ours.time.histogram.merge(&theirs.time.histogram);
        }
    }

    /// Counts `entries` attempts that got as far as the step `depth`. They are `open` if they have not ended and may
    /// have time left.
    #[inline]
    pub fn add_entries(&mut self, depth: usize, entries: i64, open: bool) {
        for step in &mut self.steps[..=depth] {
            step.entries += entries;
        }
        if open && depth + 1 < self.steps.len() {
            self.steps[depth].in_progress += entries;
        }
    }

    /// A user's attempts must be added one after another.
    fn add(&mut self, user: u64, attempt: &Attempt<'_>, completed: u32, open: bool, with_histogram: bool) {
        self.add_entries(attempt.depth(), 1, open);
        let reached = attempt.times.len();
        let counted = if self.last_user == user { self.last_users_steps } else { 0 };
        self.last_user = user;
        self.last_users_steps = counted.max(reached);
        for (step, counts) in self.steps[..reached].iter_mut().enumerate() {
            let earlier = if step < counted { counts.last_users_entries } else { 0 };
            counts.users += i64::from(earlier == 0);
            counts.completions += i64::from(completed >> step & 1);
            // (n + 1)² − n²
            counts.squares += 2 * earlier + 1;
            counts.last_users_entries = earlier + 1;
        }
        for (step, duration) in attempt.durations(self.steps.len()) {
            let time = &mut self.steps[step].time;
            time.sum += i128::from(duration);
            if with_histogram {
                time.histogram.add(Histogram::bucket_of(duration), 1);
            }
        }
    }
}

/// JSON has no maps with structured keys.
mod pairs {
    use serde::{Deserialize, Deserializer, Serializer};

    use super::{Counts, Group, HashMap};

    pub fn serialize<S: Serializer>(groups: &HashMap<Group, Counts>, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(groups)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<HashMap<Group, Counts>, D::Error> {
        Vec::<(Group, Counts)>::deserialize(deserializer).map(HashMap::from_iter)
    }
}
