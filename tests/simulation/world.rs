//! The scheduler: whose turn it is, and what becomes of their request.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::ops::Range;
use std::path::Path;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;

use funneld::history::{self, History};
use funneld::model::{DAY, HOUR, Millis};
use funneld::node::Task;
use funneld::store::{Epoch, Store};
use object_store::memory::InMemory;
use parking_lot::Mutex;
use tempfile::TempDir;

use crate::checks::{self, Shown};
use crate::host::run_partition;
use crate::network::{Fate, Network, Servers};
use crate::pod::Pod;
use crate::recount::Recount;
use crate::shared::{self, NOW, PARTITIONS, Shared, VARIANTS};
use crate::support::Redis;
use crate::traffic::Traffic;

pub const PODS: usize = 3;

/// One of a pod's async tasks, or the operator.
pub struct Actor {
    /// None for the operator.
    pod: Option<usize>,
    /// The partitions whose files it may write or delete.
    partitions: Range<u32>,
    pub network: Network,
    future: Pin<Box<dyn Future<Output = ()>>>,
}

pub struct World {
    pub shared: Rc<Shared>,
    pub servers: Arc<Servers>,
    /// The checks' own way to the store, past the gates.
    pub store: Store,
    pub traffic: Traffic,
    pub pods: Vec<Rc<Pod>>,
    pub actors: Vec<Actor>,
    pub frozen_until: [usize; PODS],
    pub step: usize,
    /// What Redis showed last; none once its numbers may fall, as when it has lost data.
    pub shown: Option<Shown>,
    pub damaged: bool,
    pub trace: Vec<String>,
    history: History,
    /// Of a hundred requests, how many go wrong.
    mishaps: u32,
    /// The newest time of any event.
    clock: Millis,
    disks: TempDir,
}

impl World {
    pub async fn new(seed: u64, redis: &Redis) -> Self {
        fastrand::seed(seed);
        NOW.set(0);
        let shared = Rc::new(Shared {
            rng: RefCell::new(fastrand::Rng::new()),
            kafka: RefCell::default(),
            assigned: RefCell::new((0..PARTITIONS as usize).collect()),
            funnels: RefCell::default(),
            plan: RefCell::default(),
            erasures: RefCell::default(),
            calm: Cell::new(false),
            leased: RefCell::new(vec![Epoch(0); PARTITIONS as usize]),
        });
        shared.define(&[0, 1, 2]);
        redis.call::<()>(&["FLUSHALL"]);
        let redis = Mutex::new(redis.connection());
        let servers =
            Arc::new(Servers { objects: InMemory::new(), redis, cluster: shared.chance(25), late: Mutex::default() });
        let store = Store::open(shared::objects(servers.objects.clone()), &shared::stream(), false).await.unwrap();
        let traffic = Traffic::new(&shared);
        // RocksDB syncs its files, which takes no time in memory.
        let disks = if Path::new("/dev/shm").is_dir() { TempDir::new_in("/dev/shm") } else { TempDir::new() };
        let mut world = Self {
            history: History::open(history::Settings::default(), &store).await.unwrap(),
            mishaps: shared.pick(&[0, 2, 8]),
            shown: traffic.is_plain.then(Shown::new),
            shared,
            servers,
            store,
            traffic,
            disks: disks.unwrap(),
            pods: Vec::new(),
            actors: Vec::new(),
            frozen_until: [0; PODS],
            step: 0,
            clock: 0,
            damaged: false,
            trace: Vec::new(),
        };
        for number in 0..PODS {
            let pod = world.start_pod(number).await;
            world.pods.push(pod);
        }
        world
    }

    pub async fn start_pod(&mut self, number: usize) -> Rc<Pod> {
        let disk = self.disks.path().join(number.to_string());
        let pod = Rc::new(Pod::new(number, self.shared.clone(), disk, self.history.clone()));
        for partition in 0..PARTITIONS {
            let run = |network| run_partition(pod.clone(), network, partition);
            self.spawn(Some(number), partition..partition + 1, run).await;
        }
        self.spawn(Some(number), 0..0, |network| pod.clone().run_publisher(network)).await;
        pod
    }

    /// What its producers had not written is lost.
    pub fn kill(&mut self, pod: usize) {
        self.actors.retain(|actor| actor.pod != Some(pod));
        for task in self.pods[pod].tasks.take().values() {
            task.close();
        }
    }

