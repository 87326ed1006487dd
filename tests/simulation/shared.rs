//! What every pod can see, and what the checks need to know of the pods.

use std::cell::{Cell, RefCell};
use std::sync::{Arc, LazyLock};

use funneld::history::Erasures;
use funneld::matching::Plan;
use funneld::model::{DAY, Funnel, HOUR, Millis};
use funneld::store::{Epoch, Objects, Stream};

use crate::kafka::Kafka;
use crate::naive;

pub const PARTITIONS: u32 = 3;
pub const RETENTION: Millis = 3 * DAY;

thread_local! {
    pub static NOW: Cell<Millis> = const { Cell::new(0) };
}

pub struct Variant {
    pub model: naive::Funnel,
    pub funnel: Arc<Funnel>,
    /// What an attempt counts for in Redis. The weights let a total tell which versions went into it.
    pub weight: u64,
}

/// Two funnels that never change, and two versions of a third.
pub static VARIANTS: LazyLock<[Variant; 4]> = LazyLock::new(|| {
    let plain = naive::Funnel::plain;
    let variants = [
        ("steady", plain("AB", 12 * HOUR), 1),
        ("accounts", naive::Funnel { by_account: true, ..plain("AB", 6 * HOUR) }, 1),
        ("edited", plain("B", HOUR), 1),
        ("edited", naive::Funnel { utc_offset: 11 * HOUR / 2, ..plain("AB", 6 * HOUR) }, 1000),
    ];
    variants.map(|(id, model, weight)| {
        let funnel = Funnel::all_in(&model.to_json(id, id != "edited")).unwrap().remove(0);
        Variant { model, funnel: Arc::new(funnel), weight }
    })
});

pub struct Shared {
    pub rng: RefCell<fastrand::Rng>,
    pub kafka: RefCell<Kafka>,
    /// The pod that Kafka gives each partition to.
    pub assigned: RefCell<Vec<usize>>,
    /// Each funnel's variant, and the revision at which it went live.
    pub funnels: RefCell<Vec<(usize, u64)>>,
    pub plan: RefCell<Arc<Plan>>,
    pub erasures: RefCell<Arc<Erasures>>,
    /// Without faults, pods do not dawdle.
    pub calm: Cell<bool>,
    /// The highest epoch that each partition has been opened under.
    pub leased: RefCell<Vec<Epoch>>,
}

impl Shared {
    pub fn chance(&self, percent: u32) -> bool {
        self.rng.borrow_mut().u32(..100) < percent
    }

    pub fn below(&self, end: usize) -> usize {
        self.rng.borrow_mut().usize(..end)
    }

    pub fn pick<T: Copy>(&self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    pub fn gets_to_it(&self, percent: u32) -> bool {
        self.calm.get() || self.chance(percent)
    }

    /// Saves a new revision of the definitions, which has these variants.
    pub fn define(&self, variants: &[usize]) {
        let revision = self.plan.borrow().revision + 1;
        let before = self.funnels.take();
        let kept = |variant| before.iter().copied().find(|&(known, _)| known == variant);
        let funnels: Vec<_> = variants.iter().map(|&variant| kept(variant).unwrap_or((variant, revision))).collect();
        let live = funnels.iter().map(|&(variant, since)| (VARIANTS[variant].funnel.clone(), since));
        self.plan.replace(Arc::new(Plan::live(revision, live)));
        self.funnels.replace(funnels);
    }
}

pub fn objects(raw: impl object_store::ObjectStore) -> Objects {
    Objects::new(Arc::new(raw), "simulated", || NOW.get())
}

pub fn stream() -> Stream {
    Stream { partitions: PARTITIONS, ..Stream::default() }
}
