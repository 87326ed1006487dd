//! The two paths, driven as the process drives them, without Kafka or HTTP.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use funneld::batch::{self, Answer, Limits, Request, Scan};
use funneld::decode::{self, Decoder, Record};
use funneld::history::{Erasure, Erasures, RecordPosition};
use funneld::live::{
    Budget, Effects, Homes, Input, InputKind, InputProgress, OutcomeEvent, Partition, PartitionConfig, Partitioner,
    RecordOffset, RollupAnswer, RollupQuery, Tick, WorkerScratch,
};
use funneld::matching::Plan;
use funneld::model::identity::Id;
use funneld::model::{DAY, Event, Funnel, HOUR, Millis, Query, Rejection};
use funneld::rollup::{Freshness, Response, Selection};
use serde_json::Value;
use tempfile::TempDir;

use crate::naive;

/// The wall clock of these tests: 2030-01-01.
pub const NOW: Millis = 1_893_456_000_000;
pub const RETENTION: Millis = 35 * DAY;

pub fn funnel(definition: &Value) -> Arc<Funnel> {
    Arc::new(Funnel::all_in(definition).unwrap().remove(0))
}

pub fn query(request: &Value) -> Query {
    serde_json::from_value(request.clone()).unwrap()
}

fn settings() -> decode::Settings {
    toml::from_str(naive::ALIASES).unwrap()
}

/// What a partition has had to say.
#[derive(Default)]
pub struct Told {
    pub outcomes: Vec<OutcomeEvent>,
    pub late: u64,
}

impl Effects for Told {
    fn store(&mut self, _: &Event<'_>, _: RecordPosition<'_>, _: bool) {}

    fn erased_through(&mut self, _: u64) {}

    fn reject(&mut self, reason: Rejection, _: RecordPosition<'_>, record: &[u8]) {
        panic!("{reason:?}: {}", String::from_utf8_lossy(record));
    }

    fn send(&mut self, _: u32, _: Vec<u8>) {
        panic!("a store of one partition needs no exchange");
    }

    fn report(&mut self, outcome: OutcomeEvent) {
        self.outcomes.push(outcome);
    }

    fn note_uncounted(&mut self, late: u64, _: u64) {
        self.late += late;
    }
}

/// A store's only partition, on a real RocksDB.
pub struct Live {
    pub partition: Partition,
    pub told: Told,
    scratch: WorkerScratch,
    config: PartitionConfig,
    erasures: Erasures,
    home: TempDir,
    checkpoints: u32,
}

impl Live {
    pub fn new(funnels: &[Arc<Funnel>]) -> Self {
        Self::with_memory(funnels, 1 << 30)
    }

    pub fn with_memory(funnels: &[Arc<Funnel>], memory: usize) -> Self {
        let config = PartitionConfig {
            homes: Arc::new(Homes::fixed(1, Partitioner::Murmur2)),
            budget: Arc::new(Budget::new(memory)),
            topics: vec![String::new()],
            generation: 1,
            retention: RETENTION,
            history_retention: 400 * DAY,
            longest_purge_interval: 6 * HOUR,
            stores_events: true,
        };
        let home = TempDir::new().unwrap();
        let plan = Arc::new(Plan::new(funnels.iter().cloned()));
        Self {
            scratch: WorkerScratch::new(&settings(), &plan).unwrap(),
            partition: open(&home.path().join("0"), &config, plan),
            told: Told::default(),
            config,
            erasures: Erasures::default(),
            home,
            checkpoints: 0,
        }
    }

    fn step(&mut self, input: Input<'_>) {
        self.partition.step(input, &mut self.scratch, &mut self.told).unwrap();
    }

    pub fn next_offset(&self) -> i64 {
        self.partition.progress().event_offsets()
    }

    pub fn define(&mut self, funnels: &[Arc<Funnel>]) {
        self.step(Input::Plan(Arc::new(Plan::new(funnels.iter().cloned()))));
    }

    /// Counts the events as one batch.
    pub fn read(&mut self, events: &[Value]) {
        for line in events.iter().map(Value::to_string) {
            let at = RecordOffset { offset: self.next_offset(), leader_epoch: None };
            self.step(Input::Record { input: 0, at, record: Record::new(line.as_bytes()), now: NOW });
        }
        self.step(Input::EndOfBatch);
    }

