//! A subject's log, decoded and as stored.

use crate::live::encoding::{self, Decode, Encode};
use crate::live::exchange::Address;
use crate::model::{Millis, UserKey};

/// A stored log with more frames than this is rewritten.
const MAX_FRAMES: usize = 32;

/// The tags of a log's frames. Each frame's header is a time, and it is compacted once that is below the horizon.
mod tag {
    /// Counted events, all the subject's own.
    pub const OWN_EVENTS: u8 = 1;
    /// Counted events, with their origins.
    pub const EVENTS: u8 = 2;
    pub const UNCOUNTED: u8 = 3;
    /// The links of an id whose events count here. The last frame of links holds.
    pub const LINKS: u8 = 4;
    /// The links of an id whose events count at its owner's home.
    pub const OWNED_LINKS: u8 = 5;
    pub const WATCHERS: u8 = 6;
}

/// Whose a logged event is, if it is not the subject's own: an id that the subject owns, or the member of an account.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Encode, Decode)]
pub struct CopyOrigin {
    /// Half of that id's key.
    pub id: u64,
    /// The events of a higher version replace all earlier ones of the origin. 0 where nothing is ever replaced.
    pub version: u64,
}

impl CopyOrigin {
    pub const OWN: Self = Self { id: 0, version: 0 };
    /// The event stands for the copies of several origins, which are kept among the uncounted.
    pub(super) const SEVERAL: Self = Self { id: 1, version: 0 };

    /// The sender of an event of a unit.
    #[inline]
    pub fn member(sender: UserKey) -> Self {
        Self { id: sender.1, version: 0 }
    }

    /// An id that the subject owns.
    #[inline]
    pub fn shared(id: UserKey, version: u64) -> Self {
        Self { id: id.1, version }
    }
}

/// One copy of an event, as a log holds it.
#[derive(Debug, Clone, Copy)]
pub struct EventCopy<'a> {
    pub time: Millis,
    /// Equal for the copies of one event. Only format 1 left it 0, for an event with no id.
    pub fingerprint: u64,
    pub terms: &'a [u8],
    pub origin: CopyOrigin,
}

impl EventCopy<'_> {
    /// No event, but the word that `origin` has none here any more. It is kept until `expires` is below the horizon, so
    /// that a delayed message of an older version is still known to be stale.
    pub fn withdrawal(origin: CopyOrigin, expires: Millis) -> Self {
        Self { time: expires, fingerprint: 0, terms: &[], origin }
    }

    #[inline]
    pub fn is_withdrawal(&self) -> bool {
        self.terms.is_empty()
    }
}

/// An id that the subject has claimed, and that wants to hear if the subject gets an owner or is erased.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub struct Watcher {
    pub id: Address,
    pub expires: Millis,
}

/// What the edit under way does to an event.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Change {
    Kept,
    Added,
    Removed,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct LoggedEvent {
    pub time: Millis,
    pub fingerprint: u64,
    pub change: Change,
    /// 0 for the subject's own; otherwise a position in `origins`, counted from 1.
    pub origin: u32,
    /// A range of the log's `terms`.
    pub terms: (u32, u32),
}

/// The events of one subject that some funnel wants, and its links to other ids. All else is derived from these.
#[derive(Debug, Default)]
pub struct UserFunnelState {
    /// The events that count here, each once.
    pub(super) events: Vec<LoggedEvent>,
    /// What is kept so that a merge can be undone: own events that count elsewhere, the copies behind an event of
    /// several origins, and withdrawals.
    pub(super) uncounted: Vec<LoggedEvent>,
    pub(super) origins: Vec<CopyOrigin>,
    /// The subject's own events count at its owner's home.
    pub(super) is_owned: bool,
    pub(super) links: Vec<u8>,
    pub(super) links_expire: Millis,
    pub(super) watchers: Vec<Watcher>,
    terms: Vec<u8>,
}

impl UserFunnelState {
    pub fn from_stored(stored: &[u8], horizon: Millis) -> Self {
        let mut log = Self::default();
        log.load(stored, horizon);
        log
    }

    /// Replaces the contents with what is stored, less all that is before `horizon`. Events stay in stored order.
    #[inline]
    pub(super) fn load(&mut self, stored: &[u8], horizon: Millis) {
        self.clear();
        encoding::append(&mut self.terms, stored);
        for (tag, time, body) in encoding::timed_frames(stored) {
            let end = body.as_ptr_range().end.addr() - stored.as_ptr().addr();
            match tag {
                tag::OWN_EVENTS => read_events::<false>(time, body, end, horizon, &mut self.origins, &mut self.events),
                _ => self.load_rare(tag, time, body, end, horizon),
            }
        }
        // A link outlasts the events that it has moved, or they would be counted in two places.
        if self.links_expire < horizon && self.events.is_empty() && self.uncounted.is_empty() {
            self.links.clear();
            self.is_owned = false;
        }
    }

