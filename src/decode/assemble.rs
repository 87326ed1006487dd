//! From a record's cells to an event.

use super::cells::{Cell, Cells, Paths};
use super::fields::Lookup;
use super::{Mapping, Times, json};
use crate::model::identity::{Id, Links, Merge};
use crate::model::{Event, Millis, Rejection};

/// When a record was written to its log, and when it is being read.
#[derive(Debug, Clone, Copy)]
pub struct Arrival {
    pub record_time: Option<Millis>,
    pub now: Millis,
}

/// Cells of which the first with a text stands.
#[derive(Debug)]
struct Part(Box<[Cell]>);

impl Part {
    #[inline(always)]
    fn text<'a>(&self, cells: &'a Cells, record: &'a str) -> Option<&'a str> {
        // `find_map` is not inlined here, and its calls cost a seventh of a row's time.
        for &cell in &self.0 {
            if let text @ Some(_) = cells.text(cell, record) {
                return text;
            }
        }
        None
    }

    /// The first text that is no placeholder.
    #[inline(always)]
    fn id<'a>(&self, cells: &'a Cells, record: &'a str, mapping: &Mapping) -> Option<&'a str> {
        for &cell in &self.0 {
            if let Some(text) = cells.text(cell, record)
                && !mapping.is_missing_id(text)
            {
                return Some(text);
            }
        }
        None
    }
}

/// A text that a name computes from other cells.
#[derive(Debug)]
enum Derived {
    /// `{a}:{b}`: each cell behind the literal before it, then the last literal.
    Joined(Vec<(String, Cell)>, String),
    /// `a[0]`.
    Element(Cell, usize),
}

impl Derived {
    fn parse(name: &str, paths: &mut Paths) -> Option<Self> {
        let (mut pieces, mut rest) = (Vec::new(), name);
        while let Some((literal, (path, after))) = rest.split_once('{').and_then(|(a, b)| Some((a, b.split_once('}')?)))
        {
            pieces.push((literal.to_owned(), paths.cell(path)));
            rest = after;
        }
        if !pieces.is_empty() {
            return Some(Self::Joined(pieces, rest.to_owned()));
        }
        let (list, index) = name.strip_suffix(']')?.rsplit_once('[')?;
        index.parse().ok().map(|index| Self::Element(paths.cell(list), index))
    }

    fn text(&self, cells: &Cells, record: &str) -> Option<String> {
        match self {
            Self::Joined(pieces, last) => {
                let mut joined = String::new();
                for (literal, cell) in pieces {
                    joined.extend([literal.as_str(), cells.text(*cell, record)?]);
                }
                Some(joined + last)
            }
            Self::Element(list, index) => {
                json::text_of(json::items(cells.list(*list, record)?).nth(*index)?).map(String::from)
            }
        }
    }
}

#[derive(Debug)]
pub struct Assembler {
    pub mapping: Mapping,
    tenant: Part,
    user: Part,
    anonymous: Part,
    event_type: Part,
    id: Part,
    timestamp: Part,
    received_at: Part,
    sent_at: Part,
    age: Part,
    aliases: Vec<(String, Part)>,
    derived: Vec<(Cell, Derived)>,
    lookup: Lookup,
}

impl Assembler {
    /// Adds all that it reads to `paths`.
    pub fn new(mapping: Mapping, fields: &[String], paths: &mut Paths) -> Self {
        let (shape, mut derived) = (&mapping.shape, Vec::new());
        let mut part = |names: &[String]| {
            derived.extend(names.iter().filter_map(|name| Derived::parse(name, paths).map(|d| (paths.cell(name), d))));
            Part(names.iter().map(|name| paths.cell(name)).collect())
        };
        Self {
            tenant: part(&shape.tenant),
            user: part(&shape.user),
            anonymous: part(&shape.anonymous),
            event_type: part(&shape.event_type),
            id: part(&shape.id),
            timestamp: part(&shape.timestamp),
            received_at: part(&shape.received_at),
            sent_at: part(&shape.sent_at),
            age: part(&shape.age),
            aliases: shape.aliases.iter().map(|(on, name)| (on.clone(), part(std::slice::from_ref(name)))).collect(),
            derived,
            lookup: Lookup::new(fields, paths),
            mapping,
        }
    }

