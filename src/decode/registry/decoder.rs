//! One thread's way from a framed value to its JSON.

use std::{fmt, sync::Arc};

use hashbrown::HashMap;

use super::client::parse_url;
use super::protobuf_json::{self, PartPaths};
use super::schema_id::SchemaId;
use super::schemas::{self, Unavailable, WriterSchema};
use super::settings::Settings;
use crate::decode::shape::Shape;
use crate::model::Rejection;

pub struct SchemaDecoder {
    settings: Settings,
    /// By topic and id. This spares the lock on the process's cache.
    known: HashMap<String, HashMap<SchemaId, Arc<WriterSchema>>>,
    parts: PartPaths,
}

impl SchemaDecoder {
    pub fn new(settings: &Settings, shape: &Shape) -> anyhow::Result<Self> {
        settings.url.as_deref().map(parse_url).transpose()?;
        Ok(Self { settings: settings.clone(), known: HashMap::new(), parts: PartPaths::new(shape) })
    }

    /// The JSON of a value whose schema's id is in `header` or, failing that, at its own start.
    #[inline(never)]
    pub fn convert<'a>(
        &mut self,
        topic: &str,
        value: &'a [u8],
        header: Option<&[u8]>,
        out: &'a mut String,
    ) -> Result<Result<&'a [u8], Rejection>, Unavailable> {
        let named = SchemaId::split(header.unwrap_or(value));
        let Some((id, after_id)) = named.filter(|(id, _)| !self.settings.reject_schemas.contains(id)) else {
            return Ok(Err(Rejection::Malformed));
        };
        let mut payload = if header.is_some() { value } else { &value[value.len() - after_id.len()..] };
        // JSON needs no schema to be read.
        if self.settings.url.is_none() {
            return Ok(Ok(payload));
        }
        let known = self.known.entry_ref(topic).or_default();
        if !known.contains_key(&id) {
            let Some(schema) = schemas::get(&self.settings, topic, id)? else { return Ok(Err(Rejection::Malformed)) };
            let own = if let WriterSchema::Protobuf(shared) = &*schema { shared.unshared() } else { None };
            known.insert(id, own.map_or(schema, |own| WriterSchema::Protobuf(own).into()));
        }
        out.clear();
        let written = match &*known[&id] {
            WriterSchema::Json => return Ok(Ok(payload)),
            WriterSchema::Avro(reader) => reader.write_json(&mut payload, out).filter(|()| payload.is_empty()),
            WriterSchema::Protobuf(schema) => schema.message(after_id).and_then(|(message, after_indexes)| {
                protobuf_json::write(message, if header.is_some() { value } else { after_indexes }, &self.parts, out)
            }),
        };
        Ok(written.map(|()| out.as_bytes()).ok_or(Rejection::Malformed))
    }
}

impl fmt::Debug for SchemaDecoder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.known.values().flat_map(HashMap::keys)).finish()
    }
}
