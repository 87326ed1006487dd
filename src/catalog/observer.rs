//! Picks the few events that are worth reading whole, and tells `Seen` what they hold.

use std::sync::atomic::Ordering::{Relaxed, Release};

use hashbrown::HashMap;
use smallvec::SmallVec;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::{Seen, seen::Known};
use crate::{
    decode::{each_field, json},
    model::Event,
};

/// A value is kept once this many users have had it, so that a user's own id, address and the like are not.
const USERS_PER_VALUE: usize = 3;
const MAX_VALUE_BYTES: usize = 100;
/// The gap between two sampled events of a type grows up to this.
const MAX_GAP: u32 = 4096;
/// Past this many entries a table of the observer starts afresh.
const MAX_REMEMBERED: usize = 100_000;

/// One thread's view of the stream.
pub struct Observer {
    seen: Seen,
    /// By hash of tenant and event type.
    kinds: HashMap<u64, Kind>,
    /// By hash of tenant, field and value: hashes of the users who had it. No text is held on probation.
    probation: HashMap<u64, SmallVec<[u64; USERS_PER_VALUE]>>,
}

#[derive(Default)]
struct Kind {
    /// A bit for each of the decoder's slots that an event of this kind has filled.
    slots: SmallVec<[u64; 2]>,
    gap: u32,
    until_sample: u32,
}

impl Kind {
    /// True at the first event, at the first with each wanted field, and then ever more rarely.
    #[inline]
    fn is_due(&mut self, present: &[u32]) -> bool {
        let mut due = self.until_sample == 0;
        for slot in present {
            let (word, bit) = (*slot as usize / 64, 1 << (slot % 64));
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
    pub(super) fn new(seen: Seen) -> Self {
        Self { seen, kinds: HashMap::new(), probation: HashMap::new() }
    }

    #[inline]
    pub fn observe(&mut self, event: &Event<'_>) {
        let kind = xxh3_64_with_seed(event.event_type.as_bytes(), xxh3_64(event.tenant.as_bytes()));
        let take_spare = || self.seen.0.spare_reads.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_ok();
        if self.kinds.entry(kind).or_default().is_due(event.values.present()) || take_spare() {
            self.read(event);
        }
    }

    #[cold]
    fn read(&mut self, event: &Event<'_>) {
        if self.kinds.len() > MAX_REMEMBERED {
            self.kinds.clear();
        }
        if self.probation.len() > MAX_REMEMBERED {
            self.probation.clear();
        }
        let mut tenants = self.seen.0.tenants.lock();
        let known = tenants.entry(event.tenant.to_owned()).or_default();
        let names = |known: &Known| known.vocabulary.event_types.len() + known.vocabulary.fields.len();
        let had = names(known);
        let grew = known.add_event_type(event.event_type);
        let mut reader = Reader { event, known, probation: &mut self.probation, grew };
        each_field(&String::from_utf8_lossy(event.body), &mut |path, value| reader.field(path, value));
        self.seen.0.unsaved.fetch_or(reader.grew, Relaxed);
        self.seen.0.names_learnt.fetch_add(u64::from(names(reader.known) > had), Release);
    }
}

struct Reader<'a> {
    event: &'a Event<'a>,
    known: &'a mut Known,
    probation: &'a mut HashMap<u64, SmallVec<[u64; USERS_PER_VALUE]>>,
    grew: bool,
}

impl Reader<'_> {
    fn field(&mut self, path: &str, value: &str) {
        self.grew |= self.known.add_field_of(self.event.event_type, path);
        // Numbers are left out: they are more often amounts, times or ids than choices.
        let is_choice = |value: &&str| value.starts_with(['"', 't', 'f']);
        for text in json::items(value).chain([value]).filter(is_choice).filter_map(json::text_of) {
            self.value(path, &text);
        }
    }

    fn value(&mut self, path: &str, text: &str) {
        let names_user = text == self.event.user || self.event.links.ids().any(|id| text == id);
        if names_user || !(1..=MAX_VALUE_BYTES).contains(&text.len()) || !self.known.wants_value(path, text) {
            return;
        }
        let user = self.event.user_key().0;
        let key = [self.event.tenant, path, text].iter().fold(0, |seed, part| xxh3_64_with_seed(part.as_bytes(), seed));
        let users = self.probation.entry(key).or_default();
        if !users.contains(&user) {
            users.push(user);
        }
        if users.len() >= USERS_PER_VALUE {
            self.probation.remove(&key);
            self.grew |= self.known.add_value(path, text);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn few_events_are_read_but_the_first_with_each_wanted_field_is() {
        let mut kind = Kind::default();
        let read = (0..1_000_000).filter(|_| kind.is_due(&[0, 3])).count();
        assert!((200..400).contains(&read), "{read}");
        assert!(kind.is_due(&[3, 200]));
        assert!(!kind.is_due(&[200]));
    }
}
