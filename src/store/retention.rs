//! Which checkpoints are kept, and the removal of all else.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use anyhow::Result;

use super::{Manifest, Store, failpoint, layout};
use crate::model::{HOUR, Millis};

/// The newest checkpoints, kept whatever their age to fall back on.
const NEWEST: usize = 3;
/// During the last hour, one checkpoint is kept for each stretch of this length.
const RECENT_SPACING: Millis = HOUR / 6;
/// Stored events are many files and seldom removed, so they are listed this rarely.
const EVENT_SWEEP_INTERVAL: Millis = HOUR / 6;

/// What clean-up needs to know of a manifest.
#[derive(Debug, Clone, Copy)]
struct ManifestDates {
    checkpoint: u64,
    written_at: Millis,
}

/// The numbers of the manifests to keep. Of each stretch of time the first stays, so a choice once made holds.
fn kept(manifests: &BTreeMap<u64, ManifestDates>, now: Millis, keep_for: Millis) -> BTreeSet<u64> {
    let mut checkpoints = HashSet::new();
    let newest = manifests.iter().rev().filter(|(_, entry)| checkpoints.insert(entry.checkpoint)).take(NEWEST);
    let mut kept: BTreeSet<u64> = newest.map(|(&number, _)| number).collect();
    for (spacing, reach) in [(RECENT_SPACING, HOUR.min(keep_for)), (HOUR, keep_for)] {
        let mut stretches = HashSet::new();
        let within = manifests.iter().filter(|(_, entry)| entry.checkpoint > 0 && now - entry.written_at < reach);
        kept.extend(within.filter(|(_, entry)| stretches.insert(entry.written_at / spacing)).map(|(number, _)| number));
    }
    kept
}

/// Cleans up after one owner's commits.
#[derive(Debug, Default)]
pub struct Cleaner {
    /// The manifests read so far, with the names of their state files.
    known: BTreeMap<u64, (ManifestDates, Vec<String>)>,
    events_swept_at: Option<Millis>,
}

impl Cleaner {
    /// Removes old manifests, and the files that no manifest needs, but none of a later epoch than `newest`'s.
    /// Gives the state files that the store holds; none if `newest` is no longer that.
    ///
    /// A manifest's files outlive it by one run. So whoever fences this owner and then still finds a manifest may rely
    /// on its files, however late this run's deletes land.
    pub async fn run(&mut self, store: &Store, partition: u32, newest: &Manifest) -> Result<Option<HashSet<String>>> {
        let objects = &store.objects;
        let layout = store.layout(partition);
        let manifests = store.manifests(partition);
        let now = newest.written_at;
        let sweep_events = self.events_swept_at.is_none_or(|swept| now - swept >= EVENT_SWEEP_INTERVAL);
        let mut files = objects.list(&layout.state()).await?;
        let present = files.iter().map(|object| object.location.to_string()).collect();
        if sweep_events {
            files.extend(objects.list(&layout.events()).await?);
        }

        let numbers = manifests.numbers().await?;
        let mut needed: HashSet<String> = newest.retired.iter().map(|(name, _)| name.clone()).collect();
        self.known.retain(|number, _| numbers.contains(number));
        self.learn(newest);
        for &number in &numbers {
            if sweep_events || !self.known.contains_key(&number) {
                let Some(manifest) = manifests.readable(number).await? else { continue };
                self.learn(&manifest);
                needed.extend(manifest.events.into_iter().map(|file| file.name));
            }
        }
        needed.extend(newest.events.iter().map(|file| file.name.clone()));
        needed.extend(self.known.values().flat_map(|(_, state)| state).cloned());
        if !manifests.is_newest(newest.number).await? {
            return Ok(None);
        }

        let entries = self.known.iter().map(|(&number, &(entry, _))| (number, entry)).collect();
        let kept = kept(&entries, now, objects.keep_checkpoints);
        manifests.delete(numbers.into_iter().filter(|number| !kept.contains(number)).collect()).await?;
        failpoint("cleaning");
        let ours = |path: &_| layout::epoch_of(path).is_some_and(|epoch| epoch <= newest.epoch);
        let paths = files.into_iter().map(|object| object.location);
        objects.delete(paths.filter(|path| ours(path) && !needed.contains(path.as_ref())).collect()).await?;
        if sweep_events {
            self.events_swept_at = Some(now);
        }
        Ok(Some(present))
    }

    fn learn(&mut self, manifest: &Manifest) {
        let entry = ManifestDates { checkpoint: manifest.checkpoint, written_at: manifest.written_at };
        self.known.insert(manifest.number, (entry, manifest.state.iter().map(|file| file.name.clone()).collect()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::DAY;

    #[test]
    fn two_days_of_checkpoints_thin_out_to_one_an_hour() {
        let mut manifests = BTreeMap::new();
        let every = 30_000;
        let last = (2 * DAY + HOUR / 2) / every;
        for number in 1..=last as u64 {
            let now = number as Millis * every;
            manifests.insert(number, ManifestDates { checkpoint: number, written_at: now });
            let kept = kept(&manifests, now, DAY);
            manifests.retain(|number, _| kept.contains(number));
        }
        let ages: Vec<Millis> =
            manifests.values().rev().map(|entry| (last * every - entry.written_at) / 1000).collect();
        assert_eq!(ages[..9], [0, 30, 60, 600, 1200, 1800, 2400, 3000, 5400]);
        assert_eq!(ages[9..], (2..24).map(|hours| hours * 3600 + 1800).collect::<Vec<_>>());
    }

    #[test]
    fn a_crash_loop_does_not_push_older_checkpoints_out() {
        let checkpoints = [1, 2, 3, 3, 3, 3, 7];
        let manifests = (1..).zip(checkpoints.map(|checkpoint| ManifestDates { checkpoint, written_at: 0 })).collect();
        assert_eq!(kept(&manifests, DAY, 0), BTreeSet::from([2, 6, 7]));
    }
}
