//! A user's log, decoded and as stored.

use crate::live::wire;
use crate::model::Millis;

/// More stored chunks than this are rewritten as one.
const MAX_CHUNKS: usize = 32;

/// What the visit under way does to an event.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Change {
    Kept,
    Added,
    Removed,
}

#[derive(Debug, Clone, Copy)]
pub struct Logged {
    pub time: Millis,
    pub fingerprint: u64,
    pub change: Change,
    terms: (u32, u32),
}

/// The events of one user that some funnel wants. Everything else about the user is derived from them.
#[derive(Debug, Default)]
pub struct UserFunnelState {
    pub events: Vec<Logged>,
    /// Holds each event's terms somewhere.
    terms: Vec<u8>,
}

impl UserFunnelState {
    /// Replaces the contents with the stored events from `horizon` on, in stored order.
    #[inline]
    pub fn load(&mut self, stored: &[u8], horizon: Millis) {
        self.events.clear();
        self.terms.clear();
        wire::append(&mut self.terms, stored);
        for (mut time, mut body) in wire::timed_pieces(stored) {
            let end = body.as_ptr_range().end.addr() - stored.as_ptr().addr();
            while !body.is_empty() {
                let (gap, shape) = (wire::take_number(&mut body), wire::take_number(&mut body) as u32);
                time += gap as Millis;
                let fingerprint = if shape & 1 == 1 { u64::from_le_bytes(wire::take_array(&mut body)) } else { 0 };
                let start = (end - body.len()) as u32;
                body = &body[shape as usize >> 1..];
                if time >= horizon {
                    let terms = (start, start + (shape >> 1));
                    self.events.push(Logged { time, fingerprint, change: Change::Kept, terms });
                }
            }
        }
    }

    #[inline]
    pub fn add(&mut self, time: Millis, fingerprint: u64, terms: &[u8]) {
        let start = self.terms.len() as u32;
        wire::append(&mut self.terms, terms);
        self.events.push(Logged { time, fingerprint, change: Change::Added, terms: (start, self.terms.len() as u32) });
    }

    #[inline]
    pub fn sort(&mut self) {
        if !self.events.is_sorted_by_key(|event| event.time) {
            self.events.sort_by_key(|event| event.time);
        }
    }

    #[inline]
    pub fn terms(&self, event: u32) -> &[u8] {
        self.terms_of(&self.events[event as usize])
    }

    #[inline]
    pub fn terms_of(&self, event: &Logged) -> &[u8] {
        &self.terms[event.terms.0 as usize..event.terms.1 as usize]
    }

    /// Appends one chunk of `events`, which are in time order. `body` is scratch space.
    #[inline]
    pub fn store<'a>(&self, events: impl Iterator<Item = &'a Logged>, body: &mut Vec<u8>, out: &mut Vec<u8>) {
        body.clear();
        let mut events = events.peekable();
        let Some(first) = events.peek().map(|event| event.time) else { return };
        let mut previous = first;
        for event in events {
            let terms = self.terms_of(event);
            let gap = (event.time - std::mem::replace(&mut previous, event.time)) as u64;
            wire::put_number(body, gap);
            wire::put_number(body, (terms.len() as u64) << 1 | u64::from(event.fingerprint != 0));
            if event.fingerprint != 0 {
                body.extend_from_slice(&event.fingerprint.to_le_bytes());
            }
            wire::append(body, terms);
        }
        wire::put_piece(out, first, body);
    }

    /// The whole log as one chunk, without the events that are being removed.
    pub fn to_stored(&self) -> Vec<u8> {
        let mut events: Vec<_> = self.events.iter().filter(|event| event.change != Change::Removed).collect();
        events.sort_by_key(|event| event.time);
        let mut stored = Vec::new();
        self.store(events.into_iter(), &mut Vec::new(), &mut stored);
        stored
    }

    pub fn bytes(&self) -> usize {
        self.events.capacity() * size_of::<Logged>() + self.terms.capacity()
    }
}

/// A stored log without its events before `horizon` and in one chunk, or `None` if it is good as it is.
pub fn tidy(stored: &[u8], horizon: Millis) -> Option<Vec<u8>> {
    wire::timed_pieces(stored).enumerate().find(|&(at, (first, _))| first < horizon || at >= MAX_CHUNKS)?;
    let mut log = UserFunnelState::default();
    log.load(stored, horizon);
    Some(log.to_stored())
}
