//! The bytes of stored state. The only module that names bincode; `state-schema/README.md` describes the result.

pub(super) use bincode::{BorrowDecode, Decode, Encode};
use bincode::{config, enc::write::Writer, error::EncodeError};

/// Leads every stored value, and every piece appended to one.
pub const FORMAT: u8 = 1;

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
    if bytes.len() > 8 { out.extend_from_slice(bytes) } else { bytes.iter().for_each(|&byte| out.push(byte)) }
}

/// Likewise for `memcmp`.
#[inline(always)]
pub fn same(left: &[u8], right: &[u8]) -> bool {
    left.len() == right.len()
        && if left.len() > 8 { left == right } else { left.iter().zip(right).all(|(a, b)| a == b) }
}

/// Appends one piece of a stored value: the format, a header, and a body that readers can skip.
#[inline]
pub fn put_piece(out: &mut Vec<u8>, header: impl Encode, body: &[u8]) {
    put(out, (FORMAT, header, body));
}

/// The header and body of each piece.
#[inline]
pub fn pieces<'a, H: BorrowDecode<'a, ()>>(mut value: &'a [u8]) -> impl Iterator<Item = (H, &'a [u8])> {
    std::iter::from_fn(move || {
        value = value.get(1..)?;
        Some((take(&mut value), take_bytes(&mut value)))
    })
}

/// As [`pieces`], where the header is a time.
#[inline]
pub fn timed_pieces(mut value: &[u8]) -> impl Iterator<Item = (i64, &[u8])> {
    std::iter::from_fn(move || {
        value = value.get(1..)?;
        Some((take_signed(&mut value), take_bytes(&mut value)))
    })
}

/// A value of one piece that is all header.
pub fn to_value(header: impl Encode) -> Vec<u8> {
    let mut value = Vec::new();
    put_piece(&mut value, header, &[]);
    value
}

/// The headers of a value made by [`to_value`], or of several appended.
pub fn from_value<'a, H: BorrowDecode<'a, ()>>(value: &'a [u8]) -> impl Iterator<Item = H> {
    pieces(value).map(|(header, _)| header)
}
