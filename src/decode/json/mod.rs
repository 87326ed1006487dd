//! JSON, read in place. Nothing is built or copied but the few values that someone asked for.

mod lex;
mod path_tree;
mod raw;
mod scan;

pub use lex::{is_number, validate};
pub use raw::{Object, find, find_under, items, members, quote, text_of};
pub(super) use scan::Scanner;
