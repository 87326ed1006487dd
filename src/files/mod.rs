//! Files of events: wherever they are, however they are packed, and whatever their columns are called.
//!
//! An [`InputFile`] gives bytes, and `stream` unpacks them to text or Parquet. A [`FileReader`] cuts that into chunks
//! of whole records, and `recognise` completes the mapping from the first chunk. [`Files`] reads files once, on all
//! cores; a [`Follower`] reads them as they grow.

mod archive;
mod avro;
mod chunks;
mod csv;
mod dump;
mod expansion;
mod follow;
mod header;
mod input_file;
mod layout;
mod numbers;
mod outsized;
mod parquet;
mod reader;
mod recognise;
mod report;
mod scan;
mod spreadsheet;
mod stream;
mod table;
mod text;
mod workbook;

pub use self::parquet::parquet_schema;
pub use follow::Follower;
pub use input_file::InputFile;
pub use reader::FileReader;
pub use recognise::{FirstRecords, Hints, NamedFields, Recognition, recognise};
pub use report::Report;
pub use scan::{Files, ReadOptions, Sink};
pub use spreadsheet::write_rows;
pub use text::{excerpt, read_text};
