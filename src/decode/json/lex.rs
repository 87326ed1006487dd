//! Finds where JSON tokens end, and checks them on the way. Each function takes the position of a token's first byte.

use std::borrow::Cow;

use crate::decode::limits::MAX_DEPTH;
use crate::decode::seek::{is, seek, u8x16};
use crate::model::Rejection::{self, Malformed, TooDeep};

/// Checks that `text` is one JSON value, within the limit on depth.
pub fn validate(text: &str) -> Result<(), Rejection> {
    let bytes = text.as_bytes();
    finish(bytes, value_end(bytes, skip_space(bytes, 0), 0)?)
}

/// Past the end this gives NUL, which no token accepts.
#[inline(always)]
pub fn peek(bytes: &[u8], at: usize) -> u8 {
    bytes.get(at).copied().unwrap_or(0)
}

#[inline(always)]
pub fn skip_space(bytes: &[u8], mut at: usize) -> usize {
    while matches!(peek(bytes, at), b' ' | b'\n' | b'\r' | b'\t') {
        at += 1;
    }
    at
}

/// The position after `mark` and the space around it.
#[inline(always)]
pub fn after(mark: u8, bytes: &[u8], at: usize) -> Result<usize, Rejection> {
    let at = skip_space(bytes, at);
    if peek(bytes, at) == mark { Ok(skip_space(bytes, at + 1)) } else { Err(Malformed) }
}

#[inline]
pub fn finish(bytes: &[u8], at: usize) -> Result<(), Rejection> {
    if skip_space(bytes, at) == bytes.len() { Ok(()) } else { Err(Malformed) }
}

/// The next quote, backslash or control character, or else the end.
#[inline(always)]
fn next_special(bytes: &[u8], at: usize) -> usize {
    seek(bytes, at, |block| is(block, b'"') | is(block, b'\\') | block.min(u8x16::splat(0x1f)).simd_eq(block))
}

/// The position after the closing quote, and whether the string holds escapes.
#[inline(always)]
pub fn string_end(bytes: &[u8], at: usize) -> Result<(usize, bool), Rejection> {
    let at = next_special(bytes, at + 1);
    if peek(bytes, at) == b'"' { Ok((at + 1, false)) } else { Ok((escaped_string_end(bytes, at)?, true)) }
}

#[inline(never)]
fn escaped_string_end(bytes: &[u8], mut at: usize) -> Result<usize, Rejection> {
    loop {
        at += match bytes[at..] {
            [b'"', ..] => return Ok(at + 1),
            [b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => 2,
            [b'\\', b'u', a, b, c, d, ..] if [a, b, c, d].iter().all(u8::is_ascii_hexdigit) => 6,
            _ => return Err(Malformed),
        };
        at = next_special(bytes, at);
    }
}

#[inline(always)]
pub fn number_end(bytes: &[u8], mut at: usize) -> Result<usize, Rejection> {
    let digits = |start: usize| {
        let end = seek(bytes, start, |block| !block.max(u8x16::splat(b'0')).min(u8x16::splat(b'9')).simd_eq(block));
        if end > start { Ok(end) } else { Err(Malformed) }
    };
    at += usize::from(peek(bytes, at) == b'-');
    at = if peek(bytes, at) == b'0' { at + 1 } else { digits(at)? };
    if peek(bytes, at) == b'.' {
        at = digits(at + 1)?;
    }
    if peek(bytes, at) | 0x20 == b'e' {
        at = digits(at + 1 + usize::from(matches!(peek(bytes, at + 1), b'+' | b'-')))?;
    }
    Ok(at)
}

pub fn is_number(text: &str) -> bool {
    number_end(text.as_bytes(), 0) == Ok(text.len())
}

/// The position of a member's value, the end of its key, and whether that holds escapes.
#[inline(always)]
pub fn key_end(bytes: &[u8], at: usize) -> Result<(usize, usize, bool), Rejection> {
    if peek(bytes, at) != b'"' {
        return Err(Malformed);
    }
    let (end, escaped) = string_end(bytes, at)?;
    Ok((after(b':', bytes, end)?, end, escaped))
}

/// The position after any value, which `depth` lists and objects enclose.
#[inline(always)]
pub fn value_end(bytes: &[u8], at: usize, depth: usize) -> Result<usize, Rejection> {
    if peek(bytes, at) == b'"' { Ok(string_end(bytes, at)?.0) } else { other_value_end(bytes, at, depth) }
}

fn other_value_end(bytes: &[u8], at: usize, depth: usize) -> Result<usize, Rejection> {
    let word = |word: &[u8]| if bytes[at..].starts_with(word) { Ok(at + word.len()) } else { Err(Malformed) };
    let close = match peek(bytes, at) {
        b't' => return word(b"true"),
        b'f' => return word(b"false"),
        b'n' => return word(b"null"),
        b'{' | b'[' if depth >= MAX_DEPTH => return Err(TooDeep),
        b'{' => b'}',
        b'[' => b']',
        _ => return number_end(bytes, at),
    };
    let mut at = skip_space(bytes, at + 1);
    if peek(bytes, at) == close {
        return Ok(at + 1);
    }
    loop {
        if close == b'}' {
            at = key_end(bytes, at)?.0;
        }
        at = skip_space(bytes, value_end(bytes, at, depth + 1)?);
        if peek(bytes, at) == close {
            return Ok(at + 1);
        }
        at = after(b',', bytes, at)?;
    }
}

/// Appends what the checked inside of a string stands for. Half a surrogate pair, as left by JavaScript that cut a
/// text short, becomes U+FFFD.
pub fn unescape(inside: &str, out: &mut String) {
    let bytes = inside.as_bytes();
    let mut at = 0;
    out.reserve(inside.len());
    loop {
        let escape = seek(bytes, at, |block| is(block, b'\\'));
        out.push_str(&inside[at..escape]);
        at = escape + 2;
        out.push(match bytes.get(escape + 1) {
            None => return,
            Some(b'b') => '\x08',
            Some(b'f') => '\x0c',
            Some(b'n') => '\n',
            Some(b'r') => '\r',
            Some(b't') => '\t',
            Some(b'u') => {
                at = escape;
                let units = std::iter::from_fn(|| {
                    let digits = &inside[at..].strip_prefix("\\u")?[..4];
                    at += 6;
                    u16::from_str_radix(digits, 16).ok()
                });
                out.extend(char::decode_utf16(units).map(|unit| unit.unwrap_or(char::REPLACEMENT_CHARACTER)));
                continue;
            }
            Some(&itself) => itself.into(),
        });
    }
}

/// The shortest decimal form of a JSON number. Integers keep every digit; a borrowed result is a prefix of `number`.
#[inline]
pub fn number_text(number: &str) -> Cow<'_, str> {
    // A float gives back any 15 digits as they were written.
    const EXACT_LENGTH: usize = 16;
    let has = |mark: u8| number.bytes().any(|byte| byte | 0x20 == mark);
    match (has(b'.'), has(b'e')) {
        (false, false) => number.into(),
        (true, false) if number.len() <= EXACT_LENGTH => number.trim_end_matches('0').trim_end_matches('.').into(),
        _ => number.parse::<f64>().ok().filter(|n| n.is_finite()).map_or(number.into(), |n| n.to_string().into()),
    }
}
