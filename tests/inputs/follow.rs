//! Following files as they grow, are rotated, and are taken up again after a restart.

use std::fs::{self, File};
use std::io::Write;
use std::time::{Duration, SystemTime};

use apache_avro::Codec;
use funneld::decode::Decoder;
use funneld::files::Follower;
use serde_json::json;

use crate::packed::{avro, zipped_shop};
use crate::rig::{SHOP, decoded, gzip, ndjson, settings, shop_events, users, zip};
use crate::support::{Funneld, Scratch, wait_for};

/// The users of up to `most` records that are there now.
fn read(follower: &mut Follower, most: usize) -> Vec<String> {
    let (mut decoder, mut found) = (Decoder::new(&settings(""), &[]).unwrap(), Vec::new());
    follower.read(most, |record| found.extend(decoded(&mut decoder, record, 0))).unwrap();
    found.iter().map(|event| event["who"].as_str().unwrap_or("rejected").replace("default/", "")).collect()
}

#[track_caller]
fn assert_next(follower: &mut Follower, expected: &[&str]) {
    let mut found = Vec::new();
    wait_for("the records", || {
        found.extend(read(follower, 100));
        found.len() >= expected.len()
    });
    assert_eq!(found, expected);
}

fn append(path: &str, text: &str) {
    File::options().append(true).open(path).unwrap().write_all(text.as_bytes()).unwrap();
}

fn set_modified(path: &str, time: SystemTime) {
    File::options().append(true).open(path).unwrap().set_modified(time).unwrap();
}

fn event(user: &str) -> String {
    ndjson(&[json!({"user_id": user, "event_type": "a", "timestamp": 1})])
}

#[test]
fn a_cursor_resumes_at_any_record_of_any_format() {
    let events = shop_events();
    let utf16 = format!("\u{feff}{SHOP}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let texts =
        [format!("\u{feff}title\n{SHOP}"), ndjson(&events).trim_end().to_owned(), format!("{:#}", json!(events))];
    for bytes in texts.map(String::into_bytes).into_iter().chain([
        gzip(SHOP),
        utf16,
        crate::formats::parquet(),
        zipped_shop(),
        avro(Codec::Snappy),
    ]) {
        let (scratch, mut found, mut cursor) = (Scratch::new(), Vec::new(), None);
        let path = scratch.write("events", bytes);
        for _ in 0..10 {
            let mut follower = Follower::open(&[&path], &settings(""), cursor.as_deref()).unwrap();
            found.extend(read(&mut follower, 1));
            cursor = Some(follower.cursor());
        }
        assert_eq!(found, ["ana", "ana", "ana", "bo", "bo", "bo", "cy", "cy"]);
    }
}

#[test]
fn half_a_row_waits_for_its_rest_or_for_the_file_to_settle() {
    let scratch = Scratch::new();
    let path = scratch.write("events", "Time,Event,User\n2024-04-06,a,ana\n2024-04-06,a,b");
    set_modified(&path, SystemTime::now() + Duration::from_secs(3600));
    let mut follower = Follower::open(&[&path], &settings(""), None).unwrap();
    assert_eq!(read(&mut follower, 100), ["ana"]);
    append(&path, "o\n2024-04-06,a,cy");
    set_modified(&path, SystemTime::UNIX_EPOCH);
    assert_next(&mut follower, &["bo", "cy"]);
}

#[test]
fn rotation_loses_and_repeats_nothing() {
    let scratch = Scratch::new();
    let (folder, log) = (scratch.path(""), scratch.write("log", event("a")));
    let mut follower = Follower::open(&[&folder], &settings(""), None).unwrap();
    assert_next(&mut follower, &["a"]);

    append(&log, &event("b"));
    fs::rename(&log, scratch.path("old")).unwrap();
    scratch.write("log", event("c"));
    assert_next(&mut follower, &["c", "b"]);

    set_modified(
        &scratch.write("log.gz", gzip(event("c") + &event("d"))),
        SystemTime::now() + Duration::from_secs(3600),
    );
    let mut follower = Follower::open(&[&folder], &settings(""), Some(&follower.cursor())).unwrap();
    assert_eq!(read(&mut follower, 100), [""; 0]);

    let cursor = follower.cursor();
    scratch.write("log", event("e"));
    let mut follower = Follower::open(&[&folder], &settings(""), Some(&cursor)).unwrap();
    assert_eq!(read(&mut follower, 100), ["e", "d"]);
}

#[test]
fn run_warns_of_a_named_field_that_has_not_occurred() {
    let scratch = Scratch::new();
    let path = scratch.write("log", event("a").replace("user_id", "anonymous_id"));
    let pod = Funneld::run().args(["--events", &path, "--user-field", "uid"]).start();
    pod.process.wait_for_log("so far no record has the field");
}

#[test]
fn run_counts_a_table_as_analyze_does() {
    let scratch = Scratch::new();
    let path = scratch.write("shop.csv.gz", gzip(SHOP.replace("user_id,event_type", "Customer,Action")));
    let steps = ["view", "cart", "buy"].map(|name| json!({"event_type": name}));
    let funnel = json!({"funnel_id": "f", "steps": steps, "conversion_window": "7d"});
    let pod = Funneld::run().args(["--events", &path]).funnels(&funnel).start();
    pod.wait_until_read(8);
    assert_eq!(users(&pod.query(&json!({"funnel_id": "f", "source": "realtime"}))), [3, 2, 1]);
}

#[test]
fn an_archive_of_many_files_is_read_once_though_it_is_renamed() {
    let scratch = Scratch::new();
    let members: Vec<_> = (0..300).map(|number| (format!("{number:03}"), event(&number.to_string()))).collect();
    let members: Vec<_> = members.iter().map(|(name, text)| (name.as_str(), text.as_bytes())).collect();
    let path = scratch.write("export.zip", zip(&members));
    let mut follower = Follower::open(&[scratch.path("")], &settings(""), None).unwrap();
    assert_eq!(read(&mut follower, 299).len(), 299);

    fs::rename(path, scratch.path("renamed.zip")).unwrap();
    let mut follower = Follower::open(&[scratch.path("")], &settings(""), Some(&follower.cursor())).unwrap();
    assert_eq!(read(&mut follower, 1000), ["299"]);
}

#[test]
fn a_cursor_of_format_1_resumes_under_todays_defaults() {
    let scratch = Scratch::new();
    let read_before = "User,anonymous_id,event_type,timestamp\nana,,a,1\n";
    let path = fs::canonicalize(scratch.write("events", format!("{read_before}NA,d,a,2\n"))).unwrap();
    let head = (read_before.len(), xxhash_rust::xxh3::xxh3_64(read_before.as_bytes()));
    let table = json!({"separator": 44, "columns": ["User", "anonymous_id", "event_type", "timestamp"], "marks": []});
    let recognised = json!({"user_field": ["User"], "placeholder_ids": ["undefined"], "time_format": "auto",
        "max_clock_skew": "1h", "registry": {"url": null, "username": null, "password": null, "ca_file": null}});
    let cursor = json!({"files": {path.to_str().unwrap(): {"head": head, "layout": 0, "offset": read_before.len()}},
        "vanished": [], "layouts": [{"format": {"Table": table}, "settings": recognised}]});
    let mut follower = Follower::open(&[&path], &settings(""), Some(cursor.to_string().as_bytes())).unwrap();
    assert_eq!(read(&mut follower, 100), ["?d"]);
}
