//! Runs compactions so that the stream and the queries come first.

use anyhow::{Result, anyhow};
use crossbeam_channel::{Receiver, TryRecvError};
use parking_lot::Mutex;

use super::compaction::Compactor;
use super::compaction_plan::CompactionTask;
use super::metrics;
use crate::store::EventChanges;

/// Carries out a task at the lowest priority.
pub fn run_at_low_priority(compactor: &Compactor, task: &CompactionTask) -> Result<EventChanges> {
    /// Bounds the memory of all of a process's compactions together.
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let turn = ONE_AT_A_TIME.lock();
    let run = || {
        // Only Linux gives a thread a priority of its own, and none gives it back.
        #[cfg(target_os = "linux")]
        rustix::process::nice(19).ok();
        compactor.run(task)
    };
    let changes = std::thread::scope(|scope| scope.spawn(run).join());
    parking_lot::MutexGuard::unlock_fair(turn);
    changes.map_err(|_| anyhow!("the compaction panicked"))?
}

/// A thread that works through tasks until they are done, or this is dropped.
pub struct CompactionThread(Receiver<EventChanges>);

impl CompactionThread {
    pub fn start(compactor: Compactor, tasks: Vec<CompactionTask>) -> Result<Self> {
        let (sender, receiver) = crossbeam_channel::unbounded();
        std::thread::Builder::new().name("compaction".into()).spawn(move || {
            for task in tasks {
                let changes = run_at_low_priority(&compactor, &task).unwrap_or_else(|error| {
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
