//! From a record's cells to an event.

use super::cells::{CellId, Cells, WantedPaths};
use super::field_name::{FieldName, is_among};
use super::fields::FieldLookup;
use super::json;
use super::mapping::{Admitted, Mapping, RecordTimes};
use super::shape::CopyRule;
use super::time::TimeParser;
use crate::model::identity::{IDENTIFY_TYPES, Id, Links, Merge};
use crate::model::{Event, Millis, Rejection};

/// When a record was written to its log, and when it is being read.
#[derive(Debug, Clone, Copy)]
pub struct ArrivalTimes {
    pub record_time: Option<Millis>,
    pub now: Millis,
}

/// Cells of which the first with a text stands.
#[derive(Debug)]
struct Fallbacks(Box<[CellId]>);

impl Fallbacks {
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
    Joined(Vec<(String, CellId)>, String),
    /// `a[0]`.
    Element(CellId, usize),
}

impl Derived {
    fn parse(name: &str, paths: &mut WantedPaths) -> Option<Self> {
        match FieldName::parse(name) {
            FieldName::Path(_) => None,
            FieldName::Joined(pieces, last) => {
                let pieces = pieces.into_iter().map(|(literal, path)| (literal.to_owned(), paths.cell(path)));
                Some(Self::Joined(pieces.collect(), last.to_owned()))
            }
            FieldName::Element(list, index) => Some(Self::Element(paths.cell(list), index)),
        }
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
    tenant: Fallbacks,
    user: Fallbacks,
    anonymous: Fallbacks,
    event_type: Fallbacks,
    id: Fallbacks,
    /// The names of the timestamp that need no correction, and those that do.
    timestamp: Fallbacks,
    device_time: Fallbacks,
    /// The time that copies are compared by, if that is not the timestamp.
    copy_time: Option<Fallbacks>,
    /// The one that they were compared by in format 1, and the clock up to which that holds.
    format_1_copy_time: Option<(Fallbacks, Millis)>,
    received_at: Fallbacks,
    sent_at: Fallbacks,
    age: Fallbacks,
    aliases: Vec<(String, Fallbacks)>,
    derived: Vec<(CellId, Derived)>,
    lookup: FieldLookup,
}

impl Assembler {
    /// Adds all that it reads to `paths`.
    pub fn new(mapping: Mapping, fields: &[String], paths: &mut WantedPaths) -> Self {
        let shape = &mapping.shape;
        let final_times: Vec<_> =
            shape.timestamp.iter().filter(|name| !is_among(name, &shape.device_time)).cloned().collect();
        let mut derived = Vec::new();
        let mut part = |names: &[String]| {
            derived.extend(names.iter().filter_map(|name| Derived::parse(name, paths).map(|d| (paths.cell(name), d))));
            Fallbacks(names.iter().map(|name| paths.cell(name)).collect())
        };
        Self {
            tenant: part(&shape.tenant),
            user: part(&shape.user),
            anonymous: part(&shape.anonymous),
            event_type: part(&shape.event_type),
            id: part(&shape.id),
            timestamp: part(&final_times),
            device_time: part(&shape.device_time),
            copy_time: match &shape.copies {
                CopyRule::SameTimestamp => None,
                CopyRule::SameDeviceTime(names) => Some(part(names)),
            },
            format_1_copy_time: mapping.format_1_copies.as_ref().map(|(names, clock)| (part(names), *clock)),
            received_at: part(&shape.received_at),
            sent_at: part(&shape.sent_at),
            age: part(&shape.age),
            aliases: shape.aliases.iter().map(|(on, name)| (on.clone(), part(std::slice::from_ref(name)))).collect(),
            derived,
            lookup: FieldLookup::new(fields, paths),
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
        arrival: ArrivalTimes,
        emit: &mut impl FnMut(Result<&Event, Rejection>),
    ) -> Result<(), Rejection> {
        for (cell, derived) in &self.derived {
            if let Some(text) = derived.text(cells, record) {
                cells.write(*cell, 0, |out| out.push_str(&text));
            }
        }
        let cells = &*cells;
        let Admitted { sender: (sender, device), event_type, time, clock, sent } = self.mapping.admit(
            self.sender(cells, record),
            self.event_type.text(cells, record),
            || self.times(cells, record, arrival.record_time),
            arrival.now,
        )?;
        let sent = match &self.format_1_copy_time {
            Some((copy_time, until)) if clock <= *until => self.time(copy_time, cells, record).unwrap_or(None),
            _ => sent,
        };
        let (sender, merge) = self.merge(sender, event_type, cells, record);
        emit(Ok(&Event {
            tenant: self.mapping.tenant(self.tenant.text(cells, record)),
            user: sender.text,
            anonymous: sender.anonymous,
            links: Links { device, merge },
            event_type,
            time,
            sent,
            clock,
            id: self.id.text(cells, record),
            stored_fingerprint: None,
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

    /// What an identify or alias event says, and whose event it is then.
    #[inline(always)]
    fn merge<'a>(
        &self,
        sender: Id<'a>,
        event_type: &str,
        cells: &'a Cells,
        record: &'a str,
    ) -> (Id<'a>, Option<Merge<'a>>) {
        let Some((_, other)) = self.aliases.iter().find(|(on, _)| on == event_type) else { return (sender, None) };
        let other = other.id(cells, record, &self.mapping);
        let other_visitor = other.and_then(|id| self.behind_prefix(id));
        // Mixpanel's aliases name their two ids in either order. If one is a device's, the other is the user.
        if let Some(user) = other.filter(|id| other_visitor.is_none() && *id != sender.text)
            && sender.anonymous
            && self.mapping.shape.anonymous_prefix.is_some()
            && !IDENTIFY_TYPES.contains(&event_type)
        {
            return (Id::user(user), Merge::new(Id::user(user), event_type, Some(sender.text)));
        }
        (sender, Merge::new(sender, event_type, other_visitor.or(other).filter(|id| !self.mapping.is_missing_id(id))))
    }

    /// The anonymous id in a text such as Mixpanel's `$device:d1`.
    #[inline(always)]
    fn behind_prefix<'a>(&self, id: &'a str) -> Option<&'a str> {
        id.strip_prefix(self.mapping.shape.anonymous_prefix?)
    }

    #[inline(always)]
    fn times(&self, cells: &Cells, record: &str, record_time: Option<Millis>) -> Result<RecordTimes, Rejection> {
        let final_time = self.time(&self.timestamp, cells, record)?;
        let receipt = self.time(&self.received_at, cells, record)?;
        let received = receipt.or(record_time);
        let (stated, timestamp) = match final_time {
            Some(_) => (final_time, final_time),
            None => self.by_device(receipt, received, cells, record)?,
        };
        let compared = match &self.copy_time {
            None => stated,
            Some(copy_time) => self.time(copy_time, cells, record).unwrap_or(None),
        };
        Ok(RecordTimes { timestamp, received, compared })
    }

    #[inline(always)]
    fn time(&self, part: &Fallbacks, cells: &Cells, record: &str) -> Result<Option<Millis>, Rejection> {
        part.text(cells, record).map(|text| self.mapping.times.read(text).ok_or(Rejection::BadTime)).transpose()
    }

    /// For an event with no final timestamp: the time that its device states, and that time on the server's clock.
    ///
    /// A device that states 09:00 and sends at 09:05 has an event five minutes old. If it is received at 12:00, it
    /// happened at 11:55. Only the vendor's own `receipt` serves for this, since a topic may be filled long after.
    fn by_device(
        &self,
        receipt: Option<Millis>,
        received: Option<Millis>,
        cells: &Cells,
        record: &str,
    ) -> Result<(Option<Millis>, Option<Millis>), Rejection> {
        let stated = self.time(&self.device_time, cells, record)?;
        let corrected = match stated {
            Some(stated) => {
                let sent_at = self.time(&self.sent_at, cells, record).unwrap_or(None);
                receipt.zip(sent_at).map(|(receipt, sent_at)| receipt - (sent_at - stated))
            }
            None => {
                let age = self.age.text(cells, record).and_then(|age| age.parse::<u32>().ok());
                received.zip(age).map(|(received, age)| received - Millis::from(age))
            }
        };
        Ok((stated, corrected.and_then(TimeParser::readable).or(stated)))
    }
}
