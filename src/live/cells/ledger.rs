//! Where changed attempts are recorded: the cells of every funnel in one partition, until they are spilled.

use std::ops::RangeInclusive;
use std::sync::Arc;

use anyhow::Result;
use hashbrown::{HashMap, HashSet};
use xxhash_rust::xxh3::xxh3_128;

use super::activation::{Activation, LiveDays};
use super::journal::Entered;
use super::{Cell, StepTotals, StoredActivation, journal};
use crate::live::dictionary::Dictionary;
use crate::live::facts::{Fact, Facts};
use crate::live::outcomes::Outcomes;
use crate::live::storage::{Key, Storage, Writes};
use crate::live::user::{Filing, UserFunnelState};
use crate::live::wire;
use crate::matching::{Attempt, Plan, Planned};
use crate::model::{DAY, Day, Funnel, Millis};

/// A funnel's index in the plan, and an entry day.
type Place = (u32, Day);

#[derive(Debug)]
pub struct Ledger {
    pub dictionary: Dictionary,
    pub facts: Facts,
    pub outcomes: Outcomes,
    plan: Arc<Plan>,
    binding: u64,
    /// One for each of the plan's funnels.
    activations: Vec<Activation>,
    zones: Vec<LiveDays>,
    watermark: Millis,
    /// The number of the next spill.
    spill: u32,
    journal_bytes: usize,
    /// Cells whose totals still lack what is stored.
    unresolved: Vec<Place>,
    /// Cells changed since the publisher last asked; `None` until it first does.
    changed: Option<HashSet<Place>>,
}

impl Ledger {
    pub fn new(dictionary: Dictionary, facts: Facts, outcomes: Outcomes, spill: u32) -> Self {
        let (activations, zones, unresolved) = Default::default();
        let (plan, watermark, changed) = (Arc::default(), Millis::MIN, None);
        Self {
            dictionary,
            facts,
            outcomes,
            plan,
            binding: 0,
            activations,
            zones,
            watermark,
            spill,
            journal_bytes: 0,
            unresolved,
            changed,
        }
    }

    /// Switches to `plan`. A funnel that is among `known` keeps its cells; any other gets what `activate` gives.
    pub fn bind(
        &mut self,
        plan: Arc<Plan>,
        known: &[StoredActivation],
        mut activate: impl FnMut([u8; 16]) -> StoredActivation,
    ) {
        let known: HashMap<_, _> = known.iter().map(|stored| (stored.funnel, *stored)).collect();
        let mut old: HashMap<_, _> =
            (0..).zip(self.activations.drain(..)).map(|(at, a)| (a.stored.id, (at, a))).collect();
        let (mut zones, mut moved) = (HashMap::new(), HashMap::<u32, u32>::new());
        self.zones.clear();
        for (index, Planned { funnel, .. }) in (0..).zip(&plan.funnels) {
            let zone = *zones.entry(funnel.calendar.zone().iana_name()).or_insert_with(|| {
                self.zones.push(LiveDays::new(funnel.calendar.clone()));
                self.zones.len() as u32 - 1
            });
            let hash = hash_of(funnel);
            let stored = known.get(&hash).copied().unwrap_or_else(|| activate(hash));
            let cells = old.remove(&stored.id).map_or(Vec::new(), |(was, activation)| {
                moved.insert(was, index);
                activation.cells
            });
            self.activations.push(Activation { stored, zone, cells });
        }
        drop(zones);
        let follow = |(funnel, day): Place| Some((*moved.get(&funnel)?, day));
        self.changed = self.changed.take().map(|changed| changed.into_iter().filter_map(follow).collect());
        self.dictionary.bind(&plan);
        (self.plan, self.binding) = (plan, self.binding + 1);
    }

    pub fn advance(&mut self, watermark: Millis, newest: Millis) {
        self.watermark = watermark;
        self.zones.iter_mut().for_each(|days| days.cover(watermark, newest));
    }

    #[inline]
    pub fn plan(&self) -> &Arc<Plan> {
        &self.plan
    }

    /// The parts that taking an event in needs.
    #[inline]
    pub fn for_intake(&mut self) -> (&Plan, &mut Dictionary, &mut Facts) {
        (&self.plan, &mut self.dictionary, &mut self.facts)
    }

    /// Changes whenever the plan does.
    pub fn binding(&self) -> u64 {
        self.binding
    }

    pub fn activations(&self) -> impl Iterator<Item = StoredActivation> {
        self.activations.iter().map(|activation| activation.stored)
    }

