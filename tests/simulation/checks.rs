//! What must hold at every moment, and what must hold in the end.

use std::collections::{BTreeMap, BTreeSet};

use funneld::{
    model::{Day, Millis},
    store::{Manifest, Store},
};
use futures::TryStreamExt;

use crate::{
    counts::{RETENTION, Record, VARIANTS},
    network::Servers,
    pod::PARTITIONS,
};

/// The public keys, less their common start and the zeros.
pub type Shown = BTreeMap<String, u64>;

pub fn shown(servers: &Servers) -> Shown {
    const READ: &str = "local pairs = {}
        for _, key in ipairs(redis.call('KEYS', 'funnel:default:*')) do
          if not key:find(':parts$') then pairs[#pairs + 1] = {key:sub(16), redis.call('GET', key)} end
        end
        return pairs";
    let pairs: Vec<(String, u64)> = redis::cmd("EVAL").arg(READ).arg(0).query(&mut servers.redis.lock()).unwrap();
    pairs.into_iter().filter(|&(_, count)| count > 0).collect()
}

/// A count key's funnel and day.
fn parts(key: &str) -> Option<(&str, u64)> {
    let words: Vec<&str> = key.split(':').collect();
    Some((words[0], words.get(4)?.parse().unwrap()))
}

fn is_whole(shown: &Shown, key: &str) -> bool {
    parts(key)
        .is_none_or(|(funnel, day)| shown.get(&format!("{funnel}:complete_from")).is_some_and(|&from| day >= from))
}

pub fn versions_are_not_mixed(shown: &Shown) {
    for (key, count) in shown.iter().filter(|(key, _)| parts(key).is_some()) {
        assert!(*count < 1000 || count % 1000 == 0, "{key} is {count}, a sum of two versions");
    }
}

pub fn nothing_fell(before: &Shown, now: &Shown) {
    for (key, count) in before.iter().filter(|(key, _)| key.starts_with("steady") && is_whole(now, key)) {
        assert!(now.get(key) >= Some(count), "{key} fell from {count} to {:?}", now.get(key));
    }
}

pub fn stored_offsets(manifest: &Manifest) -> Vec<u64> {
    let offsets = |about| serde_json::from_value::<Vec<u64>>(about).unwrap();
    let mut offsets: Vec<u64> = manifest.events.iter().flat_map(|file| offsets(file.about.clone())).collect();
    offsets.sort_unstable();
    offsets
}

async fn names(store: &Store) -> BTreeSet<String> {
    store.objects().list(None).map_ok(|object| object.location.to_string()).try_collect().await.unwrap()
}

fn files(manifest: &Manifest) -> impl Iterator<Item = &String> {
    manifest.state.iter().map(|file| &file.name).chain(manifest.events.iter().map(|file| &file.name))
}

/// Each partition's newest checkpoint has all its files, and each record before its offset stored once.
pub async fn checkpoints_are_whole(store: &Store) {
    let names = names(store).await;
    for partition in 0..PARTITIONS {
        let Some(manifest) = store.latest(partition).await.unwrap() else { continue };
        let next_offset = manifest.progress.as_ref().map_or(0, |progress| progress.next_offset as u64);
        assert_eq!(stored_offsets(&manifest), Vec::from_iter(0..next_offset));
        assert_eq!(files(&manifest).find(|name| !names.contains(*name)), None, "a file that is needed is gone");
    }
}

/// Those of `before` that are still in the store, though no manifest needs them.
pub async fn garbage(store: &Store, before: &BTreeSet<String>) -> Vec<String> {
    let mut unneeded: BTreeSet<String> = &names(store).await & before;
    for partition in 0..PARTITIONS {
        for manifest in store.checkpoints(partition).await.unwrap() {
            for name in files(&manifest).chain(manifest.retired.iter().map(|(name, _)| name)) {
                unneeded.remove(name);
            }
        }
    }
    unneeded.into_iter().collect()
}

/// The files that no manifest needs.
pub async fn unneeded(store: &Store) -> BTreeSet<String> {
    let files = names(store).await.into_iter().filter(|name| name.contains("/state/") || name.contains("/events/"));
    garbage(store, &files.collect()).await.into_iter().collect()
}

/// Redis equals a recount of the whole log on every day that it calls whole, and holds no expired or deleted key.
pub fn equals_recount(shown: &Shown, records: &[Record], variants: &[usize], last_edit: Option<Millis>) {
    let number = |day: Day| day.date().strftime("%Y%m%d").to_string().parse::<u64>().unwrap();
    let watermark = records.iter().map(|record| record.time).max().unwrap() - RETENTION;
    let (mut expected, mut first_live) = (Shown::new(), BTreeMap::new());
    for (funnel, weight) in variants.iter().map(|&variant| &VARIANTS[variant]) {
        let id = funnel.key.funnel.as_str();
        let first_after = |time| number(funnel.calendar.first_day_after(time));
        first_live.insert(id, first_after(watermark));
        let from = shown.get(&format!("{id}:complete_from")).copied().expect("complete_from is missing");
        let at_most = first_after(last_edit.filter(|_| id == "edited").map_or(watermark, |time| time.max(watermark)));
        assert!((first_after(watermark)..=at_most).contains(&from), "{id} is complete from {from}");
        expected.insert(format!("{id}:complete_from"), from);

        let mut seen = BTreeSet::new();
        for record in records {
            let day = number(funnel.calendar.day_of(record.time));
            for step in (0..record.depth.min(funnel.definition.steps.len())).filter(|_| day >= from) {
                let key = format!("{id}:step:{step}:date:{day}");
                if seen.insert((day, step, record.user)) {
                    *expected.entry(format!("{key}:users")).or_default() += weight;
                }
                *expected.entry(key).or_default() += weight;
            }
        }
    }
    let is_partial = |key: &str| {
        !is_whole(shown, key)
            && parts(key).is_some_and(|(id, day)| first_live.get(id).is_some_and(|&first| day >= first))
    };
    let whole: Shown = shown.clone().into_iter().filter(|(key, _)| !is_partial(key)).collect();
    assert_eq!(whole, expected);
}
