//! The process's schemas. Each is fetched once, on a thread of its own, so that a silent registry holds up only the
//! partitions that need it.

use std::{
    sync::{Arc, LazyLock},
    time::{Duration, Instant},
};

use anyhow::{Result, bail};
use hashbrown::HashMap;
use parking_lot::{Condvar, Mutex};

use super::{Client, SchemaId, Settings, Unavailable, avro::Avro, protobuf::Protobuf};

/// How long the first record that needs a schema waits for it.
const PATIENCE: Duration = Duration::from_secs(2);
const RETRY_AFTER: Duration = Duration::from_millis(500);
const ABSENT_FOR: Duration = Duration::from_secs(60);

pub enum Schema {
    Avro(Box<Avro>),
    Protobuf(Protobuf),
    Json,
}

enum State {
    /// With why the record waits.
    Fetching(Unavailable),
    Ready(Arc<Schema>),
    Absent(Instant),
    Failed(Unavailable, Instant),
}

static STATES: LazyLock<Mutex<HashMap<(Settings, SchemaId), State>>> = LazyLock::new(Mutex::default);
static FETCHED: Condvar = Condvar::new();

/// `None` if the registry has no such schema.
pub fn get(settings: &Settings, id: SchemaId) -> Result<Option<Arc<Schema>>, Unavailable> {
    let (key, mut states) = ((settings.clone(), id), STATES.lock());
    let due = match states.get(&key) {
        Some(State::Failed(why, at)) if at.elapsed() >= RETRY_AFTER => Some((why.clone(), Duration::ZERO)),
        Some(State::Absent(at)) if at.elapsed() < ABSENT_FOR => None,
        None | Some(State::Absent(_)) => {
            Some((Unavailable(format!("the schema registry has yet to answer for schemas/{id}")), PATIENCE))
        }
        Some(_) => None,
    };
    if let Some((why, patience)) = due {
        states.retain(|_, state| !matches!(state, State::Absent(at) if at.elapsed() >= ABSENT_FOR));
        states.insert(key.clone(), State::Fetching(why));
        let wanted = key.clone();
        std::thread::spawn(move || {
            let state = settle(&wanted.0, id);
            STATES.lock().insert(wanted, state);
            FETCHED.notify_all();
        });
        FETCHED.wait_while_for(&mut states, |states| matches!(states[&key], State::Fetching(_)), patience);
    }
    match &states[&key] {
        State::Ready(schema) => Ok(Some(Arc::clone(schema))),
        State::Absent(_) => Ok(None),
        State::Fetching(why) | State::Failed(why, _) => Err(why.clone()),
    }
}

fn settle(settings: &Settings, id: SchemaId) -> State {
    match fetch(settings, id) {
        Ok(Some(schema)) => State::Ready(Arc::new(schema)),
        Ok(None) => {
            tracing::warn!("the schema registry has no schemas/{id}: records that name it are rejected");
            State::Absent(Instant::now())
        }
        Err(error) => {
            let why = format!("cannot get schemas/{id} from the schema registry: {error:#}");
            State::Failed(Unavailable(why), Instant::now())
        }
    }
}

fn fetch(settings: &Settings, id: SchemaId) -> Result<Option<Schema>> {
    let client = Client::new(settings)?;
    // A replica may lag behind the record for a moment.
    let second_try = || {
        std::thread::sleep(RETRY_AFTER);
        client.schema(id).transpose()
    };
    let Some(document) = client.schema(id).transpose().or_else(second_try).transpose()? else { return Ok(None) };
    Ok(Some(match document.kind.as_deref() {
        None | Some("AVRO") => Schema::Avro(Avro::new(&document.schema, client.references(&document)?)?.into()),
        Some("PROTOBUF") => Schema::Protobuf(Protobuf::new(&document.schema, client.references(&document)?)?),
        Some("JSON") => Schema::Json,
        Some(other) => bail!("its type {other:?} is not one of AVRO, PROTOBUF and JSON"),
    }))
}
