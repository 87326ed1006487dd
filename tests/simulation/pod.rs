//! One life of a pod: its worker, its producers and its publisher.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use funneld::decode::Record;
use funneld::history::{Erasures, History};
use funneld::kafka::Delivery;
use funneld::live::{Budget, Homes, Input, InputKind, PartitionConfig, Partitioner, RecordOffset, Tick, WorkerScratch};
use funneld::matching::Plan;
use funneld::model::{DAY, HOUR, Millis};
use funneld::node::{Backfill, Outbox, Steps, Task, WorkerTools};
use funneld::publish::{CountSource, CountUpdate, ReadPosition, RedisSync};
use funneld::store::{Refusal, Store};
use tokio_util::sync::CancellationToken;

use crate::kafka::Queue;
use crate::naive;
use crate::network::Network;
use crate::shared::{NOW, PARTITIONS, RETENTION, Shared, VARIANTS, objects};
use crate::traffic::TOPICS;

/// No event is from the future.
const WALL_CLOCK: Millis = 30_000 * DAY;

pub struct Pod {
    pub number: usize,
    pub shared: Rc<Shared>,
    pub disk: PathBuf,
    pub config: PartitionConfig,
    pub history: History,
    pub outbox: Arc<Outbox>,
    /// What it has heard of.
    pub plan: RefCell<Arc<Plan>>,
    pub erasures: RefCell<Arc<Erasures>>,
    pub tasks: RefCell<BTreeMap<u32, Arc<Task>>>,
    pub released: RefCell<BTreeMap<u32, CancellationToken>>,
    /// Rounds of publishing that ran to their end.
    pub rounds: Cell<u32>,
    tools: RefCell<WorkerTools>,
    /// The pass under way in each task, with the files that it has yet to read.
    backfills: RefCell<BTreeMap<u32, (Arc<Task>, Backfill)>>,
    queues: [Arc<Queue>; 2],
    /// Under way, each with its sender's revision.
    messages: RefCell<Vec<(Delivery, u64)>>,
    /// Under way, in order, each with its sender.
    outcomes: RefCell<Vec<(Delivery, Arc<Task>)>>,
}

impl Pod {
    pub fn new(number: usize, shared: Rc<Shared>, disk: PathBuf, history: History) -> Self {
        let queues: [Arc<Queue>; 2] = Default::default();
        let plan = shared.plan.borrow().clone();
        let scratch = WorkerScratch::new(&toml::from_str(naive::ALIASES).unwrap(), &plan).unwrap();
        let config = PartitionConfig {
            homes: Arc::new(Homes::fixed(PARTITIONS, Partitioner::Murmur2)),
            // The small budget makes logs leave the cache.
            budget: Arc::new(Budget::new(shared.pick(&[1 << 30, 1 << 30, 1 << 30, 6 << 10]))),
            topics: TOPICS.map(String::from).into(),
            generation: 1,
            retention: RETENTION,
            history_retention: 400 * DAY,
            longest_purge_interval: HOUR,
            stores_events: true,
        };
        Self {
            number,
            disk,
            config,
            history,
            outbox: Arc::new(Outbox {
                exchange: Some(queues[0].clone()),
                outcomes: Some(queues[1].clone()),
                ..Outbox::default()
            }),
            plan: RefCell::new(plan),
            erasures: RefCell::default(),
            tasks: RefCell::default(),
            released: RefCell::default(),
            rounds: Cell::new(0),
            tools: RefCell::new(WorkerTools { scratch, observer: None }),
            backfills: RefCell::default(),
            queues,
            messages: RefCell::default(),
            outcomes: RefCell::default(),
            shared,
        }
    }

    pub fn is_assigned(&self, partition: u32) -> bool {
        self.shared.assigned.borrow()[partition as usize] == self.number
    }

    pub fn refresh_plan(&self) {
        self.plan.replace(self.shared.plan.borrow().clone());
    }

    pub fn refresh_erasures(&self) {
        self.erasures.replace(self.shared.erasures.borrow().clone());
    }

