//! What breaks.

use std::fs;
use std::sync::atomic::Ordering::Relaxed;

use funneld::model::{HOUR, Millis};
use object_store::ObjectStoreExt;

use crate::network::{LateWrite, Network};
use crate::pod::{open_store, passing};
use crate::shared::{NOW, PARTITIONS};
use crate::traffic::TOPICS;
use crate::world::{PODS, World};

const STORMY_STEPS: usize = 450;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Fault {
    Move,
    Crash,
    LoseDisk,
    Freeze,
    Edit,
    Erase,
    AddPartitions,
    Damage,
    RollBackStore,
    WipeRedis,
    RollBackRedis,
}

impl World {
    /// Traffic and faults.
    pub async fn storm(&mut self) {
        use Fault::*;
        let shared = self.shared.clone();
        // Each run has only some kinds of fault, so that none is always hidden by another.
        let all = [Move, Crash, Crash, LoseDisk, Freeze, Edit, Edit, Damage, RollBackStore, WipeRedis, RollBackRedis];
        let of_routing = [Erase, AddPartitions].into_iter().filter(|_| !self.traffic.is_plain);
        let faults: Vec<Fault> =
            all.into_iter().chain(of_routing).filter(|_| shared.chance(50)).chain([Move]).collect();
        // In some runs events stop early, so that what the faults left is not expired in the end.
        let last_event = shared.pick(&[STORMY_STEPS, STORMY_STEPS, 200]);
        self.produce();
        while self.step < STORMY_STEPS {
            self.step += 1;
            NOW.set(NOW.get() + shared.below(40_000) as Millis);
            if self.step < last_event && shared.chance(15) {
                self.produce();
            }
            if shared.chance(3) {
                self.inflict(shared.pick(&faults)).await;
            }
            if shared.chance(3) {
                self.land_a_late_write().await;
            }
            if shared.chance(5) {
                self.land_a_late_message();
            }
            self.work();
            self.serve_one().await;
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
                self.kill(owner);
                if fault == Fault::LoseDisk {
                    fs::remove_dir_all(&self.pods[owner].disk).ok();
                }
                self.pods[owner] = self.start_pod(owner).await;
            }
            Fault::Freeze => {
                self.frozen_until[owner] = self.step + shared.below(300);
                shared.assigned.borrow_mut()[partition] = (owner + 1) % PODS;
            }
            Fault::Edit => shared.define(shared.pick(&[&[0, 1][..], &[0, 1, 2], &[0, 1, 3]])),
            Fault::Erase => self.traffic.erase(&shared),
            Fault::AddPartitions => {
                shared.kafka.borrow_mut().add_partitions(shared.pick(&TOPICS), 4 + shared.below(2) as u32)
            }
            Fault::Damage => self.damage(partition as u32).await,
            Fault::RollBackStore => {
                let time = NOW.get() - shared.below(HOUR as usize) as Millis;
                self.spawn(None, 0..PARTITIONS, |network| roll_back(network, partition as u32, time)).await;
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
            for actor in &self.actors {
                actor.network.gate.severed.store(true, Relaxed);
            }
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
            // A file that older checkpoints share would leave nothing to fall back on.
            let is_own =
                |name: &&String| kept.iter().filter(|it| it.state.iter().any(|file| file.name == **name)).count() == 1;
            let own_file = newest.state.iter().map(|file| &file.name).find(is_own).unwrap_or(&manifest);
            let name = if self.shared.chance(50) { &manifest } else { own_file };
            self.servers.objects.put(&name.as_str().into(), "damaged".into()).await.unwrap();
        }
    }
}

/// An operator's `funneld restore`.
async fn roll_back(network: Network, partition: u32, time: Millis) {
    let store = open_store(&network).await;
    if let Ok(checkpoint) = store.checkpoint_at(partition, time).await {
        passing(store.roll_back(partition, &checkpoint).await);
    }
}
