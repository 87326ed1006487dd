//! A partition's state, and all that changes it.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use hashbrown::HashSet;

use super::cells::{Ledger, StoredActivation};
use super::dictionary::Dictionary;
use super::facts::{Fact, Facts};
use super::outcomes::{Outcome, Outcomes, Standing, Verdict};
use super::storage::{Expiry, Key, Spill, Storage, Sweep, Writes};
use super::user::{Cached, UserCache, Write};
use super::wire::{self, Decode, Encode};
use super::{Arrivals, Budget, UserSample};
use crate::matching::Plan;
use crate::model::{Event, Millis, UserKey};

/// Expired state is swept out whenever this share of the retention has gone by.
const SWEEPS_PER_RETENTION: Millis = 6;

/// How far a partition has got. It is stored with the state that it describes.
#[derive(Debug, Clone, Default, PartialEq, Eq, Encode, Decode)]
pub struct Progress {
    /// The first offset not yet reflected in state.
    pub next_offset: i64,
    /// Records reflected in state, rejected ones too.
    pub records_read: u64,
    /// The offset of the last record from Kafka, and the epoch of the leader that took it.
    pub last_record: Option<(i64, i32)>,
    /// Whatever else the source needs to resume.
    pub cursor: Vec<u8>,
    /// The number of the last erasure applied.
    pub erasures: u64,
    /// Records up to this time were never read: a first start skipped them, or they were deleted too soon.
    pub gap_until: Option<Millis>,
    /// Events up to this time were counted while history was off.
    pub unstored_until: Option<Millis>,
    /// A user was seen both here and in another partition.
    pub splits_users: bool,
    /// The newest time of any event, but no later than its receipt.
    pub clock: Option<Millis>,
    /// The oldest and the newest time of any event.
    pub span: Option<(Millis, Millis)>,
    watermark: Option<Millis>,
    next_activation: u32,
    /// The horizon at the last sweep.
    swept: Option<Millis>,
    /// Every deadline before this has passed.
    passed: Option<Millis>,
}

impl Progress {
    /// State at or below this has expired. It never moves back, not even if the retention is raised.
    pub fn watermark(&self) -> Option<Millis> {
        self.watermark
    }
}

pub struct Partition {
    pub progress: Progress,
    pub sample: UserSample,
    /// Events that came below the watermark, since this was last reset.
    pub late: u64,
    pub(super) storage: Arc<Storage>,
    pub(super) ledger: Ledger,
    budget: Arc<Budget>,
    retention: Millis,
    cache: UserCache,
    /// By predicate.
    has_outcomes: Vec<bool>,
    activations: Arc<HashSet<u32>>,
    /// The number of the next spill, and what it will hold.
    spill: u32,
    users: Writes,
    rest: Writes,
    sweep: Sweep,
    spilled_progress: Option<Progress>,
    /// Nothing can be evicted until this spill has landed.
    evictable_at: u32,
}

impl Partition {
    /// Opens the state in `directory`, which may have none.
    pub fn open(directory: &Path, budget: Arc<Budget>, retention: Millis, plan: Arc<Plan>) -> Result<Self> {
        let storage = Arc::new(Storage::open(directory, &budget.blocks)?);
        let read = |key| storage.get(key).map(Option::unwrap_or_default);
        let spilled_progress = wire::from_value::<Progress>(&read(Key::PROGRESS)?).next();
        let progress = spilled_progress.clone().unwrap_or_default();
        let known: Vec<_> = wire::from_value::<Vec<StoredActivation>>(&read(Key::ACTIVATIONS)?).flatten().collect();
        let dictionary = Dictionary::new(wire::from_value::<Vec<u64>>(&read(Key::DICTIONARY)?).flatten().collect());
        let facts = Facts::new(wire::from_value::<Vec<Fact>>(&read(Key::FACTS)?).flatten());
        let outcomes = Outcomes { passed: progress.passed.unwrap_or(Millis::MIN), ..Outcomes::default() };
        let spill = storage.landed() + 1;
        budget.join();
        let mut partition = Self {
            progress,
            sample: UserSample::default(),
            late: 0,
            ledger: Ledger::new(dictionary, facts, outcomes, spill),
            storage,
            budget,
            retention,
            cache: UserCache::default(),
            has_outcomes: Vec::new(),
            activations: Arc::default(),
            spill,
            users: Writes::default(),
            rest: Writes::default(),
            sweep: Sweep::No,
            spilled_progress,
            evictable_at: 0,
        };
        partition.cache.is_partial = spill > 1;
        partition.bind(plan, &known);
        Ok(partition)
    }

