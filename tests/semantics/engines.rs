//! The two paths, driven as the process drives them, without Kafka or HTTP.

use std::path::PathBuf;
use std::sync::Arc;

use funneld::batch::{self, Answer, Limits, Request, Scan};
use funneld::decode::{Decoder, Record};
use funneld::live::{Arrivals, Budget, Caveats, Partition, Question};
use funneld::matching::Plan;
use funneld::model::{DAY, Event, Funnel, Millis, Query};
use funneld::rollup::{Freshness, Response, Selection};
use serde_json::Value;
use tempfile::TempDir;

/// The wall clock of these tests: 2030-01-01.
pub const NOW: Millis = 1_893_456_000_000;
pub const RETENTION: Millis = 35 * DAY;

pub fn funnel(definition: &Value) -> Arc<Funnel> {
    Arc::new(Funnel::all_in(definition).unwrap().remove(0))
}

pub fn query(request: &Value) -> Query {
    serde_json::from_value(request.clone()).unwrap()
}

/// One partition on a real RocksDB.
pub struct Live {
    pub partition: Partition,
    pub arrivals: Arrivals,
    budget: Arc<Budget>,
    home: Arc<TempDir>,
    checkpoints: u32,
}

impl Live {
    pub fn new(funnels: &[Arc<Funnel>]) -> Self {
        Self::with_memory(funnels, 1 << 30)
    }

    pub fn with_memory(funnels: &[Arc<Funnel>], memory: usize) -> Self {
        let (home, budget) = (Arc::new(TempDir::new().unwrap()), Arc::new(Budget::new(memory)));
        let plan = Arc::new(Plan::new(funnels.iter().cloned()));
        let partition = Partition::open(&home.path().join("0"), budget.clone(), RETENTION, plan);
        Self { partition: partition.unwrap(), arrivals: Arrivals::default(), budget, home, checkpoints: 0 }
    }

    pub fn define(&mut self, funnels: &[Arc<Funnel>]) {
        self.partition.set_plan(Arc::new(Plan::new(funnels.iter().cloned())));
    }

    /// Applies the events as one batch.
    pub fn read(&mut self, events: &[Value]) {
        let mut decoder = Decoder::new(&Default::default(), &self.partition.plan().fields).unwrap();
        for event in events {
            let line = event.to_string();
            let push = |event: Result<&Event<'_>, _>| self.partition.push(&mut self.arrivals, event.unwrap());
            decoder.decode(Record::new(line.as_bytes()), NOW, push).unwrap();
            self.partition.progress.next_offset += 1;
        }
        self.partition.apply(&mut self.arrivals).unwrap();
    }

    pub fn land(&self) {
        let storage = self.partition.storage();
        storage.land(&storage.gate(), self.partition.last_spill()).unwrap();
    }

    pub fn checkpoint(&mut self) -> PathBuf {
        self.partition.spill();
        self.land();
        self.checkpoints += 1;
        let (storage, folder) = (self.partition.storage(), self.home.path().join(self.checkpoints.to_string()));
        storage.checkpoint(&storage.gate(), &folder).unwrap();
        folder
    }

    /// Goes on from a checkpoint, as after a crash.
    pub fn restore(&mut self, checkpoint: &std::path::Path) {
        let plan = self.partition.plan().clone();
        let restored = Partition::open(checkpoint, self.budget.clone(), RETENTION, plan);
        std::mem::replace(&mut self.partition, restored.unwrap()).close();
    }

    pub fn answer(&self, funnel: &Funnel, query: &Query) -> (Response, Caveats) {
        let progress = &self.partition.progress;
        let selection = Selection::new(funnel, query, progress.clock, NOW).unwrap();
        let question = Question::new(funnel, query, selection, progress.watermark()).unwrap();
        let partial = self.partition.answer(&question).unwrap().unwrap();
        (Response::new(funnel, query, &selection, &partial.tally, Freshness::Realtime, NOW).unwrap(), partial.caveats)
    }

    pub fn entries(&self, funnel: &Funnel) -> Vec<i64> {
        self.answer(funnel, &Query::default()).0.steps.iter().map(|step| step.entries).collect()
    }
}

struct Events<'a>(&'a [Value]);

impl batch::Source for Events<'_> {
    fn read(&self, scan: &Scan) -> anyhow::Result<()> {
        let (mut decoder, mut collector) = (Decoder::new(&Default::default(), scan.fields())?, scan.collector());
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
