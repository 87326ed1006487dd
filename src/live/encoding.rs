//! The bytes of stored state and of the exchange. The only module that names bincode; `state-schema/README.md`
//! describes the result.
//!
//! A stored value is a run of *frames*, each a tag, a header and a body. Appending to a value adds a frame.

pub(super) use bincode::{BorrowDecode, Decode, Encode};
use bincode::{config, enc::write::Writer, error::EncodeError};

/// The tag of the frames that format 1 had. A frame of a new layout gets a new tag, and old ones are read by theirs.
pub const FIRST_TAG: u8 = 1;

struct Append<'a>(&'a mut Vec<u8>);

impl Writer for Append<'_> {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> Result<(), EncodeError> {
        self.0.extend_from_slice(bytes);
        Ok(())
    }
}

#[inline]
pub fn put(out: &mut Vec<u8>, value: impl Encode) {
    bincode::encode_into_writer(value, Append(out), config::standard()).expect("a vector takes any write");
}

/// Reads one value off the front. State is checksummed and its format checked when opened, so this cannot fail.
#[inline]
pub fn take<'a, T: BorrowDecode<'a, ()>>(bytes: &mut &'a [u8]) -> T {
    let (value, used) = bincode::borrow_decode_from_slice(bytes, config::standard()).expect("state is well formed");
    *bytes = &bytes[used..];
    value
}

/// As [`take`], for bytes that come from outside. `None` if they hold no such value.
#[inline]
pub fn try_take<'a, T: BorrowDecode<'a, ()>>(bytes: &mut &'a [u8]) -> Option<T> {
    const MAX_BYTES: usize = 64 << 20;
    let (value, used) = bincode::borrow_decode_from_slice(bytes, config::standard().with_limit::<MAX_BYTES>()).ok()?;
    *bytes = &bytes[used..];
    Some(value)
}

/// As [`put`], for the sizes that most numbers have, at a fraction of the cost.
#[inline(always)]
pub fn put_number(out: &mut Vec<u8>, number: u64) {
    match number.to_le_bytes() {
        [a @ ..251, 0, 0, 0, 0, 0, 0, 0] => out.push(a),
        [a, b, 0, 0, 0, 0, 0, 0] => out.extend_from_slice(&[251, a, b]),
        [a, b, c, d, 0, 0, 0, 0] => out.extend_from_slice(&[252, a, b, c, d]),
        _ => put(out, number),
    }
}

/// As [`take`], for the sizes that most numbers have, at a fraction of the cost.
#[inline(always)]
pub fn take_number(bytes: &mut &[u8]) -> u64 {
    let (number, rest) = match **bytes {
        [a @ ..251, ref rest @ ..] => (a.into(), rest),
        [251, a, b, ref rest @ ..] => (u16::from_le_bytes([a, b]).into(), rest),
        [252, a, b, c, d, ref rest @ ..] => (u32::from_le_bytes([a, b, c, d]).into(), rest),
        [253, a, b, c, d, e, f, g, h, ref rest @ ..] => (u64::from_le_bytes([a, b, c, d, e, f, g, h]), rest),
        _ => return take(bytes),
    };
    *bytes = rest;
    number
}

#[inline(always)]
pub fn put_signed(out: &mut Vec<u8>, number: i64) {
    put_number(out, (number << 1 ^ number >> 63) as u64);
}

#[inline(always)]
pub fn take_signed(bytes: &mut &[u8]) -> i64 {
    let zigzag = take_number(bytes);
    (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64)
}

#[inline(always)]
pub fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    put_number(out, bytes.len() as u64);
    append(out, bytes);
}

#[inline(always)]
pub fn take_bytes<'a>(bytes: &mut &'a [u8]) -> &'a [u8] {
    let length = take_number(bytes) as usize;
    bytes.split_off(..length).expect("state is well formed")
}

#[inline(always)]
pub fn take_array<const N: usize>(bytes: &mut &[u8]) -> [u8; N] {
    let (array, rest) = bytes.split_first_chunk().expect("state is well formed");
    *bytes = rest;
    *array
}

/// Labels and terms are a few bytes long, where a call to `memcpy` costs more than the copy.
#[inline(always)]
pub fn append(out: &mut Vec<u8>, bytes: &[u8]) {
    if bytes.len() > 8 {
        return out.extend_from_slice(bytes);
    }
    for &byte in bytes {
        out.push(byte);
    }
}

/// Compares labels without a call to `memcmp`, which costs more than comparing a few bytes.
#[inline(always)]
pub fn same(left: &[u8], right: &[u8]) -> bool {
    left.len() == right.len()
        && if left.len() > 8 { left == right } else { left.iter().zip(right).all(|(a, b)| a == b) }
}

/// Appends a frame. Readers can skip its body.
#[inline]
pub fn put_frame(out: &mut Vec<u8>, tag: u8, header: impl Encode, body: &[u8]) {
    put(out, (tag, header, body));
}

/// Appends a frame that is all header.
pub fn put_header(out: &mut Vec<u8>, header: impl Encode) {
    put_frame(out, FIRST_TAG, header, &[]);
}

/// The header and body of each frame, for a value whose frames all have one layout.
#[inline]
pub fn frames<'a, H: BorrowDecode<'a, ()>>(mut value: &'a [u8]) -> impl Iterator<Item = (H, &'a [u8])> {
    std::iter::from_fn(move || {
        value = value.get(1..)?;
        Some((take(&mut value), take_bytes(&mut value)))
    })
}

/// The header of each frame.
pub fn headers<'a, H: BorrowDecode<'a, ()>>(value: &'a [u8]) -> impl Iterator<Item = H> {
    frames(value).map(|(header, _)| header)
}

/// The tag, header and body of each frame, where the header is a time.
#[inline]
pub fn timed_frames(mut value: &[u8]) -> impl Iterator<Item = (u8, i64, &[u8])> {
    std::iter::from_fn(move || {
        let tag = *value.split_off_first()?;
        Some((tag, take_signed(&mut value), take_bytes(&mut value)))
    })
}
