//! One round of publishing. It reads no clock: the publish loop decides when.
//!
//! A partition is published only once its claim is granted. Say that Redis shows partition 3 up to offset 900 when its
//! owner dies, and the next owner restores offset 700. That owner's claims silence the old one at once, but are granted
//! only when it has replayed to 900, so no number in Redis dips.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::Result;

use super::changes::{ChangeSet, FunnelChange};
use super::funnel_index::FunnelIndex;
use super::heartbeat::Heartbeat;
use super::keys::KeyNames;
use super::marker::{OffsetClaim, PrefixMarker};
use super::totals::TotalsWriter;
use super::{ActiveFunnels, CountSource, CountUpdate, RedisConnection, metrics};
use crate::model::Millis;
use crate::store::{Epoch, Store, failpoint};

/// Partitions are written together, which saves Redis work, up to these many and their cells.
const BATCH_PARTITIONS: usize = 64;
const BATCH_CELLS: usize = 200_000;
/// A new owner that is at its log's end, and yet behind what was published, gives up waiting after these many rounds.
const ROUNDS_BEFORE_FORCING: u32 = 60;

struct SyncedPartition {
    epoch: Epoch,
    source: Arc<dyn CountSource>,
    /// Whether its last claim was granted.
    is_granted: bool,
    /// The rounds in a row that it has waited for that at its log's end.
    rounds_waited_at_end: u32,
    /// What Redis holds of it; none if it must be published whole.
    published: Option<Published>,
}

struct Published {
    next_offset: i64,
    whole_revision: u64,
    active: Arc<ActiveFunnels>,
}

/// How far days that are no longer live have been removed, in watermarks.
#[derive(Clone, Copy)]
struct DayRemoval {
    done_at: Millis,
    due_at: Millis,
}

/// Copies the counts of one process's partitions to Redis.
pub struct RedisSync {
    names: KeyNames,
    store: Store,
    marker: PrefixMarker,
    heartbeat: Heartbeat,
    index: FunnelIndex,
    partitions: BTreeMap<u32, SyncedPartition>,
    /// The batches written so far.
    batches: u64,
    /// The marker's count of repairs, as last seen.
    repairs: Option<u64>,
    day_removal: Option<DayRemoval>,
    /// The audits so far, which picks the funnel for the next.
    audits: usize,
}

impl RedisSync {
    /// `server` names Redis in messages, and in the store's record of the prefixes that are its own.
    pub fn new(prefix: &str, server: &str, store: &Store) -> Result<Self> {
        let names = KeyNames::new(prefix)?;
        Ok(Self {
            marker: PrefixMarker::new(names.clone(), store.clone(), server),
            names,
            store: store.clone(),
            heartbeat: Heartbeat::new(),
            index: FunnelIndex::default(),
            partitions: BTreeMap::new(),
            batches: 0,
            repairs: None,
            day_removal: None,
            audits: 0,
        })
    }

    pub fn attach(&mut self, partition: u32, epoch: Epoch, source: Arc<dyn CountSource>) {
        let waiting = SyncedPartition { epoch, source, is_granted: false, rounds_waited_at_end: 0, published: None };
        self.partitions.insert(partition, waiting);
    }

    pub fn detach(&mut self, partition: u32) {
        self.partitions.remove(&partition);
    }

    /// The offset and the whole revision up to which Redis shows a partition.
    pub fn shown(&self, partition: u32) -> Option<(i64, u64)> {
        let published = self.partitions.get(&partition)?.published.as_ref()?;
        Some((published.next_offset, published.whole_revision))
    }

    /// Publishes what has changed, or everything if Redis has lost something, and gives the work done in cells.
    /// With `audit` it also rewrites one funnel's keys, in turn, which mends a key that was evicted or overwritten.
    pub async fn round(&mut self, redis: &dyn RedisConnection, audit: bool) -> Result<usize> {
        let outcome = self.try_round(redis, audit).await;
        if outcome.is_err() {
            // The partitions have handed over changes that may not have reached Redis.
            self.forget_published();
        }
        outcome
    }

    async fn try_round(&mut self, redis: &dyn RedisConnection, audit: bool) -> Result<usize> {
        self.marker.check_prefix(redis).await?;
        self.beat(redis).await?;
        self.claim_waiting(redis).await?;
        let granted = self.partitions.iter().filter(|(_, partition)| partition.is_granted);
        let mut remaining: Vec<u32> = granted.map(|(&number, _)| number).collect();
        let mut cells = 0;
        while !remaining.is_empty() {
            let updates = self.take_updates(&mut remaining).await?;
            cells += self.publish(redis, &updates, audit).await?;
        }
        self.index.remove_deleted(redis, &self.names, &self.writer(redis)).await?;
        if cells > 0 {
            // Without a beat after the writes, a snapshot taken just before them would pass for the present.
            self.beat(redis).await?;
        }
        Ok(cells)
    }

    async fn beat(&mut self, redis: &dyn RedisConnection) -> Result<()> {
        if !self.heartbeat.beat(redis, &self.names).await? {
            self.repair("Redis was wiped or rolled back");
        }
        Ok(())
    }

    /// Claims the partitions that have no grant yet, and learns of losses that other processes have found.
    async fn claim_waiting(&mut self, redis: &dyn RedisConnection) -> Result<()> {
        let mut claims = Vec::new();
        for (&number, partition) in self.partitions.iter_mut().filter(|(_, partition)| !partition.is_granted) {
            let position = partition.source.position();
            partition.rounds_waited_at_end = if position.at_end { partition.rounds_waited_at_end + 1 } else { 0 };
            claims.push(OffsetClaim {
                partition: number,
                epoch: partition.epoch,
                next_offset: position.next_offset,
                watermark: None,
                force: partition.rounds_waited_at_end > ROUNDS_BEFORE_FORCING,
            });
        }
        let reply = self.marker.claim(redis, &claims).await?;
        self.note_grants(&claims, &reply.granted);
        let repairs_before = self.repairs.replace(reply.repairs);
        if repairs_before.is_some_and(|before| before != reply.repairs) {
            self.repair("a funnel's counts went missing from Redis");
        }
        if self.newest_funnels().is_some_and(|active| reply.indexed_funnels < active.funnels.len()) {
            self.index = FunnelIndex::default();
        }
        Ok(())
    }