    pub fn activation(&self, funnel: u32) -> StoredActivation {
        self.activations[funnel as usize].stored
    }

    pub fn watermark(&self) -> Millis {
        self.watermark
    }

    /// Where logs are cut. A day below the watermark, since the earliest copy of an event may lie there.
    #[inline]
    pub fn horizon(&self) -> Millis {
        self.watermark.saturating_sub(DAY)
    }

    pub fn first_day(&self, funnel: u32) -> Day {
        self.days(funnel).first().day
    }

    /// The entries that count: those of live days, made after the funnel went live.
    #[inline]
    pub fn entries(&self, funnel: u32) -> RangeInclusive<Millis> {
        self.days(funnel).first().start.max(self.activations[funnel as usize].stored.since + 1)..=Millis::MAX
    }

    #[inline]
    pub fn reach(&self, funnel: u32, attempt: &Attempt<'_>) -> (Day, u8) {
        (self.days(funnel).span_at(attempt.entered_at()).day, attempt.times.len() as u8)
    }

    /// An entry's label in a segment, counted from 1; segment 0 is the totals.
    #[inline]
    pub fn label<'a>(&self, planned: &Planned, segment: usize, terms: &'a [u8]) -> &'a [u8] {
        segment.checked_sub(1).map_or(&terms[..0], |at| self.dictionary.attribute(terms, planned.segments[at]))
    }

    /// Replaces one entry's attempt.
    #[inline]
    pub fn record(&mut self, funnel: u32, log: &UserFunnelState, old: Option<Attempt<'_>>, new: Option<Attempt<'_>>) {
        old.inspect(|old| self.enter(funnel, log, old, Entered::TakenBack));
        new.inspect(|new| self.enter(funnel, log, new, Entered::Added));
        self.record_outcome(funnel, log, old, new);
    }

    /// Adds a user's only attempt, and files the user with it.
    #[inline]
    pub fn record_first(&mut self, funnel: u32, log: &UserFunnelState, attempt: Attempt<'_>) {
        self.enter(funnel, log, &attempt, Entered::First);
        self.record_outcome(funnel, log, None, Some(attempt));
    }

    #[inline]
    pub fn file(&mut self, funnel: u32, segment: usize, label: &[u8], filing: Filing, sign: i64) {
        let at = self.touch(funnel, filing.day);
        let cell = &mut self.activations[funnel as usize].cells[at];
        if segment == 0 {
            filing.steps.clone().for_each(|step| cell.totals[usize::from(step)].1 += sign);
        }
        let before = cell.journal.capacity();
        journal::write_filing(&mut cell.journal, segment, label, &filing, sign);
        self.journal_bytes += cell.journal.capacity() - before;
    }

    /// Notes an event that a user had no room for.
    pub fn refuse(&mut self, time: Millis, terms: &[u8]) {
        self.facts.refused += 1;
        for predicate in self.dictionary.predicates(terms) {
            self.facts.add(Fact::Refused(self.plan.predicates[predicate as usize].hash, time.div_euclid(DAY)));
        }
    }

    /// Adds the stored totals to the cells that were opened since the last call.
    pub fn resolve(&mut self, storage: &Storage) -> Result<()> {
        for (funnel, day) in self.unresolved.drain(..) {
            let activation = &mut self.activations[funnel as usize];
            let stored = storage.get(Key::totals(activation.stored.id, day))?.unwrap_or_default();
            let cell = activation.cells.iter_mut().rfind(|cell| cell.day == day).expect("opened since the last spill");
            for (sum, stored) in cell.totals.iter_mut().zip(wire::from_value::<Vec<StepTotals>>(&stored).flatten()) {
                *sum = (sum.0 + stored.0, sum.1 + stored.1);
            }
        }
        Ok(())
    }

    /// The cells in memory. Any other is whole in storage.
    pub fn cells(&self, funnel: u32) -> &[Cell] {
        &self.activations[funnel as usize].cells
    }

    /// The changes to a cell that no spill holds yet, as a piece of its stored value.
    pub fn unspilled(&self, funnel: u32, cell: &Cell) -> Vec<u8> {
        let (planned, mut piece) = (&self.plan.funnels[funnel as usize], Vec::new());
        journal::write_changes(&mut piece, planned.rules.steps, planned.segments.len(), &cell.journal);
        piece
    }

    pub fn journal_bytes(&self) -> usize {
        self.journal_bytes
    }

    pub fn take_changed(&mut self) -> HashSet<Place> {
        let changed = self.changed.replace(HashSet::new()).unwrap_or_default();
        for &(funnel, _) in &changed {
            self.activations[funnel as usize].cells.iter_mut().for_each(|cell| cell.is_listed = false);
        }
        changed
    }

    /// Moves the changes into `writes`, and forgets the cells that have had none since spill `landed`.
    pub fn spill(&mut self, writes: &mut Writes, landed: u32) {
        for (activation, planned) in self.activations.iter_mut().zip(&self.plan.funnels) {
            activation.cells.retain(|cell| cell.spill > landed);
            activation.cells.shrink_to_fit();
            for cell in activation.cells.iter_mut().filter(|cell| cell.spill == self.spill) {
                let (id, changes) = (activation.stored.id, std::mem::take(&mut cell.journal));
                let (steps, segments) = (planned.rules.steps, planned.segments.len());
                writes.append(Key::cell(id, cell.day), |out| journal::write_changes(out, steps, segments, &changes));
                writes.put(Key::totals(id, cell.day), |out| wire::put_piece(out, &cell.totals[..], &[]));
            }
        }
        if let terms @ [_, ..] = self.dictionary.take_new() {
            writes.append(Key::DICTIONARY, |out| wire::put_piece(out, terms, &[]));
        }
        if let facts @ [_, ..] = &self.facts.take_new()[..] {
            writes.append(Key::FACTS, |out| wire::put_piece(out, facts, &[]));
        }
        (self.spill, self.journal_bytes) = (self.spill + 1, 0);
    }

    #[inline(always)]
    fn enter(&mut self, funnel: u32, log: &UserFunnelState, attempt: &Attempt<'_>, how: Entered) {
        let span = *self.days(funnel).span_at(attempt.entered_at());
        let (at, terms) = (self.touch(funnel, span.day), log.terms(attempt.entry));
        let cell = &mut self.activations[funnel as usize].cells[at];
        for (entries, users) in &mut cell.totals[..attempt.times.len()] {
            *entries += if how == Entered::TakenBack { -1 } else { 1 };
            *users += i64::from(how == Entered::First);
        }
        let segments = self.plan.funnels[funnel as usize].segments.iter();
        let labels = segments.map(|&attribute| self.dictionary.attribute(terms, attribute));
        let before = cell.journal.capacity();
        journal::write_attempt(&mut cell.journal, attempt, span.hour_of(attempt.entered_at()), how, labels);
        self.journal_bytes += cell.journal.capacity() - before;
    }

    #[inline]
    fn record_outcome(
        &mut self,
        funnel: u32,
        log: &UserFunnelState,
        old: Option<Attempt<'_>>,
        new: Option<Attempt<'_>>,
    ) {
        if self.outcomes.has_user() {
            let (planned, activation) = (&self.plan.funnels[funnel as usize], self.activation(funnel).id);
            self.outcomes.record(planned, activation, &self.dictionary, log, old, new);
        }
    }

    #[inline]
    fn days(&self, funnel: u32) -> &LiveDays {
        &self.zones[self.activations[funnel as usize].zone as usize]
    }

    /// The position of a cell that is about to change.
    #[inline(always)]
    fn touch(&mut self, funnel: u32, day: Day) -> usize {
        let cells = &mut self.activations[funnel as usize].cells;
        let at = cells.iter().rposition(|cell| cell.day == day).unwrap_or_else(|| {
            let totals: Box<[_]> = vec![(0, 0); self.plan.funnels[funnel as usize].rules.steps].into();
            self.journal_bytes += 2 * (size_of::<Cell>() + size_of_val(&*totals));
            self.unresolved.push((funnel, day));
            // Most funnels have a day or two in memory, and there may be a million funnels and partitions.
            cells.reserve_exact(1);
            cells.push(Cell { day, totals, journal: Vec::new(), spill: 0, is_listed: false });
            cells.len() - 1
        });
        cells[at].spill = self.spill;
        if let Some(changed) = self.changed.as_mut().filter(|_| !cells[at].is_listed) {
            changed.insert((funnel, day));
            cells[at].is_listed = true;
        }
        at
    }
}

fn hash_of(funnel: &Funnel) -> [u8; 16] {
    // Timers are kept only while outcomes are on, so switching those makes a new activation.
    let outcomes = if funnel.has_outcomes() { "/outcomes" } else { "" };
    xxh3_128(format!("{}/{}{outcomes}", funnel.key, funnel.version).as_bytes()).to_le_bytes()
}
