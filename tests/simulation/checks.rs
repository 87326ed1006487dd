//! What must hold at every moment.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use funneld::store::{Manifest, Store};
use futures::TryStreamExt;

use crate::network::Servers;
use crate::shared::PARTITIONS;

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
pub fn parts(key: &str) -> Option<(&str, u64)> {
    let words: Vec<&str> = key.split(':').collect();
    Some((words[0], words.get(4)?.parse().unwrap()))
}

pub fn is_whole(shown: &Shown, key: &str) -> bool {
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

async fn names(store: &Store) -> BTreeSet<String> {
    store.objects().list(None).map_ok(|object| object.location.to_string()).try_collect().await.unwrap()
}

fn files(manifest: &Manifest) -> impl Iterator<Item = &String> {
    manifest.state.iter().map(|file| &file.name).chain(manifest.events.iter().map(|file| &file.name))
}

/// Each partition's newest checkpoint has all its files, and as many stored events as records before its offsets.
pub async fn checkpoints_are_whole(store: &Store, partitions: Range<u32>) {
    let names = names(store).await;
    for partition in partitions {
        let Some(manifest) = store.latest(partition).await.unwrap() else { continue };
        let stored: i64 = manifest.events.iter().map(|file| file.about["rows"].as_i64().unwrap()).sum();
        assert_eq!(stored, manifest.progress.as_ref().map_or(0, |progress| progress.next_offset));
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
