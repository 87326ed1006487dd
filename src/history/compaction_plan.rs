//! Decides which files to sort, merge, purge or drop.

use std::collections::BTreeMap;

use super::erasures::Erasures;
use super::file_stats::{MIXED, RECENT, StoredFile};
use super::settings::Settings;
use crate::model::{DAY, Millis};

/// The most that one rewrite holds in memory.
pub const MAX_REWRITE_BYTES: u64 = 256 << 20;
/// A folder that still grows is merged once it has this many files of like size.
const FAN_IN: usize = 4;

#[derive(Debug, PartialEq)]
pub enum CompactionTask {
    Drop(StoredFile),
    /// Sorts the files' events, less those that are expired or erased, into new files.
    Rewrite(Vec<StoredFile>),
    /// Rewrites the file if it holds an erased event.
    Purge(StoredFile),
}

/// No file is in two tasks.
pub fn plan(
    files: Vec<StoredFile>,
    erasures: &Erasures,
    settings: &Settings,
    clock: Option<Millis>,
    now: Millis,
) -> Vec<CompactionTask> {
    let horizon = settings.horizon(clock);
    let settled = erasures.settled();
    let mut tasks = Vec::new();
    // An erasure that is not settled covers one file and not the next by their stamps, so those must not be merged.
    let mut groups = BTreeMap::<(String, u64), Vec<StoredFile>>::new();
    for file in files {
        if file.stats.newest < horizon {
            tasks.push(CompactionTask::Drop(file));
        } else {
            groups.entry((file.stats.folder.clone(), file.stats.stamp.max(settled))).or_default().push(file);
        }
    }
    for ((folder, _), mut files) in groups {
        if folder == RECENT {
            let is_due = files.iter().any(|file| now - file.stats.written_at >= settings.compact_after.0);
            if is_due || uncompressed_bytes(&files) >= MAX_REWRITE_BYTES {
                tasks.extend(in_loads(std::mem::take(&mut files)).into_iter().map(CompactionTask::Rewrite));
            }
        } else {
            let is_over = folder != MIXED && files.iter().all(|file| Some(file.stats.newest + 2 * DAY) < clock);
            files.sort_by_key(|file| file.stats.uncompressed_bytes);
            if let merged @ 2.. = worth_merging(&files, is_over) {
                tasks.push(CompactionTask::Rewrite(files.drain(..merged).collect()));
            }
        }
        for file in files {
            let may_purge = file.stats.purged_at.is_none_or(|last| now - last >= settings.purge_interval.0);
            if file.stats.oldest < horizon.saturating_sub(DAY) && folder != RECENT {
                tasks.push(CompactionTask::Rewrite(vec![file]));
            } else if may_purge && erasures.may_touch(&file, settled) {
                tasks.push(CompactionTask::Purge(file));
            }
        }
    }
    tasks
}

fn uncompressed_bytes(files: &[StoredFile]) -> u64 {
    files.iter().map(|file| file.stats.uncompressed_bytes).sum()
}

/// Consecutive files, as many at a time as one rewrite can hold.
pub fn in_loads(files: Vec<StoredFile>) -> Vec<Vec<StoredFile>> {
    let mut loads: Vec<Vec<StoredFile>> = Vec::new();
    let mut room: u64 = 0;
    for file in files {
        if file.stats.uncompressed_bytes > room {
            loads.push(Vec::new());
            room = MAX_REWRITE_BYTES;
        }
        room = room.saturating_sub(file.stats.uncompressed_bytes);
        loads.last_mut().expect("a load was begun").push(file);
    }
    loads
}

