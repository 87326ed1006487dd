//! One round of publishing. It reads no clock: the publisher decides when.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::Result;

use super::{
    Connection, Roster, Source, Update,
    changes::Changes,
    heartbeat::Heartbeat,
    keys::Keys,
    marker::{Claim, Marker},
    metrics,
    registry::Registry,
    totals::Writer,
};
use crate::{
    model::Millis,
    store::{Epoch, Store, failpoint},
};

/// Partitions are written together, which saves Redis work, up to these many and their cells.
const BATCH_PARTITIONS: usize = 64;
const BATCH_CELLS: usize = 200_000;
/// A new owner that is at its log's end, and yet behind what was published, gives up waiting after these many rounds.
const ROUNDS_BEFORE_INSISTING: u32 = 60;

struct Partition {
    epoch: Epoch,
    source: Arc<dyn Source>,
    /// Whether it has reached the offset that was last published for it.
    speaking: bool,
    silent_rounds_at_end: u32,
    /// What Redis holds of it; none if it must be published whole.
    published: Option<Published>,
}

struct Published {
    next_offset: i64,
    roster: Arc<Roster>,
}

/// Copies the counts of one process's partitions to Redis.
pub struct Copier {
    keys: Keys,
    store: Store,
    marker: Marker,
    heartbeat: Heartbeat,
    registry: Registry,
    partitions: BTreeMap<u32, Partition>,
    round: u64,
    repairs: Option<u64>,
    /// The watermark by which days were last removed, and the one at which the next is due.
    expiry: Option<(Millis, Millis)>,
    audits: usize,
}

impl Copier {
    /// `server` names Redis in messages, and in the store's record of the prefixes that are its own.
    pub fn new(prefix: &str, server: &str, store: &Store) -> Result<Self> {
        let keys = Keys::new(prefix)?;
        Ok(Self {
            marker: Marker::new(keys.clone(), store.clone(), server),
            keys,
            store: store.clone(),
            heartbeat: Heartbeat::new(),
            registry: Registry::default(),
            partitions: BTreeMap::new(),
            round: 0,
            repairs: None,
            expiry: None,
            audits: 0,
        })
    }

    pub fn attach(&mut self, partition: u32, epoch: Epoch, source: Arc<dyn Source>) {
        let silent = Partition { epoch, source, speaking: false, silent_rounds_at_end: 0, published: None };
        self.partitions.insert(partition, silent);
    }

    pub fn detach(&mut self, partition: u32) {
        self.partitions.remove(&partition);
    }

    /// The offset up to which Redis shows a partition.
    pub fn shown(&self, partition: u32) -> Option<i64> {
        Some(self.partitions.get(&partition)?.published.as_ref()?.next_offset)
    }

    /// Publishes what has changed, or everything if Redis has lost something, and gives the work done in cells.
    /// With `audit` it also rewrites one funnel's keys, in turn, which mends a key that was evicted or overwritten.
    pub async fn round(&mut self, redis: &dyn Connection, audit: bool) -> Result<usize> {
        let outcome = self.try_round(redis, audit).await;
        if outcome.is_err() {
            // Changes were drained that may not have landed.
            self.forget();
        }
        outcome
    }

    async fn try_round(&mut self, redis: &dyn Connection, audit: bool) -> Result<usize> {
        self.marker.admit(redis).await?;
        self.beat(redis).await?;
        self.claim_silent(redis).await?;
        let speaking = self.partitions.iter().filter(|(_, partition)| partition.speaking);
        let mut waiting: Vec<u32> = speaking.map(|(&number, _)| number).rev().collect();
        let mut work = 0;
        while !waiting.is_empty() {
            let updates = self.drain(&mut waiting).await?;
            work += self.publish(redis, &updates, audit).await?;
        }
        self.registry.sweep(redis, &self.keys, &self.writer(redis)).await?;
        if work > 0 {
            // Or a snapshot taken just before these writes would pass for the present.
            self.beat(redis).await?;
        }
        Ok(work)
    }

    async fn beat(&mut self, redis: &dyn Connection) -> Result<()> {
        if !self.heartbeat.beat(redis, &self.keys).await? {
            self.repair("Redis was wiped or rolled back");
        }
        Ok(())
    }

    /// Claims the partitions that are still silent, which also silences their earlier owners.
    async fn claim_silent(&mut self, redis: &dyn Connection) -> Result<()> {
        let mut claims = Vec::new();
        for (&number, partition) in self.partitions.iter_mut().filter(|(_, partition)| !partition.speaking) {
            let position = partition.source.position();
            partition.silent_rounds_at_end = if position.at_end { partition.silent_rounds_at_end + 1 } else { 0 };
            claims.push(Claim {
                partition: number,
                epoch: partition.epoch,
                next_offset: position.next_offset,
                watermark: None,
                insist: partition.silent_rounds_at_end > ROUNDS_BEFORE_INSISTING,
            });
        }
        let standing = self.marker.announce(redis, &claims).await?;
        self.note_grants(&claims, &standing.granted);
        if self.repairs.replace(standing.repairs).is_some_and(|before| before != standing.repairs) {
            self.repair("a funnel's counts went missing from Redis");
        }
        if self.newest_roster().is_some_and(|roster| standing.funnels < roster.funnels.len()) {
            self.registry = Registry::default();
        }
        Ok(())
    }

