//! A seeded simulation of ownership, checkpoints and publishing.
//!
//! Pods run the product's own leases, clean-up and publisher, and its scripts on a real Redis. Each request that they
//! make waits at a gate, where the seed decides its turn and its fate. Faults come first, then calm, and then Redis
//! and the store must equal a naive recount of the log. Kafka and RocksDB are played by a list and a folder of files.
//!
//! `FUNNELD_SEEDS=1..10001 cargo test --test simulation` runs other seeds. A failure names its seed.

#[path = "../support/mod.rs"]
mod support;

mod checks;
mod counts;
mod network;
mod pod;
mod world;

use std::{ops::Range, panic};

fn seeds() -> Range<u64> {
    let seeds = std::env::var("FUNNELD_SEEDS").unwrap_or_else(|_| "1..201".into());
    let (first, end) = seeds.split_once("..").expect("FUNNELD_SEEDS is a range such as 1..201");
    first.parse().unwrap()..end.parse().unwrap()
}

fn run(seed: u64, redis: &support::Redis) -> Vec<String> {
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    runtime.block_on(tokio::task::unconstrained(world::simulate(seed, redis)))
}

#[test]
fn counts_converge_after_any_faults() {
    let redis = support::Redis::start();
    let fails = |&seed: &u64| panic::catch_unwind(panic::AssertUnwindSafe(|| run(seed, &redis))).is_err();
    let failing: Vec<u64> = seeds().filter(fails).inspect(|seed| eprintln!("seed {seed} fails")).take(20).collect();
    assert!(failing.is_empty(), "seeds {failing:?} fail; run one alone to see its trace");
}

#[test]
fn a_funnel_deleted_while_redis_is_wiped_leaves_no_keys() {
    run(6188, &support::Redis::start());
}

#[test]
fn a_seed_reproduces_its_run() {
    let redis = support::Redis::start();
    for seed in 1..4 {
        // The first run teaches Redis the scripts, which takes extra requests.
        run(seed, &redis);
        assert_eq!(run(seed, &redis), run(seed, &redis));
    }
}