    pub async fn spawn<F: Future<Output = ()> + 'static>(
        &mut self,
        pod: Option<usize>,
        partitions: Range<u32>,
        run: impl FnOnce(Network) -> F,
    ) {
        let network = Network { servers: self.servers.clone(), gate: Arc::default() };
        self.actors.push(Actor { pod, partitions, future: Box::pin(run(network.clone())), network });
        self.advance(self.actors.len() - 1).await;
    }

    /// Runs an actor until it waits at its gate, or ends.
    async fn advance(&mut self, index: usize) {
        let Actor { future, network, .. } = &mut self.actors[index];
        let ended = poll_fn(|context| {
            let ended = future.as_mut().poll(context).is_ready();
            network.gate.waiting.lock().retain(|(_, decide)| !decide.is_canceled());
            if ended || !network.gate.waiting.lock().is_empty() { Poll::Ready(ended) } else { Poll::Pending }
        });
        if ended.await {
            self.actors.remove(index);
        }
    }

    /// Lets one actor go on for a few requests.
    pub async fn serve_one(&mut self) {
        let index = self.shared.below(self.actors.len());
        if self.actors[index].pod.is_none_or(|pod| self.frozen_until[pod] <= self.step) {
            for _ in 0..=self.shared.below(8) {
                self.serve(index.min(self.actors.len() - 1)).await;
            }
        }
    }

    async fn serve(&mut self, index: usize) {
        let shared = &self.shared;
        let gate = &self.actors[index].network.gate;
        let chosen = shared.below(gate.waiting.lock().len());
        let (request, decide) = gate.waiting.lock().remove(chosen);
        let fate = if shared.chance(self.mishaps) {
            shared.pick(&[Fate::Refused, Fate::ReplyLost, Fate::Late])
        } else {
            Fate::Served
        };
        gate.transfers_fail.store(shared.chance(self.mishaps), Relaxed);
        if request != "idle" {
            self.trace
                .push(format!("{}: pod {:?} actor {index} {request} {fate:?}", self.step, self.actors[index].pod));
        }
        let partitions = self.actors[index].partitions.clone();
        decide.send(fate).unwrap();
        self.advance(index).await;
        match request {
            "publish" => self.check_redis(),
            "put" | "delete" => checks::checkpoints_are_whole(&self.store, partitions).await,
            _ => {}
        }
    }

    /// A turn for the workers and the producers.
    pub fn work(&self) {
        for pod in self.pods.iter().filter(|pod| self.frozen_until[pod.number] <= self.step) {
            if self.shared.gets_to_it(40) {
                pod.work();
            }
            if self.shared.gets_to_it(25) {
                pod.deliver(self.mishaps);
            }
        }
        if self.owners_if_idle().is_some() {
            for pod in &self.pods {
                pod.finish_backfills();
                pod.tick(self.clock);
            }
        }
    }

    pub fn produce(&mut self) {
        let newest = self.shared.erasures.borrow().number();
        let all_have_heard = self.pods.iter().all(|pod| pod.erasures.borrow().number() == newest);
        let before = self.traffic.events.len();
        self.traffic.produce(&self.shared, self.step, all_have_heard);
        for event in &self.traffic.events[before..] {
            self.clock = self.clock.max(event.time);
            self.trace.push(format!("{}: {event:?}", self.step));
        }
    }

    fn check_redis(&mut self) {
        let now = checks::shown(&self.servers);
        checks::versions_are_not_mixed(&now);
        if let Some(before) = &mut self.shown {
            checks::nothing_fell(before, &now);
            *before = now;
        }
    }

    pub async fn land_a_late_write(&mut self) {
        let count = self.servers.late.lock().len();
        if count > 0 {
            let write = self.servers.late.lock().remove(self.shared.below(count));
            self.trace.push(format!("{}: a late write lands", self.step));
            self.servers.land(write).await;
            self.check_redis();
            checks::checkpoints_are_whole(&self.store, 0..PARTITIONS).await;
        }
    }

    pub fn land_a_late_message(&self) {
        let mut kafka = self.shared.kafka.borrow_mut();
        let count = kafka.late.len();
        if count > 0 {
            let (record, revision) = kafka.late.remove(self.shared.below(count));
            kafka.write_message(&record, revision);
        }
    }

    /// Gives every actor turns, with no more faults, until all is read, stored and published. Then it recounts.
    pub async fn converge(&mut self) {
        self.trace.push("calm".into());
        self.shared.calm.set(true);
        self.mishaps = 0;
        self.frozen_until = [0; PODS];
        while !self.servers.late.lock().is_empty() {
            self.land_a_late_write().await;
        }
        NOW.set(NOW.get() + 2 * HOUR);
        let unneeded = checks::unneeded(&self.store).await;
        let mut sweeps = 0;
        let owners = loop {
            sweeps += 1;
            assert!(sweeps < 300, "the pods do not settle");
            NOW.set(NOW.get() + HOUR / 6);
            self.work();
            for index in (0..self.actors.len()).rev() {
                self.serve(index).await;
            }
            // The stalest messages come last of all.
            if self.owners_if_idle().is_some() {
                while !self.shared.kafka.borrow().late.is_empty() {
                    self.land_a_late_message();
                }
            }
            if let Some(owners) = self.owners_if_stored().await
                && checks::garbage(&self.store, &unneeded).await.is_empty()
            {
                break owners;
            }
        };
        // One round may have begun earlier, one may find a loss, one tells the others, and one mends it.
        for _ in 0..4 {
            self.work();
            for pod in self.pods.clone() {
                let before = pod.rounds.get();
                let publisher = self.actors.iter().rposition(|actor| actor.pod == Some(pod.number));
                while pod.rounds.get() == before {
                    self.serve(publisher.unwrap()).await;
                }
            }
        }
        for pod in &self.pods {
            pod.tick(self.clock + DAY);
            pod.deliver(0);
        }
        self.recount(&owners);
    }

    fn recount(&self, owners: &[Arc<Task>]) {
        let recount = Recount {
            events: &self.traffic.events,
            variants: self.shared.funnels.borrow().iter().map(|&(variant, _)| &VARIANTS[variant]).collect(),
            clock: self.clock,
        };
        recount.check_rollups(owners);
        recount.check_redis(&checks::shown(&self.servers));
        // What was sent of a user before their erasure is not taken back.
        if self.shared.erasures.borrow().number() == 0 {
            recount.check_outcomes(&self.shared.kafka.borrow().outcomes);
        }
        let sent = owners.iter().any(|task| task.report().uses_exchange);
        assert!(!(sent && self.traffic.is_plain), "a topic that is keyed by user needs no exchange");
    }

    /// The task of each partition, if it has one owner, who has read and sent all that there is.
    fn owners_if_idle(&self) -> Option<Vec<Arc<Task>>> {
        let shared = &self.shared;
        let kafka = shared.kafka.borrow();
        let idle_owner = |partition: u32| {
            let pod = &self.pods[shared.assigned.borrow()[partition as usize]];
            let task = pod.tasks.borrow().get(&partition)?.clone();
            let owners = self.pods.iter().filter(|pod| pod.tasks.borrow().contains_key(&partition)).count();
            let end: usize = kafka.inputs_of(partition).iter().map(|input| kafka.log(input).len()).sum();
            let state = task.state()?;
            let progress = state.partition.progress();
            let is_idle = progress.all_offsets() == end as i64
                && progress.erasures_applied == shared.erasures.borrow().number()
                && state.partition.plan().revision == shared.plan.borrow().revision;
            drop(state);
            (owners == 1 && is_idle && task.check_deliveries().is_ok()).then_some(task)
        };
        (0..PARTITIONS)
            .map(idle_owner)
            .collect::<Option<_>>()
            .filter(|_| self.pods.iter().all(|pod| pod.has_sent_all()))
    }

    /// The same, if their checkpoints are at the end too.
    async fn owners_if_stored(&self) -> Option<Vec<Arc<Task>>> {
        let owners = self.owners_if_idle().filter(|_| self.actors.iter().all(|actor| actor.pod.is_some()))?;
        for task in &owners {
            let manifest = self.store.latest(task.partition).await.ok()??;
            if task.report().awaiting_backfill > 0
                || manifest.epoch != task.epoch
                || manifest.progress?.next_offset != task.report().event_offsets
            {
                return None;
            }
        }
        Some(owners)
    }
}

impl Drop for World {
    fn drop(&mut self) {
        if std::thread::panicking() && crate::seeds().count() == 1 {
            eprintln!("cluster: {}\n{}", self.servers.cluster, self.trace.join("\n"));
        }
        for pod in 0..self.pods.len() {
            self.kill(pod);
        }
    }
}
