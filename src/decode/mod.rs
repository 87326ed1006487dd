//! From bytes and rows to events. Pure, but for fetching schemas from a registry.
//!
//! Every format becomes *cells*, the texts at the paths that someone wants, and one assembler makes the event of them.

mod assemble;
mod cells;
mod fields;
pub mod http;
pub mod json;
mod mapping;
pub mod registry;
mod row;
pub mod seek;
mod settings;
mod shape;
mod snowplow;
mod time;
pub mod typed;
mod unpack;

use std::sync::Arc;

use assemble::{Arrival, Assembler};
use cells::{Cell, Cells, Kind, Paths};
pub use fields::{FieldReader, each_field, lookup_paths};
use json::Scanner;
pub use mapping::Mapping;
use registry::Registry;
pub use registry::Unavailable;
pub use row::RowDecoder;
pub use settings::Settings;
pub use shape::{Preset, Shape};
pub use snowplow::is_enriched_tsv;
pub use time::{TimeFormat, Times};
pub use unpack::{structure, unpack};

use crate::model::{Event, Millis, Rejection};

pub const MAX_EVENT_BYTES: usize = 1 << 20;
/// For a record that holds a list of events.
pub const MAX_RECORD_BYTES: usize = 16 << 20;

/// A Kafka record, or a line or row of a file.
#[derive(Debug, Clone, Copy, Default)]
pub struct Record<'a> {
    pub value: &'a [u8],
    /// The Kafka record's time.
    pub time: Option<Millis>,
    /// The Kafka header `__value_schema_id`.
    pub schema_header: Option<&'a [u8]>,
    /// The settings that the record's file was recognised to need, in place of the decoder's.
    pub settings: Option<&'a Arc<Settings>>,
}

impl<'a> Record<'a> {
    pub fn new(value: &'a [u8]) -> Self {
        Self { value, ..Self::default() }
    }
}

/// One for each thread.
#[derive(Debug)]
pub struct Decoder {
    fields: Vec<String>,
    reader: Reader,
    /// For the last record that brought its own settings.
    recognised: Option<(Arc<Settings>, Reader)>,
    registry: Registry,
    /// The JSON of a record in another format.
    converted: String,
}

impl Decoder {
    /// Events will carry the values of `fields`, in that order.
    pub fn new(settings: &Settings, fields: &[String]) -> anyhow::Result<Self> {
        Ok(Self {
            fields: fields.to_vec(),
            reader: Reader::new(Mapping::new(settings)?, fields),
            recognised: None,
            registry: Registry::new(&settings.registry, &settings.shape())?,
            converted: String::new(),
        })
    }

    /// Emits each event that the record holds, or why it is rejected. After an error nothing was emitted, and the
    /// record is to be tried again.
    #[inline]
    pub fn decode(
        &mut self,
        record: Record,
        now: Millis,
        mut emit: impl FnMut(Result<&Event, Rejection>),
    ) -> Result<(), Unavailable> {
        if let Some(settings) = record.settings
            && !self.recognised.as_ref().is_some_and(|(known, _)| Arc::ptr_eq(known, settings))
        {
            let reader = Mapping::new(settings).map(|mapping| Reader::new(mapping, &self.fields));
            self.recognised = reader.ok().map(|reader| (Arc::clone(settings), reader));
        }
        let reader = record.settings.and(self.recognised.as_mut()).map_or(&mut self.reader, |(_, reader)| reader);
        let json = match record.value {
            value if value.len() > reader.max_bytes => Err(Rejection::TooLarge),
            value if record.schema_header.is_some() || matches!(value, [0 | 1, ..]) => {
                self.registry.convert(value, record.schema_header, &mut self.converted)?
            }
            value @ [b'{', ..] => text(value),
            value if reader.assembler.mapping.shape.enriched_tsv && is_enriched_tsv(value) => text(value)
                .map(|line| snowplow::to_json(line, &reader.assembler.mapping.shape.json_fields, &mut self.converted)),
            value => text(value).map(|json| json.trim_start_matches('\u{feff}')),
        };
        let arrival = Arrival { record_time: record.time.and_then(Times::readable), now };
        if let Err(rejection) = json.and_then(|json| reader.record(json, arrival, &mut emit)) {
            emit(Err(rejection));
        }
        Ok(())
    }
}

#[inline]
fn text(bytes: &[u8]) -> Result<&str, Rejection> {
    simdutf8::basic::from_utf8(bytes).map_err(|_| Rejection::Malformed)
}

/// Reads JSON records of one shape.
#[derive(Debug)]
struct Reader {
    scanner: Scanner,
    cells: Cells,
    assembler: Assembler,
    /// Cells whose presence means that the record must be unpacked.
    packed: Vec<Cell>,
    /// Those that mean it if they hold a string.
    stringified: Vec<Cell>,
    max_bytes: usize,
}

impl Reader {
    fn new(mapping: Mapping, fields: &[String]) -> Self {
        let (mut paths, shape) = (Paths::default(), &mapping.shape);
        let always = [&shape.events, &shape.key_value_fields, &shape.properties].into_iter().flatten();
        Self {
            packed: always.map(|name| paths.cell(name)).collect(),
            stringified: shape.json_fields.iter().map(|name| paths.cell(name)).collect(),
            max_bytes: if shape.events.is_empty() { MAX_EVENT_BYTES } else { MAX_RECORD_BYTES },
            assembler: Assembler::new(mapping, fields, &mut paths),
            scanner: Scanner::new(&mut paths),
            cells: Cells::new(&paths),
        }
    }

    #[inline]
    fn record(
        &mut self,
        json: &str,
        arrival: Arrival,
        emit: &mut impl FnMut(Result<&Event, Rejection>),
    ) -> Result<(), Rejection> {
        self.scanner.scan(json, &mut self.cells)?;
        if self.packed.iter().any(|&cell| self.cells.kind(cell) != Kind::Missing)
            || self.stringified.iter().any(|&cell| self.cells.text(cell, json).is_some())
        {
            self.unpack(json, arrival, emit);
            return Ok(());
        }
        self.event(json, arrival, emit)
    }

    #[inline(never)]
    fn unpack(&mut self, json: &str, arrival: Arrival, mut emit: &mut dyn FnMut(Result<&Event, Rejection>)) {
        let shape = Arc::clone(&self.assembler.mapping.shape);
        unpack::unpack(&shape, json, |event| {
            let read =
                |json| self.scanner.scan(json, &mut self.cells).and_then(|()| self.event(json, arrival, &mut emit));
            if let Err(rejection) = event.and_then(read) {
                emit(Err(rejection));
            }
        });
    }

    /// Emits the event that was just scanned.
    #[inline(always)]
    fn event(
        &mut self,
        json: &str,
        arrival: Arrival,
        emit: &mut impl FnMut(Result<&Event, Rejection>),
    ) -> Result<(), Rejection> {
        if json.len() > MAX_EVENT_BYTES {
            return Err(Rejection::TooLarge);
        }
        self.assembler.assemble(&mut self.cells, json, json.as_bytes(), arrival, emit)
    }
}