    /// Emits the event that `cells` hold as spans of `record`.
    #[inline(always)]
    pub fn assemble(
        &mut self,
        cells: &mut Cells,
        record: &str,
        body: &[u8],
        arrival: Arrival,
        emit: &mut impl FnMut(Result<&Event, Rejection>),
    ) -> Result<(), Rejection> {
        for (cell, derived) in &self.derived {
            if let Some(text) = derived.text(cells, record) {
                cells.write(*cell, 0, |out| out.push_str(&text));
            }
        }
        let cells = &*cells;
        let (sender, device) = self.sender(cells, record).ok_or(Rejection::NoUser)?;
        let event_type = self.event_type.text(cells, record).ok_or(Rejection::NoType)?;

        let sent = self.time(&self.timestamp, cells, record)?;
        let received = self.time(&self.received_at, cells, record)?.or(arrival.record_time);
        let (time, clock) = self.mapping.place(self.corrected(sent, received, cells, record), received, arrival.now)?;

        emit(Ok(&Event {
            tenant: self.tenant.text(cells, record).unwrap_or(&self.mapping.shape.default_tenant),
            user: sender.text,
            anonymous: sender.anonymous,
            links: Links { device, merge: self.merge(sender, event_type, cells, record) },
            event_type,
            time,
            sent,
            clock,
            id: self.id.text(cells, record),
            values: self.lookup.read(cells, record),
            body,
        }));
        Ok(())
    }

    /// Who sent the event, and the device that it links.
    #[inline(always)]
    fn sender<'a>(&self, cells: &'a Cells, record: &'a str) -> Option<(Id<'a>, Option<&'a str>)> {
        let user = self.user.id(cells, record, &self.mapping);
        match user.and_then(|id| self.behind_prefix(id)) {
            Some(visitor) if self.mapping.is_missing_id(visitor) => None,
            Some(visitor) => Some((Id::visitor(visitor), None)),
            None => Id::of_sender(user, self.anonymous.id(cells, record, &self.mapping)),
        }
    }

    #[inline(always)]
    fn merge<'a>(&self, sender: Id<'_>, event_type: &str, cells: &'a Cells, record: &'a str) -> Option<Merge<'a>> {
        let (_, earlier) = self.aliases.iter().find(|(on, _)| on == event_type)?;
        let earlier = earlier.id(cells, record, &self.mapping).map(|id| self.behind_prefix(id).unwrap_or(id));
        Merge::new(sender, event_type, earlier.filter(|id| !self.mapping.is_missing_id(id)))
    }

    /// The anonymous id in a text such as Mixpanel's `$device:d1`.
    #[inline(always)]
    fn behind_prefix<'a>(&self, id: &'a str) -> Option<&'a str> {
        id.strip_prefix(self.mapping.shape.anonymous_prefix.as_ref()?)
    }

    #[inline(always)]
    fn time(&self, part: &Part, cells: &Cells, record: &str) -> Result<Option<Millis>, Rejection> {
        part.text(cells, record).map(|text| self.mapping.times.read(text).ok_or(Rejection::BadTime)).transpose()
    }

    /// The time on the server's clock, for vendors that leave that sum to the reader.
    #[inline(always)]
    fn corrected(&self, sent: Option<Millis>, received: Option<Millis>, cells: &Cells, record: &str) -> Option<Millis> {
        let age = match sent {
            Some(sent) => self.sent_at.text(cells, record).and_then(|at| Some(self.mapping.times.read(at)? - sent)),
            None => self.age.text(cells, record).and_then(|age| age.parse::<u32>().ok()).map(Millis::from),
        };
        received.zip(age).and_then(|(received, age)| Times::readable(received - age)).or(sent)
    }
}
