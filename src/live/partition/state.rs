//! What a partition holds, and the one way to a subject's log.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use hashbrown::{HashMap, HashSet};

use super::sinks::Sinks;
use crate::history::Erasures;
use crate::live::active::{Activation, ActivePlan, Past};
use crate::live::budget::Budget;
use crate::live::cells::{RollupWriter, compact_cell};
use crate::live::dictionary::Dictionary;
use crate::live::exchange::{Homes, RENEW_AFTER};
use crate::live::facts::{Fact, Facts};
use crate::live::log::{LogCache, LogUpdater, OpenLog, UserFunnelState, Write, compact_log};
use crate::live::outcomes::OutcomeWriter;
use crate::live::progress::Progress;
use crate::live::storage::{FullCompaction, Key, Storage, ValueCompactors, Writes};
use crate::live::{encoding, stored};
use crate::matching::Plan;
use crate::model::{Millis, UserKey};

/// What is the same for all the partitions of a process.
#[derive(Clone)]
pub struct PartitionConfig {
    pub homes: Arc<Homes>,
    pub budget: Arc<Budget>,
    /// The topics of events, the store's first one first; one empty name for files.
    pub topics: Vec<String>,
    /// Of the store.
    pub generation: u64,
    pub retention: Millis,
    /// How long stored events are kept, and with them the links between ids.
    pub history_retention: Millis,
    /// The longest that an erasure waits until the state's files are rid of it.
    pub longest_purge_interval: Millis,
    pub stores_events: bool,
}

/// Why an input's next record cannot be taken yet.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Hold {
    /// It comes after this erasure, which waits for the other inputs.
    Erasure(u64),
    /// It was classified under this revision of the definitions.
    Revision(u64),
    /// Something outside is amiss, such as the schema registry. Trying again may help.
    Unavailable(String),
}

/// What is known of an input besides its progress.
#[derive(Debug, Clone)]
pub(super) struct InputState {
    /// While set, the input's records are ignored.
    pub hold: Option<Hold>,
    /// The first offset that comes after the next erasure.
    pub erasure_at: i64,
    /// A hash of the topic and partition, for the fingerprints of events that have no id.
    pub seed: u64,
}

pub struct Partition {
    pub(super) number: u32,
    pub(super) config: PartitionConfig,
    pub(super) progress: Progress,
    pub(super) inputs: Vec<InputState>,
    pub(super) erasures: Arc<Erasures>,
    pub(super) storage: Arc<Storage>,
    pub(super) active: ActivePlan,
    pub(super) cache: LogCache,
    pub(super) rollups: RollupWriter,
    pub(super) outcomes: OutcomeWriter,
    pub(super) facts: Facts,
    /// The time of each claim sent lately, by a hash of all else in it. Most events repeat their user's last.
    pub(super) sent_claims: HashMap<u64, Millis>,
    /// Events that their subject's log had no room for, since the last batch.
    pub(super) refused: u64,
    pub(super) unflushed: Unflushed,
}

/// What the next flush will hold, besides cells and timers.
#[derive(Default)]
pub(super) struct Unflushed {
    pub logs: Writes,
    pub rest: Writes,
    pub compaction: Option<FullCompaction>,
    /// The ids of the activations in use.
    pub activations: Arc<HashSet<u32>>,
    /// As of the last flush.
    pub progress_before: Option<Progress>,
    /// No log can be evicted until this flush is ingested.
    pub evictable_at: u32,
}

impl Partition {
    /// Opens the state in `directory`, which may have none. It reads nothing until its inputs are opened.
    pub fn open(number: u32, directory: &Path, config: PartitionConfig, plan: Arc<Plan>) -> Result<Self> {
        let compactors = ValueCompactors { log: compact_log, cell: compact_cell };
        let storage = Arc::new(Storage::open(directory, &config.budget.blocks, compactors)?);
        let resumed = stored::read_progress(&storage.get(Key::PROGRESS)?, &config.topics[0], number);
        let progress = resumed.clone().unwrap_or_default();
        let activations = stored::read_activations(&storage.get(Key::ACTIVATIONS)?);
        let dictionary =
            Dictionary::new(encoding::headers::<Vec<u64>>(&storage.get(Key::DICTIONARY)?).flatten().collect());
        let facts = Facts::new(encoding::headers::<Vec<Fact>>(&storage.get(Key::FACTS)?).flatten());
        let flush = storage.ingested() + 1;
        let outcomes = OutcomeWriter {
            passed: progress.passed.unwrap_or(Millis::MIN),
            is_replaying: resumed.is_some(),
            timers: Writes::default(),
            ready: Vec::new(),
        };
        config.budget.join();
        let mut partition = Self {
            number,
            config,
            progress,
            inputs: Vec::new(),
            erasures: Arc::default(),
            storage,
            active: ActivePlan::new(dictionary),
            cache: LogCache::new(flush),
            rollups: RollupWriter::new(flush),
            outcomes,
            facts,
            sent_claims: HashMap::new(),
            refused: 0,
            unflushed: Unflushed { progress_before: resumed, ..Unflushed::default() },
        };
        partition.bind(plan, &activations);
        Ok(partition)
    }

    /// Returns once no thread has the folder open.
    pub fn close(self) {
        let storage = self.storage.clone();
        drop(self);
        storage.close();
    }

