//! The log, the definitions, and a partition's state: just enough of each for a miscount to show.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
    sync::{Arc, LazyLock},
};

use funneld::{
    model::{DAY, Day, Funnel, Millis},
    publish::{Activation, Cell, Count, Position, Roster, Source, Update},
};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::json;

pub const RETENTION: Millis = 3 * DAY;

/// One attempt, and how many steps it reached.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub user: u32,
    pub time: Millis,
    pub depth: usize,
}

pub type Log = Arc<Mutex<Vec<Record>>>;

/// A funnel that never changes and two versions of another, each with what an attempt counts for in it.
/// The weights let a total tell which versions went into it.
pub static VARIANTS: LazyLock<[(Arc<Funnel>, u64); 3]> = LazyLock::new(|| {
    let variants = [("steady", 2, "UTC", 1), ("edited", 1, "UTC", 1), ("edited", 2, "Asia/Kolkata", 1000)];
    variants.map(|(id, steps, zone, weight)| {
        let steps = vec![json!({"event_type": "any"}); steps];
        let funnel = json!({"funnel_id": id, "steps": steps, "conversion_window": "1h", "timezone": zone});
        (Arc::new(Funnel::all_in(&funnel).unwrap().remove(0)), weight)
    })
});

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
struct Live {
    variant: usize,
    revision: u64,
    /// It counts the records from this one on.
    first: usize,
}

/// What a checkpoint holds. A record that is applied twice, or not at all, stays so.
#[derive(Default)]
pub struct State {
    pub records: Vec<Record>,
    pub next_offset: usize,
    live: Vec<Live>,
    roster: Arc<Roster>,
    /// What the publisher was last given.
    drained: BTreeMap<(u64, usize, Day), Vec<Count>>,
    /// The names of the immutable files, and how many records they hold.
    files: Vec<String>,
    flushed: usize,
}

impl State {
    pub fn define(&mut self, revision: u64, variants: &[usize]) {
        if revision > self.roster.revision {
            let first = self.records.len();
            let kept = |variant| self.live.iter().copied().find(|live| live.variant == variant);
            let live = variants.iter().map(|&variant| kept(variant).unwrap_or(Live { variant, revision, first }));
            self.live = live.collect();
            self.make_roster(revision);
        }
    }

    fn make_roster(&mut self, revision: u64) {
        let activation = |live: &Live| Activation {
            funnel: VARIANTS[live.variant].0.clone(),
            id: live.revision,
            live_since: clock(&self.records[..live.first]),
        };
        self.roster = Arc::new(Roster { revision, funnels: self.live.iter().map(activation).collect() });
    }

    pub fn is_at(&self, next_offset: usize, revision: u64) -> bool {
        (self.next_offset, self.roster.revision) == (next_offset, revision)
    }

    fn watermark(&self) -> Option<Millis> {
        clock(&self.records).map(|clock| clock - RETENTION)
    }

    fn cells(&self) -> Vec<Cell> {
        let mut cells = Vec::new();
        for (index, live) in self.live.iter().enumerate() {
            let (funnel, weight) = &VARIANTS[live.variant];
            let mut days: BTreeMap<Day, Vec<Record>> = BTreeMap::new();
            for record in &self.records[live.first..] {
                days.entry(funnel.calendar.day_of(record.time)).or_default().push(*record);
            }
            days.retain(|&day, _| Some(funnel.calendar.start_of(day)) > self.watermark());
            for (day, records) in days {
                let count = |step| {
                    let users: Vec<u32> = records.iter().filter(|it| it.depth > step).map(|it| it.user).collect();
                    let distinct = BTreeSet::from_iter(&users).len();
                    Count { entries: users.len() as u64 * weight, users: distinct as u64 * weight }
                };
                let steps = (0..funnel.definition.steps.len()).map(count).collect();
                cells.push(Cell { funnel: index as u32, day, steps });
            }
        }
        cells
    }

    /// Flushes into `dir` and links a checkpoint into `to`. As in RocksDB, file names repeat after a restore.
    pub fn checkpoint(&mut self, dir: &Path, to: &Path, compact: bool) {
        let number = self.files.last().map_or(0, |name| name[..6].parse::<u32>().unwrap() + 1);
        if compact {
            (self.files, self.flushed) = (Vec::new(), 0);
        }
        self.files.push(format!("{number:06}.sst"));
        let new = &self.records[self.flushed..];
        fs::write(dir.join(self.files.last().unwrap()), serde_json::to_vec(new).unwrap()).unwrap();
        self.flushed = self.records.len();
        fs::create_dir(to).unwrap();
        for name in &self.files {
            fs::hard_link(dir.join(name), to.join(name)).unwrap();
        }
        fs::write(to.join("MANIFEST"), json!([self.files, self.live, self.roster.revision]).to_string()).unwrap();
    }

    pub fn restore(dir: &Path, next_offset: usize) -> Self {
        let (files, live, revision): (Vec<String>, _, _) =
            serde_json::from_slice(&fs::read(dir.join("MANIFEST")).unwrap()).unwrap();
        let read = |name| serde_json::from_slice::<Vec<Record>>(&fs::read(dir.join(name)).unwrap()).unwrap();
        let records: Vec<Record> = files.iter().flat_map(read).collect();
        let mut state = Self { flushed: records.len(), records, next_offset, live, files, ..Self::default() };
        state.make_roster(revision);
        state
    }
}

fn clock(records: &[Record]) -> Option<Millis> {
    records.iter().map(|record| record.time).max()
}

pub struct Partition {
    pub state: Mutex<State>,
    pub log: Log,
}

impl Source for Partition {
    fn position(&self) -> Position {
        let next_offset = self.state.lock().next_offset;
        Position { next_offset: next_offset as i64, at_end: next_offset == self.log.lock().len() }
    }

    fn counts(&self, whole: bool) -> Option<Update> {
        let state = &mut *self.state.lock();
        let mut cells = state.cells();
        cells.retain(|cell| {
            let live = state.live[cell.funnel as usize];
            let before = state.drained.insert((live.revision, live.variant, cell.day), cell.steps.clone());
            whole || before.as_ref() != Some(&cell.steps)
        });
        let (next_offset, roster) = (state.next_offset as i64, state.roster.clone());
        Some(Update { next_offset, watermark: state.watermark(), roster, cells })
    }
}
