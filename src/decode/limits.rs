//! The sizes that an event controls.

pub const MAX_EVENT_BYTES: usize = 1 << 20;
/// For a record that holds a list of events.
pub const MAX_RECORD_BYTES: usize = 16 << 20;
pub const MAX_DEPTH: usize = 64;
/// A field with a longer path can be asked for, but is never listed or suggested.
pub const MAX_LISTED_PATH_BYTES: usize = 256;
