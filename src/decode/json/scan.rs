//! One pass over an event that checks it and captures the wanted paths.
//!
//! A producer writes its keys in the same order every time. So the scanner remembers which key came next last time,
//! and checks that guess with one or two wide comparisons. Only a wrong guess parses the key and looks it up.

use std::borrow::Cow;

use hashbrown::HashMap;

use super::lex;
use super::path_tree::PathTree;
use super::raw::text_of;
use crate::decode::cells::{CellId, CellKind, Cells, WantedPaths};
use crate::decode::limits::MAX_DEPTH;
use crate::decode::seek::u8x16;
use crate::model::Rejection;

/// More keys than this are data (a map by id), and are not worth remembering.
const MAX_KEYS: usize = 4096;
const LEAD_BYTES: usize = 32;
/// Stands before the first key of the root object.
const START: u32 = 0;
/// Stands for any key that is not remembered. No guess matches it.
const STRANGER: u32 = 1;

/// A key at one place in the event, as it was spelled.
#[derive(Debug, Clone)]
struct KnownKey {
    /// All between the previous value and this key's: `, "plan": `.
    lead: [u8x16; 2],
    /// A bit for each byte of the lead.
    mask: u32,
    length: u32,
    target: Option<Target>,
    next: u32,
    first_inside: u32,
}

#[derive(Debug, Clone, Copy)]
struct Target {
    cell: CellId,
    /// In the tree of paths.
    node: u32,
    /// Whether a wanted path leads through this one.
    has_inner: bool,
    /// Orders the ways to reach a path whose keys contain dots; the lowest stands.
    rank: u64,
    depth: u16,
}

/// The object that a key is in.
#[derive(Debug, Clone, Copy)]
enum Within {
    Root,
    Wanted(Target),
    Unwanted,
}

#[derive(Debug)]
pub struct Scanner {
    wanted: PathTree,
    keys: Vec<KnownKey>,
    /// By enclosing key, and lead.
    known: HashMap<(u32, [u8; LEAD_BYTES]), u32>,
}

impl Scanner {
    pub fn new(paths: &mut WantedPaths) -> Self {
        let blank = KnownKey {
            // UTF-8 never holds 0xff.
            lead: [u8x16::splat(0xff); 2],
            mask: u32::MAX,
            length: 0,
            target: None,
            next: STRANGER,
            first_inside: STRANGER,
        };
        Self { wanted: PathTree::new(paths), keys: vec![blank; 2], known: HashMap::new() }
    }

    /// Checks that `json` is one object, and fills `cells` from it.
    #[inline]
    pub fn scan(&mut self, json: &str, cells: &mut Cells) -> Result<(), Rejection> {
        cells.clear();
        if self.keys.len() >= MAX_KEYS {
            self.forget();
        }
        let bytes = json.as_bytes();
        let start = lex::skip_space(bytes, 0);
        if lex::peek(bytes, start) != b'{' {
            return lex::value_end(bytes, start, 0).and(Err(Rejection::Malformed));
        }
        lex::finish(bytes, self.object(json, start, START, Within::Root, 1, cells)?)
    }

    #[cold]
    fn forget(&mut self) {
        self.known.clear();
        self.keys.truncate(2);
        for key in &mut self.keys {
            key.next = STRANGER;
            key.first_inside = STRANGER;
        }
    }

    /// Reads the object at `open`, which is the value of `parent`, and returns the position after it.
    fn object(
        &mut self,
        json: &str,
        open: usize,
        parent: u32,
        within: Within,
        depth: usize,
        cells: &mut Cells,
    ) -> Result<usize, Rejection> {
        let bytes = json.as_bytes();
        if depth > MAX_DEPTH {
            return Err(Rejection::TooDeep);
        }
        let mut at = open + 1;
        let mut previous = None;
        let mut current = self.keys[parent as usize].first_inside;
        loop {
            if lex::peek(bytes, at) == b'}' {
                return Ok(at + 1);
            }
            let guess = &self.keys[current as usize];
            let (start, target) = if guess.leads(bytes, at) {
                (at + guess.length as usize, guess.target)
            } else {
                let close = lex::skip_space(bytes, at);
                if lex::peek(bytes, close) == b'}' {
                    return Ok(close + 1);
                }
                let (start, key, target) = self.look_up(json, at, parent, previous, within)?;
                current = key;
                (start, target)
            };
            at = match (lex::peek(bytes, start), target) {
                (b'"', None) => lex::string_end(bytes, start)?.0,
                (b'"', Some(target)) => {
                    let (end, escaped) = lex::string_end(bytes, start)?;
                    let inside = start + 1..end - 1;
                    if escaped {
                        cells.write(target.cell, target.rank, |out| lex::unescape(&json[inside], out));
                    } else {
                        cells.set(target.cell, target.rank, CellKind::Text, inside);
                    }
                    end
                }
                (b'{', None) => self.object(json, start, current, Within::Unwanted, depth + 1, cells)?,
                (b'0'..=b'9', None) => lex::number_end(bytes, start)?,
                (_, None) => lex::value_end(bytes, lex::skip_space(bytes, start), depth)?,
                (_, Some(target)) => self.capture(json, lex::skip_space(bytes, start), current, target, cells)?,
            };
            (previous, current) = (Some(current), self.keys[current as usize].next);
        }
    }