    /// Takes the updates of the next few partitions.
    async fn drain(&self, waiting: &mut Vec<u32>) -> Result<Vec<(u32, Update)>> {
        let asked = waiting.iter().rev().take(BATCH_PARTITIONS).map(|&number| (number, &self.partitions[&number]));
        let asked: Vec<_> =
            asked.map(|(number, it)| (number, Arc::clone(&it.source), it.published.is_none())).collect();
        let answers = tokio::task::spawn_blocking(move || {
            let mut cells = 0;
            let answers = asked.into_iter().map_while(|(number, source, whole)| {
                let update = (cells < BATCH_CELLS).then(|| source.counts(whole))?;
                cells += update.as_ref().map_or(0, |update| update.cells.len());
                Some(update.map(|update| (number, update)))
            });
            answers.collect::<Vec<_>>()
        })
        .await?;
        waiting.truncate(waiting.len() - answers.len());
        Ok(answers.into_iter().flatten().collect())
    }

    async fn publish(&mut self, redis: &dyn Connection, updates: &[(u32, Update)], audit: bool) -> Result<usize> {
        let claim = |(partition, update): &(u32, Update)| {
            let (epoch, Update { next_offset, watermark, .. }) = (self.partitions[partition].epoch, update);
            Claim { partition: *partition, epoch, next_offset: *next_offset, watermark: *watermark, insist: false }
        };
        let claims: Vec<Claim> = updates.iter().map(claim).collect();
        let standing = self.marker.announce(redis, &claims).await?;
        failpoint("announced");
        self.note_grants(&claims, &standing.granted);

        let keys = self.keys.clone();
        let mut changes = Changes::new(&keys, standing.watermark);
        for ((number, update), _) in updates.iter().zip(&standing.granted).filter(|(_, granted)| **granted) {
            let roster = &update.roster;
            self.registry.register(redis, &keys, roster).await?;
            let published = Published { next_offset: update.next_offset, roster: Arc::clone(roster) };
            let before = self.partitions.get_mut(number).and_then(|partition| partition.published.replace(published));
            if before.as_ref().is_none_or(|before| before.roster.revision != roster.revision) {
                // A new funnel may have another time zone.
                self.expiry = self.expiry.map(|(done, _)| (done, done));
            }
            changes.add(*number, update, before.as_ref().map(|before| &before.roster));
            if audit && *number == 0 && !roster.funnels.is_empty() {
                self.audits += 1;
                changes.audit(0, &roster.funnels[self.audits % roster.funnels.len()].funnel, roster.revision);
            }
        }
        let newest = self.newest_roster();
        if let (Some(roster), Some(watermark)) = (&newest, standing.watermark)
            && self.expiry.is_none_or(|(_, due)| watermark >= due)
        {
            self.expiry = Some((watermark, changes.expire(roster, self.expiry.map(|(done, _)| done))));
        }

        let changes = changes.finish();
        self.round += 1;
        if !self.writer(redis).apply(redis, &changes).await? {
            // Idle partitions of other processes would never notice by themselves.
            self.marker.ask_for_repair(redis).await?;
            self.forget();
        }
        Ok(changes.iter().map(|change| change.weight()).sum())
    }

    fn note_grants(&mut self, claims: &[Claim], granted: &[bool]) {
        for (claim, &granted) in claims.iter().zip(granted) {
            let partition = self.partitions.get_mut(&claim.partition).expect("claims are of attached partitions");
            partition.speaking = granted;
            partition.published.take_if(|_| !granted);
        }
    }

    fn newest_roster(&self) -> Option<Arc<Roster>> {
        let rosters = self.partitions.values().filter_map(|partition| Some(&partition.published.as_ref()?.roster));
        rosters.max_by_key(|roster| roster.revision).cloned()
    }

    fn writer(&self, redis: &dyn Connection) -> Writer {
        Writer {
            generation: self.store.generation(),
            partitions: self.store.partitions(),
            epochs: self.partitions.iter().map(|(&number, partition)| (number, partition.epoch)).collect(),
            round: self.round,
            cluster: redis.is_cluster(),
            registry: self.keys.funnels(),
        }
    }

    fn repair(&mut self, reason: &str) {
        tracing::warn!("{reason}: publishing everything again");
        metrics::REPAIRS.inc();
        self.forget();
    }

    /// Assumes nothing more of what Redis holds.
    fn forget(&mut self) {
        self.partitions.values_mut().for_each(|partition| partition.published = None);
        self.registry = Registry::default();
    }
}