    /// Returns once no thread has the folder open.
    pub fn close(self) {
        let storage = self.storage.clone();
        drop(self);
        storage.stop_compacting();
        while Arc::strong_count(&storage) > 1 {
            std::thread::sleep(std::time::Duration::from_millis(5));
        }
    }

    pub fn storage(&self) -> &Arc<Storage> {
        &self.storage
    }

    pub fn plan(&self) -> &Arc<Plan> {
        self.ledger.plan()
    }

    /// Funnels that were counted before go on; the others count the entries after the newest event so far.
    pub fn set_plan(&mut self, plan: Arc<Plan>) {
        self.bind(plan, &self.ledger.activations().collect::<Vec<_>>());
    }

    /// Takes an event in, for the next [`Self::apply`]. Its values are those of the plan's fields.
    #[inline]
    pub fn push(&mut self, arrivals: &mut Arrivals, event: &Event<'_>) {
        let progress = &mut self.progress;
        let (oldest, newest) = progress.span.unwrap_or((event.time, event.time));
        progress.span = Some((oldest.min(event.time), newest.max(event.time)));
        progress.clock = progress.clock.max(Some(event.clock));
        progress.watermark = progress.watermark.max(Some(event.clock - self.retention));
        self.late += u64::from(Some(event.time) <= progress.watermark);
        if !event.links.is_empty() {
            self.ledger.facts.add(Fact::link(event.tenant, event.links.merge.is_some()));
        }
        let (plan, dictionary, facts) = self.ledger.for_intake();
        if !plan.classifier.classify(event.tenant, event.event_type, event.values, &mut arrivals.matched) {
            return;
        }
        let (user, terms_start) = (event.user_key(), arrivals.terms.len());
        dictionary.write(plan, &arrivals.matched, event.values, &mut arrivals.terms);
        arrivals.push(user, event.time, event.fingerprint(), terms_start);
        let predicates = arrivals.matched.predicates.iter().map(|&predicate| predicate as usize);
        if event.anonymous {
            predicates.clone().for_each(|predicate| facts.add(Fact::Anonymous(plan.predicates[predicate].hash)));
        }
        if !self.has_outcomes.is_empty() && predicates.clone().any(|predicate| self.has_outcomes[predicate]) {
            arrivals.names.entry(user).or_insert_with(|| event.user.to_owned());
        }
    }

    /// Counts the events pushed since the last call. After an error the state is unusable.
    pub fn apply(&mut self, arrivals: &mut Arrivals) -> Result<()> {
        let outcome = self.visit_all(arrivals);
        arrivals.clear();
        outcome
    }

    /// Takes a user's events up to `until` out of the state and the rollups.
    pub fn erase(&mut self, arrivals: &mut Arrivals, user: UserKey, until: Millis) -> Result<()> {
        let stored = match self.cache.get(user) {
            Some(cached) => cached.stored().into_owned(),
            None => self.storage.get(Key::user(user))?.unwrap_or_default(),
        };
        if stored.is_empty() {
            return Ok(());
        }
        let left = arrivals.visitor.erase(&mut self.ledger, &stored, until);
        self.users.put(Key::user(user), |out| out.extend_from_slice(&left));
        self.cache.update(user, &[], (self.spill, 0), |cached| *cached = Cached::Short(left.into()));
        for (key, standing, funnel) in self.timers(Millis::MAX)? {
            if standing.is_of(&self.plan().funnels[funnel].funnel.key.tenant, user, until) {
                self.ledger.outcomes.timers.delete(key);
            }
        }
        self.sweep = Sweep::BeforeCheckpoint;
        self.ledger.resolve(&self.storage)
    }

