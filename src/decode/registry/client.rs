//! The registry's REST interface.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, de::DeserializeOwned};
use url::Url;

use super::schema_id::SchemaId;
use super::settings::Settings;
use crate::decode::http;

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REFERENCES: usize = 1000;
/// The registry's own word that it has no such schema. Any other 404 may be a proxy's, or a wrong URL.
const SCHEMA_NOT_FOUND: u32 = 40403;
const SUBJECT_NOT_FOUND: u32 = 40401;

/// Blocking.
pub struct RegistryClient {
    http: reqwest::blocking::Client,
    url: Url,
    username: Option<String>,
    password: Option<String>,
}

pub(super) struct SchemaTexts {
    /// `AVRO`, `PROTOBUF` or `JSON`.
    pub kind: String,
    pub text: String,
    /// The names and texts of all that it refers to, each after those that it refers to itself.
    pub references: Vec<(String, String)>,
}

#[derive(Debug, Deserialize)]
struct SchemaReply {
    schema: String,
    /// Avro if left out.
    #[serde(rename = "schemaType")]
    kind: Option<String>,
    #[serde(default)]
    references: Vec<Reference>,
}

#[derive(Debug, Clone, Deserialize)]
struct Reference {
    name: String,
    subject: String,
    version: i64,
}

#[derive(Debug, Default, Deserialize)]
struct ErrorReply {
    error_code: u32,
    message: String,
}

pub(super) fn parse_url(text: &str) -> Result<Url> {
    http::url("events.registry.url", text)
}

impl RegistryClient {
    pub fn new(settings: &Settings) -> Result<Self> {
        Ok(Self {
            http: http::client(settings.ca_file.as_deref(), TIMEOUT)?,
            url: parse_url(settings.url.as_deref().unwrap_or_default())?,
            username: settings.username.clone(),
            password: std::env::var("FUNNELD_REGISTRY_PASSWORD").ok().or(settings.password.clone()),
        })
    }

    /// Its address, without credentials.
    pub fn name(&self) -> String {
        self.url.origin().ascii_serialization()
    }

    /// Checks that it answers, and lets us in.
    pub fn check(&self) -> Result<()> {
        self.get::<Vec<String>>(["schemas", "types"], None).map(drop)
    }

    /// `None` if the registry says that it has no such schema.
    ///
    /// A schema's number is unique only within its context, and the registry finds that from the subject. Not every
    /// producer names its subject after the topic, so the default context is asked next.
    pub(super) fn schema(&self, id: SchemaId, topic: &str) -> Result<Option<SchemaTexts>> {
        let path = format!("schemas/{id}");
        let mut reply = None::<SchemaReply>;
        if !topic.is_empty() {
            reply = self.get(path.split('/'), Some(&format!("{topic}-value")))?;
        }
        if reply.is_none() {
            reply = self.get(path.split('/'), None)?;
        }
        let Some(reply) = reply else { return Ok(None) };
        let kind = reply.kind.clone().unwrap_or_else(|| "AVRO".to_owned());
        let mut references = Vec::new();
        // JSON needs no schema to be read.
        if kind != "JSON" {
            self.collect(&reply, &mut Vec::new(), &mut references)?;
        }
        Ok(Some(SchemaTexts { kind, text: reply.schema, references }))
    }

    fn collect(&self, document: &SchemaReply, seen: &mut Vec<String>, found: &mut Vec<(String, String)>) -> Result<()> {
        for Reference { name, subject, version } in &document.references {
            if !seen.contains(name) {
                ensure!(seen.len() < MAX_REFERENCES, "it refers to over {MAX_REFERENCES} other schemas");
                seen.push(name.clone());
                let other = self.get(["subjects", subject, "versions", &version.to_string()], None)?;
                let other: SchemaReply =
                    other.with_context(|| format!("the schema {name} that it refers to is gone"))?;
                self.collect(&other, seen, found)?;
                found.push((name.clone(), other.schema));
            }
        }
        Ok(())
    }

    fn get<'a, T: DeserializeOwned>(
        &self,
        path: impl IntoIterator<Item = &'a str>,
        subject: Option<&str>,
    ) -> Result<Option<T>> {
        let mut url = self.url.clone();
        url.path_segments_mut().expect("an HTTP URL has a path").pop_if_empty().extend(path);
        // Old records may need a schema that has since been retired. Qualified references name their context.
        let request = self.http.get(url).query(&[("deleted", "true"), ("referenceFormat", "qualified")]);
        let request = request.query(&[("subject", subject)]);
        let request = match (&self.username, &self.password) {
            (Some(username), password) => request.basic_auth(username, password.as_ref()),
            (None, Some(token)) => request.bearer_auth(token),
            (None, None) => request,
        };
        let reply = request.send().map_err(reqwest::Error::without_url)?;
        let status = reply.status();
        if status.is_success() {
            return Ok(Some(reply.json().map_err(reqwest::Error::without_url)?));
        }
        match reply.json().unwrap_or_default() {
            ErrorReply { error_code: SCHEMA_NOT_FOUND, .. } => Ok(None),
            ErrorReply { error_code: SUBJECT_NOT_FOUND, .. } if subject.is_some() => Ok(None),
            ErrorReply { message, .. } => bail!("{}", format!("it answers {status} {message}").trim_end()),
        }
    }
}
