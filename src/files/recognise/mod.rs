//! Tells from a file's first records how it is to be read: its vendor, its names for an event's parts, its dates.

mod named;
mod names;
mod outcome;
mod packing;
mod recogniser;
mod sample;
mod time_field;
mod type_field;

pub use named::NamedFields;
pub use names::{as_spelled, column_number, id_columns, parts_named};
pub use outcome::Recognition;
pub use recogniser::{FirstRecords, Hints, recognise};
