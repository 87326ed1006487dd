//! The limits on funnels taken together: those of a tenant, and those of all tenants. Pure.
//!
//! Memory is estimated from the definitions alone, so every pod draws the line in the same place.

use hashbrown::{HashMap, HashSet};
use xxhash_rust::xxh3::xxh3_64;

use super::saved::Saved;
use crate::model::{Filter, Invalid, OneOrMany};

pub(super) const MAX_FUNNELS_PER_TENANT: usize = 5000;
/// Different segments, sets of held fields and `aggregate_by` fields. An event may be logged with a value for each.
const MAX_ATTRIBUTES_PER_TENANT: usize = 1000;
const MAX_TENANT_MIB: usize = 128;
const MAX_TOTAL_MIB: usize = 512;

/// What the funnels admitted so far take up.
#[derive(Default)]
pub(super) struct Quota {
    tenants: HashMap<String, TenantUsage>,
    total: MemoryUsage,
}

#[derive(Default)]
struct TenantUsage {
    funnels: usize,
    attributes: HashSet<Vec<String>>,
    memory: MemoryUsage,
}

#[derive(Default)]
struct MemoryUsage {
    bytes: usize,
    /// The hashes of the shared parts that `bytes` includes.
    shared: HashSet<u64>,
}

/// The memory of one funnel, at the peak of an edit: two plans then exist, and the document is being written.
struct Footprint {
    own: usize,
    /// Regexes and field names, which take memory once however many funnels have them. By hash.
    shared: HashMap<u64, usize>,
}

impl Quota {
    /// Counts the funnel in, unless that would pass a limit.
    pub(super) fn admit(&mut self, saved: &Saved) -> Result<(), Invalid> {
        let funnel = &saved.funnel;
        let tenant = self.tenants.entry_ref(&funnel.key.tenant).or_default();
        let refuse = |problem: String| Err(Invalid::new(format!("tenant {:?}", funnel.key.tenant), problem));
        if tenant.funnels == MAX_FUNNELS_PER_TENANT {
            return refuse(format!("{} funnels are over the limit of {MAX_FUNNELS_PER_TENANT}", tenant.funnels + 1));
        }
        let attributes =
            funnel.segments.iter().chain([&funnel.held, &funnel.aggregate_by]).filter(|fields| !fields.is_empty());
        let new_attributes: HashSet<_> = attributes.filter(|fields| !tenant.attributes.contains(*fields)).collect();
        if tenant.attributes.len() + new_attributes.len() > MAX_ATTRIBUTES_PER_TENANT {
            let what = "different values of segments, hold_constant and aggregate_by";
            return refuse(format!("its funnels are over the limit of {MAX_ATTRIBUTES_PER_TENANT} {what}"));
        }
        let footprint = Footprint::of(saved);
        let advice = "long lists of values and regexes take the most";
        if tenant.memory.with(&footprint) > MAX_TENANT_MIB << 20 {
            return refuse(format!("its funnels are over the limit of {MAX_TENANT_MIB} MiB of memory; {advice}"));
        }
        if self.total.with(&footprint) > MAX_TOTAL_MIB << 20 {
            return refuse(format!(
                "all tenants' funnels are over the limit of {MAX_TOTAL_MIB} MiB of memory; {advice}"
            ));
        }
        tenant.funnels += 1;
        tenant.attributes.extend(new_attributes.into_iter().cloned());
        tenant.memory.add(&footprint);
        self.total.add(&footprint);
        Ok(())
    }

    pub(super) fn bytes(&self) -> usize {
        self.total.bytes
    }
}

impl MemoryUsage {
    fn with(&self, footprint: &Footprint) -> usize {
        let new_parts = footprint.shared.iter().filter(|(hash, _)| !self.shared.contains(*hash));
        self.bytes + footprint.own + new_parts.map(|(_, bytes)| bytes).sum::<usize>()
    }

    fn add(&mut self, footprint: &Footprint) {
        self.bytes = self.with(footprint);
        self.shared.extend(footprint.shared.keys());
    }
}

impl Footprint {
    fn of(saved: &Saved) -> Self {
        let funnel = &saved.funnel;
        let rules: usize = funnel.definition.rules().map(|(types, filters)| rule_bytes(types, filters)).sum();
        let fields = funnel.fields().chain(funnel.segments.iter().flatten());
        // Decoders hold several copies of each start of a name: `a`, `a.b`, `a.b.c`.
        let fields = fields.map(|name| (xxh3_64(name.as_bytes()), 16 * name.split('.').count() * (64 + name.len())));
        let patterns = funnel.patterns.iter().map(|pattern| (!xxh3_64(pattern.text().as_bytes()), pattern.bytes()));
        Self { own: 2048 + 8 * saved.text.json.get().len() + rules, shared: fields.chain(patterns).collect() }
    }
}

fn rule_bytes(types: &OneOrMany, filters: &[Filter]) -> usize {
    let types = types.names().len();
    let values: usize = filters.iter().map(|filter| filter.values().len()).sum();
    // The classifier indexes a value under each of a few event types.
    512 * (types + filters.len()) + values * (256 + 128 * types.min(4))
}
