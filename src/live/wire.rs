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
        Some(take(&mut value))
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