    /// One turn of the worker. It learns late of edits, of erasures, and that Kafka has moved a partition away.
    pub fn work(&self) {
        let shared = &self.shared;
        if shared.gets_to_it(8) {
            self.refresh_plan();
        }
        if shared.gets_to_it(15) {
            self.refresh_erasures();
        }
        for (&partition, released) in self.released.borrow().iter() {
            if !self.is_assigned(partition) && shared.gets_to_it(3) {
                released.cancel();
            }
        }
        for task in self.tasks.borrow().values().filter(|_| shared.gets_to_it(70)) {
            self.run(task, |steps, tools| self.read(steps, tools));
            if shared.gets_to_it(30) {
                self.backfill(task);
            }
            let kafka = shared.kafka.borrow();
            for input in kafka.inputs_of(task.partition) {
                task.saw_end(&input.topic, input.partition, kafka.log(&input).len() as i64, Some(Instant::now()));
            }
        }
    }

    /// Takes a backfill one file further.
    fn backfill(&self, task: &Arc<Task>) {
        let mut backfills = self.backfills.borrow_mut();
        backfills.retain(|_, (task, _)| !task.closed.is_cancelled());
        let Some((_, backfill)) = backfills.get_mut(&task.partition) else {
            let offered = task.take_offered_backfill();
            let begun = offered.map(|(pass, files)| Backfill::new(pass, task.partition, &files).unwrap());
            return backfills.extend(begun.map(|backfill| (task.partition, (task.clone(), backfill))));
        };
        let Some(file) = backfill.files.pop() else { return };
        let tools = &mut *self.tools.borrow_mut();
        let (history, outbox, reading) = (&self.history, &*self.outbox, &*backfill);
        // Reading blocks, which the runtime's own thread may not.
        let read =
            std::thread::scope(|scope| scope.spawn(|| reading.read_file(&file, history, task, outbox, tools)).join());
        // A file may be gone after a rollback. The next checkpoint then plans another pass.
        if read.unwrap().is_err() {
            backfills.remove(&task.partition);
        }
        self.collect_sent(task);
    }

    /// Ends the backfills that have read all their files. No message may be on its way.
    pub fn finish_backfills(&self) {
        for (_, (task, backfill)) in self.backfills.borrow_mut().extract_if(.., |_, (_, it)| it.files.is_empty()) {
            backfill.finish(&task, &self.outbox, &mut self.tools.borrow_mut());
        }
    }

    /// Lets each partition's windows before `settled` pass.
    pub fn tick(&self, settled: Millis) {
        for task in self.tasks.borrow().values() {
            self.run(task, |steps, tools| {
                assert!(steps.step(Input::Tick(Tick { now: NOW.get(), settled: Some(settled) }), tools))
            });
        }
    }