    /// Drops the attempts of funnels with outcomes whose window `clock` has passed.
    pub fn pass(&mut self, clock: Millis) -> Result<()> {
        if !self.has_outcomes.is_empty() && clock > self.ledger.outcomes.passed {
            for (_, standing, funnel) in self.timers(clock)? {
                let outcome = standing.outcome(&self.plan().funnels[funnel].funnel, Verdict::Dropped, false);
                self.ledger.outcomes.ready.push(outcome);
            }
            (self.ledger.outcomes.passed, self.progress.passed) = (clock, Some(clock));
        }
        Ok(())
    }

    pub fn take_outcomes(&mut self) -> Vec<Outcome> {
        std::mem::take(&mut self.ledger.outcomes.ready)
    }

    /// Events that were over their user's limit, since the last call.
    pub fn take_refused(&mut self) -> u64 {
        std::mem::take(&mut self.ledger.facts.refused)
    }

    pub fn cached_bytes(&self) -> usize {
        self.cache.bytes() + self.unspilled_bytes()
    }

    /// Keeps within the budget. Returns whether that made a spill, which the caller must see landed.
    pub fn make_room(&mut self) -> bool {
        let (share, landed) = (self.budget.cache_share(), self.storage.landed());
        if self.cache.bytes() > share && self.evictable_at <= landed {
            let emptied = self.cache.evict(landed, self.cache.bytes() - share * 7 / 8);
            self.evictable_at = landed + u32::from(emptied);
        }
        let needs_clean_logs = self.cache.bytes() > share && landed + 1 == self.spill;
        (needs_clean_logs || self.unspilled_bytes() > self.budget.spill_share()) && self.spill().is_some()
    }

    /// Hands storage all that changed, and returns the number of that spill; `None` if nothing did.
    pub fn spill(&mut self) -> Option<u32> {
        if self.unspilled_bytes() == 0 && self.spilled_progress.as_ref() == Some(&self.progress) {
            return None;
        }
        let horizon = self.ledger.horizon();
        let unswept = self.progress.swept.max(self.progress.span.map(|(oldest, _)| oldest)).unwrap_or(Millis::MAX);
        if self.sweep == Sweep::No && horizon.saturating_sub(unswept) > self.retention / SWEEPS_PER_RETENTION {
            (self.sweep, self.progress.swept) = (Sweep::InBackground, Some(horizon));
        }
        let mut rest = std::mem::take(&mut self.rest);
        self.ledger.spill(&mut rest, self.storage.landed());
        rest.put(Key::PROGRESS, |out| wire::put_piece(out, &self.progress, &[]));
        let (activations, next_activation) = (self.activations.clone(), self.progress.next_activation);
        self.storage.hand_over(Spill {
            number: self.spill,
            users: std::mem::take(&mut self.users),
            timers: std::mem::take(&mut self.ledger.outcomes.timers),
            rest,
            expiry: Arc::new(Expiry { horizon, passed: self.ledger.outcomes.passed, activations, next_activation }),
            sweep: std::mem::replace(&mut self.sweep, Sweep::No),
        });
        self.spilled_progress = Some(self.progress.clone());
        self.spill += 1;
        Some(self.spill - 1)
    }

    /// The number of the newest spill, landed or not.
    pub fn last_spill(&self) -> u32 {
        self.spill - 1
    }

    fn unspilled_bytes(&self) -> usize {
        self.users.bytes() + self.rest.bytes() + self.ledger.journal_bytes() + self.ledger.outcomes.timers.bytes()
    }

