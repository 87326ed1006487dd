//! The accumulator that the live path and the batch path both fill.

use hashbrown::HashMap;
use serde::{Deserialize, Serialize};

use super::{Histogram, Selection};
use crate::matching::Attempt;
use crate::model::{Calendar, DAY, DaySpan, HOUR, Label, Millis};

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
    pub in_progress: i64,
    /// The time from the previous step. The first step has none, and keeps the time to convert here.
    pub time: Durations,
    /// The sum over users of their entries squared, which sets the error of a sample. Only `add_user` keeps it.
    pub squares: i64,
    /// The entries of the user last counted here.
    #[serde(skip)]
    pub last_users_entries: i64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Counts {
    pub steps: Vec<StepCounts>,
    /// The user last added, and how many steps they have been counted at.
    #[serde(skip)]
    counted: (u64, usize),
}

/// Counts over any set of whole users. Tallies of different users add up exactly.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Tally {
    /// The table of no segment and no cohort.
    total: Counts,
    #[serde(with = "pairs")]
    groups: HashMap<Group, Counts>,
    #[serde(skip)]
    user: u64,
    /// The local day at the start of each UTC day, since zone look-ups are slow.
    #[serde(skip)]
    days: HashMap<i64, [DaySpan; 2]>,
}

impl Tally {
    pub fn new(steps: usize) -> Self {
        Self { total: Counts::new(steps), groups: HashMap::new(), user: 0, days: HashMap::new() }
    }

    pub fn groups(&self) -> impl Iterator<Item = (&Group, &Counts)> {
        self.groups.iter().chain([(&TOTAL, &self.total)])
    }

    /// The steps of all its tables.
    pub fn rows(&self) -> usize {
        (self.groups.len() + 1) * self.total.steps.len()
    }

    pub fn counts(&mut self, group: Group) -> &mut Counts {
        if group == TOTAL {
            return &mut self.total;
        }
        self.groups.entry(group).or_insert_with(|| Counts::new(self.total.steps.len()))
    }

    /// Adds all the attempts of one user that pass the query's filters, each with its [`Label::shown`] if the query
    /// has segments.
    pub fn add_user<'a>(
        &mut self,
        selection: &Selection,
        calendar: &Calendar,
        attempts: impl IntoIterator<Item = (Attempt<'a>, Option<&'a Label>)>,
    ) {
        self.user += 1;
        let user = self.user;
        for (attempt, segment) in attempts.into_iter().filter(|(attempt, _)| selection.contains(attempt.entered_at())) {
            let (entry, mut open, mut cohort) = (attempt.entered_at(), false, None);
            // Most entries are in no cohort and long closed, and need no calendar.
            if selection.cohort_by.is_some() || selection.is_open(entry + HOUR) {
                let span = self.span_at(calendar, entry);
                open = attempt.ended_by.is_none() && selection.is_open(span.hour_end(span.hour_of(entry)));
                cohort = selection.cohort(&span, span.hour_of(entry));
            }
            self.total.add(user, &attempt, open, true);
            if cohort.is_some() {
                self.counts(Group { segment: None, cohort }).add(user, &attempt, open, true);
            }
            if segment.is_some() {
                for cohort in [None].into_iter().chain(cohort.map(Some)) {
                    self.counts(Group { segment: segment.cloned(), cohort }).add(user, &attempt, open, false);
                }
            }
        }
    }

    pub fn merge(&mut self, other: Self) {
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
        Self { steps: vec![StepCounts::default(); steps], counted: (0, 0) }
    }

    pub fn merge(&mut self, other: &Self) {
        for (ours, theirs) in self.steps.iter_mut().zip(&other.steps) {
            ours.entries += theirs.entries;
            ours.users += theirs.users;
            ours.in_progress += theirs.in_progress;
            ours.squares += theirs.squares;
            ours.time.sum += theirs.time.sum;
            ours.time.histogram.merge(&theirs.time.histogram);
        }
    }

    fn add(&mut self, user: u64, attempt: &Attempt<'_>, open: bool, with_histogram: bool) {
        let reached = attempt.times.len();
        let counted = if self.counted.0 == user { self.counted.1 } else { 0 };
        self.counted = (user, counted.max(reached));
        for (step, counts) in self.steps[..reached].iter_mut().enumerate() {
            let earlier = if step < counted { counts.last_users_entries } else { 0 };
            counts.entries += 1;
            counts.users += i64::from(earlier == 0);
            counts.squares += 2 * earlier + 1;
            counts.last_users_entries = earlier + 1;
        }
        if open && reached < self.steps.len() {
            self.steps[attempt.depth()].in_progress += 1;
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