    fn load_rare(&mut self, tag: u8, time: Millis, mut body: &[u8], end: usize, horizon: Millis) {
        match tag {
            tag::EVENTS => read_events::<true>(time, body, end, horizon, &mut self.origins, &mut self.events),
            tag::UNCOUNTED => read_events::<true>(time, body, end, horizon, &mut self.origins, &mut self.uncounted),
            tag::WATCHERS => {
                while !body.is_empty() {
                    let watcher: Watcher = encoding::take(&mut body);
                    if watcher.expires >= horizon {
                        self.watchers.push(watcher);
                    }
                }
            }
            _ => {
                self.is_owned = tag == tag::OWNED_LINKS;
                self.links_expire = time;
                body.clone_into(&mut self.links);
            }
        }
    }

    #[inline]
    fn clear(&mut self) {
        self.events.clear();
        self.uncounted.clear();
        self.origins.clear();
        self.links.clear();
        self.watchers.clear();
        self.terms.clear();
        self.is_owned = false;
    }

    /// What the exchange keeps of the id's owner; empty if it was never claimed.
    pub fn links(&self) -> &[u8] {
        &self.links
    }

    #[inline]
    pub fn is_owned(&self) -> bool {
        self.is_owned
    }

    /// Some may be listed twice.
    pub fn watchers(&self) -> &[Watcher] {
        &self.watchers
    }

    pub fn origins(&self) -> &[CopyOrigin] {
        &self.origins
    }

    pub fn counted(&self) -> impl Iterator<Item = EventCopy<'_>> {
        self.events.iter().filter(|event| event.change != Change::Removed).map(|event| self.copy_of(event))
    }

    /// The subject's own events, wherever they count.
    pub fn own(&self) -> impl Iterator<Item = EventCopy<'_>> {
        let uncounted = self.uncounted.iter().map(|event| self.copy_of(event));
        self.counted().chain(uncounted).filter(|copy| copy.origin == CopyOrigin::OWN)
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0 && self.links.is_empty()
    }

    /// How much work decoding it is, in events.
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.events.len() + self.uncounted.len() + self.watchers.len()
    }

    pub(super) fn bytes(&self) -> usize {
        (self.events.capacity() + self.uncounted.capacity()) * size_of::<LoggedEvent>()
            + self.origins.capacity() * size_of::<CopyOrigin>()
            + self.watchers.capacity() * size_of::<Watcher>()
            + self.terms.capacity()
    }

    /// Takes a copy's terms and origin in. The caller puts it among the counted or the uncounted.
    #[inline]
    pub(super) fn intern(&mut self, copy: EventCopy<'_>) -> LoggedEvent {
        let start = self.terms.len() as u32;
        encoding::append(&mut self.terms, copy.terms);
        LoggedEvent {
            time: copy.time,
            fingerprint: copy.fingerprint,
            change: Change::Added,
            origin: intern_origin(&mut self.origins, copy.origin),
            terms: (start, self.terms.len() as u32),
        }
    }

    #[inline]
    pub(super) fn sort(&mut self) {
        if !self.events.is_sorted_by_key(|event| event.time) {
            self.events.sort_by_key(|event| event.time);
        }
    }

    /// The counted event with this number.
    #[inline]
    pub(super) fn copy(&self, event: u32) -> EventCopy<'_> {
        self.copy_of(&self.events[event as usize])
    }

    #[inline]
    pub(super) fn copy_of(&self, event: &LoggedEvent) -> EventCopy<'_> {
        let origin = event.origin.checked_sub(1).map_or(CopyOrigin::OWN, |at| self.origins[at as usize]);
        EventCopy { time: event.time, fingerprint: event.fingerprint, terms: self.terms_of(event), origin }
    }

    #[inline]
    pub(super) fn terms(&self, event: u32) -> &[u8] {
        self.terms_of(&self.events[event as usize])
    }

    #[inline]
    pub(super) fn terms_of(&self, event: &LoggedEvent) -> &[u8] {
        &self.terms[event.terms.0 as usize..event.terms.1 as usize]
    }

    /// Appends a frame of counted events, which are in time order. `body` is scratch space.
    #[inline]
    pub(super) fn write_counted(&self, events: &[LoggedEvent], body: &mut Vec<u8>, out: &mut Vec<u8>) {
        if self.origins.is_empty() || events.iter().all(|event| event.origin == 0) {
            self.write_events::<false>(tag::OWN_EVENTS, events, body, out);
        } else {
            self.write_events::<true>(tag::EVENTS, events, body, out);
        }
    }

    pub(super) fn write_uncounted(&self, events: &[LoggedEvent], body: &mut Vec<u8>, out: &mut Vec<u8>) {
        let mut sorted = events.to_vec();
        sorted.sort_by_key(|event| event.time);
        self.write_events::<true>(tag::UNCOUNTED, &sorted, body, out);
    }

    pub(super) fn write_links(&self, expires: Millis, out: &mut Vec<u8>) {
        encoding::put_frame(out, if self.is_owned { tag::OWNED_LINKS } else { tag::LINKS }, expires, &self.links);
    }

    #[inline]
    fn write_events<const ORIGINS: bool>(
        &self,
        tag: u8,
        events: &[LoggedEvent],
        body: &mut Vec<u8>,
        out: &mut Vec<u8>,
    ) {
        let Some(first) = events.first() else { return };
        let mut previous_time = first.time;
        let mut previous_origin = CopyOrigin::OWN;
        body.clear();
        for event in events {
            let EventCopy { time, fingerprint, terms, origin } = self.copy_of(event);
            let has_new_origin = ORIGINS && origin != previous_origin;
            let mut shape = terms.len() as u64;
            if ORIGINS {
                shape = shape << 1 | u64::from(has_new_origin);
            }
            encoding::put_number(body, (time - previous_time) as u64);
            encoding::put_number(body, shape << 1 | u64::from(fingerprint != 0));
            if fingerprint != 0 {
                body.extend_from_slice(&fingerprint.to_le_bytes());
            }
            if has_new_origin {
                encoding::put(body, origin);
            }
            encoding::append(body, terms);
            previous_time = time;
            previous_origin = origin;
        }
        encoding::put_frame(out, tag, first.time, body);
    }

    /// The whole log in as few frames as can be, without the events that are being removed.
    pub fn to_stored(&self) -> Vec<u8> {
        let mut events: Vec<_> = self.events.iter().copied().filter(|event| event.change != Change::Removed).collect();
        events.sort_by_key(|event| event.time);
        let (mut body, mut stored) = Default::default();
        self.write_counted(&events, &mut body, &mut stored);
        self.write_uncounted(&self.uncounted, &mut body, &mut stored);
        if !self.links.is_empty() {
            let times = events.iter().chain(&self.uncounted).map(|event| event.time);
            self.write_links(times.fold(self.links_expire, Millis::max), &mut stored);
        }
        let mut watchers = self.watchers.clone();
        watchers.sort_unstable_by(|a, b| b.cmp(a));
        watchers.dedup_by_key(|watcher| watcher.id);
        write_watchers(&watchers, &mut stored);
        stored
    }
}

