//! What a partition counts now: the plan's funnels, each in its activation, over the days that are live.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use hashbrown::HashMap;
use xxhash_rust::xxh3::xxh3_128;

use super::dictionary::Dictionary;
use super::distinct::DayDepth;
use crate::matching::{Attempt, Plan, Planned};
use crate::model::{Calendar, DAY, Day, DaySpan, Millis};

/// An unbroken run of one version of a funnel in one partition. Cells belong to it. An edit that is later reverted makes
/// a new one, so that cells with a hole in them are never revived.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Activation {
    /// As [`identify`] gives it.
    pub funnel: [u8; 16],
    pub id: u32,
    /// Only entries after this time count, since earlier events cannot be had. `Millis::MIN` if all do.
    pub since: Millis,
    /// The newest event time when the funnel went live, as far as known. A window that had passed has no outcome.
    pub live_from: Millis,
    pub past: Past,
}

/// What an activation has of the events that the partition read before it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Past {
    AwaitsBackfill,
    /// All that entries after this time need.
    WholeAfter(Millis),
}

impl Activation {
    /// The time after which its entries' counts are whole; `None` if all are.
    pub fn whole_after(&self) -> Option<Millis> {
        match self.past {
            Past::AwaitsBackfill => Some(self.live_from),
            Past::WholeAfter(Millis::MIN) => None,
            Past::WholeAfter(time) => Some(time),
        }
    }
}

/// A hash of all that makes a funnel's counts its own.
fn identify(planned: &Planned) -> [u8; 16] {
    let funnel = &planned.funnel;
    // Timers are kept only while outcomes are on, so switching those makes a new activation.
    let outcomes = if funnel.has_outcomes() { "/outcomes" } else { "" };
    let revision = if planned.activated_at == 0 { String::new() } else { format!("/{}", planned.activated_at) };
    xxh3_128(format!("{}/{}{outcomes}{revision}", funnel.key, funnel.version).as_bytes()).to_le_bytes()
}

/// Funnels are named by their index in the plan.
#[derive(Debug)]
pub struct ActivePlan {
    pub plan: Arc<Plan>,
    pub dictionary: Dictionary,
    /// Each funnel's activation, and which of `zones` is its own.
    activations: Vec<(Activation, u32)>,
    zones: Vec<LiveDays>,
    awaiting_backfill: Vec<u32>,
    outcomes_live_from: Vec<(u64, Millis)>,
    watermark: Millis,
    binding: u64,
}

impl ActivePlan {
    pub fn new(dictionary: Dictionary) -> Self {
        Self {
            plan: Arc::default(),
            dictionary,
            activations: Vec::new(),
            zones: Vec::new(),
            awaiting_backfill: Vec::new(),
            outcomes_live_from: Vec::new(),
            watermark: Millis::MIN,
            binding: 0,
        }
    }

    /// Switches to `plan`. A funnel that is among `known` goes on; any other gets what `activate` gives, which is
    /// told whether the logs may have any of its terms.
    pub fn bind(
        &mut self,
        plan: Arc<Plan>,
        known: &[Activation],
        mut activate: impl FnMut([u8; 16], bool) -> Activation,
    ) {
        let known: HashMap<_, _> = known.iter().map(|activation| (activation.funnel, *activation)).collect();
        let mut zones = HashMap::new();
        self.zones.clear();
        self.activations.clear();
        for planned in &plan.funnels {
            let calendar = &planned.funnel.calendar;
            let zone = *zones.entry(calendar.zone().iana_name()).or_insert_with(|| {
                self.zones.push(LiveDays { calendar: calendar.clone(), spans: Vec::new() });
                self.zones.len() as u32 - 1
            });
            let funnel = identify(planned);
            let is_logged = |(predicate, _): &(u32, _)| self.dictionary.has(plan.predicates[*predicate as usize].hash);
            let activation =
                known.get(&funnel).copied().unwrap_or_else(|| activate(funnel, planned.roles.iter().any(is_logged)));
            self.activations.push((activation, zone));
        }
        let awaiting = (0..).zip(self.activations()).filter(|(_, it)| it.past == Past::AwaitsBackfill);
        self.awaiting_backfill = awaiting.map(|(funnel, _)| funnel).collect();
        drop(zones);
        self.dictionary.bind(&plan);
        self.plan = plan;
        self.binding += 1;
        self.list_live_from();
    }

    /// The `live_from` of the funnels with outcomes that went live after some events, by their revision, in order.
    pub fn outcomes_live_from(&self) -> &[(u64, Millis)] {
        &self.outcomes_live_from
    }

    /// Takes in another partition's [`Self::outcomes_live_from`], and returns whether that changed an activation.
    /// A quiet partition's own time may be weeks old, and it would report all the attempts that a backfill brings it.
    pub fn raise_live_from(&mut self, theirs: &[(u64, Millis)]) -> bool {
        if theirs.is_empty() || theirs == self.outcomes_live_from {
            return false;
        }
        let mut is_raised = false;
        for (planned, (activation, _)) in self.plan.funnels.iter().zip(&mut self.activations) {
            if let Ok(at) = theirs.binary_search_by_key(&planned.activated_at, |&(revision, _)| revision)
                && planned.funnel.has_outcomes()
                && activation.live_from < theirs[at].1
            {
                activation.live_from = theirs[at].1;
                is_raised = true;
            }
        }
        self.list_live_from();
        is_raised
    }

