//! What the tests share.

use std::io::Write;
use std::process::{Command, Stdio};

use funneld::decode::{Decoder, Record, Settings};
use funneld::model::{Event, Millis, Value, rfc3339};
use serde_json::{Value as Json, json};

use crate::support::{Scratch, binary};

/// 2025-01-01.
pub const NOW: Millis = 1_735_689_600_000;

pub fn settings(toml: &str) -> Settings {
    toml::from_str(toml).unwrap()
}

/// What a record gives: for each event its parts, or the reason for its rejection.
pub fn decoded(decoder: &mut Decoder, record: Record, fields: usize) -> Vec<Json> {
    let mut found = Vec::new();
    let emit = |event: Result<&Event, _>| found.push(event.map_or_else(|reason| json!(reason), |e| parts(e, fields)));
    decoder.decode(record, NOW, emit).unwrap();
    found
}

pub fn decode(toml: &str, fields: &[&str], record: impl AsRef<[u8]>) -> Vec<Json> {
    let names: Vec<_> = fields.iter().map(|name| name.to_string()).collect();
    decoded(&mut Decoder::new(&settings(toml), &names).unwrap(), Record::new(record.as_ref()), fields.len())
}

/// `who` reads as `tenant/user`, with `?` before an anonymous id, `<-id` for a link and `<=id` for an alias.
fn parts(event: &Event, fields: usize) -> Json {
    let device = event.links.device.map(|id| format!(" <-{id}"));
    let earlier = event.links.merge.and_then(|merge| merge.earlier).map(|id| format!(" <={id}"));
    let who = format!(
        "{}/{}{}{}",
        event.tenant,
        if event.anonymous { "?" } else { "" },
        event.user,
        device.into_iter().chain(earlier).collect::<String>()
    );
    let value = |slot| match event.values.get(slot) {
        Value::Missing => Json::Null,
        Value::Text(text) => json!(text),
        Value::List(items) => json!(items),
        Value::Object => json!({}),
    };
    json!({
        "who": who, "type": event.event_type, "time": rfc3339(event.time), "clock": rfc3339(event.clock),
        "id": event.id, "values": (0..fields).map(value).collect::<Vec<_>>(),
        "body": serde_json::from_slice::<Json>(event.body).unwrap_or_default(),
    })
}

/// An event in one line: who, type, time, id and the values asked for.
pub fn line(event: &Json) -> String {
    let text = |key: &str| event[key].as_str().unwrap_or("-");
    event.as_str().map_or_else(
        || format!("{} | {} | {} | {} | {}", text("who"), text("type"), text("time"), text("id"), event["values"]),
        str::to_owned,
    )
}

pub struct Outcome {
    pub ok: bool,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    pub fn of(command: &mut Command, stdin: &[u8]) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        _ = child.stdin.take().unwrap().write_all(stdin);
        let done = child.wait_with_output().unwrap();
        let [stdout, stderr] = [done.stdout, done.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert!(matches!(done.status.code(), Some(0..=2)), "it crashed: {stderr}");
        Self { ok: done.status.success(), stdout, stderr }
    }

    #[track_caller]
    pub fn json(&self) -> Json {
        assert!(self.ok, "{}", self.stderr);
        serde_json::from_str(&self.stdout).unwrap()
    }

    #[track_caller]
    pub fn users(&self) -> Vec<i64> {
        users(&self.json())
    }

    #[track_caller]
    pub fn entries(&self) -> Vec<i64> {
        self.json()["steps"].as_array().unwrap().iter().map(|step| step["entries"].as_i64().unwrap()).collect()
    }

    #[track_caller]
    pub fn assert_says(&self, words: &str) {
        assert!(self.ok && self.stderr.contains(words), "expected {words:?} in:\n{}", self.stderr);
    }

    #[track_caller]
    pub fn assert_no_warning(&self) {
        assert!(self.ok && !self.stderr.contains("warning"), "{}", self.stderr);
    }

    #[track_caller]
    pub fn assert_refused(&self, cause: &str) {
        assert!(!self.ok && self.stderr.contains(cause), "expected {cause:?} in:\n{}{}", self.stdout, self.stderr);
    }
}

pub fn users(response: &Json) -> Vec<i64> {
    response["steps"].as_array().unwrap().iter().map(|step| step["users"].as_i64().unwrap()).collect()
}

/// Runs funneld with these words, split at spaces.
pub fn funneld(words: &str) -> Outcome {
    Outcome::of(binary().args(words.split_whitespace()), b"")
}

pub const STEPS: &str = "--steps view,cart,buy --format json";

/// Analyzes a file that has these contents.
pub fn analyze(contents: impl AsRef<[u8]>, flags: &str) -> Outcome {
    let scratch = Scratch::new();
    funneld(&format!("analyze {} {flags}", scratch.write("events", contents)))
}

/// Users at view, cart and buy: 3, 2 and 1. With `plan=pro`: 2, 1 and 1.
pub const SHOP: &str = "user_id,event_type,timestamp,plan
ana,view,2024-04-06 10:00:00,pro
ana,cart,2024-04-06 10:01:00,pro
ana,buy,2024-04-07 13:02:00,pro
bo,view,2024-04-13 09:00:00,free
bo,cart,2024-04-13 09:05:00,free
bo,help,2024-04-13 09:06:00,free
cy,buy,2024-04-06 08:00:00,pro
cy,view,2024-04-06 09:00:00,pro
";

pub fn shop_events() -> Vec<Json> {
    let event = |row: &str| {
        let cells: Vec<_> = row.split(',').collect();
        json!({"user_id": cells[0], "event_type": cells[1], "timestamp": cells[2], "properties": {"plan": cells[3]}})
    };
    SHOP.lines().skip(1).map(event).collect()
}

pub fn ndjson(events: &[Json]) -> String {
    events.iter().map(|event| format!("{event}\n")).collect()
}

pub fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

pub fn zip(members: &[(&str, &[u8])]) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    for (name, bytes) in members {
        archive.start_file(*name, zip::write::SimpleFileOptions::default()).unwrap();
        archive.write_all(bytes).unwrap();
    }
    archive.finish().unwrap().into_inner()
}
