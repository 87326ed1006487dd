//! Values framed for a Confluent Schema Registry, made into JSON.

mod client;
mod decoder;
mod protobuf;
mod protobuf_json;
mod schema_id;
mod schemas;
mod settings;

pub use client::RegistryClient;
pub(super) use decoder::SchemaDecoder;
pub use schemas::Unavailable;
pub use settings::Settings;
