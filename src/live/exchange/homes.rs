//! Which partition is a subject's home.
//!
//! It is a hash of the id, and any hash gives the right counts. But if it is the one that the producers key their
//! records with, each event is read at its home and nothing needs sending. So a store starts with all of Kafka's usual
//! partitioners as *candidates*, and drops some only when they disagree about an id that it has to place.

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use anyhow::Result;
use serde::{Deserialize, Serialize};

/// The names are librdkafka's.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Partitioner {
    /// The Java client's.
    Murmur2,
    /// librdkafka's: CRC-32.
    Consistent,
    /// Sarama's.
    Fnv1a,
}

impl Partitioner {
    pub const ALL: [Self; 3] = [Self::Murmur2, Self::Consistent, Self::Fnv1a];

    #[inline]
    pub fn partition_of(self, id: &str, partitions: u32) -> u32 {
        let key = id.as_bytes();
        let hash = match self {
            Self::Murmur2 => murmur2::murmur2(key, murmur2::KAFKA_SEED) & 0x7fff_ffff,
            Self::Consistent => crc32fast::hash(key),
            Self::Fnv1a => (const_fnv1a_hash::fnv1a_hash_32(key, None) as i32).unsigned_abs(),
        };
        hash % partitions
    }
}

/// How well each partitioner explains where some records were found.
#[derive(Debug, Default)]
pub struct PartitionerFit {
    events: u64,
    at_home: [u64; Partitioner::ALL.len()],
}

impl PartitionerFit {
    /// Notes an event of `id` in a topic's partition, for a store of so many `partitions`.
    pub fn add(&mut self, id: &str, found_in: u32, partitions: u32) {
        self.events += 1;
        for (at_home, partitioner) in self.at_home.iter_mut().zip(Partitioner::ALL) {
            *at_home += u64::from(partitioner.partition_of(id, partitions) == found_in % partitions);
        }
    }

    /// Those that explain the most; all of them if there were no events.
    pub fn best(&self) -> Vec<Partitioner> {
        let most = self.at_home.iter().max();
        Partitioner::ALL
            .into_iter()
            .zip(&self.at_home)
            .filter(|(_, at_home)| Some(*at_home) == most)
            .map(|(it, _)| it)
            .collect()
    }

    /// Whether one of them explains every event.
    pub fn is_perfect(&self) -> bool {
        self.at_home.contains(&self.events)
    }
}

/// Given the candidates that this process would keep, returns those that all processes keep from now on. They are fewer
/// than before: the ones proposed, unless another process was first. It may block.
type Narrow = dyn Fn(&[Partitioner]) -> Result<Vec<Partitioner>> + Send + Sync;

/// One for each process.
pub struct Homes {
    partitions: u32,
    /// A bit for each of [`Partitioner::ALL`].
    candidates: AtomicU8,
    narrow: Box<Narrow>,
}

impl Homes {
    pub fn new(
        partitions: u32,
        candidates: &[Partitioner],
        narrow: impl Fn(&[Partitioner]) -> Result<Vec<Partitioner>> + Send + Sync + 'static,
    ) -> Self {
        Self { partitions, candidates: AtomicU8::new(bits(candidates)), narrow: Box::new(narrow) }
    }

    /// Homes by one partitioner.
    pub fn fixed(partitions: u32, partitioner: Partitioner) -> Self {
        Self::new(partitions, &[partitioner], |kept| Ok(kept.to_vec()))
    }

    pub fn partitions(&self) -> u32 {
        self.partitions
    }

    /// The home of an id that was met in the partition `met_in`. It never changes.
    #[inline]
    pub fn home_of(&self, id: &str, met_in: u32) -> Result<u32> {
        let candidates = self.candidates.load(Relaxed);
        if candidates.is_power_of_two() {
            return Ok(Partitioner::ALL[candidates.ilog2() as usize].partition_of(id, self.partitions));
        }
        self.choose(id, met_in)
    }

    fn choose(&self, id: &str, met_in: u32) -> Result<u32> {
        if self.partitions == 1 {
            return Ok(0);
        }
        loop {
            let known = self.candidates.load(Relaxed);
            let candidates = Partitioner::ALL.into_iter().filter(|candidate| known & bits(&[*candidate]) != 0);
            let homes: Vec<_> = candidates.map(|it| (it, it.partition_of(id, self.partitions))).collect();
            anyhow::ensure!(!homes.is_empty(), "the store names no partitioner");
            let best = if homes.iter().any(|&(_, home)| home == met_in) { met_in } else { homes[0].1 };
            let kept: Vec<_> = homes.iter().filter(|(_, home)| *home == best).map(|(it, _)| *it).collect();
            if kept.len() == homes.len() {
                return Ok(best);
            }
            self.candidates.fetch_and(bits(&(self.narrow)(&kept)?), Relaxed);
        }
    }
}

fn bits(partitioners: &[Partitioner]) -> u8 {
    partitioners.iter().fold(0, |bits, &partitioner| bits | 1 << partitioner as u8)
}
