//! What the clients of the schema registry and of ClickHouse share.

use std::{path::Path, time::Duration};

use anyhow::{Context, Result};
use reqwest::{Certificate, blocking::Client};
use url::Url;

/// The error names the setting, and leaves out the text, which may hold a password.
pub fn url(setting: &str, text: &str) -> Result<Url> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.with_context(|| format!("{setting} must be a URL that starts with http:// or https://"))
}

pub fn client(ca_file: Option<&Path>, timeout: Duration) -> Result<Client> {
    let mut client = Client::builder().connect_timeout(Duration::from_secs(10)).timeout(timeout);
    if let Some(path) = ca_file {
        let pem = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        client = client.tls_certs_only(Certificate::from_pem_bundle(&pem)?);
    }
    Ok(client.build()?)
}