    /// Takes one batch of partitions off the front of `remaining`, and gives their updates.
    async fn take_updates(&self, remaining: &mut Vec<u32>) -> Result<Vec<(u32, CountUpdate)>> {
        let mut candidates = Vec::new();
        for &number in remaining.iter().take(BATCH_PARTITIONS) {
            let partition = &self.partitions[&number];
            candidates.push((number, Arc::clone(&partition.source), partition.published.is_none()));
        }
        let ask = move || {
            let mut updates = Vec::new();
            let mut asked = 0;
            let mut cells = 0;
            for (number, source, whole) in candidates {
                asked += 1;
                if let Some(update) = source.counts(whole) {
                    cells += update.cells.len();
                    updates.push((number, update));
                }
                if cells >= BATCH_CELLS {
                    break;
                }
            }
            (asked, updates)
        };
        let (asked, updates) = tokio::task::spawn_blocking(ask).await?;
        remaining.drain(..asked);
        Ok(updates)
    }

    async fn publish(
        &mut self,
        redis: &dyn RedisConnection,
        updates: &[(u32, CountUpdate)],
        audit: bool,
    ) -> Result<usize> {
        let claim = |(partition, update): &(u32, CountUpdate)| OffsetClaim {
            partition: *partition,
            epoch: self.partitions[partition].epoch,
            next_offset: update.next_offset,
            watermark: update.watermark,
            force: false,
        };
        let claims: Vec<OffsetClaim> = updates.iter().map(claim).collect();
        let reply = self.marker.claim(redis, &claims).await?;
        failpoint("announced");
        self.note_grants(&claims, &reply.granted);

        let names = self.names.clone();
        let mut changes = ChangeSet::new(&names, reply.watermark);
        for ((number, update), _) in updates.iter().zip(&reply.granted).filter(|(_, granted)| **granted) {
            let active = &update.active;
            self.index.add(redis, &names, active).await?;
            let active_before = self.note_published(*number, update);
            changes.add(*number, update, active_before.as_ref());
            // One partition's owner audits for all.
            if audit && *number == 0 && !active.funnels.is_empty() {
                self.audits += 1;
                changes.audit(0, &active.funnels[self.audits % active.funnels.len()].funnel, active.revision);
            }
        }
        let newest = self.newest_funnels();
        if let Some(active) = &newest
            && let Some(watermark) = reply.watermark
            && self.day_removal.is_none_or(|removal| watermark >= removal.due_at)
        {
            let due_at = changes.remove_expired_days(active, self.day_removal.map(|removal| removal.done_at));
            self.day_removal = Some(DayRemoval { done_at: watermark, due_at });
        }

        let changes = changes.finish();
        self.batches += 1;
        if !self.writer(redis).apply(redis, &changes).await? {
            // Idle partitions of other processes would never notice the loss by themselves.
            self.marker.ask_for_repair(redis).await?;
            self.forget_published();
        }
        Ok(changes.iter().map(FunnelChange::cost).sum())
    }

    fn note_grants(&mut self, claims: &[OffsetClaim], granted: &[bool]) {
        for (claim, &is_granted) in claims.iter().zip(granted) {
            let partition = self.partitions.get_mut(&claim.partition).expect("claims are of attached partitions");
            partition.is_granted = is_granted;
            if !is_granted {
                partition.published = None;
            }
        }
    }

    /// Gives the funnels that the partition was published with before.
    fn note_published(&mut self, number: u32, update: &CountUpdate) -> Option<Arc<ActiveFunnels>> {
        let partition = self.partitions.get_mut(&number).expect("updates are of attached partitions");
        let published = Published {
            next_offset: update.next_offset,
            whole_revision: update.whole_revision,
            active: Arc::clone(&update.active),
        };
        let before = partition.published.replace(published).map(|before| before.active);
        if before.as_ref().is_none_or(|before| before.revision != update.active.revision)
            && let Some(removal) = &mut self.day_removal
        {
            // A new funnel may have another time zone, whose day ends sooner.
            removal.due_at = removal.done_at;
        }
        before
    }

    fn newest_funnels(&self) -> Option<Arc<ActiveFunnels>> {
        let published = self.partitions.values().filter_map(|partition| Some(&partition.published.as_ref()?.active));
        published.max_by_key(|active| active.revision).cloned()
    }

    fn writer(&self, redis: &dyn RedisConnection) -> TotalsWriter {
        TotalsWriter {
            generation: self.store.generation(),
            partitions: self.store.partitions(),
            epochs: self.partitions.iter().map(|(&number, partition)| (number, partition.epoch)).collect(),
            round: self.batches,
            declared_keys_only: redis.confines_scripts(),
            funnel_index: self.names.funnel_index(),
        }
    }

    fn repair(&mut self, reason: &str) {
        tracing::warn!("{reason}: publishing everything again");
        metrics::REPAIRS.inc();
        self.forget_published();
    }

    /// Assumes nothing more of what Redis holds, so that the next round publishes everything.
    fn forget_published(&mut self) {
        for partition in self.partitions.values_mut() {
            partition.published = None;
        }
        self.index = FunnelIndex::default();
    }
}
