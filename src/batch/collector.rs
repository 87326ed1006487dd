//! One thread's way into a scan.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use anyhow::Result;
use hashbrown::{HashMap, hash_map::Entry};

use super::identity::ClaimWriter;
use super::interners::name_hash;
use super::scan::Scan;
use super::scan_plan::DescribeScratch;
use super::shape::EventShape;
use super::slices::SliceWriter;
use super::subject_hash::SubjectHash;
use super::timeline::{Row, RowLayout};
use crate::decode::each_field;
use crate::history::{Coded, Erasures};
use crate::model::duplicates::among_senders;
use crate::model::identity::{Id, Links};
use crate::model::{Event, Invalid, Millis, Values, Vocabulary};

/// While a field of the question is yet to be seen, one event in this many is searched for names like it.
const FIELD_SAMPLE: u32 = 1024;
/// A collector remembers this many event types that it ignores, and none that is longer than this. Others only take longer.
const MAX_CACHED_TYPES: usize = 4096;
const MAX_CACHED_TYPE_BYTES: usize = 256;

/// All of a row that follows from an event's type and values.
#[derive(Debug, Clone, Copy)]
pub(super) struct EventClass {
    tag: u32,
    held: u64,
}

/// What an event's type says of its class.
#[derive(Debug, Clone, Copy)]
pub(super) enum TypeClass {
    Ignored,
    Fixed(EventClass),
    /// The values decide. Holds the type's number.
    Varied(u32),
}

pub struct Collector<'a> {
    scan: &'a Scan,
    layout: RowLayout,
    /// The sample, if rows outside it cannot move into it.
    share: Option<f64>,
    rows: SliceWriter<'a>,
    claims: ClaimWriter<'a>,
    names: Option<SliceWriter<'a>>,
    /// These three spare the lock on the scan's interners.
    kinds: HashMap<String, TypeClass>,
    labels: HashMap<u128, u32>,
    shapes: HashMap<EventShape, u32>,
    scratch: DescribeScratch,
    /// Under `aggregate_by`, the id of the account or the like of the event that was last given a class.
    unit: String,
    /// The slots that no event has filled yet.
    unseen_slots: Vec<usize>,
    vocabulary: Vocabulary,
    pushed: u32,
    clock: Millis,
}

impl Scan {
    pub fn collector(&self) -> Collector<'_> {
        Collector::new(self)
    }
}

impl<'a> Collector<'a> {
    fn new(scan: &'a Scan) -> Self {
        Self {
            scan,
            layout: scan.plan.layout(),
            share: scan.plan.sample.filter(|_| scan.is_unlinked.load(Relaxed) || !scan.needs_links()),
            rows: scan.rows.writer(),
            claims: ClaimWriter::new(&scan.claims),
            names: scan.names.as_ref().map(|names| names.writer()),
            kinds: HashMap::new(),
            labels: HashMap::new(),
            shapes: HashMap::new(),
            scratch: DescribeScratch::default(),
            unit: String::new(),
            unseen_slots: (0..scan.fields().len()).collect(),
            vocabulary: Vocabulary::default(),
            pushed: 0,
            clock: Millis::MIN,
        }
    }

    /// Takes any event; its values are those of [`Scan::fields`].
    #[inline]
    pub fn push(&mut self, event: &Event<'_>) -> Result<()> {
        self.clock = self.clock.max(event.clock);
        if event.tenant != self.scan.tenant() || self.is_erased(event.sender(), event.time) {
            return Ok(());
        }
        if !event.links.is_empty() {
            self.link(event.sender(), event.links, event.time)?;
        }
        let kind = self.kind(event.event_type)?;
        self.note_fields(event.values, event.body);
        if !self.scan.plan.times.contains(&event.time) {
            return Ok(());
        }
        let Some(class) = self.class(kind, event.event_type, event.values)? else { return Ok(()) };
        let flags = Row::flags(event.sent != Some(event.time));
        self.add(class, (SubjectHash::of(event.sender()), event.user), event.time, event.fingerprint(), flags)
    }

    /// Hands over what was pushed. Without this, it is lost.
    pub fn finish(self) -> Result<()> {
        self.scan.show_clock(self.clock);
        self.scan.show_vocabulary(&self.vocabulary);
        if let Some(names) = self.names {
            names.finish()?;
        }
        self.claims.finish()?;
        self.rows.finish()
    }

    #[inline]
    fn kind(&mut self, event_type: &str) -> Result<TypeClass, Invalid> {
        match self.kinds.get(event_type) {
            Some(kind) => Ok(*kind),
            None => self.learn_kind(event_type),
        }
    }

    /// Those of a batch's `rows` whose type the question may want, and the kind of each of the `types`' codes.
    pub(super) fn sift(&mut self, types: &Coded<'_>, rows: &[bool]) -> Result<(Vec<usize>, Vec<TypeClass>), Invalid> {
        let mut kinds = vec![TypeClass::Ignored; types.size()];
        let mut is_wanted = vec![None; types.size()];
        let mut wanted = vec![0; rows.len()];
        let mut count = 0;
        // Only a type's first row takes the branch, so the loop costs no mispredictions.
        for (row, (code, &included)) in types.codes().zip(rows).enumerate() {
            if is_wanted[code].is_none() && included {
                kinds[code] = self.kind(types.text_of(code))?;
                is_wanted[code] = Some(!matches!(kinds[code], TypeClass::Ignored));
            }
            wanted[count] = row;
            count += usize::from(included & (is_wanted[code] == Some(true)));
        }
        wanted.truncate(count);
        Ok((wanted, kinds))
    }

