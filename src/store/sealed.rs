//! The envelope of every JSON object in the store: a format number, a nonce and a checksum around the body.

use anyhow::Result;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::value::{RawValue, to_raw_value};
use xxhash_rust::xxh3::xxh3_64;

use super::refusal::Refusal;

const FORMAT: u32 = 2;

#[derive(Serialize, Deserialize)]
struct Envelope {
    format: u32,
    /// Tells a writer its own write from an equal one of someone else.
    nonce: String,
    checksum: String,
    body: Box<RawValue>,
}

/// An object that is not as it was written.
#[derive(Debug, thiserror::Error)]
#[error("{name} is damaged: {problem}")]
pub struct Damaged {
    pub name: String,
    pub problem: String,
}

impl Damaged {
    pub fn new(name: impl ToString, problem: impl ToString) -> Self {
        Self { name: name.to_string(), problem: problem.to_string() }
    }
}

pub fn seal(body: &impl Serialize) -> Result<Vec<u8>> {
    let body = to_raw_value(body)?;
    let nonce = format!("{:016x}", fastrand::u64(..));
    Ok(serde_json::to_vec(&Envelope { format: FORMAT, nonce, checksum: checksum(&body), body })?)
}

/// Fails with [`Damaged`], or with a [`Refusal`] if a newer funneld wrote the object.
pub fn unseal<T: DeserializeOwned>(name: &str, bytes: &[u8]) -> Result<T> {
    #[derive(Deserialize)]
    struct Header {
        format: u32,
    }
    let damaged = |error| Damaged::new(name, error);
    let Header { format } = serde_json::from_slice(bytes).map_err(damaged)?;
    if format > FORMAT {
        let remedy = "run the newer funneld that wrote it";
        return Err(Refusal(format!(
            "{name} is in format {format}, but this funneld reads up to format {FORMAT}: {remedy}"
        ))
        .into());
    }
    let envelope: Envelope = serde_json::from_slice(bytes).map_err(damaged)?;
    if envelope.checksum != checksum(&envelope.body) {
        return Err(Damaged::new(name, "its checksum does not match").into());
    }
    Ok(serde_json::from_str(envelope.body.get()).map_err(damaged)?)
}

fn checksum(body: &RawValue) -> String {
    format!("{:016x}", xxh3_64(body.get().as_bytes()))
}