    /// Lets the windows before `settled` pass.
    pub fn tick(&mut self, now: Millis, settled: Option<Millis>) {
        self.step(Input::Tick(Tick { now, settled }));
    }

    pub fn erase(&mut self, ids: &[Id<'_>]) {
        let users = ids.iter().map(|id| id.key("default")).collect();
        self.erasures.add(Erasure { number: self.erasures.number() + 1, users, ..Erasure::default() });
        self.step(Input::Erasures(Arc::new(self.erasures.clone())));
    }

    pub fn ingest(&self) {
        let storage = self.partition.storage();
        storage.ingest(&storage.lock(), self.partition.last_flush()).unwrap();
        storage.compact_if_due().unwrap();
    }

    pub fn checkpoint(&mut self) -> PathBuf {
        self.partition.flush();
        self.ingest();
        self.checkpoints += 1;
        let storage = self.partition.storage();
        let folder = self.home.path().join(self.checkpoints.to_string());
        storage.checkpoint(&storage.lock(), &folder).unwrap();
        folder
    }

    /// Goes on from a checkpoint, as after a crash.
    pub fn restore(&mut self, checkpoint: &Path) {
        let restored = open(checkpoint, &self.config, self.partition.plan().clone());
        std::mem::replace(&mut self.partition, restored).close();
        self.step(Input::Erasures(Arc::new(self.erasures.clone())));
    }

    pub fn answer(&self, funnel: &Funnel, query: &Query) -> (Response, RollupAnswer) {
        let progress = self.partition.progress();
        let selection = Selection::new(funnel, query, progress.clock(), NOW).unwrap();
        let asked = RollupQuery::new(funnel, query, selection, progress.watermark).unwrap();
        let answer = self.partition.answer(&asked).unwrap().unwrap();
        (Response::new(funnel, query, &selection, &answer.tally, Freshness::Realtime, NOW).unwrap(), answer)
    }

    pub fn entries(&self, funnel: &Funnel) -> Vec<i64> {
        self.answer(funnel, &Query::default()).0.steps.iter().map(|step| step.entries).collect()
    }
}

fn open(folder: &Path, config: &PartitionConfig, plan: Arc<Plan>) -> Partition {
    let mut partition = Partition::open(0, folder, config.clone(), plan).unwrap();
    let known = partition.progress().inputs.first().cloned().unwrap_or_default();
    partition.open_inputs(vec![InputProgress { kind: InputKind::Events, ..known }], None);
    partition
}

struct Events<'a>(&'a [Value]);

impl batch::ScanSource for Events<'_> {
    fn read(&self, scan: &Scan) -> anyhow::Result<()> {
        let (mut decoder, mut collector) = (Decoder::new(&settings(), scan.fields())?, scan.collector());
        for line in self.0.iter().map(Value::to_string) {
            decoder.decode(Record::new(line.as_bytes()), NOW, |event| collector.push(event.unwrap()).unwrap())?;
        }
        collector.finish()
    }
}

pub fn batch_answer(funnel: &Funnel, query: &Query, events: &[Value]) -> Response {
    let limits = Limits { threads: 1, ..Limits::default() };
    match batch::answer(funnel, &Request::Funnel(query.clone()), &Events(events), &limits, NOW).unwrap() {
        Answer::Funnel(response) => *response,
        _ => unreachable!(),
    }
}

/// An event of 2024-04-06 or later, `second`s into that day.
pub fn event(user: &str, event_type: &str, second: i64) -> Value {
    serde_json::json!({"user_id": user, "event_type": event_type, "timestamp": 1_712_361_600 + second})
}

/// A funnel of plain steps, with `options` over it.
pub fn steps(types: &[&str], window: &str, options: Value) -> Arc<Funnel> {
    let steps: Vec<_> = types.iter().map(|name| serde_json::json!({"event_type": name})).collect();
    let mut definition = serde_json::json!({"funnel_id": "f", "steps": steps, "conversion_window": window});
    definition.as_object_mut().unwrap().extend(options.as_object().cloned().unwrap_or_default());
    funnel(&definition)
}
