//! The scheduler: whose turn it is, what becomes of their request, and what breaks meanwhile.

use std::{
    cell::{Cell, RefCell},
    fs,
    future::poll_fn,
    pin::Pin,
    rc::Rc,
    sync::{Arc, atomic::Ordering::Relaxed},
    task::Poll,
};

use funneld::{
    model::{DAY, HOUR, Millis},
    store::{Epoch, Store},
};
use object_store::{ObjectStoreExt, memory::InMemory};
use parking_lot::Mutex;
use tempfile::TempDir;

use crate::{
    checks::{self, Shown},
    counts::{Log, Record},
    network::{Fate, LateWrite, Network, Servers},
    pod::{self, NOW, PARTITIONS, Pod, Shared},
    support::Redis,
};

const PODS: usize = 3;
const STORMY_STEPS: usize = 450;
const FIRST_EVENT: Millis = 19_800 * DAY;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Fault {
    Move,
    Crash,
    LoseDisk,
    Freeze,
    Edit,
    Damage,
    RollBackStore,
    WipeRedis,
    RollBackRedis,
}

struct Task {
    /// None for the operator.
    pod: Option<usize>,
    network: Network,
    future: Pin<Box<dyn Future<Output = ()>>>,
}

struct World {
    shared: Rc<Shared>,
    servers: Arc<Servers>,
    /// The checks' own way to the store, past the gates.
    store: Store,
    disks: TempDir,
    pods: Vec<Rc<Pod>>,
    tasks: Vec<Task>,
    frozen_until: [usize; PODS],
    step: usize,
    /// Of a hundred requests, how many go wrong.
    mishaps: u32,
    /// What Redis showed last; none once it has lost data, which may make numbers fall.
    shown: Option<Shown>,
    damaged: bool,
    trace: Vec<String>,
}

/// Gives the run's trace.
pub async fn simulate(seed: u64, redis: &Redis) -> Vec<String> {
    use Fault::*;
    let mut world = World::new(seed, redis).await;
    let shared = world.shared.clone();
    // Each run has only some kinds of fault, so that none is always hidden by another.
    let all = [Move, Crash, LoseDisk, Freeze, Edit, Edit, Damage, RollBackStore, WipeRedis, RollBackRedis];
    let faults: Vec<Fault> = all.into_iter().filter(|_| shared.chance(50)).chain([Move]).collect();
    world.produce();
    while world.step < STORMY_STEPS {
        world.step += 1;
        NOW.set(NOW.get() + shared.below(40_000) as Millis);
        if shared.chance(8) {
            world.produce();
        }
        if shared.chance(3) {
            world.inflict(faults[shared.below(faults.len())]).await;
        }
        if shared.chance(3) {
            world.land_a_late_write().await;
        }
        world.serve_one().await;
    }
    world.converge().await;
    std::mem::take(&mut world.trace)
}

impl World {
    async fn new(seed: u64, redis: &Redis) -> Self {
        fastrand::seed(seed);
        NOW.set(0);
        let shared = Rc::new(Shared {
            rng: RefCell::new(fastrand::Rng::new()),
            logs: (0..PARTITIONS).map(|_| Log::default()).collect(),
            assigned: RefCell::new((0..PARTITIONS as usize).collect()),
            definitions: RefCell::new((1, vec![0, 1])),
            calm: Cell::new(false),
            leased: RefCell::new(vec![Epoch(0); PARTITIONS as usize]),
        });
        redis.call::<()>(&["FLUSHALL"]);
        let (redis, cluster) = (Mutex::new(redis.connection()), shared.chance(25));
        let servers = Arc::new(Servers { objects: InMemory::new(), redis, cluster, late: Mutex::default() });
        let mut world = Self {
            store: Store::open(pod::objects(servers.objects.clone()), &pod::stream(), false).await.unwrap(),
            mishaps: [0, 2, 8][shared.below(3)],
            shared,
            servers,
            disks: TempDir::new().unwrap(),
            pods: Vec::new(),
            tasks: Vec::new(),
            frozen_until: [0; PODS],
            step: 0,
            shown: Some(Shown::new()),
            damaged: false,
            trace: Vec::new(),
        };
        for number in 0..PODS {
            let pod = world.start_pod(number).await;
            world.pods.push(pod);
        }
        world
    }

    async fn start_pod(&mut self, number: usize) -> Rc<Pod> {
        let (shared, disk) = (self.shared.clone(), self.disks.path().join(number.to_string()));
        let pod = Rc::new(Pod { number, shared, disk, owned: RefCell::default(), rounds: Cell::new(0) });
        for partition in 0..PARTITIONS {
            self.spawn(Some(number), |network| pod.clone().run_partition(network, partition)).await;
        }
        self.spawn(Some(number), |network| pod.clone().run_publisher(network)).await;
        pod
    }

