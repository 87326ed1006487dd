//! Finds ids that stand for many people, such as `-1`, `system` or a shared kiosk, which no list of placeholders knows.
//!
//! It looks at every one of the first events, and then at ever fewer, each of which stands for those skipped. A billion
//! events cost about a million samples.

use std::cmp::Reverse;

use hashbrown::{HashMap, HashSet};
use xxhash_rust::xxh3::xxh3_64;

use super::text::excerpt;
use crate::model::identity::Id;

/// No sample stands for more than this fraction of the events before it.
const RESOLUTION: u64 = 256;
/// A prime, so that events in a regular pattern are sampled fairly.
const MAX_STRIDE: u64 = 1021;
/// Past this many ids, half of them are forgotten.
const MAX_IDS: usize = 4096;
const MAX_PARTNERS: usize = 1000;
const MAX_WARNINGS: usize = 5;

/// An id is outsized if it has at least `least`, a twentieth of all, and `factor` times what the median id has.
struct Threshold {
    least: u64,
    factor: u64,
}

const EVENTS: Threshold = Threshold { least: 20, factor: 10 };
const PARTNERS: Threshold = Threshold { least: 10, factor: 5 };

#[derive(Debug, Clone, Default)]
pub struct IdSample {
    /// The events that the samples so far stand for.
    events: u64,
    users: IdTallies,
    visitors: IdTallies,
}

/// By the start of an id.
#[derive(Debug, Clone, Default)]
struct IdTallies(HashMap<String, IdTally>);

#[derive(Debug, Clone, Default)]
struct IdTally {
    events: u64,
    /// The hashes of a user's devices, or of a device's users.
    partners: HashSet<u64>,
}

impl IdSample {
    /// How many events come before the next that is to be added.
    #[inline(always)]
    pub fn next_due(&self) -> u64 {
        self.events
    }

    #[cold]
    pub fn add(&mut self, sender: Id, device: Option<&str>) {
        let stride = ((self.events / RESOLUTION) | 1).min(MAX_STRIDE);
        self.events += stride;
        let senders = if sender.anonymous { &mut self.visitors } else { &mut self.users };
        senders.of(sender.text).events += stride;
        if let Some(device) = device.filter(|_| !sender.anonymous) {
            self.users.of(sender.text).add_partner(xxh3_64(device.as_bytes()));
            self.visitors.of(device).add_partner(xxh3_64(sender.text.as_bytes()));
        }
    }

    pub fn merge(&mut self, other: Self) {
        self.events += other.events;
        for (own, other) in [(&mut self.users, other.users), (&mut self.visitors, other.visitors)] {
            for (id, tally) in other.0 {
                let own = own.of(&id);
                own.events += tally.events;
                for partner in tally.partners {
                    own.add_partner(partner);
                }
            }
        }
    }

    pub fn warnings(&self) -> Vec<String> {
        let all = || self.users.0.values().chain(self.visitors.0.values());
        let least_events = EVENTS.bar(all().map(|tally| tally.events), self.events);
        let mut found = Vec::new();
        for (kind, partners, tallies) in
            [("user id", "devices", &self.users), ("anonymous id", "users", &self.visitors)]
        {
            let counts = || tallies.0.values().map(|tally| tally.partners.len() as u64);
            let least_partners = PARTNERS.bar(counts(), counts().sum());
            for (id, tally) in &tallies.0 {
                let mut signs = Vec::new();
                if tally.events >= least_events {
                    signs.push(format!("about {:.0}% of the events", 100.0 * tally.events as f64 / self.events as f64));
                }
                if tally.partners.len() as u64 >= least_partners {
                    signs.push(format!("at least {} {partners}", tally.partners.len()));
                }
                if !signs.is_empty() {
                    let advice = "If it is not one person's, list it in events.placeholder_ids";
                    found.push((tally.events, format!("The {kind} {id:?} has {}. {advice}.", signs.join(" and "))));
                }
            }
        }
        found.sort_unstable();
        found.into_iter().rev().take(MAX_WARNINGS).map(|(_, warning)| warning).collect()
    }
}

impl Threshold {
    /// The least count that is outsized among `counts`.
    fn bar(&self, counts: impl Iterator<Item = u64>, total: u64) -> u64 {
        let mut counts: Vec<_> = counts.filter(|count| *count > 0).collect();
        counts.sort_unstable();
        let median = counts.get(counts.len() / 2).copied().unwrap_or(0);
        self.least.max(total / 20).max(median * self.factor)
    }
}

impl IdTallies {
    fn of(&mut self, id: &str) -> &mut IdTally {
        let id = excerpt(id.as_bytes());
        if self.0.len() >= MAX_IDS && !self.0.contains_key(&id) {
            let mut tallies: Vec<_> = self.0.drain().collect();
            // A quarter is kept for its events, and another for its partners.
            tallies.sort_unstable_by_key(|(_, tally)| Reverse(tally.events));
            tallies[MAX_IDS / 4..].sort_unstable_by_key(|(_, tally)| Reverse((tally.partners.len(), tally.events)));
            tallies.truncate(MAX_IDS / 2);
            self.0.extend(tallies);
        }
        self.0.entry(id).or_default()
    }
}

impl IdTally {
    fn add_partner(&mut self, partner: u64) {
        if self.partners.len() < MAX_PARTNERS {
            self.partners.insert(partner);
        }
    }
}
