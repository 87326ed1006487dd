//! What runs in a pod: a task for each partition, and the publisher. And an operator's rollback.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    rc::Rc,
    sync::Arc,
};

use funneld::{
    model::Millis,
    publish::{Copier, Source},
    store::{
        CheckpointSummary, Commit, CommitError, Epoch, EventChanges, Lease, NewEventFile, Objects, Refusal, Store,
        Stream,
    },
};
use parking_lot::Mutex;
use serde_json::json;

use crate::{
    counts::{Log, Partition, State},
    network::Network,
};

pub const PARTITIONS: u32 = 2;

thread_local! {
    pub static NOW: Cell<Millis> = const { Cell::new(0) };
}

/// What every pod can see: Kafka and the definitions. And what the checks need to know of the pods.
pub struct Shared {
    pub rng: RefCell<fastrand::Rng>,
    pub logs: Vec<Log>,
    /// The pod that Kafka gives each partition to.
    pub assigned: RefCell<Vec<usize>>,
    /// The revision, and which funnel variants it has.
    pub definitions: RefCell<(u64, Vec<usize>)>,
    /// Without faults, tasks do not dawdle.
    pub calm: Cell<bool>,
    /// The highest epoch that each partition has been leased under.
    pub leased: RefCell<Vec<Epoch>>,
}

impl Shared {
    pub fn chance(&self, percent: u32) -> bool {
        self.rng.borrow_mut().u32(..100) < percent
    }

    pub fn below(&self, end: usize) -> usize {
        self.rng.borrow_mut().usize(..end)
    }

    fn gets_to_it(&self, percent: u32) -> bool {
        self.calm.get() || self.chance(percent)
    }
}

/// One life of a pod.
pub struct Pod {
    pub number: usize,
    pub shared: Rc<Shared>,
    pub disk: PathBuf,
    pub owned: RefCell<BTreeMap<u32, (Epoch, Arc<Partition>)>>,
    /// Rounds of publishing that ran to their end.
    pub rounds: Cell<u32>,
}

pub fn objects(raw: impl object_store::ObjectStore) -> Objects {
    Objects::new(Arc::new(raw), "simulated", || NOW.get())
}

pub fn stream() -> Stream {
    Stream { partitions: PARTITIONS, ..Stream::default() }
}

/// A failure that may pass gives none. Nothing that the simulation does warrants a refusal.
fn passing<T>(outcome: anyhow::Result<T>) -> Option<T> {
    outcome.inspect_err(|error| assert!(!Refusal::is_cause_of(error), "{error:#}")).ok()
}

async fn open(network: &Network) -> Store {
    loop {
        if let Some(store) = passing(Store::existing(objects(network.clone())).await) {
            return store;
        }
    }
}

impl Pod {
    fn is_assigned(&self, partition: u32) -> bool {
        self.shared.assigned.borrow()[partition as usize] == self.number
    }

    pub async fn run_partition(self: Rc<Self>, network: Network, partition: u32) {
        let (store, dir) = (open(&network).await, self.disk.join(format!("p{partition}")));
        loop {
            network.turn("idle").await;
            if self.is_assigned(partition)
                && let Some(lease) = passing(store.take(partition, "", &dir).await)
            {
                self.own(&network, partition, lease, dir.clone()).await;
                self.owned.borrow_mut().remove(&partition);
            }
        }
    }