/// How many of a folder's smallest files to merge. While it grows, a file joins only others that together are as large,
/// so that an event is rewritten a logarithmic number of times.
fn worth_merging(ascending: &[StoredFile], is_over: bool) -> usize {
    let mut total = 0;
    let mut best = 0;
    for (count, file) in (1..).zip(ascending) {
        if total + file.stats.uncompressed_bytes > MAX_REWRITE_BYTES {
            break;
        }
        if is_over || (count >= FAN_IN && file.stats.uncompressed_bytes <= total) {
            best = count;
        }
        total += file.stats.uncompressed_bytes;
    }
    best
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::history::{Erasure, FileStats};
    use crate::model::{HOUR, UserKey};

    const CLOCK: Millis = 1000 * DAY;

    fn file(folder: &str, mebibytes: u64, days_old: std::ops::RangeInclusive<i64>) -> StoredFile {
        let (newest, oldest) = (CLOCK - days_old.start() * DAY, CLOCK - days_old.end() * DAY);
        let stats = FileStats {
            uncompressed_bytes: mebibytes << 20,
            oldest,
            newest,
            written_at: 0,
            ..FileStats::new(folder.into(), 0)
        };
        StoredFile { name: format!("{folder}/{mebibytes}"), bytes: 1, checksum: 0, partition: Some(0), stats }
    }

    fn planned(files: &[StoredFile], now: Millis) -> Vec<CompactionTask> {
        plan(files.to_vec(), &Erasures::default(), &Settings::default(), Some(CLOCK), now)
    }

    #[test]
    fn recent_files_wait_until_they_are_old_or_many() {
        let few = [1, 2].map(|size| file(RECENT, size, 0..=0));
        assert_eq!(planned(&few, 0), []);
        assert_eq!(planned(&few, DAY), [CompactionTask::Rewrite(few.to_vec())]);
        let many = [100, 120, 90].map(|size| file(RECENT, size, 0..=0));
        assert_eq!(
            planned(&many, 0),
            [CompactionTask::Rewrite(many[..2].to_vec()), CompactionTask::Rewrite(many[2..].to_vec())]
        );
    }

    #[test]
    fn a_large_file_is_not_rewritten_for_small_ones_until_its_day_is_over() {
        let today = [1, 1, 1, 2, 100].map(|size| file("tenant=a/date=d", size, 0..=0));
        assert_eq!(planned(&today, 0), [CompactionTask::Rewrite(today[..4].to_vec())]);
        let past = [1, 100].map(|size| file("tenant=a/date=d", size, 3..=3));
        assert_eq!(planned(&past, 0), [CompactionTask::Rewrite(past.to_vec())]);
    }

    #[test]
    fn expired_files_go_and_partly_expired_ones_are_rewritten() {
        let files = [file(MIXED, 1, 401..=500), file(MIXED, 2, 300..=402), file(MIXED, 3, 1..=400)];
        assert_eq!(
            planned(&files, 0),
            [CompactionTask::Drop(files[0].clone()), CompactionTask::Rewrite(vec![files[1].clone()])]
        );
    }

    /// Requests, each settled by the next entry but for the last `unsettled`.
    fn erasures(settled: u64, unsettled: u64) -> Erasures {
        let mut all = Erasures::default();
        for request in 0..settled + unsettled {
            let number = all.number() + 1;
            all.add(Erasure { number, tenant: "a".into(), users: vec![UserKey(0, number)], ..Erasure::default() });
            if request < settled {
                all.add(Erasure { number: number + 1, settles: Some(number), ..Erasure::default() });
            }
        }
        all
    }

    #[test]
    fn files_on_either_side_of_an_unsettled_erasure_are_not_merged() {
        let mut files = [1, 2, 3].map(|size| file(RECENT, size, 0..=0));
        files[1].stats.stamp = 2;
        files[2].stats.stamp = 3;
        let tasks = plan(files.to_vec(), &erasures(1, 1), &Settings::default(), Some(CLOCK), DAY);
        assert_eq!(tasks, [CompactionTask::Rewrite(files[..2].to_vec()), CompactionTask::Rewrite(files[2..].to_vec())]);
    }

    #[test]
    fn the_erasures_of_six_hours_share_one_purge() {
        let mut file = file(MIXED, 1, 0..=0);
        file.stats.tenants = Some(vec!["a".into()]);
        let purges =
            |file: &StoredFile, now| plan(vec![file.clone()], &erasures(3, 0), &Settings::default(), Some(CLOCK), now);
        assert_eq!(purges(&file, 0), [CompactionTask::Purge(file.clone())]);
        file.stats.erased_through = 2;
        file.stats.purged_at = Some(0);
        assert_eq!(purges(&file, 6 * HOUR - 1), []);
        assert_eq!(purges(&file, 6 * HOUR), [CompactionTask::Purge(file.clone())]);
    }
}
