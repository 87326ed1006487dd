//! `funneld status`.

use std::{
    io::{self, Write},
    path::PathBuf,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use bytesize::ByteSize;
use serde_json::Value;

use super::output::{json, print};
use super::text_table::{TextTable, printable};
use crate::decode::http;
use crate::files::read_text;

const TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The API of any pod.
    #[arg(default_value = "http://127.0.0.1:8080", env = "FUNNELD_URL", hide_env_values = true)]
    url: String,
    /// A file that holds an admin token. Or put the token itself in FUNNELD_TOKEN.
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Print the API's answer as it is.
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<()> {
    let status = fetch(&args)?;
    if args.json {
        return print(&[], |out| json(&status, out));
    }
    let warnings: Vec<_> = items(&status["warnings"]).map(text).collect();
    print(&warnings, |out| write_table(&status, out))
}

/// Untyped, so that a pod of another version can be asked.
fn fetch(args: &Args) -> Result<Value> {
    let url = http::url("the pod's address", &format!("{}/v1/status", args.url.trim_end_matches('/')))?;
    let pod = url.origin().ascii_serialization();
    let mut request = http::client(None, TIMEOUT)?.get(url);
    if let Some(token) = args.token_file.as_ref().map(read_text).transpose()?.or(std::env::var("FUNNELD_TOKEN").ok()) {
        request = request.bearer_auth(token.trim());
    }
    let response = request.send().map_err(reqwest::Error::without_url).with_context(|| format!("cannot ask {pod}"))?;
    let code = response.status();
    let body: Value = response.json().unwrap_or_default();
    match (code.as_u16(), body["error"]["message"].as_str()) {
        (200, _) if body["partitions"].is_array() => Ok(body),
        (401 | 403, Some(message)) => bail!("{pod}: {message} Give an admin token with --token-file or FUNNELD_TOKEN"),
        (_, Some(message)) => bail!("{pod}: {message}"),
        (_, None) => bail!("{pod} answered {code}, and not as funneld's API does: give the address of --listen"),
    }
}

fn write_table(status: &Value, out: &mut dyn Write) -> io::Result<()> {
    let progress = if status["caught_up"] == true { "Caught up" } else { "Not caught up" };
    let [read, stored, clock] = ["records_read", "records_stored", "as_of"].map(|key| text(&status[key]));
    writeln!(out, "{progress}. Records read: {read}. Stored: {stored}. Clock: {clock}.")?;
    if status["exchange_topic"].is_string() {
        writeln!(out, "The exchange is topic {}.", text(&status["exchange_topic"]))?;
    }
    writeln!(out)?;

    let headings = [
        "partition",
        "owner",
        "epoch",
        "offset",
        "lag",
        "exchange lag",
        "clock",
        "watermark",
        "state",
        "checkpoint",
        "",
    ];
    let mut table = TextTable::new("><>>>><<>><", headings);
    for partition in items(&status["partitions"]) {
        let plain = ["partition", "owner", "epoch", "offset", "lag", "exchange_lag", "clock", "watermark"];
        let state = partition["state_bytes"].as_u64().map(|bytes| ByteSize(bytes).to_string());
        let checkpoint = partition["checkpoint_age_s"].as_f64().map(|seconds| format!("{seconds:.0}s ago"));
        let mut row = plain.map(|key| text(&partition[key])).to_vec();
        row.extend([state, checkpoint].map(|cell| cell.unwrap_or_else(|| "-".to_owned())));
        row.push(trouble(partition).to_owned());
        table.rows.push(row);
        if items(&partition["inputs"]).count() > 1 {
            for input in items(&partition["inputs"]) {
                let [topic, number, offset, lag] = ["topic", "partition", "offset", "lag"].map(|key| text(&input[key]));
                table.rows.push(vec![String::new(), format!("  {topic}/{number}"), String::new(), offset, lag]);
            }
        }
    }
    table.write(out)
}

fn trouble(partition: &Value) -> &str {
    match partition["paused"].as_str() {
        _ if partition["owner"].is_null() => "no owner answers",
        Some(reason) => reason,
        None if partition["behind"] == true => "behind",
        None => "",
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> String {
    match value {
        Value::Null => "-".to_owned(),
        Value::String(text) => printable(text),
        other => other.to_string(),
    }
}
