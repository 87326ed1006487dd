//! One thread's way into a scan.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use anyhow::Result;
use hashbrown::HashMap;

use super::Scan;
use super::identity::ClaimWriter;
use super::sieve::{Scratch, Shape};
use super::slices::SliceWriter;
use super::timeline::{Key, Layout, Row};
use crate::decode::each_field;
use crate::history::{Coded, Erasures};
use crate::model::identity::{Id, Links};
use crate::model::{Event, Invalid, Millis, Values, Vocabulary};

/// While a field of the question is yet to be seen, one event in this many is searched for names like it.
const FIELD_SAMPLE: u32 = 1024;
/// Event types that the question does not want are remembered up to this many.
const MAX_IGNORED_TYPES: usize = 4096;

/// All of a row that follows from an event's type and values.
#[derive(Debug, Clone, Copy)]
pub(super) struct Class {
    tag: u32,
    held: u64,
}

/// What an event's type says of its class.
#[derive(Debug, Clone, Copy)]
pub(super) enum Kind {
    Ignored,
    Fixed(Class),
    /// The values decide. Holds the type's number.
    Varied(u32),
}

pub struct Collector<'a> {
    scan: &'a Scan,
    layout: Layout,
    /// The sample, if rows outside it cannot move into it.
    share: Option<f64>,
    rows: SliceWriter<'a>,
    claims: ClaimWriter<'a>,
    names: Option<SliceWriter<'a>>,
    /// These three spare the lock on the scan's legend.
    kinds: HashMap<String, Kind>,
    labels: HashMap<Vec<u8>, u32>,
    shapes: HashMap<Shape, u32>,
    scratch: Scratch,
    /// The slots that no event has filled yet.
    unseen_slots: Vec<usize>,
    vocabulary: Vocabulary,
    pushed: u32,
    clock: Millis,
}

impl<'a> Collector<'a> {
    pub(super) fn new(scan: &'a Scan) -> Self {
        Self {
            scan,
            layout: scan.sieve.layout(),
            share: scan.sieve.sample.filter(|_| scan.is_unlinked.load(Relaxed)),
            rows: scan.rows.writer(),
            claims: ClaimWriter::new(&scan.claims),
            names: scan.names.as_ref().map(|names| names.writer()),
            kinds: HashMap::new(),
            labels: HashMap::new(),
            shapes: HashMap::new(),
            scratch: Scratch::default(),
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
        if !self.scan.sieve.times.contains(&event.time) {
            return Ok(());
        }
        let Some(class) = self.class(kind, event.event_type, event.values)? else { return Ok(()) };
        let flags = Row::flags(event.sent != Some(event.time));
        self.add(class, (Key::of(event.sender()), event.user), event.time, event.fingerprint(), flags)
    }

    /// Hands over what was pushed. Without this, it is lost.
    pub fn finish(self) -> Result<()> {
        self.scan.show_clock(self.clock);
        self.scan.show_vocabulary(&self.vocabulary);
        self.names.map_or(Ok(()), SliceWriter::finish)?;
        self.claims.finish()?;
        self.rows.finish()
    }

    #[inline]
    fn kind(&mut self, event_type: &str) -> Result<Kind, Invalid> {
        match self.kinds.get(event_type) {
            Some(kind) => Ok(*kind),
            None => self.learn_kind(event_type),
        }
    }

    /// Those of a batch's `rows` whose type the question may want, and the kind of each of the `types`' codes.
    pub(super) fn sift(&mut self, types: &Coded<'_>, rows: &[bool]) -> Result<(Vec<usize>, Vec<Kind>), Invalid> {
        let (mut kinds, mut is_wanted) = (vec![Kind::Ignored; types.size()], vec![None; types.size()]);
        let (mut wanted, mut count) = (vec![0; rows.len()], 0);
        // Only a type's first row takes the branch, so the loop costs no mispredictions.
        for (row, (code, &included)) in types.codes().zip(rows).enumerate() {
            if is_wanted[code].is_none() && included {
                kinds[code] = self.kind(types.text_of(code))?;
                is_wanted[code] = Some(!matches!(kinds[code], Kind::Ignored));
            }
            wanted[count] = row;
            count += usize::from(included & (is_wanted[code] == Some(true)));
        }
        wanted.truncate(count);
        Ok((wanted, kinds))
    }

    #[cold]
    fn learn_kind(&mut self, event_type: &str) -> Result<Kind, Invalid> {
        if self.vocabulary.add_event_type(event_type) {
            self.pushed = 0;
        }
        let mut kind = Kind::Ignored;
        if self.scan.sieve.may_want(event_type) {
            kind = Kind::Varied(self.scan.legend.lock().event_type(event_type)?);
            if self.scan.fields().is_empty() {
                kind = self.class(kind, event_type, &Values::default())?.map_or(Kind::Ignored, Kind::Fixed);
            }
        } else if self.kinds.len() >= MAX_IGNORED_TYPES {
            return Ok(kind);
        }
        self.kinds.insert(event_type.to_owned(), kind);
        Ok(kind)
    }

    #[inline]
    pub(super) fn class(&mut self, kind: Kind, event_type: &str, values: &Values) -> Result<Option<Class>, Invalid> {
        match kind {
            Kind::Ignored => Ok(None),
            Kind::Fixed(class) => Ok(Some(class)),
            Kind::Varied(number) => self.class_by_values(number, event_type, values),
        }
    }

    fn class_by_values(&mut self, number: u32, event_type: &str, values: &Values) -> Result<Option<Class>, Invalid> {
        let Self { scan, labels, shapes, scratch, .. } = self;
        let label_number = |packed: &[u8]| match labels.get(packed) {
            Some(known) => Ok(*known),
            None => scan.legend.lock().label(packed).inspect(|new| _ = labels.insert(packed.to_vec(), *new)),
        };
        Ok(scan.sieve.describe(event_type, values, scratch, label_number)?.map(|(shape, held)| {
            let shape = Shape { event_type: number, ..shape };
            let number = *shapes.entry(shape).or_insert_with(|| scan.legend.lock().shape(shape));
            Class { tag: number | shape.entry.map_or(0, |_| Row::ENTRY), held }
        }))
    }

    /// Adds an event of the scan's tenant and times. The user's id matters only if the scan lists users.
    /// `flags` are those of [`Row`].
    #[inline(always)]
    pub(super) fn add(
        &mut self,
        class: Class,
        (key, user): (Key, &str),
        time: Millis,
        fingerprint: u64,
        flags: u32,
    ) -> Result<()> {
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
        if self.is_erased(sender, time) {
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
                names.write_labelled(Key::of(Id::user(claim.owner)), &[], claim.owner)?;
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
            each_field(body, &mut |path, _| _ = self.vocabulary.add_field(path));
        }
        self.pushed = self.pushed.wrapping_add(1);
    }
}