    #[cold]
    fn learn_kind(&mut self, event_type: &str) -> Result<TypeClass, Invalid> {
        if self.vocabulary.add_event_type(event_type) {
            self.pushed = 0;
        }
        let mut kind = TypeClass::Ignored;
        if self.scan.plan.may_want(event_type) {
            kind = TypeClass::Varied(self.scan.interners.lock().event_type(event_type, &self.scan.budget)?);
            if self.scan.fields().is_empty() {
                kind = self.class(kind, event_type, &Values::default())?.map_or(TypeClass::Ignored, TypeClass::Fixed);
            }
        }
        let has_room = self.kinds.len() < MAX_CACHED_TYPES || !matches!(kind, TypeClass::Ignored);
        if has_room && event_type.len() <= MAX_CACHED_TYPE_BYTES {
            self.kinds.insert(event_type.to_owned(), kind);
        }
        Ok(kind)
    }

    #[inline]
    pub(super) fn class(
        &mut self,
        kind: TypeClass,
        event_type: &str,
        values: &Values,
    ) -> Result<Option<EventClass>, Invalid> {
        match kind {
            TypeClass::Ignored => Ok(None),
            TypeClass::Fixed(class) => Ok(Some(class)),
            TypeClass::Varied(number) => self.class_by_values(number, event_type, values),
        }
    }

    fn class_by_values(
        &mut self,
        number: u32,
        event_type: &str,
        values: &Values,
    ) -> Result<Option<EventClass>, Invalid> {
        let Self { scan, labels, shapes, scratch, unit, .. } = self;
        if scan.plan.counts_units() && !scan.plan.read_unit(values, unit) {
            return Ok(None);
        }
        let label_number = |packed: &[u8]| match labels.entry(name_hash(packed)) {
            Entry::Occupied(known) => Ok(*known.get()),
            Entry::Vacant(new) => Ok(*new.insert(scan.interners.lock().label(packed, &scan.budget)?)),
        };
        let Some((shape, held)) = scan.plan.describe(event_type, values, scratch, label_number)? else {
            return Ok(None);
        };
        let shape = EventShape { event_type: number, ..shape };
        let number = match shapes.entry(shape) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(new) => *new.insert(scan.interners.lock().shape(shape, &scan.budget)?),
        };
        Ok(Some(EventClass { tag: number | shape.entry.map_or(0, |_| Row::ENTRY), held }))
    }

    /// Adds the event that was last given a class, which is of the scan's tenant and times. The sender's id matters only
    /// if the scan lists users. `flags` are those of [`Row`].
    #[inline(always)]
    pub(super) fn add<'s>(
        &'s mut self,
        class: EventClass,
        (mut key, mut user): (SubjectHash, &'s str),
        time: Millis,
        mut fingerprint: u64,
        flags: u32,
    ) -> Result<()> {
        if self.scan.plan.counts_units() {
            // Whoever reads a deferred fingerprint adds its sender.
            if flags & Row::DEFERRED == 0 {
                fingerprint = among_senders(fingerprint, &key.to_bytes());
            }
            user = &self.unit;
            key = SubjectHash::of(Id::user(user));
        }
        if self.share.is_some_and(|share| key.rank() >= share) {
            return Ok(());
        }
        if let Some(names) = &mut self.names {
            names.write_labelled(key, &[], user)?;
        }
        self.layout
            .write(&Row { user: key, tag: class.tag | flags, time, fingerprint, held: class.held }, &mut self.rows)
    }

    /// Adds the links that an event of the scan's tenant shows.
    pub fn link(&mut self, sender: Id<'_>, links: Links<'_>, time: Millis) -> Result<()> {
        if !self.scan.needs_links() || self.is_erased(sender, time) {
            return Ok(());
        }
        if links.merge.is_some() {
            self.scan.has_claims_on_users.store(true, Relaxed);
        }
        for claim in links.claims(sender.text, time) {
            // An owner may have no row of their own to be named by.
            if self.claims.write(claim)?
                && let Some(names) = &mut self.names
            {
                names.write_labelled(SubjectHash::of(Id::user(claim.owner)), &[], claim.owner)?;
            }
        }
        Ok(())
    }

    #[inline]
    fn is_erased(&self, sender: Id<'_>, time: Millis) -> bool {
        let covers = |it: &Arc<Erasures>| it.covers_time(sender.key(self.scan.tenant()), time);
        self.scan.erasures.get().is_some_and(covers)
    }

    /// Learns which of the question's fields exist and, until all do, which others.
    #[inline]
    pub(super) fn note_fields(&mut self, values: &Values, body: &[u8]) {
        if self.unseen_slots.is_empty() {
            return;
        }
        for &slot in values.present() {
            if let Some(at) = self.unseen_slots.iter().position(|unseen| *unseen == slot as usize) {
                self.vocabulary.add_field(&self.scan.fields()[self.unseen_slots.swap_remove(at)]);
            }
        }
        if self.pushed.is_multiple_of(FIELD_SAMPLE)
            && let Ok(body) = str::from_utf8(body)
        {
            each_field(body, &mut |path, _| {
                self.vocabulary.add_field(path);
            });
        }
        self.pushed = self.pushed.wrapping_add(1);
    }
}
