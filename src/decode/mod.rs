//! From bytes and rows to events. Pure, but for fetching schemas from a registry.
//!
//! Every format becomes *cells*, the texts at the paths that someone wants, and one assembler makes the event of them.

mod assemble;
mod avro;
mod cells;
mod decoder;
mod field_name;
mod fields;
mod fingerprint;
pub mod http;
pub mod json;
mod limits;
mod mapping;
mod preset;
pub mod registry;
mod row;
pub mod seek;
mod settings;
mod shape;
mod snowplow;
mod time;
pub mod typed;
mod unpack;

pub use avro::AvroSchema;
pub use decoder::{Decoder, Record};
pub use field_name::{FieldName, is_among};
pub use fields::{FieldReader, each_field, lookup_paths};
pub use limits::{MAX_EVENT_BYTES, MAX_RECORD_BYTES};
pub use mapping::{Mapping, RecordTimes};
pub use preset::Preset;
pub use registry::Unavailable;
pub use row::RowDecoder;
pub use settings::Settings;
pub use shape::{ConnectorEnvelope, Shape};
pub use snowplow::{enriched_tsv_as_json, is_enriched_tsv};
pub use time::{TimeFormat, TimeParser};
pub use unpack::{structure, unpack};
