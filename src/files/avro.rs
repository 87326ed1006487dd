//! An Avro container file, as a stream of JSON lines.
//!
//! The header and the blocks are read with the schemas that Avro's specification gives them. The library's own file
//! reader would refuse the loose schemas that Java writes, and would stop without a word at an empty block.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use anyhow::{Context, Result, anyhow, bail, ensure};
use apache_avro::{Codec, types::Value};

use super::chunks::CHUNK_BYTES;
use crate::decode::AvroSchema;

const HEADER: &str = r#"{"type": "record", "name": "Header", "fields": [
    {"name": "magic", "type": {"type": "fixed", "name": "Magic", "size": 4}},
    {"name": "meta", "type": {"type": "map", "values": "bytes"}},
    {"name": "sync", "type": {"type": "fixed", "name": "Sync", "size": 16}}]}"#;
const BLOCK: &str = r#"{"type": "record", "name": "Block", "fields": [
    {"name": "count", "type": "long"},
    {"name": "data", "type": "bytes"},
    {"name": "sync", "type": {"type": "fixed", "name": "Sync", "size": 16}}]}"#;

pub struct AvroLines<R> {
    file: BufReader<R>,
    block_schema: AvroSchema,
    schema: AvroSchema,
    codec: Codec,
    /// The marker that ends every block.
    sync: Value,
    /// The current block, decompressed, and how many of its records are still to be read.
    block: Cursor<Vec<u8>>,
    records_left: i64,
    /// Lines that are yet to be handed out.
    lines: Cursor<Vec<u8>>,
}

impl<R: Read> AvroLines<R> {
    pub fn open(file: R) -> Result<Self> {
        let mut file = BufReader::new(file);
        let header = read_fields(&AvroSchema::parse(HEADER, &[])?, &mut file).context("its Avro header is damaged")?;
        let [_, Value::Map(meta), sync] = header else { bail!("its Avro header is damaged") };
        let text = |key: &str| match meta.get(key) {
            Some(Value::Bytes(bytes)) => str::from_utf8(bytes).ok(),
            _ => None,
        };
        let schema = AvroSchema::parse(text("avro.schema").unwrap_or_default(), &[]).context("its Avro schema")?;
        let codec = text("avro.codec").unwrap_or("null");
        let unknown = |_| anyhow!("its Avro codec {codec:?} is not one of null, deflate, snappy and zstandard");
        Ok(Self {
            block_schema: AvroSchema::parse(BLOCK, &[])?,
            codec: codec.parse().map_err(unknown)?,
            block: Cursor::default(),
            records_left: 0,
            lines: Cursor::default(),
            file,
            schema,
            sync,
        })
    }

    /// Returns false at the end of the file.
    fn next_block(&mut self) -> Result<bool> {
        ensure!(self.block.fill_buf()?.is_empty(), "an Avro block holds more than its records");
        if self.file.fill_buf()?.is_empty() {
            return Ok(false);
        }
        let block = read_fields(&self.block_schema, &mut self.file).context("an Avro block, of up to 64 MiB")?;
        let [Value::Long(count @ 0..), Value::Bytes(mut data), sync] = block else { bail!("an Avro block is damaged") };
        ensure!(sync == self.sync, "an Avro block does not end with the file's marker");
        self.codec.decompress(&mut data).context("an Avro block, of up to 64 MiB")?;
        self.block = Cursor::new(data);
        self.records_left = count;
        Ok(true)
    }

    /// Empty at the end of the file.
    fn next_lines(&mut self) -> Result<String> {
        while self.records_left == 0 && self.next_block()? {}
        let reader = self.schema.reader()?;
        let mut lines = String::new();
        let mut record = String::new();
        while self.records_left > 0 && lines.len() < CHUNK_BYTES {
            record.clear();
            reader.write_json(&mut self.block, &mut record).context("an Avro record does not fit its schema")?;
            lines.extend([&record, "\n"]);
            self.records_left -= 1;
        }
        Ok(lines)
    }
}

impl<R: Read> Read for AvroLines<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.lines.fill_buf()?.is_empty() {
            let lines = self.next_lines().map_err(|error| io::Error::other(format!("{error:#}")))?;
            self.lines = Cursor::new(lines.into_bytes());
        }
        self.lines.read(buffer)
    }
}

fn read_fields(schema: &AvroSchema, file: &mut impl Read) -> Result<[Value; 3]> {
    let Value::Record(fields) = schema.reader()?.read(file)? else { bail!("it is not a record") };
    let values: Vec<_> = fields.into_iter().map(|(_, value)| value).collect();
    values.try_into().map_err(|_| anyhow!("it does not have three fields"))
}
