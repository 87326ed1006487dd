//! The process's schemas. Each is fetched once, on a thread of its own, so that a silent registry holds up only the
//! partitions that need it.

use std::{
    sync::{Arc, LazyLock},
    time::{Duration, Instant},
};

use anyhow::{Result, bail};
use hashbrown::HashMap;
use parking_lot::{Condvar, Mutex};

use super::client::{RegistryClient, SchemaTexts};
use super::protobuf::Protobuf;
use super::schema_id::SchemaId;
use super::settings::Settings;
use crate::decode::avro::{AvroReader, AvroSchema};

/// How long the first record that needs a schema waits for it.
const FIRST_WAIT: Duration = Duration::from_secs(2);
const RETRY_AFTER: Duration = Duration::from_millis(500);
const ABSENT_FOR: Duration = Duration::from_secs(60);

/// A record's schema cannot be had for now. The record is not at fault.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{0}")]
pub struct Unavailable(String);

pub enum WriterSchema {
    Avro(Box<AvroReader<'static>>),
    Protobuf(Protobuf),
    Json,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct SchemaKey {
    settings: Settings,
    topic: String,
    id: SchemaId,
}

enum SchemaFetch {
    /// With why the record waits.
    Fetching(Unavailable),
    Ready(Arc<WriterSchema>),
    Absent(Instant),
    Failed(Unavailable, Instant),
}

static STATES: LazyLock<Mutex<HashMap<SchemaKey, SchemaFetch>>> = LazyLock::new(Mutex::default);
static FETCHED: Condvar = Condvar::new();

/// `None` if the registry has no such schema.
pub fn get(settings: &Settings, topic: &str, id: SchemaId) -> Result<Option<Arc<WriterSchema>>, Unavailable> {
    let key = SchemaKey { settings: settings.clone(), topic: topic.to_owned(), id };
    let mut states = STATES.lock();
    let due = match states.get(&key) {
        Some(SchemaFetch::Failed(why, at)) if at.elapsed() >= RETRY_AFTER => Some((why.clone(), Duration::ZERO)),
        Some(SchemaFetch::Absent(at)) if at.elapsed() < ABSENT_FOR => None,
        None | Some(SchemaFetch::Absent(_)) => {
            Some((Unavailable(format!("the schema registry has yet to answer for schemas/{id}")), FIRST_WAIT))
        }
        Some(_) => None,
    };
    if let Some((why, wait)) = due {
        states.retain(|_, state| !matches!(state, SchemaFetch::Absent(at) if at.elapsed() >= ABSENT_FOR));
        states.insert(key.clone(), SchemaFetch::Fetching(why));
        let wanted = key.clone();
        std::thread::spawn(move || {
            let state = fetch(&wanted);
            STATES.lock().insert(wanted, state);
            FETCHED.notify_all();
        });
        FETCHED.wait_while_for(&mut states, |states| matches!(states[&key], SchemaFetch::Fetching(_)), wait);
    }
    match &states[&key] {
        SchemaFetch::Ready(schema) => Ok(Some(Arc::clone(schema))),
        SchemaFetch::Absent(_) => Ok(None),
        SchemaFetch::Fetching(why) | SchemaFetch::Failed(why, _) => Err(why.clone()),
    }
}

fn fetch(key: &SchemaKey) -> SchemaFetch {
    let id = key.id;
    let failed = |why| SchemaFetch::Failed(Unavailable(why), Instant::now());
    let texts = match download(key) {
        Ok(Some(texts)) => texts,
        Ok(None) => {
            tracing::warn!("the schema registry has no schemas/{id}: records that name it are rejected");
            return SchemaFetch::Absent(Instant::now());
        }
        Err(error) => return failed(format!("cannot get schemas/{id} from the schema registry: {error:#}")),
    };
    match parse(texts) {
        Ok(schema) => SchemaFetch::Ready(Arc::new(schema)),
        Err(error) => failed(format!(
            "cannot read schemas/{id} of the schema registry: {error:#}. To reject its records and go on, \
             add {} to events.registry.reject_schemas",
            serde_json::json!(id)
        )),
    }
}

fn download(SchemaKey { settings, topic, id }: &SchemaKey) -> Result<Option<SchemaTexts>> {
    let client = RegistryClient::new(settings)?;
    if let Some(texts) = client.schema(*id, topic)? {
        return Ok(Some(texts));
    }
    // A replica may lag behind the record for a moment.
    std::thread::sleep(RETRY_AFTER);
    client.schema(*id, topic)
}

fn parse(SchemaTexts { kind, text, references }: SchemaTexts) -> Result<WriterSchema> {
    Ok(match kind.as_str() {
        "AVRO" => {
            let references: Vec<_> = references.iter().map(|(_, text)| text.as_str()).collect();
            let schema = AvroSchema::parse(&text, &references)?;
            schema.reader()?;
            // The reader borrows the schema, and a process keeps each one that works for good.
            WriterSchema::Avro(Box::leak(Box::new(schema)).reader()?.into())
        }
        "PROTOBUF" => WriterSchema::Protobuf(Protobuf::new(&text, references)?),
        "JSON" => WriterSchema::Json,
        other => bail!("its type {other:?} is not one of AVRO, PROTOBUF and JSON"),
    })
}
