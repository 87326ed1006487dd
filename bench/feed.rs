//! Ways to get events to funneld.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::support::{Funneld, Launch, Scratch, Topic, binary, output};
use crate::traffic::Event;

/// Sends events, and returns once the broker has them. A website's have no key; others are keyed by user.
pub fn produce(topic: &Topic, events: impl Iterator<Item = Event>) {
    send_all(topic, events, |event| event.device.is_none());
}

/// Sends each event keyed by its user and naming them, as if its sender had always known who it was.
pub fn produce_identified(topic: &Topic, events: impl Iterator<Item = Event>) {
    send_all(topic, events.map(|event| Event { is_anonymous: false, ..event }), |_| true);
}

fn send_all(topic: &Topic, events: impl Iterator<Item = Event>, is_keyed: impl Fn(&Event) -> bool) {
    let mut json = Vec::new();
    for event in events {
        json.clear();
        event.write_json(&mut json);
        if is_keyed(&event) {
            topic.send(event.key(), &json);
        } else {
            topic.send_record(topic.record().payload(&json));
        }
    }
    topic.flush();
}

/// The same items, no faster than `per_second`.
pub fn paced<T>(items: impl Iterator<Item = T>, per_second: u64) -> impl Iterator<Item = T> {
    let started = Instant::now();
    (0..).zip(items).map(move |(index, item)| {
        let due = Duration::from_secs_f64(f64::from(index) / per_second as f64);
        if let Some(early) = due.checked_sub(started.elapsed()) {
            std::thread::sleep(early.max(Duration::from_millis(2)));
        }
        item
    })
}

/// A growing NDJSON file.
pub struct EventFile {
    pub path: String,
    pub events: u64,
    pub scratch: Scratch,
}

impl EventFile {
    pub fn new() -> Self {
        let scratch = Scratch::new();
        Self { path: scratch.write("events.ndjson", ""), events: 0, scratch }
    }

    pub fn append(&mut self, events: impl Iterator<Item = Event>) {
        let mut out = BufWriter::with_capacity(1 << 20, File::options().append(true).open(&self.path).unwrap());
        for event in events {
            event.write_json(&mut out);
            writeln!(out).unwrap();
            self.events += 1;
        }
        out.flush().unwrap();
    }

    /// A funneld that follows this file, on the live path alone.
    pub fn follower(&self) -> Launch {
        Funneld::run().args(["--events", &self.path, "--no-history"])
    }
}

/// Waits, for as long as funneld keeps reading, until it shows this many records.
pub fn catch_up(funneld: &Funneld, records: u64) {
    let read = || funneld.status()["records_read"].as_u64();
    while !funneld.has_read(records) {
        let before = read();
        funneld.process.wait_for("it read on", || read() > before || funneld.has_read(records));
        std::thread::sleep(Duration::from_millis(30));
    }
}

/// What `funneld analyze` answers. `input` are its paths and the flags that say how to read them.
pub fn analyze(input: &[&str], funnels: &Value, query: &Value) -> Value {
    let scratch = Scratch::new();
    let mut command = binary();
    command.arg("analyze").args(input).args(["--format", "json"]);
    command.args(["--funnels", &scratch.write("funnels.json", funnels.to_string())]);
    command.args(["--query", &scratch.write("query.json", query.to_string())]);
    serde_json::from_str(&output(&mut command)).unwrap()
}

/// The users at each step of an answer.
pub fn users(answer: &Value) -> Vec<u64> {
    answer["steps"].as_array().unwrap().iter().map(|step| step["users"].as_u64().unwrap()).collect()
}

/// Waits until all that has been read so far is in a checkpoint, on a funneld with one partition.
pub fn wait_for_checkpoint(funneld: &Funneld) {
    let taken = || funneld.metrics().sum("funneld_checkpoint_stall_seconds_count");
    // One may be under way, and only the start of the one after proves that the next has been committed.
    let enough = taken() + 2.0;
    funneld.process.wait_for("a checkpoint", || taken() >= enough);
}