    fn list_live_from(&mut self) {
        let mut by_revision = BTreeMap::new();
        for (planned, activation) in self.plan.funnels.iter().zip(self.activations()) {
            // Funnels of format 1 all have revision 0, whenever they went live.
            if planned.funnel.has_outcomes() && planned.activated_at != 0 && activation.live_from != Millis::MIN {
                let earliest = by_revision.entry(planned.activated_at).or_insert(activation.live_from);
                *earliest = activation.live_from.min(*earliest);
            }
        }
        self.outcomes_live_from = by_revision.into_iter().collect();
    }

    /// Makes the days from `watermark` to the `newest` event's the live ones.
    pub fn advance(&mut self, watermark: Millis, newest: Millis) {
        self.watermark = watermark;
        for days in &mut self.zones {
            days.cover(watermark, newest);
        }
    }

    /// Changes whenever the plan does.
    pub fn binding(&self) -> u64 {
        self.binding
    }

    pub fn activations(&self) -> impl ExactSizeIterator<Item = Activation> {
        self.activations.iter().map(|(activation, _)| *activation)
    }

    #[inline]
    pub fn activation(&self, funnel: u32) -> Activation {
        self.activations[funnel as usize].0
    }

    pub fn awaiting_backfill(&self) -> &[u32] {
        &self.awaiting_backfill
    }

    /// Each funnel, by the id of its activation.
    pub fn funnels_by_activation(&self) -> HashMap<u32, u32> {
        self.activations().map(|activation| activation.id).zip(0..).collect()
    }

    #[inline]
    pub fn planned(&self, funnel: u32) -> &Planned {
        &self.plan.funnels[funnel as usize]
    }

    pub fn watermark(&self) -> Millis {
        self.watermark
    }

    /// Where logs are cut: a day below the watermark, since the earliest copy of an event may lie there.
    #[inline]
    pub fn horizon(&self) -> Millis {
        self.watermark.saturating_sub(DAY)
    }

    pub fn first_day(&self, funnel: u32) -> Day {
        self.days(funnel).first().day
    }

    /// The times of the entries that count: those of live days, and after the activation's `since`.
    #[inline]
    pub fn entries(&self, funnel: u32) -> RangeInclusive<Millis> {
        self.days(funnel).first().start.max(self.activation(funnel).since + 1)..=Millis::MAX
    }

    /// The day of an entry that counts.
    #[inline]
    pub fn day_of(&self, funnel: u32, entered_at: Millis) -> &DaySpan {
        self.days(funnel).span_at(entered_at)
    }

    #[inline]
    pub fn day_depth(&self, funnel: u32, attempt: &Attempt<'_>) -> DayDepth {
        DayDepth { day: self.day_of(funnel, attempt.entered_at()).day, steps: attempt.times.len() as u8 }
    }

    /// An entry's label in a segment, counted from 1; segment 0 is the totals, whose label is empty.
    #[inline]
    pub fn label<'a>(&self, planned: &Planned, segment: usize, terms: &'a [u8]) -> &'a [u8] {
        segment.checked_sub(1).map_or(&[], |at| self.dictionary.attribute(terms, planned.segments[at]))
    }

    #[inline]
    fn days(&self, funnel: u32) -> &LiveDays {
        &self.zones[self.activations[funnel as usize].1 as usize]
    }
}

/// The days of one zone from the first that is live to that of the newest event. Zone look-ups are slow; this is not.
#[derive(Debug)]
struct LiveDays {
    calendar: Calendar,
    /// Empty until the partition has a watermark.
    spans: Vec<DaySpan>,
}

impl LiveDays {
    fn cover(&mut self, watermark: Millis, newest: Millis) {
        self.spans.drain(..self.spans.partition_point(|span| span.start <= watermark));
        if self.spans.is_empty() {
            self.spans.push(self.calendar.span(self.calendar.first_day_after(watermark)));
        }
        while let Some(last) = self.spans.last().filter(|last| last.end <= newest) {
            self.spans.push(self.calendar.span(last.day.plus(1)));
        }
    }

    #[inline]
    fn first(&self) -> DaySpan {
        self.spans.first().copied().unwrap_or(DaySpan { day: Day(i32::MIN), start: Millis::MIN, end: Millis::MIN })
    }

    /// The day of a covered time.
    #[inline]
    fn span_at(&self, time: Millis) -> &DaySpan {
        // Right unless a day of 23 or 25 hours has shifted the later ones.
        let guess = self.spans.get(((time - self.spans[0].start) / DAY) as usize).filter(|span| span.contains(time));
        guess.unwrap_or_else(|| &self.spans[self.spans.partition_point(|span| span.end <= time)])
    }
}
