//! ClickHouse's HTTP interface. Values travel as parameters, and never inside a statement.

use std::{
    io::{BufRead, BufReader, Read},
    time::Duration,
};

use anyhow::{Context, Result, bail};
use serde::de::DeserializeOwned;
use url::Url;

use super::settings::Settings;
use crate::decode::{MAX_RECORD_BYTES, http};
use crate::files::excerpt;

/// For each read: a long query may be silent while it aggregates.
const TIMEOUT: Duration = Duration::from_secs(900);

/// Blocking.
pub struct Client {
    http: reqwest::blocking::Client,
    url: Url,
    username: Option<String>,
    password: Option<String>,
}

/// The values of a statement.
#[derive(Debug, Default)]
pub struct Parameters(Vec<(String, String)>);

impl Parameters {
    /// Returns what stands for the value in the statement.
    pub fn text(&mut self, value: &str) -> String {
        let name = format!("p{}", self.0.len());
        // The server reads a parameter as it would a TSV cell.
        let escaped = value.replace('\\', "\\\\").replace('\t', "\\t").replace('\n', "\\n").replace('\r', "\\r");
        self.0.push((format!("param_{name}"), escaped));
        format!("{{{name}:String}}")
    }

    pub fn list<'a>(&mut self, values: impl IntoIterator<Item = &'a String>) -> String {
        format!("({})", values.into_iter().map(|value| self.text(value)).collect::<Vec<_>>().join(", "))
    }
}

pub fn identifier(name: &str) -> String {
    format!("`{}`", name.replace('\\', "\\\\").replace('`', "\\`"))
}

/// Of `table` or `database.table`.
pub fn table_name(name: &str) -> String {
    name.splitn(2, '.').map(identifier).collect::<Vec<_>>().join(".")
}

impl Client {
    pub fn new(settings: &Settings) -> Result<Self> {
        Ok(Self {
            http: http::client(settings.ca_file.as_deref(), TIMEOUT)?,
            url: settings.address()?,
            username: settings.username.clone(),
            password: std::env::var("FUNNELD_CLICKHOUSE_PASSWORD").ok().or(settings.password.clone()),
        })
    }

    /// Its address, without credentials.
    pub fn name(&self) -> String {
        self.url.origin().ascii_serialization()
    }

    pub fn version(&self) -> Result<String> {
        let rows: Vec<[String; 1]> = self.rows("SELECT version()", &Parameters::default())?;
        Ok(rows.concat().concat())
    }

    pub(super) fn execute(&self, statement: String, parameters: &Parameters) -> Result<()> {
        self.lines(statement, parameters, |_| Ok(()))
    }

    /// A small result, whole.
    pub(super) fn rows<T: DeserializeOwned>(&self, query: &str, parameters: &Parameters) -> Result<Vec<T>> {
        let mut rows = Vec::new();
        self.each_row(query, parameters, |row| {
            rows.push(row);
            Ok(())
        })?;
        Ok(rows)
    }

    pub(super) fn each_row<T: DeserializeOwned>(
        &self,
        query: &str,
        parameters: &Parameters,
        mut each: impl FnMut(T) -> Result<()>,
    ) -> Result<()> {
        self.lines(format!("{query} FORMAT JSONCompactEachRow"), parameters, |line| {
            let row = serde_json::from_str(&String::from_utf8_lossy(line));
            each(row.with_context(|| format!("ClickHouse sent {}", excerpt(line)))?)
        })
    }

    /// Streams a result's lines of JSON.
    pub(super) fn lines(
        &self,
        statement: String,
        parameters: &Parameters,
        mut each: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let failed = || format!("ClickHouse at {}", self.name());
        let mut request = self.http.post(self.url.clone()).query(&parameters.0).body(statement);
        if self.username.is_some() || self.password.is_some() {
            request = request.basic_auth(self.username.as_deref().unwrap_or("default"), self.password.as_ref());
        }
        let reply = request.send().map_err(reqwest::Error::without_url).with_context(failed)?;
        let status = reply.status();
        let mut body = BufReader::with_capacity(1 << 18, reply);
        let mut line = Vec::new();
        while (&mut body).take(MAX_RECORD_BYTES as u64).read_until(b'\n', &mut line).with_context(failed)? > 0 {
            // A query that fails half-way has already answered 200, and ends with its error in place of a row.
            let is_row = matches!(line[..], [b'{' | b'[', .., b'\n']) && !line.starts_with(b"{\"exception\": ");
            if !status.is_success() || !is_row {
                body.take(1000).read_to_end(&mut line).ok();
                line.truncate(1000);
                bail!("{} answers: {}", failed(), String::from_utf8_lossy(&line).trim());
            }
            each(line.trim_ascii_end())?;
            line.clear();
        }
        if !status.is_success() {
            bail!("{} answers {status}", failed());
        }
        Ok(())
    }
}
