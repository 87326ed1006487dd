//! A seeded simulation of a cluster.
//!
//! Pods run the product's own ownership loop, checkpointer, partitions (on RocksDB), exchange, backfill and publisher, and its
//! scripts on a real Redis. Each request that they make waits at a gate, where the seed decides its turn and its fate.
//! Kafka is played by lists, which get messages late, twice and out of order. Faults come first, then calm, and then
//! Redis, the rollups, the outcomes and the store must equal a naive recount.
//!
//! `FUNNELD_SEEDS=1..10001 cargo test --test simulation` runs other seeds. A failure names its seed. RocksDB's
//! threads are real, so now and then a second run of a seed takes another course.

#[path = "../support/naive.rs"]
mod naive;
#[path = "../support/mod.rs"]
mod support;

mod checks;
mod faults;
mod host;
mod kafka;
mod network;
mod pod;
mod recount;
mod shared;
mod traffic;
mod world;

use std::{ops::Range, panic};

fn seeds() -> Range<u64> {
    let seeds = std::env::var("FUNNELD_SEEDS").unwrap_or_else(|_| "1..121".into());
    let (first, end) = seeds.split_once("..").expect("FUNNELD_SEEDS is a range such as 1..201");
    first.parse().unwrap()..end.parse().unwrap()
}

fn run(seed: u64, redis: &support::Redis) {
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    runtime.block_on(tokio::task::unconstrained(async {
        let mut world = world::World::new(seed, redis).await;
        world.storm().await;
        world.converge().await;
    }));
}

#[test]
fn counts_converge_after_any_faults() {
    let redis = support::Redis::start();
    let fails = |&seed: &u64| panic::catch_unwind(panic::AssertUnwindSafe(|| run(seed, &redis))).is_err();
    let failing: Vec<u64> = seeds().filter(fails).inspect(|seed| eprintln!("seed {seed} fails")).take(3).collect();
    assert!(failing.is_empty(), "seeds {failing:?} fail; run one alone to see its trace");
}