    fn run(&self, task: &Arc<Task>, work: impl FnOnce(&mut Steps<'_>, &mut WorkerTools)) {
        if let Err(error) = task.check_deliveries() {
            task.fail(error);
        }
        let tools = &mut *self.tools.borrow_mut();
        let Some(mut steps) = Steps::begin(task, &self.outbox) else { return };
        assert!(steps.step(Input::Plan(self.plan.borrow().clone()), tools));
        assert!(steps.step(Input::Erasures(self.erasures.borrow().clone()), tools));
        work(&mut steps, tools);
        let storage = steps.partition().storage().clone();
        let last_flush = steps.partition().last_flush();
        steps.finish(tools);
        if last_flush > storage.ingested() && self.shared.chance(30) {
            storage.ingest(&storage.lock(), last_flush).unwrap();
        }
        self.collect_sent(task);
    }

    fn collect_sent(&self, task: &Arc<Task>) {
        let revision = task.state().map_or(0, |state| state.partition.plan().revision);
        self.messages.borrow_mut().extend(self.queues[0].0.lock().drain(..).map(|delivery| (delivery, revision)));
        self.outcomes.borrow_mut().extend(self.queues[1].0.lock().drain(..).map(|delivery| (delivery, task.clone())));
    }

    fn read(&self, steps: &mut Steps<'_>, tools: &mut WorkerTools) {
        let shared = &self.shared;
        let kafka = shared.kafka.borrow();
        let mut inputs = kafka.inputs_of(steps.partition().number());
        inputs.retain(|input| steps.partition().progress().find_input(&input.topic, input.partition).is_none());
        if !inputs.is_empty() && shared.gets_to_it(20) {
            assert!(steps.step(Input::Open { inputs, gap_until: None }, tools));
        }
        for input in (0..steps.partition().progress().inputs.len()).filter(|_| shared.gets_to_it(50)) {
            match steps.partition().hold(input) {
                Some(hold) if steps.partition().still_awaits(hold) => continue,
                Some(_) => assert!(steps.step(Input::Refetch { input }, tools)),
                None => {}
            }
            let progress = steps.partition().progress().inputs[input].clone();
            let count = if shared.calm.get() { usize::MAX } else { 1 + shared.below(4) };
            for (offset, stored) in (0..).zip(kafka.log(&progress)).skip(progress.next_offset as usize).take(count) {
                let at = RecordOffset { offset, leader_epoch: Some(0) };
                assert!(
                    steps.step(Input::Record { input, at, record: Record::new(&stored.value), now: WALL_CLOCK }, tools)
                );
                let partition = steps.partition();
                if progress.kind == InputKind::Exchange && partition.progress().inputs[input].next_offset > offset {
                    assert!(partition.plan().revision >= stored.revision, "terms were logged that no funnel counts");
                }
            }
        }
        if shared.chance(10) {
            assert!(steps.step(Input::Tick(Tick { now: NOW.get(), settled: None }), tools));
        }
    }

    /// One turn of the producers, in which so many of a hundred records go wrong.
    pub fn deliver(&self, mishaps: u32) {
        let shared = &self.shared;
        let mut kafka = shared.kafka.borrow_mut();
        let mut messages = self.messages.borrow_mut();
        while !messages.is_empty() && shared.gets_to_it(70) {
            let at = shared.below(messages.len());
            let (delivery, revision) = messages.remove(at);
            if !shared.calm.get() && shared.chance(15) {
                kafka.late.push((delivery.record.clone(), revision));
            }
            if shared.chance(mishaps / 4) {
                delivery.fail();
            } else {
                kafka.write_message(&delivery.record, revision);
            }
        }
        let mut outcomes = self.outcomes.borrow_mut();
        while !outcomes.is_empty() && shared.gets_to_it(70) {
            let (delivery, sender) = outcomes.remove(0);
            // Nothing fences outcomes, so those of an owner that has been replaced could overtake its successor's.
            if sender.epoch >= shared.leased.borrow()[sender.partition as usize] {
                kafka.outcomes.push(serde_json::from_slice(&delivery.record.value).unwrap());
            } else {
                delivery.fail();
            }
        }
    }

    pub fn has_sent_all(&self) -> bool {
        self.messages.borrow().is_empty() && self.outcomes.borrow().is_empty()
    }

    pub async fn run_publisher(self: Rc<Self>, network: Network) {
        let mut sync = RedisSync::new("funnel", "simulated", &open_store(&network).await).unwrap();
        let mut attached = BTreeMap::new();
        loop {
            network.turn("idle").await;
            for number in 0..PARTITIONS {
                match self.tasks.borrow().get(&number) {
                    Some(task) if attached.insert(number, task.epoch) != Some(task.epoch) => {
                        sync.attach(number, task.epoch, Arc::new(Weighted(task.clone())));
                    }
                    Some(_) => {}
                    None => sync.detach(number),
                }
            }
            // No audits: they would mend what the protocol itself got wrong.
            if passing(sync.round(&network, false).await).is_some() {
                self.rounds.set(self.rounds.get() + 1);
            }
        }
    }
}

/// A task whose counts are multiplied by their variant's weight.
struct Weighted(Arc<Task>);

impl CountSource for Weighted {
    fn position(&self) -> ReadPosition {
        self.0.position()
    }

    fn counts(&self, whole: bool) -> Option<CountUpdate> {
        let mut update = self.0.counts(whole)?;
        for cell in &mut update.cells {
            let version = update.active.funnels[cell.funnel as usize].funnel.version;
            let weight = VARIANTS.iter().find(|variant| variant.funnel.version == version).unwrap().weight;
            for count in &mut cell.steps {
                count.entries *= weight;
                count.users *= weight;
            }
        }
        Some(update)
    }
}

/// A failure that may pass gives none. Nothing that the simulation does warrants a refusal.
pub fn passing<T>(outcome: anyhow::Result<T>) -> Option<T> {
    outcome.inspect_err(|error| assert!(!Refusal::is_cause_of(error), "{error:#}")).ok()
}

pub async fn open_store(network: &Network) -> Store {
    loop {
        if let Some(store) = passing(Store::existing(objects(network.clone())).await) {
            return store;
        }
    }
}
