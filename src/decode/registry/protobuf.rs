//! A registered Protobuf schema, compiled.

use anyhow::{Context, Result};
use hashbrown::HashMap;
use prost_reflect::{DescriptorPool, FileDescriptor, MessageDescriptor, prost::encoding::decode_varint};
use protox::file::{File, FileResolver, GoogleFileResolver};

const ROOT: &str = "registered schema.proto";
/// Serializers leave these imports out of a schema's references. Each file follows a line `// file <name>`, and has only
/// the names and numbers of Confluent's or Google's definition (googleapis, Apache-2.0).
const BUILT_IN: &str = include_str!("built_in.proto.txt");

pub struct Protobuf(FileDescriptor);

struct ProtoSources(HashMap<String, String>);

impl FileResolver for ProtoSources {
    fn open_file(&self, name: &str) -> Result<File, protox::Error> {
        match self.0.get(name) {
            Some(source) => File::from_source(name, source),
            None => GoogleFileResolver::new().open_file(name),
        }
    }
}

impl Protobuf {
    pub fn new(text: &str, references: Vec<(String, String)>) -> Result<Self> {
        let built_in = BUILT_IN.split("// file ").filter_map(|file| file.split_once('\n'));
        let built_in = built_in.map(|(name, text)| (name.to_owned(), format!("syntax = \"proto3\";\n{text}")));
        let sources = built_in.chain([(ROOT.to_owned(), text.to_owned())]).chain(references);
        let mut compiler = protox::Compiler::with_file_resolver(ProtoSources(sources.collect()));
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