pub(super) fn write_watchers(watchers: &[Watcher], out: &mut Vec<u8>) {
    let Some(first_expiry) = watchers.iter().map(|watcher| watcher.expires).min() else { return };
    let mut body = Vec::new();
    for watcher in watchers {
        encoding::put(&mut body, watcher);
    }
    encoding::put_frame(out, tag::WATCHERS, first_expiry, &body);
}

#[inline]
fn intern_origin(origins: &mut Vec<CopyOrigin>, origin: CopyOrigin) -> u32 {
    if origin == CopyOrigin::OWN {
        return 0;
    }
    if origins.last() != Some(&origin) {
        origins.push(origin);
    }
    origins.len() as u32
}

/// `end` is where the frame's `body` ends in the stored value, which is where the terms stay.
#[inline(always)]
fn read_events<const ORIGINS: bool>(
    mut time: Millis,
    mut body: &[u8],
    end: usize,
    horizon: Millis,
    origins: &mut Vec<CopyOrigin>,
    events: &mut Vec<LoggedEvent>,
) {
    let mut origin = CopyOrigin::OWN;
    while !body.is_empty() {
        time += encoding::take_number(&mut body) as Millis;
        let shape = encoding::take_number(&mut body) as u32;
        let fingerprint = if shape & 1 == 1 { u64::from_le_bytes(encoding::take_array(&mut body)) } else { 0 };
        if ORIGINS && shape & 2 != 0 {
            origin = encoding::take(&mut body);
        }
        let length = shape >> (1 + u32::from(ORIGINS));
        let start = (end - body.len()) as u32;
        body = &body[length as usize..];
        if time >= horizon {
            let origin = if ORIGINS { intern_origin(origins, origin) } else { 0 };
            events.push(LoggedEvent {
                time,
                fingerprint,
                change: Change::Kept,
                origin,
                terms: (start, start + length),
            });
        }
    }
}

/// A stored log without what is before `horizon`, and in few frames; `None` if it is good as it is.
#[inline]
pub fn compact_log(stored: &[u8], horizon: Millis) -> Option<Vec<u8>> {
    encoding::timed_frames(stored).enumerate().find(|&(at, (_, time, _))| time < horizon || at >= MAX_FRAMES)?;
    Some(UserFunnelState::from_stored(stored, horizon).to_stored())
}