    fn bind(&mut self, plan: Arc<Plan>, known: &[StoredActivation]) {
        let with_outcomes = |funnel: u32| plan.funnels[funnel as usize].funnel.has_outcomes();
        let predicates =
            plan.predicates.iter().map(|predicate| predicate.roles.iter().any(|r| with_outcomes(r.funnel)));
        let any = plan.funnels.iter().any(|planned| planned.funnel.has_outcomes());
        self.has_outcomes = predicates.take_while(|_| any).collect();

        let progress = &mut self.progress;
        let (since, first_new) = (progress.span.map_or(Millis::MIN, |(_, newest)| newest), progress.next_activation);
        self.ledger.bind(plan, known, |funnel| {
            progress.next_activation += 1;
            StoredActivation { funnel, id: progress.next_activation - 1, since }
        });
        let activations: Vec<_> = self.ledger.activations().collect();
        self.activations = Arc::new(activations.iter().map(|activation| activation.id).collect());
        if progress.next_activation > first_new || activations.len() != known.len() {
            self.rest.put(Key::ACTIVATIONS, |out| wire::put_piece(out, &activations, &[]));
        }
        self.advance();
    }

    fn advance(&mut self) {
        if let (Some(watermark), Some((_, newest))) = (self.progress.watermark, self.progress.span) {
            self.ledger.advance(watermark, newest);
        }
    }

    fn visit_all(&mut self, arrivals: &mut Arrivals) -> Result<()> {
        self.advance();
        arrivals.gather();
        let plan = self.plan().clone();
        let (horizon, stamp) = (self.ledger.horizon(), (self.spill, self.budget.cache_share() / 4));
        if self.cache.is_partial {
            let users = arrivals.users.iter().map(|(user, _)| *user);
            let cold: Vec<_> = users.filter(|&user| self.cache.get(user).is_none()).collect();
            let keys: Vec<_> = cold.iter().map(|&user| Key::user(user).to_bytes()).collect();
            self.storage.get_many(&keys, |at, stored| self.cache.update(cold[at], stored, stamp, |_| ()))?;
        }
        for place in 0..arrivals.users.len() {
            let user = arrivals.users[place].0;
            self.sample.add(user);
            self.ledger.outcomes.user = (!arrivals.names.is_empty()).then(|| arrivals.names.remove(&user)).flatten();
            let (events, visitor) = arrivals.of_user(place, horizon);
            if events.len() == 0 {
                continue;
            }
            let write =
                self.cache.update(user, &[], stamp, |cached| visitor.visit(&mut self.ledger, &plan, cached, events));
            let written = |out: &mut Vec<u8>| out.extend_from_slice(&visitor.written);
            match write {
                Some(Write::Append) => self.users.append(Key::user(user), written),
                Some(Write::Replace) => self.users.put(Key::user(user), written),
                None => {}
            }
        }
        self.ledger.outcomes.user = None;
        self.ledger.resolve(&self.storage)
    }

    /// The timers that have not fired and are due before `end`, each with its funnel's index.
    fn timers(&self, end: Millis) -> Result<Vec<(Key, Standing, usize)>> {
        let keys = Key::timer(self.ledger.outcomes.passed, 0)..Key::timer(end, 0);
        let mut timers = self.storage.range(&keys)?;
        self.ledger.outcomes.timers.overlay(&keys, &mut timers);
        let funnels =
            self.ledger.activations().enumerate().filter(|(at, _)| self.plan().funnels[*at].funnel.has_outcomes());
        let funnels: hashbrown::HashMap<u32, usize> = funnels.map(|(at, activation)| (activation.id, at)).collect();
        let timers = timers.into_iter().filter_map(|(key, value)| {
            let standing: Standing = wire::from_value(&value).next()?;
            funnels.get(&standing.activation).map(|&funnel| (key, standing, funnel))
        });
        Ok(timers.collect())
    }
}

impl Drop for Partition {
    fn drop(&mut self) {
        self.budget.leave();
    }
}