    async fn spawn<F: Future<Output = ()> + 'static>(&mut self, pod: Option<usize>, run: impl FnOnce(Network) -> F) {
        let network = Network { servers: self.servers.clone(), gate: Arc::default() };
        self.tasks.push(Task { pod, future: Box::pin(run(network.clone())), network });
        self.advance(self.tasks.len() - 1).await;
    }

    /// Runs a task until it waits at its gate, or ends.
    async fn advance(&mut self, index: usize) {
        let Task { future, network, .. } = &mut self.tasks[index];
        let ended = poll_fn(|context| {
            let ended = future.as_mut().poll(context).is_ready();
            network.gate.waiting.lock().retain(|(_, decide)| !decide.is_canceled());
            if ended || !network.gate.waiting.lock().is_empty() { Poll::Ready(ended) } else { Poll::Pending }
        });
        if ended.await {
            self.tasks.remove(index);
        }
    }

    /// Lets one task go on for a few requests.
    async fn serve_one(&mut self) {
        let index = self.shared.below(self.tasks.len());
        if self.tasks[index].pod.is_none_or(|pod| self.frozen_until[pod] <= self.step) {
            for _ in 0..=self.shared.below(4) {
                self.serve(index.min(self.tasks.len() - 1)).await;
            }
        }
    }

    async fn serve(&mut self, index: usize) {
        let (shared, gate) = (&self.shared, &self.tasks[index].network.gate);
        let chosen = shared.below(gate.waiting.lock().len());
        let (request, decide) = gate.waiting.lock().remove(chosen);
        let mishaps = [Fate::Refused, Fate::ReplyLost, Fate::Late];
        let fate = if shared.chance(self.mishaps) { mishaps[shared.below(3)] } else { Fate::Served };
        gate.transfers_fail.store(shared.chance(self.mishaps), Relaxed);
        if request != "idle" {
            self.trace.push(format!("{}: pod {:?} task {index} {request} {fate:?}", self.step, self.tasks[index].pod));
        }
        decide.send(fate).unwrap();
        self.advance(index).await;
        match request {
            "publish" => self.check_redis(),
            "put" | "delete" => checks::checkpoints_are_whole(&self.store).await,
            _ => {}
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

    /// Event time passes about a week in a run, and events come up to two days late.
    fn produce(&self) {
        let (shared, partition) = (&self.shared, self.shared.below(PARTITIONS as usize));
        let time = FIRST_EVENT + self.step as Millis * HOUR / 3 - shared.below(48) as Millis * HOUR;
        let user = (shared.below(3) * PARTITIONS as usize + partition) as u32;
        shared.logs[partition].lock().push(Record { user, time, depth: 1 + shared.below(2) });
    }

    async fn land_a_late_write(&mut self) {
        let count = self.servers.late.lock().len();
        if count > 0 {
            let write = self.servers.late.lock().remove(self.shared.below(count));
            self.trace.push(format!("{}: a late write lands", self.step));
            self.servers.land(write).await;
            self.check_redis();
            checks::checkpoints_are_whole(&self.store).await;
        }
    }

    async fn inflict(&mut self, fault: Fault) {
        let shared = self.shared.clone();
        let partition = shared.below(PARTITIONS as usize);
        let owner = shared.assigned.borrow()[partition];
        self.trace.push(format!("{}: {fault:?} partition {partition} pod {owner}", self.step));
        match fault {
            Fault::Move => shared.assigned.borrow_mut()[partition] = shared.below(PODS),
            Fault::Crash | Fault::LoseDisk => {
                self.tasks.retain(|task| task.pod != Some(owner));
                if fault == Fault::LoseDisk {
                    fs::remove_dir_all(&self.pods[owner].disk).ok();
                }
                self.pods[owner] = self.start_pod(owner).await;
            }
            Fault::Freeze => {
                self.frozen_until[owner] = self.step + shared.below(300);
                shared.assigned.borrow_mut()[partition] = (owner + 1) % PODS;
            }
            Fault::Edit => {
                let revision = shared.definitions.borrow().0 + 1;
                shared.definitions.replace((revision, [vec![0], vec![0, 1], vec![0, 2]][shared.below(3)].clone()));
            }
            Fault::Damage => self.damage(partition as u32).await,
            Fault::RollBackStore => {
                let time = NOW.get() - shared.below(HOUR as usize) as Millis;
                self.spawn(None, |network| pod::run_rollback(network, partition as u32, time)).await;
            }
            Fault::WipeRedis => self.lose_redis("redis.call('FLUSHDB')", self.servers.cluster),
            Fault::RollBackRedis => {
                // Database 1 is the snapshot: a copy of the present takes its place.
                const ROLL_BACK: &str = "local function copy(from, to)
                      redis.call('SELECT', to) redis.call('FLUSHDB') redis.call('SELECT', from)
                      for _, key in ipairs(redis.call('KEYS', '*')) do redis.call('COPY', key, key, 'DB', to) end
                    end
                    copy(0, 2) copy(1, 0) copy(2, 1)";
                self.lose_redis(ROLL_BACK, true);
            }
        }
    }

    fn lose_redis(&mut self, script: &str, restart: bool) {
        redis::cmd("EVAL").arg(script).arg(0).exec(&mut self.servers.redis.lock()).unwrap();
        self.shown = None;
        if restart {
            self.servers.late.lock().retain(|write| !matches!(write, LateWrite::Redis(_)));
            self.tasks.iter().for_each(|task| task.network.gate.severed.store(true, Relaxed));
        }
    }

    /// Once in a run, spoils the newest checkpoint of a partition that has others to fall back on.
    async fn damage(&mut self, partition: u32) {
        let kept = self.store.checkpoints(partition).await.unwrap();
        let commits = kept.iter().filter(|manifest| manifest.checkpoint == manifest.number).count();
        let Some(newest) = kept.last().filter(|newest| newest.checkpoint == newest.number && commits > 2) else {
            return;
        };
        if !std::mem::replace(&mut self.damaged, true) {
            let generation = self.store.generation();
            let manifest = format!("generations/{generation}/manifests/p{partition}/{:012}.json", newest.number);
            let own_file = &newest.state.iter().rfind(|file| file.file.ends_with(".sst")).unwrap().name;
            let name = if self.shared.chance(50) { &manifest } else { own_file };
            self.servers.objects.put(&name.as_str().into(), "damaged".into()).await.unwrap();
        }
    }

    /// Gives every task turns, with no more faults, until all is read, stored and published.
    async fn converge(&mut self) {
        self.trace.push("calm".into());
        self.shared.calm.set(true);
        self.mishaps = 0;
        while !self.servers.late.lock().is_empty() {
            self.land_a_late_write().await;
        }
        NOW.set(NOW.get() + 2 * HOUR);
        let unneeded = checks::unneeded(&self.store).await;
        let records: Vec<Record> = self.shared.logs.iter().flat_map(|log| log.lock().clone()).collect();
        for sweep in 0.. {
            assert!(sweep < 300, "the pods do not settle");
            NOW.set(NOW.get() + HOUR / 6);
            for index in (0..self.tasks.len()).rev() {
                self.serve(index).await;
            }
            if self.is_settled().await && checks::garbage(&self.store, &unneeded).await.is_empty() {
                break;
            }
        }
        // One round may have begun earlier, one may find a loss, one tells the others, and one mends it.
        for _ in 0..4 {
            for pod in self.pods.clone() {
                let (before, publisher) =
                    (pod.rounds.get(), self.tasks.iter().rposition(|it| it.pod == Some(pod.number)));
                while pod.rounds.get() == before {
                    self.serve(publisher.unwrap()).await;
                }
            }
        }
        let (revision, variants) = self.shared.definitions.borrow().clone();
        let last_edit = records.iter().map(|record| record.time).max().filter(|_| revision > 1);
        checks::equals_recount(&checks::shown(&self.servers), &records, &variants, last_edit);
    }

    /// Each partition has one owner, whose checkpoint is at the log's end.
    async fn is_settled(&self) -> bool {
        let mut settled = self.tasks.iter().all(|task| task.pod.is_some());
        for partition in 0..PARTITIONS {
            let Ok(Some(manifest)) = self.store.latest(partition).await else { return false };
            let (end, revision) =
                (self.shared.logs[partition as usize].lock().len(), self.shared.definitions.borrow().0);
            let owners: Vec<_> =
                self.pods.iter().filter_map(|pod| pod.owned.borrow().get(&partition).cloned()).collect();
            settled &= manifest.progress.is_some_and(|progress| progress.next_offset == end as i64)
                && self.pods[self.shared.assigned.borrow()[partition as usize]].owned.borrow().contains_key(&partition)
                && matches!(&owners[..], [(epoch, it)] if *epoch == manifest.epoch && it.state.lock().is_at(end, revision));
        }
        settled
    }
}

impl Drop for World {
    fn drop(&mut self) {
        if std::thread::panicking() && crate::seeds().count() == 1 {
            eprintln!("cluster: {}\n{}", self.servers.cluster, self.trace.join("\n"));
        }
    }
}