    pub fn number(&self) -> u32 {
        self.number
    }

    pub fn progress(&self) -> &Progress {
        &self.progress
    }

    pub fn storage(&self) -> &Arc<Storage> {
        &self.storage
    }

    pub fn plan(&self) -> &Arc<Plan> {
        &self.active.plan
    }

    /// The number of the last erasure that it has heard of.
    pub fn erasures_known(&self) -> u64 {
        self.erasures.number()
    }

    /// Why an input is held, if it is. Its fetch can be stopped.
    pub fn hold(&self, input: usize) -> Option<&Hold> {
        self.inputs.get(input)?.hold.as_ref()
    }

    /// Whether what a hold waits for is yet to come.
    pub fn still_awaits(&self, hold: &Hold) -> bool {
        match *hold {
            Hold::Erasure(number) => self.progress.erasures_applied < number,
            Hold::Revision(revision) => self.active.plan.revision < revision,
            Hold::Unavailable(_) => false,
        }
    }

    /// How many logs in memory are long enough to have an index.
    pub fn long_logs(&self) -> usize {
        self.cache.long_logs()
    }

    /// Funnels that were counted before go on; the others begin, and await a backfill if stored events can give one.
    pub(super) fn bind(&mut self, plan: Arc<Plan>, known: &[Activation]) {
        let before: Vec<u32> = self.active.activations().map(|activation| activation.id).collect();
        let progress = &mut self.progress;
        let newest = progress.newest().unwrap_or(Millis::MIN);
        let live_from = newest.max(self.outcomes.passed);
        let stored_after =
            if self.config.stores_events { progress.unstored_until.unwrap_or(Millis::MIN) } else { newest };
        self.active.bind(plan, known, |funnel, is_logged| {
            // Its cells are empty, so they must never be asked to take back an attempt that the logs hold already.
            let since = if is_logged { newest } else { stored_after };
            let past = if since < newest { Past::AwaitsBackfill } else { Past::WholeAfter(since) };
            progress.next_activation += 1;
            Activation { funnel, id: progress.next_activation - 1, since, live_from, past }
        });
        self.rollups.rebind(&before, &self.active);
        self.unflushed.activations = Arc::new(self.active.activations().map(|activation| activation.id).collect());
        if !self.active.activations().eq(known.iter().copied()) {
            self.save_activations();
        }
        self.advance_days();
    }

    pub(super) fn save_activations(&mut self) {
        self.unflushed.rest.put(Key::ACTIVATIONS, |out| stored::write_activations(self.active.activations(), out));
    }

    /// Makes the live days follow the progress. No event may be counted whose day they lack.
    pub(super) fn advance_days(&mut self) {
        if let Some(watermark) = self.progress.watermark {
            self.active.advance(watermark, self.progress.newest().unwrap_or(watermark));
        }
    }

    /// When a link that is made now expires, as a time for the horizon to pass. The sender and the home may each have
    /// put off renewing it.
    pub(super) fn link_expiry(&self) -> Millis {
        self.progress.watermark.unwrap_or(0) + self.config.history_retention + 2 * RENEW_AFTER
    }

    /// Brings logs into the cache. [`Self::edit_log`] takes one that is not there for empty.
    pub(super) fn load_logs(&mut self, subjects: impl Iterator<Item = UserKey>) -> Result<()> {
        self.cache.max_charge = self.config.budget.cache_share() / 4;
        let cold: Vec<_> = subjects.filter(|&subject| self.cache.lacks(subject)).map(Key::log).collect();
        self.storage.get_many(&cold, |key, stored| self.cache.insert(key.subject(), stored))
    }

    /// Shows a log, wherever it is, and leaves the cache as it was.
    pub(super) fn read_log<T>(&self, subject: UserKey, read: impl Fn(&UserFunnelState) -> T) -> Result<T> {
        let horizon = self.active.horizon();
        match self.cache.read(subject, horizon, &read) {
            Some(found) => Ok(found),
            None => Ok(read(&UserFunnelState::from_stored(&self.storage.get(Key::log(subject))?, horizon))),
        }
    }

    /// Lets `edit` change a log that is loaded, and queues the write. About `arriving` copies will be added.
    #[inline]
    pub(super) fn edit_log<T>(
        &mut self,
        updater: &mut LogUpdater,
        subject: UserKey,
        name: &str,
        arriving: usize,
        edit: impl FnOnce(&mut OpenLog<'_>, &mut Sinks<'_>) -> T,
    ) -> T {
        let Self { active, cache, rollups, outcomes, facts, refused, unflushed, .. } = self;
        cache.update(subject, |cached| {
            let mut log = updater.open(cached, active, arriving);
            let result =
                edit(&mut log, &mut Sinks { active, rollups, outcomes, facts, refused, subject, name: name.into() });
            match log.close() {
                Write::Nothing => {}
                Write::Append(frames) => unflushed.logs.append(Key::log(subject), |out| out.extend_from_slice(frames)),
                Write::Replace(frames) => unflushed.logs.put(Key::log(subject), |out| out.extend_from_slice(frames)),
            }
            result
        })
    }
}

impl Drop for Partition {
    fn drop(&mut self) {
        self.config.budget.leave();
    }
}
