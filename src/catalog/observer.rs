//! Picks the few events that are worth reading whole, and notes what they hold.

use std::sync::{
    Arc,
    atomic::{AtomicU32, Ordering::Relaxed},
};

use hashbrown::HashMap;
use parking_lot::Mutex;
use smallvec::SmallVec;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::tenant_fields::{FieldsByTenant, MAX_WITNESSES, TenantEditor, Witnesses, witness};
use crate::{
    decode::{each_field, json},
    model::Event,
};

const MAX_VALUE_BYTES: usize = 100;
/// The gap between two sampled events of a type grows up to this.
const MAX_GAP: u32 = 4096;
/// Past this many entries a table of the observer starts afresh.
const MAX_REMEMBERED: usize = 100_000;

/// What all the observers of a process share.
pub(super) struct Observations {
    pub known: Mutex<FieldsByTenant>,
    /// How many more events may be read that are not due.
    pub spare_reads: AtomicU32,
}

/// One thread's view of the stream.
pub struct Observer {
    shared: Arc<Observations>,
    /// By hash of tenant and event type.
    samplers: HashMap<u64, Sampler>,
    /// Values that too few users have had so far, by hash of tenant, field and value. A value is listed only once it
    /// has all its witnesses, so that a user's own id, address and the like are not.
    candidates: HashMap<u64, Witnesses>,
    /// The erasures that had been applied when the two tables were started.
    erasures: u64,
}

/// Decides which events of one tenant and type are read.
#[derive(Default)]
struct Sampler {
    /// A bit for each of the decoder's slots that an event of this type has filled.
    slots: SmallVec<[u64; 2]>,
    gap: u32,
    until_sample: u32,
}

impl Sampler {
    /// True at the first event, at the first with each wanted field, and then ever more rarely.
    #[inline]
    fn is_due(&mut self, present: &[u32]) -> bool {
        let mut due = self.until_sample == 0;
        for slot in present {
            let word = *slot as usize / 64;
            let bit = 1 << (slot % 64);
            if self.slots.get(word).is_none_or(|bits| bits & bit == 0) {
                self.slots.resize(self.slots.len().max(word + 1), 0);
                self.slots[word] |= bit;
                due = true;
            }
        }
        if due {
            self.gap = (self.gap + self.gap / 4 + 1).min(MAX_GAP);
            self.until_sample = self.gap;
        }
        self.until_sample -= 1;
        due
    }
}

impl Observer {
    pub(super) fn new(shared: Arc<Observations>) -> Self {
        Self { shared, samplers: HashMap::new(), candidates: HashMap::new(), erasures: 0 }
    }

    #[inline]
    pub fn observe(&mut self, event: &Event<'_>) {
        let key = xxh3_64_with_seed(event.event_type.as_bytes(), xxh3_64(event.tenant.as_bytes()));
        let take_spare = || self.shared.spare_reads.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_ok();
        if self.samplers.entry(key).or_default().is_due(event.values.present()) || take_spare() {
            self.read(event);
        }
    }

    #[cold]
    fn read(&mut self, event: &Event<'_>) {
        let mut known = self.shared.known.lock();
        // After an erasure, candidates may have erased witnesses, and what it removed must be learnt again soon.
        let was_erased = std::mem::replace(&mut self.erasures, known.totals().erasures) != self.erasures;
        if was_erased || self.samplers.len() > MAX_REMEMBERED {
            self.samplers.clear();
        }
        if was_erased || self.candidates.len() > MAX_REMEMBERED {
            self.candidates.clear();
        }
        let Some(mut tenant) = known.edit(event.tenant) else { return };
        let user = witness(event.user_key());
        tenant.add_event_type(event.event_type, &[user]);
        let mut sample = SampledEvent { event, user, tenant, candidates: &mut self.candidates };
        each_field(&String::from_utf8_lossy(event.body), &mut |path, value| sample.note_field(path, value));
    }
}

struct SampledEvent<'a> {
    event: &'a Event<'a>,
    user: u32,
    tenant: TenantEditor<'a>,
    candidates: &'a mut HashMap<u64, Witnesses>,
}

impl SampledEvent<'_> {
    fn note_field(&mut self, path: &str, value: &str) {
        self.tenant.add_field(path, &[self.user]);
        self.tenant.add_field_of(self.event.event_type, path);
        // Numbers are left out: they are more often amounts, times or ids than choices.
        let is_choice = |value: &&str| value.starts_with(['"', 't', 'f']);
        for text in json::items(value).chain([value]).filter(is_choice).filter_map(json::text_of) {
            self.note_value(path, &text);
        }
    }

    fn note_value(&mut self, path: &str, text: &str) {
        let names_user = text == self.event.user || self.event.links.ids().any(|id| text == id);
        if names_user || !(1..=MAX_VALUE_BYTES).contains(&text.len()) || !self.tenant.wants_value(path, text) {
            return;
        }
        let key = [self.event.tenant, path, text].iter().fold(0, |seed, part| xxh3_64_with_seed(part.as_bytes(), seed));
        let witnesses = self.candidates.entry(key).or_default();
        if !witnesses.contains(&self.user) {
            witnesses.push(self.user);
        }
        if witnesses.len() == MAX_WITNESSES {
            self.tenant.add_value(path, text, witnesses);
            self.candidates.remove(&key);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn few_events_are_read_but_the_first_with_each_wanted_field_is() {
        let mut sampler = Sampler::default();
        let read = (0..1_000_000).filter(|_| sampler.is_due(&[0, 3])).count();
        assert!((200..400).contains(&read), "{read}");
        assert!(sampler.is_due(&[3, 200]));
        assert!(!sampler.is_due(&[200]));
    }
}
