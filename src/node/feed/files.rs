//! Records from files, which are followed as they grow. A row's number is its offset.

use anyhow::{Result, anyhow};

use super::{Feed, PATIENCE};
use crate::decode;
use crate::files::Follower;
use crate::live::Progress;
use crate::node::intake::{Intake, MAX_RUN};
use crate::store::Refusal;

pub struct Files {
    paths: Vec<String>,
    settings: decode::Settings,
    follower: Option<Follower>,
    next_offset: i64,
}

impl Files {
    pub fn new(paths: Vec<String>, settings: decode::Settings) -> Self {
        Self { paths, settings, follower: None, next_offset: 0 }
    }
}

impl Feed for Files {
    fn start(&mut self, _: u32, progress: &Progress) -> Result<()> {
        let cursor = Some(progress.cursor.as_slice()).filter(|cursor| !cursor.is_empty());
        let follower =
            Follower::open(&self.paths, &self.settings, cursor).map_err(|error| Refusal(format!("{error:#}")))?;
        (self.follower, self.next_offset) = (Some(follower), progress.next_offset);
        Ok(())
    }

    fn stop(&mut self, _: u32) {
        self.follower = None;
    }

    fn poll(&mut self, intake: &mut Intake<'_>) {
        let (Some(follower), Some(task)) = (&mut self.follower, intake.task(0)) else {
            return std::thread::sleep(PATIENCE);
        };
        let read = follower.read(MAX_RUN as usize - 1, |record| {
            intake.record(0, self.next_offset, None, record);
            self.next_offset += 1;
        });
        match (read, intake.held_up()) {
            // The cursor has moved past records that the state lacks.
            (Err(error), _) => task.fail(error),
            (_, [(_, reason), ..]) => task.fail(anyhow!("{reason}")),
            (Ok(0), _) => {
                task.update(|standing| standing.end = self.next_offset);
                task.saw_end(self.next_offset, std::time::Instant::now());
                std::thread::sleep(PATIENCE);
            }
            (Ok(_), _) => {
                intake.set_cursor(0, follower.cursor());
                // Until a read comes back empty, there is at least one more row.
                task.update(|standing| standing.end = self.next_offset + 1);
            }
        }
    }
}
