//! JSON, read in place. Nothing is built or copied but the few values that someone asked for.

mod lex;
mod raw;
mod scan;

pub use lex::is_number;
pub use raw::{Object, find, find_under, items, members, quote, text_of};
pub(super) use scan::Scanner;

pub const MAX_DEPTH: usize = 64;

/// Checks that `text` is one JSON value, within the limit on depth.
pub fn validate(text: &str) -> Result<(), crate::model::Rejection> {
    let bytes = text.as_bytes();
    lex::finish(bytes, lex::value_end(bytes, lex::skip_space(bytes, 0), 0)?)
}
