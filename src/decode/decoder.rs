//! From a record, in any format, to its events.

use std::sync::Arc;

use super::assemble::{ArrivalTimes, Assembler};
use super::cells::{CellId, CellKind, Cells, WantedPaths};
use super::json::Scanner;
use super::limits::{MAX_EVENT_BYTES, MAX_RECORD_BYTES};
use super::mapping::Mapping;
use super::registry::{SchemaDecoder, Unavailable};
use super::settings::Settings;
use super::snowplow::{self, is_enriched_tsv};
use super::time::TimeParser;
use super::unpack;
use crate::model::{Event, Millis, Rejection};

/// A Kafka record, or a line or row of a file.
#[derive(Debug, Clone, Copy, Default)]
pub struct Record<'a> {
    /// Empty for a tombstone, which holds no event and is not rejected.
    pub value: &'a [u8],
    /// The Kafka topic, by which the schema registry tells its contexts apart.
    pub topic: &'a str,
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

    fn has_schema(&self) -> bool {
        self.schema_header.is_some() || matches!(self.value, [0 | 1, ..])
    }
}

/// One for each thread.
#[derive(Debug)]
pub struct Decoder {
    fields: Vec<String>,
    own: JsonDecoder,
    /// For the last record that brought its own settings.
    recognised: Option<(Arc<Settings>, JsonDecoder)>,
    registry: SchemaDecoder,
    /// The JSON of a record in another format.
    converted: String,
}

impl Decoder {
    /// Events will carry the values of `fields`, in that order.
    pub fn new(settings: &Settings, fields: &[String]) -> anyhow::Result<Self> {
        Ok(Self {
            fields: fields.to_vec(),
            own: JsonDecoder::new(Mapping::new(settings)?, fields),
            recognised: None,
            registry: SchemaDecoder::new(&settings.registry, &settings.shape())?,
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
            let decoder = Mapping::new(settings).map(|mapping| JsonDecoder::new(mapping, &self.fields));
            self.recognised = decoder.ok().map(|decoder| (Arc::clone(settings), decoder));
        }
        let decoder = match (record.settings, &mut self.recognised) {
            (Some(_), Some((_, recognised))) => recognised,
            _ => &mut self.own,
        };
        let shape = &decoder.assembler.mapping.shape;
        let json = match record.value {
            value if value.len() > decoder.max_bytes => Err(Rejection::TooLarge),
            value @ [b'{', ..] if record.schema_header.is_none() => text(value),
            // A dump of a topic shows a tombstone as `null`.
            b"" | b"null" => return Ok(()),
            value if record.has_schema() => {
                self.registry.convert(record.topic, value, record.schema_header, &mut self.converted)?.and_then(text)
            }
            value if shape.is_snowplow && is_enriched_tsv(value) => {
                text(value).map(|line| snowplow::to_json(line, &shape.json_fields, &mut self.converted))
            }
            value => text(value).map(|json| json.trim_start_matches('\u{feff}')),
        };
        let arrival = ArrivalTimes { record_time: record.time.and_then(TimeParser::readable), now };
        if let Err(rejection) = json.and_then(|json| decoder.record(json, arrival, &mut emit)) {
            emit(Err(rejection));
        }
        Ok(())
    }

    /// A record's value as JSON if it has a schema, and otherwise as it is.
    pub fn plain_value<'a>(&'a mut self, record: Record<'a>) -> Result<&'a [u8], Unavailable> {
        if !record.has_schema() {
            return Ok(record.value);
        }
        let converted = self.registry.convert(record.topic, record.value, record.schema_header, &mut self.converted)?;
        Ok(converted.unwrap_or_default())
    }
}

#[inline]
fn text(bytes: &[u8]) -> Result<&str, Rejection> {
    simdutf8::basic::from_utf8(bytes).map_err(|_| Rejection::Malformed)
}

/// Reads JSON records of one shape.
#[derive(Debug)]
struct JsonDecoder {
    scanner: Scanner,
    cells: Cells,
    assembler: Assembler,
    /// Cells whose presence means that the record must be unpacked.
    packed: Vec<CellId>,
    /// Those that mean it if they hold a string.
    stringified: Vec<CellId>,
    /// Snowplow's `event`. Its self-describing events keep their data under keys that cannot be known in advance.
    snowplow_kind: Option<CellId>,
    max_bytes: usize,
}

impl JsonDecoder {
    fn new(mapping: Mapping, fields: &[String]) -> Self {
        let mut paths = WantedPaths::default();
        let shape = &mapping.shape;
        let always = [&shape.events, &shape.key_value_fields, &shape.properties].into_iter().flatten();
        Self {
            packed: always.map(|name| paths.cell(name)).collect(),
            snowplow_kind: shape.is_snowplow.then(|| paths.cell("event")),
            stringified: shape.json_fields.iter().map(|name| paths.cell(name)).collect(),
            max_bytes: if shape.events.is_empty() && shape.envelope.is_none() {
                MAX_EVENT_BYTES
            } else {
                MAX_RECORD_BYTES
            },
            assembler: Assembler::new(mapping, fields, &mut paths),
            scanner: Scanner::new(&mut paths),
            cells: Cells::new(&paths),
        }
    }

    #[inline]
    fn record(
        &mut self,
        json: &str,
        arrival: ArrivalTimes,
        emit: &mut impl FnMut(Result<&Event, Rejection>),
    ) -> Result<(), Rejection> {
        self.scanner.scan(json, &mut self.cells)?;
        if self.is_packed(json) {
            self.unpack(json, arrival, emit);
            return Ok(());
        }
        self.event(json, arrival, emit)
    }

    #[inline(always)]
    fn is_packed(&self, json: &str) -> bool {
        self.packed.iter().any(|&cell| self.cells.kind(cell) != CellKind::Missing)
            || self.stringified.iter().any(|&cell| self.cells.text(cell, json).is_some())
            || self.snowplow_kind.is_some_and(|cell| self.cells.text(cell, json).is_none_or(|kind| kind == "unstruct"))
            || self.assembler.mapping.shape.envelope.is_some()
    }

    #[inline(never)]
    fn unpack(&mut self, json: &str, arrival: ArrivalTimes, mut emit: &mut dyn FnMut(Result<&Event, Rejection>)) {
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
        arrival: ArrivalTimes,
        emit: &mut impl FnMut(Result<&Event, Rejection>),
    ) -> Result<(), Rejection> {
        if json.len() > MAX_EVENT_BYTES {
            return Err(Rejection::TooLarge);
        }
        self.assembler.assemble(&mut self.cells, json, json.as_bytes(), arrival, emit)
    }
}