    async fn own(&self, network: &Network, number: u32, mut lease: Lease, dir: PathBuf) {
        let (shared, at) = (&self.shared, number as usize);
        let highest = shared.leased.borrow()[at];
        assert_ne!(highest, lease.epoch(), "two leases have one epoch");
        shared.leased.borrow_mut()[at] = highest.max(lease.epoch());

        let resume = |progress: &CheckpointSummary| State::restore(&dir, progress.next_offset as usize);
        let state = lease.progress().map(resume).unwrap_or_default();
        assert_eq!(state.records, shared.logs[at].lock()[..state.next_offset], "state and offset were restored apart");
        let (mut stored, mut settled) = (state.next_offset, true);
        let partition = Arc::new(Partition { state: Mutex::new(state), log: shared.logs[at].clone() });
        self.follow_definitions(&partition);
        self.owned.borrow_mut().insert(number, (lease.epoch(), partition.clone()));

        // A pod learns late that Kafka has moved a partition away.
        while self.is_assigned(number) || !shared.gets_to_it(5) {
            network.turn("work").await;
            self.read(&partition);
            if shared.gets_to_it(40) {
                let commit = self.checkpoint(&partition, &lease, &dir, &mut stored, settled);
                let (folder, fenced) = (commit.dir.clone(), shared.leased.borrow()[at] > lease.epoch());
                let outcome = lease.commit(commit).await;
                fs::remove_dir_all(folder).unwrap();
                settled = outcome.is_ok();
                match outcome {
                    Ok(()) => assert!(!fenced, "an owner committed after the next had taken over"),
                    Err(CommitError::Fenced) => return,
                    Err(CommitError::Failed(error)) => drop(passing::<()>(Err(error))),
                }
            }
        }
    }

    fn follow_definitions(&self, partition: &Partition) {
        let (revision, variants) = &*self.shared.definitions.borrow();
        partition.state.lock().define(*revision, variants);
    }

    fn read(&self, partition: &Partition) {
        if self.shared.gets_to_it(50) {
            self.follow_definitions(partition);
        }
        let (state, log) = (&mut *partition.state.lock(), partition.log.lock());
        let batch = if self.shared.calm.get() { log.len() } else { self.shared.below(6) };
        let end = log.len().min(state.next_offset + batch);
        state.records.extend(&log[state.next_offset..end]);
        state.next_offset = end;
    }

    /// A file of stored events holds its records' offsets, and says so in `about`. Files are compacted only if
    /// the last commit is `settled`, since one that failed carries its compaction over.
    fn checkpoint(
        &self,
        partition: &Partition,
        lease: &Lease,
        dir: &Path,
        stored: &mut usize,
        settled: bool,
    ) -> Commit {
        let state = &mut *partition.state.lock();
        let unique = || self.disk.join(self.shared.below(usize::MAX).to_string());
        let file = |offsets: Vec<u64>| {
            let local = unique();
            fs::write(&local, json!(offsets).to_string()).unwrap();
            NewEventFile { local, folder: "recent".into(), about: json!(offsets) }
        };
        let mut events = EventChanges::default();
        let committed = lease.manifest();
        if settled && committed.events.len() > 2 {
            events.removed = committed.events.iter().map(|file| file.name.clone()).collect();
            events.added.push(file(crate::checks::stored_offsets(committed)));
        }
        if *stored < state.next_offset {
            events.added.push(file((*stored as u64..state.next_offset as u64).collect()));
            *stored = state.next_offset;
        }
        let to = unique();
        state.checkpoint(dir, &to, self.shared.chance(30));
        let next_offset = state.next_offset as i64;
        Commit { dir: to, progress: CheckpointSummary { next_offset, ..CheckpointSummary::default() }, events }
    }

    pub async fn run_publisher(self: Rc<Self>, network: Network) {
        let mut copier = Copier::new("funnel", "simulated", &open(&network).await).unwrap();
        let mut attached = BTreeMap::new();
        loop {
            network.turn("idle").await;
            for number in 0..PARTITIONS {
                match self.owned.borrow().get(&number) {
                    Some((epoch, partition)) if attached.insert(number, *epoch) != Some(*epoch) => {
                        copier.attach(number, *epoch, partition.clone() as Arc<dyn Source>);
                    }
                    Some(_) => {}
                    None => copier.detach(number),
                }
            }
            // No audits: they would mend what the protocol itself got wrong.
            if passing(copier.round(&network, false).await).is_some() {
                self.rounds.set(self.rounds.get() + 1);
            }
        }
    }
}

pub async fn run_rollback(network: Network, partition: u32, time: Millis) {
    let store = open(&network).await;
    if let Ok(checkpoint) = store.checkpoint_at(partition, time).await {
        passing(store.roll_back(partition, &checkpoint).await);
    }
}
