//! Protobuf to JSON, with the fields named as in the schema.

use anyhow::{Context, Result};
use hashbrown::HashMap;
use prost_reflect::{
    DescriptorPool, DynamicMessage, FileDescriptor, MessageDescriptor, SerializeOptions, prost::encoding::decode_varint,
};
use protox::file::{File, FileResolver, GoogleFileResolver};

use crate::decode::json::{Object, members};

const ROOT: &str = "registered schema.proto";
/// Registries leave this import out of a schema's references.
const CONFLUENT_META: (&str, &str) = (
    "confluent/meta.proto",
    r#"syntax = "proto3"; package confluent; import "google/protobuf/descriptor.proto";
    message Meta { string doc = 1; map<string, string> params = 2; repeated string tags = 3; }
    extend google.protobuf.FileOptions { Meta file_meta = 1088; }
    extend google.protobuf.MessageOptions { Meta message_meta = 1088; }
    extend google.protobuf.FieldOptions { Meta field_meta = 1088; }
    extend google.protobuf.EnumOptions { Meta enum_meta = 1088; }
    extend google.protobuf.EnumValueOptions { Meta enum_value_meta = 1088; }"#,
);
/// So that `beta = false`, `price = 0` and an enum's first value are there to be filtered on.
const AS_JSON: SerializeOptions =
    SerializeOptions::new().use_proto_field_name(true).stringify_64_bit_integers(false).skip_default_fields(false);

pub struct Protobuf(FileDescriptor);

struct Sources(HashMap<String, String>);

impl FileResolver for Sources {
    fn open_file(&self, name: &str) -> Result<File, protox::Error> {
        match self.0.get(name) {
            Some(source) => File::from_source(name, source),
            None => GoogleFileResolver::new().open_file(name),
        }
    }
}

impl Protobuf {
    pub fn new(text: &str, references: Vec<(String, String)>) -> Result<Self> {
        let own = [CONFLUENT_META, (ROOT, text)].map(|(name, text)| (name.to_owned(), text.to_owned()));
        let mut compiler = protox::Compiler::with_file_resolver(Sources(own.into_iter().chain(references).collect()));
        compiler.open_file(ROOT)?;
        compiler.descriptor_pool().get_file_by_name(ROOT).map(Self).context("the schema is empty")
    }

    /// Each field that is read counts a reference to its schema, so threads that shared one would wait for each other.
    pub fn unshared(&self) -> Option<Self> {
        let pool = DescriptorPool::decode(self.0.parent_pool().encode_to_vec().as_slice()).ok()?;
        pool.get_file_by_name(ROOT).map(Self)
    }

    /// The message that a list of indexes points to, and what follows the list. No indexes mean the first.
    pub fn message<'a>(&self, mut bytes: &'a [u8]) -> Option<(MessageDescriptor, &'a [u8])> {
        // They are zigzag-coded, and never negative.
        let mut next = || decode_varint(&mut bytes).ok().map(|coded| (coded >> 1) as usize);
        let count = next().unwrap_or(0);
        let outermost = self.0.messages().nth(if count == 0 { 0 } else { next()? })?;
        let message = (1..count).try_fold(outermost, |outer, _| {
            outer.child_messages().filter(|inner| !inner.is_map_entry()).nth(next()?)
        })?;
        Some((message, bytes))
    }
}

pub fn write_json(kind: MessageDescriptor, bytes: &[u8], never_zero: &[String], out: &mut String) -> Option<()> {
    let (message, mut json) = (DynamicMessage::decode(kind.clone(), bytes).ok()?, Vec::with_capacity(2 * bytes.len()));
    message.serialize_with_options(&mut serde_json::Serializer::new(&mut json), &AS_JSON).ok()?;
    let json = str::from_utf8(&json).ok()?;
    let is_unset = |name: &str| kind.get_field_by_name(name).is_some_and(|field| !message.has_field(&field));
    if never_zero.iter().any(|name| is_unset(name)) {
        let mut object = Object::new(out);
        let kept = members(json).filter(|(key, _)| !(never_zero.iter().any(|name| name == key) && is_unset(key)));
        kept.for_each(|(key, value)| object.json(&key, value));
    } else {
        out.push_str(json);
    }
    Some(())
}
