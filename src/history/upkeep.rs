//! Decides which files to sort, merge, purge or drop, and does so in the background.

use std::collections::BTreeMap;

use anyhow::Result;
use crossbeam_channel::{Receiver, TryRecvError};
use parking_lot::Mutex;

use super::about::{MIXED, RECENT, StoredFile};
use super::compaction::Compactor;
use super::{Erasures, Settings, metrics};
use crate::model::{DAY, Millis};
use crate::store::EventChanges;

/// The most that one rewrite holds in memory.
pub const MAX_WEIGHT: u64 = 256 << 20;
/// More than the weight of any one event.
pub const SLACK: u64 = 2 << 20;
/// A folder that still grows is merged once it has this many files of like size.
const FAN_IN: usize = 4;

#[derive(Debug, PartialEq)]
pub enum Task {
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
) -> Vec<Task> {
    let horizon = settings.horizon(clock);
    let (mut tasks, mut folders) = (Vec::new(), BTreeMap::<String, Vec<StoredFile>>::new());
    for file in files {
        if file.about.newest < horizon {
            tasks.push(Task::Drop(file));
        } else {
            folders.entry(file.about.folder.clone()).or_default().push(file);
        }
    }
    for (folder, mut files) in folders {
        if folder == RECENT {
            let is_due = files.iter().any(|file| now - file.about.written_at >= settings.compact_after.0);
            if is_due || weight(&files) >= MAX_WEIGHT {
                tasks.extend(in_loads(std::mem::take(&mut files)).into_iter().map(Task::Rewrite));
            }
        } else {
            let is_over = folder != MIXED && files.iter().all(|file| Some(file.about.newest + 2 * DAY) < clock);
            files.sort_by_key(|file| file.about.weight);
            if let merged @ 2.. = worth_merging(&files, is_over) {
                tasks.push(Task::Rewrite(files.drain(..merged).collect()));
            }
        }
        for file in files {
            if file.about.oldest < horizon.saturating_sub(DAY) && folder != RECENT {
                tasks.push(Task::Rewrite(vec![file]));
            } else if erasures.may_touch(&file, erasures.settled()) {
                tasks.push(Task::Purge(file));
            }
        }
    }
    tasks
}

fn weight(files: &[StoredFile]) -> u64 {
    files.iter().map(|file| file.about.weight).sum()
}

/// Consecutive files, as many at a time as one rewrite can hold.
pub fn in_loads(files: Vec<StoredFile>) -> Vec<Vec<StoredFile>> {
    let (mut loads, mut room): (Vec<Vec<StoredFile>>, u64) = (Vec::new(), 0);
    for file in files {
        if file.about.weight > room {
            loads.push(Vec::new());
            room = MAX_WEIGHT;
        }
        room = room.saturating_sub(file.about.weight);
        loads.last_mut().expect("a load was begun").push(file);
    }
    loads
}

/// How many of a folder's smallest files to merge. While it grows, a file joins only others that together are as large,
/// so that an event is rewritten a logarithmic number of times.
fn worth_merging(ascending: &[StoredFile], is_over: bool) -> usize {
    let (mut total, mut best) = (0, 0);
    for (count, file) in (1..).zip(ascending) {
        if total + file.about.weight > MAX_WEIGHT {
            break;
        }
        if is_over || (count >= FAN_IN && file.about.weight <= total) {
            best = count;
        }
        total += file.about.weight;
    }
    best
}

/// Carries out a task so that the stream and the queries come first.
pub fn run_gently(compactor: &Compactor, task: &Task) -> Result<EventChanges> {
    /// Bounds the memory of all of a process's compactions together.
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let turn = ONE_AT_A_TIME.lock();
    let run = || {
        // Only Linux gives a thread a priority of its own, and none gives it back.
        #[cfg(target_os = "linux")]
        rustix::process::nice(19).ok();
        compactor.run(task)
    };
    let changes = std::thread::scope(|scope| scope.spawn(run).join().expect("a compaction does not panic"));
    parking_lot::MutexGuard::unlock_fair(turn);
    changes
}

/// A thread that works through tasks until they are done, or this is dropped.
pub struct Background(Receiver<EventChanges>);

impl Background {
    pub fn start(compactor: Compactor, tasks: Vec<Task>) -> Result<Self> {
        let (sender, receiver) = crossbeam_channel::unbounded();
        std::thread::Builder::new().name("compaction".into()).spawn(move || {
            for task in tasks {
                let changes = run_gently(&compactor, &task).unwrap_or_else(|error| {
                    metrics::FAILURES.inc();
                    tracing::warn!("stored events were not compacted, which will be tried again: {error:#}");
                    EventChanges::default()
                });
                if sender.send(changes).is_err() {
                    return;
                }
            }
        })?;
        Ok(Self(receiver))
    }

    /// Adds what the finished tasks changed, and returns whether those were the last.
    pub fn collect(&self, all: &mut EventChanges) -> bool {
        loop {
            match self.0.try_recv() {
                Ok(changes) => all.extend(changes),
                Err(error) => return error == TryRecvError::Disconnected,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::history::About;

    const CLOCK: Millis = 1000 * DAY;

    fn file(folder: &str, mebibytes: u64, days_old: std::ops::RangeInclusive<i64>) -> StoredFile {
        let (newest, oldest) = (CLOCK - days_old.start() * DAY, CLOCK - days_old.end() * DAY);
        let about = About { weight: mebibytes << 20, oldest, newest, written_at: 0, ..About::new(folder.into(), 0) };
        StoredFile { name: format!("{folder}/{mebibytes}"), bytes: 1, checksum: None, partition: Some(0), about }
    }

    fn planned(files: &[StoredFile], now: Millis) -> Vec<Task> {
        plan(files.to_vec(), &Erasures::default(), &Settings::default(), Some(CLOCK), now)
    }

    #[test]
    fn recent_files_wait_until_they_are_old_or_many() {
        let few = [1, 2].map(|size| file(RECENT, size, 0..=0));
        assert_eq!(planned(&few, 0), []);
        assert_eq!(planned(&few, DAY), [Task::Rewrite(few.to_vec())]);
        let many = [100, 120, 90].map(|size| file(RECENT, size, 0..=0));
        assert_eq!(planned(&many, 0), [Task::Rewrite(many[..2].to_vec()), Task::Rewrite(many[2..].to_vec())]);
    }

    #[test]
    fn a_large_file_is_not_rewritten_for_small_ones_until_its_day_is_over() {
        let today = [1, 1, 1, 2, 100].map(|size| file("tenant=a/date=d", size, 0..=0));
        assert_eq!(planned(&today, 0), [Task::Rewrite(today[..4].to_vec())]);
        let past = [1, 100].map(|size| file("tenant=a/date=d", size, 3..=3));
        assert_eq!(planned(&past, 0), [Task::Rewrite(past.to_vec())]);
    }

    #[test]
    fn expired_files_go_and_partly_expired_ones_are_rewritten() {
        let files = [file(MIXED, 1, 401..=500), file(MIXED, 2, 300..=402), file(MIXED, 3, 1..=400)];
        assert_eq!(planned(&files, 0), [Task::Drop(files[0].clone()), Task::Rewrite(vec![files[1].clone()])]);
    }
}
