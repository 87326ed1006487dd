//! The registry's REST interface.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, de::DeserializeOwned};
use url::Url;

use super::{SchemaId, Settings};
use crate::decode::http;

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REFERENCES: usize = 1000;
/// The registry's own word that it has no such schema. Any other 404 may be a proxy's, or a wrong URL.
const SCHEMA_NOT_FOUND: u32 = 40403;

/// Blocking.
pub struct Client {
    http: reqwest::blocking::Client,
    url: Url,
    username: Option<String>,
    password: Option<String>,
}

#[derive(Debug, Deserialize)]
pub(super) struct Document {
    pub schema: String,
    /// Avro if left out.
    #[serde(rename = "schemaType")]
    pub kind: Option<String>,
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
struct Refusal {
    error_code: u32,
    message: String,
}

pub(super) fn parse_url(text: &str) -> Result<Url> {
    http::url("events.registry.url", text)
}

impl Client {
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
        self.get::<Vec<String>>(["schemas", "types"]).map(drop)
    }

    /// `None` if the registry says that it has no such schema.
    pub(super) fn schema(&self, id: SchemaId) -> Result<Option<Document>> {
        self.get(["schemas"].into_iter().chain(id.to_string().split('/')))
    }

    /// The names and texts of all that a schema refers to, each after those that it refers to itself.
    pub(super) fn references(&self, document: &Document) -> Result<Vec<(String, String)>> {
        let mut found = Vec::new();
        self.collect(document, &mut Vec::new(), &mut found).map(|()| found)
    }

    fn collect(&self, document: &Document, seen: &mut Vec<String>, found: &mut Vec<(String, String)>) -> Result<()> {
        for Reference { name, subject, version } in &document.references {
            if !seen.contains(name) {
                ensure!(seen.len() < MAX_REFERENCES, "it refers to over {MAX_REFERENCES} other schemas");
                seen.push(name.clone());
                let other = self.get(["subjects", subject, "versions", &version.to_string()])?;
                let other: Document = other.with_context(|| format!("the schema {name} that it refers to is gone"))?;
                self.collect(&other, seen, found)?;
                found.push((name.clone(), other.schema));
            }
        }
        Ok(())
    }

    fn get<'a, T: DeserializeOwned>(&self, path: impl IntoIterator<Item = &'a str>) -> Result<Option<T>> {
        let mut url = self.url.clone();
        url.path_segments_mut().expect("an HTTP URL has a path").pop_if_empty().extend(path);
        // Old records may need a schema that has since been retired.
        let request = self.http.get(url).query(&[("deleted", "true")]);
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
            Refusal { error_code: SCHEMA_NOT_FOUND, .. } => Ok(None),
            Refusal { message, .. } => bail!("{}", format!("it answers {status} {message}").trim_end()),
        }
    }
}
