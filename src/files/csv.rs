//! Splits separated values, in place.
//!
//! Quoting is that of RFC 4180. Beyond it, any line end ends a row, space around a cell is dropped, and a quote in the
//! middle of a cell is just a character.

use std::ops::Range;

use super::numbers;
use crate::decode::seek::{is, seek};

/// The cells of one row, as spans of the text that was split.
#[derive(Debug, Default)]
pub struct CsvRow {
    pub cells: Vec<Range<usize>>,
    /// The cells that hold doubled quotes.
    escaped: Vec<usize>,
    /// False if a quote is never closed, or is followed by more of its cell.
    pub well_formed: bool,
}

impl CsvRow {
    /// Splits the row at `at`. Returns the position of its line end, or `None` if the text ends within quotes.
    #[inline(always)]
    pub fn split(&mut self, bytes: &[u8], mut at: usize, separator: u8) -> Option<usize> {
        let cell_end = |at| seek(bytes, at, |block| is(block, separator) | is(block, b'\n') | is(block, b'\r'));
        self.cells.clear();
        self.escaped.clear();
        self.well_formed = true;
        loop {
            while bytes.get(at) == Some(&b' ') {
                at += 1;
            }
            if bytes.get(at) == Some(&b'"') {
                let close = self.closing_quote(bytes, at + 1)?;
                self.cells.push(at + 1..close);
                at = close + 1;
                if bytes.get(at) == Some(&separator) {
                    at += 1;
                    continue;
                }
                if bytes.get(at) != Some(&b'\n') {
                    at = cell_end(at);
                    self.well_formed &= bytes[close + 1..at].trim_ascii().is_empty();
                }
            } else {
                let start = at;
                at = cell_end(start);
                let length = match bytes[start..at].trim_ascii_end() {
                    // How databases write a missing value. In quotes, these are words.
                    b"\\N" | b"NULL" => 0,
                    cell => cell.len(),
                };
                self.cells.push(start..start + length);
            }
            if bytes.get(at) != Some(&separator) {
                return Some(at);
            }
            at += 1;
        }
    }

    #[inline(always)]
    fn closing_quote(&mut self, bytes: &[u8], mut at: usize) -> Option<usize> {
        loop {
            at = seek(bytes, at, |block| is(block, b'"'));
            if bytes.get(at + 1) != Some(&b'"') {
                return (at < bytes.len()).then_some(at);
            }
            if self.escaped.last() != Some(&self.cells.len()) {
                self.escaped.push(self.cells.len());
            }
            at += 2;
        }
    }

    #[inline]
    pub fn is_blank(&self) -> bool {
        self.cells.iter().all(Range::is_empty)
    }

    /// The text of which the cells are spans: `text`, or else a copy in `scratch` with doubled quotes made single and
    /// the numbers of the columns that have a decimal mark made plain.
    #[inline]
    pub fn resolve<'a>(&mut self, text: &'a str, marks: &[(usize, char)], scratch: &'a mut String) -> &'a str {
        if self.escaped.is_empty() && marks.is_empty() {
            return text;
        }
        scratch.clear();
        let mut escaped = self.escaped.drain(..).peekable();
        let mut marks = marks.iter().peekable();
        for (column, cell) in self.cells.iter_mut().enumerate() {
            let start = scratch.len();
            let raw = &text[cell.clone()];
            let number =
                marks.next_if(|(marked, _)| *marked == column).and_then(|(_, mark)| numbers::plain(raw, *mark));
            let unescaped = escaped.next_if_eq(&column).map(|_| raw.replace("\"\"", "\""));
            scratch.push_str(number.or(unescaped).as_deref().unwrap_or(raw));
            *cell = start..scratch.len();
        }
        scratch
    }
}

/// The length of the whole rows that `bytes` starts with.
///
/// Threads wait for this, so it reads only the last rows. An odd run of quotes after an ordinary character either
/// closes a cell or is part of an unquoted one, so what follows it is outside quotes whatever came before.
pub fn whole_rows(bytes: &[u8], separator: u8) -> usize {
    let line_end = |bytes: &[u8]| memchr::memrchr2(b'\n', b'\r', bytes);
    let mut limit = line_end(bytes).unwrap_or(0);
    loop {
        let outside = last_outside(&bytes[..limit], separator);
        let mut at = outside;
        let mut whole = 0;
        while let Some(rest) = bytes.get(at..) {
            let opening = memchr::memchr_iter(b'"', rest).find(|&quote| opens(bytes, at + quote, separator));
            whole = line_end(&rest[..opening.unwrap_or(rest.len())]).map_or(whole, |end| at + end + 1);
            match opening.and_then(|opening| CsvRow::default().closing_quote(bytes, at + opening + 1)) {
                Some(close) => at = close + 1,
                None => break,
            }
        }
        if whole > 0 || outside == 0 {
            return whole;
        }
        // Twice as far from the end, which keeps the sum of all tries linear.
        limit = outside.saturating_sub(bytes.len() - outside + 1);
    }
}

/// Whether a quote that stands outside quotes starts a cell.
fn opens(bytes: &[u8], quote: usize, separator: u8) -> bool {
    let before = bytes[..quote].iter().rfind(|byte| **byte != b' ');
    before.is_none_or(|byte| [separator, b'\n', b'\r'].contains(byte))
}

/// The last position that is known to be outside quotes without reading all before it.
fn last_outside(mut bytes: &[u8], separator: u8) -> usize {
    let length = bytes.len();
    while let Some(last) = memchr::memrchr(b'"', bytes) {
        let run = bytes[..=last].iter().rev().take_while(|byte| **byte == b'"').count();
        let first = last + 1 - run;
        if run % 2 == 1 && last + 1 < length && !opens(bytes, first, separator) {
            return last + 1;
        }
        bytes = &bytes[..first];
    }
    0
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 10_000, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn the_shortcut_cuts_where_splitting_every_row_does(
            text in prop::collection::vec(prop::sample::select(&b"\"\",,\n\r aab"[..]), 0..60),
        ) {
            let mut whole = 0;
            while let Some(end) = CsvRow::default().split(&text, whole, b',').filter(|end| *end < text.len()) {
                whole = end + 1;
            }
            prop_assert_eq!(whole_rows(&text, b','), whole);
        }
    }
}