    #[inline]
    fn capture(
        &mut self,
        json: &str,
        start: usize,
        key: u32,
        target: Target,
        cells: &mut Cells,
    ) -> Result<usize, Rejection> {
        let bytes = json.as_bytes();
        let Target { cell, rank, .. } = target;
        let first = lex::peek(bytes, start);
        let end = match first {
            b'{' if target.has_inner => {
                self.object(json, start, key, Within::Wanted(target), target.depth as usize + 1, cells)?
            }
            _ => lex::value_end(bytes, start, target.depth as usize)?,
        };
        match first {
            b'{' => match text_of(&json[start..end]) {
                Some(text) => cells.write(cell, rank, |out| out.push_str(&text)),
                None => cells.set(cell, rank, CellKind::Object, start..end),
            },
            b'[' if lex::skip_space(bytes, start + 1) + 1 < end => cells.set(cell, rank, CellKind::List, start..end),
            _ => match text_of(&json[start..end]) {
                Some(Cow::Borrowed(text)) if first != b'"' => {
                    cells.set(cell, rank, CellKind::Text, start..start + text.len())
                }
                Some(text) => cells.write(cell, rank, |out| out.push_str(&text)),
                None => {}
            },
        }
        Ok(end)
    }

    /// Parses the key that follows `at`, and makes it the next guess. Returns where its value starts.
    #[inline(never)]
    fn look_up(
        &mut self,
        json: &str,
        at: usize,
        parent: u32,
        previous: Option<u32>,
        within: Within,
    ) -> Result<(usize, u32, Option<Target>), Rejection> {
        let bytes = json.as_bytes();
        let quote = if previous.is_some() { lex::after(b',', bytes, at)? } else { lex::skip_space(bytes, at) };
        let (start, key_end, _) = lex::key_end(bytes, quote)?;
        let length = start - at;
        let mut lead = [0; LEAD_BYTES];
        if length > LEAD_BYTES || parent == STRANGER || self.keys.len() >= MAX_KEYS {
            return Ok((start, STRANGER, self.target(&json[quote..key_end], within)));
        }
        lead[..length].copy_from_slice(&bytes[at..start]);
        let key = self.known.get(&(parent, lead)).copied().unwrap_or_else(|| {
            self.keys.push(KnownKey {
                lead: std::array::from_fn(|half| u8x16::from_array(lead.as_chunks().0[half])),
                mask: u32::MAX >> (LEAD_BYTES - length),
                length: length as u32,
                target: self.target(&json[quote..key_end], within),
                next: STRANGER,
                first_inside: STRANGER,
            });
            self.known.insert((parent, lead), self.keys.len() as u32 - 1);
            self.keys.len() as u32 - 1
        });
        match previous {
            None => self.keys[parent as usize].first_inside = key,
            Some(STRANGER) => {}
            Some(previous) => self.keys[previous as usize].next = key,
        }
        Ok((start, key, self.keys[key as usize].target))
    }

    fn target(&self, quoted_key: &str, within: Within) -> Option<Target> {
        let (outer, rank, depth) = match within {
            Within::Unwanted => return None,
            Within::Root => (PathTree::ROOT, 0, 1),
            Within::Wanted(outer) => {
                // The lengths of the enclosing paths, read as digits: a whole key comes first, then the earliest split.
                let digit = (self.wanted.node(outer.node).length as u64 + 1).min(0xff) << 56;
                let rank = outer.rank | digit.checked_shr(8 * (u32::from(outer.depth) - 1)).unwrap_or(0);
                (outer.node, rank, outer.depth + 1)
            }
        };
        let number = self.wanted.find(outer, &text_of(quoted_key)?)?;
        let node = self.wanted.node(number);
        Some(Target { cell: node.cell, node: number, has_inner: node.has_children(), rank, depth })
    }
}

impl KnownKey {
    #[inline(always)]
    fn leads(&self, bytes: &[u8], at: usize) -> bool {
        let rest = bytes.get(at..).unwrap_or_default();
        let equal = |half: usize, block: &[u8; 16]| self.lead[half].simd_eq(u8x16::from_array(*block)).to_bitmask();
        match rest.as_chunks().0 {
            [low, high, ..] => (equal(0, low) | equal(1, high) << 16) & self.mask == self.mask,
            [low] if self.length <= 16 => equal(0, low) & self.mask == self.mask,
            _ => {
                let lead = self.lead.iter().flat_map(u8x16::as_array).take(self.length as usize);
                self.length > 0 && lead.eq(rest.iter().take(self.length as usize))
            }
        }
    }
}
