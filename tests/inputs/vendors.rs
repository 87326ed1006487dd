//! Each vendor's shape, through its preset and as recognised in a file.

use funneld::decode::FieldReader;
use funneld::files::recognise;
use funneld::model::Value;
use serde_json::json;

use crate::rig::{STEPS, analyze, decode, funneld, line, ndjson, settings};
use crate::support::{Funneld, Kafka, Scratch};

/// The first record must also be recognised for what it is, and `plan` must be in each stored body.
#[track_caller]
fn assert_events(preset: &str, records: &[String], expected: &[&str]) {
    let toml = format!("preset = '{preset}'");
    let events: Vec<_> = records.iter().flat_map(|record| decode(&toml, &["plan"], record)).collect();
    assert_eq!(events.iter().map(line).collect::<Vec<_>>(), expected);
    let mut reader = FieldReader::new(&["plan".to_owned()]);
    for event in events.iter().filter(|event| event.is_object()) {
        let plan = event["values"][0].as_str().map_or(Value::Missing, Value::Text);
        assert_eq!(reader.read(event["body"].to_string().as_bytes()).unwrap().get(0), plan);
    }
    assert_eq!(recognise(&settings(""), &[], &records[..1]).unwrap().preset, settings(&toml).preset);
}

#[test]
fn segment() {
    let at = "2024-04-06T10:00:00Z";
    let records = [
        json!({"type": "track", "event": "Buy", "userId": 7, "anonymousId": "d", "messageId": "m", "timestamp": at,
               "properties": {"plan": "pro"}}),
        json!({"type": "page", "name": "Home", "userId": null, "anonymousId": "d", "originalTimestamp": at}),
        json!({"batch": [{"type": "alias", "previousId": "old", "userId": "new"}, 1], "receivedAt": at}),
    ];
    let expected = [
        r#"default/7 <-d | Buy | 2024-04-06T10:00:00Z | m | ["pro"]"#,
        "default/?d | page:Home | 2024-04-06T10:00:00Z | - | [null]",
        "default/new <=old | alias | 2024-04-06T10:00:00Z | - | [null]",
        "malformed",
    ];
    assert_events("segment", &records.map(|record| record.to_string()), &expected);
}

#[test]
fn a_batch_shares_its_context() {
    let batch = json!({"context": {"locale": "de", "ip": "outer"}, "batch": [
        {"type": "identify", "userId": "u", "timestamp": 1, "context": {"ip": "inner"}}]});
    let events = decode("preset = 'rudderstack'", &["context.locale", "context.ip"], batch.to_string());
    assert_eq!(events[0]["values"], json!(["de", "inner"]));
}

#[test]
fn jitsu() {
    let record = json!({"messageId": "m", "httpPayload": {"type": "identify", "userId": "u", "timestamp": 1712397600}});
    assert_events("jitsu", &[record.to_string()], &["default/u | identify | 2024-04-06T10:00:00Z | m | [null]"]);
}

#[test]
fn posthog() {
    let captured = |event: serde_json::Value| {
        json!({"uuid": "e", "distinct_id": "u", "token": "phc", "now": "2024-04-06T10:00:00Z",
               "sent_at": "2024-04-06T15:00:00+03", "data": event.to_string()})
    };
    let records = [
        captured(
            json!({"event": "buy", "uuid": "", "timestamp": "2024-04-06T11:59:00Z", "properties": {"plan": "pro"}}),
        ),
        captured(json!({"event": "$identify", "offset": 2000, "properties": {"$anon_distinct_id": "d"}})),
        json!({"event": "$create_alias", "distinct_id": 5, "team_id": 2, "timestamp": "2024-04-06 10:00:00.000000",
               "properties": r#"{"alias": "a", "plan": "free"}"#}),
    ];
    let expected = [
        r#"phc/u | buy | 2024-04-06T09:59:00Z | e | ["pro"]"#,
        "phc/u <=d | $identify | 2024-04-06T09:59:58Z | e | [null]",
        r#"2/5 <=a | $create_alias | 2024-04-06T10:00:00Z | - | ["free"]"#,
    ];
    assert_events("posthog", &records.map(|record| record.to_string()), &expected);
}

#[test]
fn an_earlier_id_is_merged_in_whichever_field_it_arrives() {
    let event = |id, name, time, properties| json!({"distinct_id": id, "event": name, "timestamp": time, "properties": properties});
    let events = [
        event("d", "view", 1712397600, json!({})),
        event("d", "cart", 1712397601, json!({})),
        event("u", "$identify", 1712397602, json!({"$anon_distinct_id": "d"})),
        event("u", "buy", 1712397603, json!({})),
    ];
    assert_eq!(analyze(ndjson(&events), STEPS).users(), [1, 1, 1]);
}

#[test]
fn amplitude() {
    let record = json!({"app": 12, "amplitude_id": 9, "event_id": 1, "$insert_id": "i", "user_id": "u", "device_id": "d",
        "event_type": "buy", "event_time": "2024-04-06 10:00:00.123456", "event_properties": {"plan": "pro"}});
    assert_events("amplitude", &[record.to_string()], &[r#"12/u <-d | buy | 2024-04-06T10:00:00.123Z | i | ["pro"]"#]);
}

#[test]
fn mixpanel() {
    let records = [
        ("view", json!({"distinct_id": "$device:d", "$insert_id": "i", "plan": "pro"})),
        ("view", json!({"distinct_id": "d", "$device_id": "d"})),
        ("buy", json!({"distinct_id": "u", "$user_id": "u", "$device_id": "d"})),
        ("$identify", json!({"distinct_id": "d", "$identified_id": "u", "$anon_id": "d"})),
        ("$merge", json!({"$distinct_ids": ["u", "v"]})),
    ];
    let records = records.map(|(event, mut properties)| {
        properties["time"] = json!(1712397600);
        json!({"event": event, "properties": properties}).to_string()
    });
    let expected = [
        r#"default/?d | view | 2024-04-06T10:00:00Z | i | ["pro"]"#,
        "default/?d <-d | view | 2024-04-06T10:00:00Z | - | [null]",
        "default/u <-d | buy | 2024-04-06T10:00:00Z | - | [null]",
        "default/u <=d | $identify | 2024-04-06T10:00:00Z | - | [null]",
        "default/u <=v | $merge | 2024-04-06T10:00:00Z | - | [null]",
    ];
    assert_events("mixpanel", &records, &expected);
}

#[test]
fn snowplow() {
    let mut cells = [""; 131];
    let inner = r#"{"schema": "s", "data": {"schema": "t", "data": {"plan": "pro"}}}"#;
    let (collected, derived) = ("2024-04-06 10:00:05", "2024-04-06 10:00:00.886");
    for (at, text) in [(3, collected), (6, "e"), (15, "d"), (58, inner), (124, derived), (126, "view"), (129, "f")] {
        cells[at] = text;
    }
    let json = json!({"collector_tstamp": "2024-04-06T10:00:00Z", "event_id": "e", "user_id": "u", "event_name": "event",
        "se_action": "buy"});
    let expected = [
        "default/u | buy | 2024-04-06T10:00:00Z | e | [null]",
        r#"default/?d | view | 2024-04-06T10:00:00.886Z | e:f | ["pro"]"#,
    ];
    assert_events("snowplow", &[json.to_string(), cells.join("\t")], &expected);
    assert_eq!(analyze(cells.join("\t") + "\n", &format!("{STEPS} --filter plan=pro")).users(), [1, 0, 0]);
}

#[test]
fn snowplows_tsv_has_its_columns_though_it_has_no_header() {
    let line = |user| {
        let mut cells = [""; 131];
        for (at, text) in [(0, "shop"), (3, "2024-04-06 10:00:05"), (15, user), (126, "view")] {
            cells[at] = text;
        }
        cells.join("\t") + "\n"
    };
    let scratch = Scratch::new();
    let files = [scratch.write("1", line("a")), scratch.write("2", line("b"))].join(" ");
    let outcome = funneld(&format!("analyze {files} {STEPS} --tenant-field app_id --user-field user_id"));
    assert_eq!(outcome.users(), [2, 0, 0]);
    outcome.assert_says("by the preset snowplow");
    funneld(&format!("analyze {files} {STEPS} --user-field userid2")).assert_refused("no column is named");
}

#[test]
fn ga4() {
    let record = json!({"event_name": "buy", "event_timestamp": "1712397600000123", "user_pseudo_id": "31733645.3711323310",
        "event_params": [{"key": "n", "value": {"int_value": "3"}},
                         {"key": "plan", "value": {"int_value": null, "string_value": "pro"}}]});
    let expected = [r#"default/?31733645.3711323310 | buy | 2024-04-06T10:00:00Z | - | ["pro"]"#];
    assert_events("ga4", &[record.to_string()], &expected);
    assert_eq!(decode("preset = 'ga4'", &["event_params.n"], record.to_string())[0]["values"], json!(["3"]));
}

#[test]
fn a_record_may_hold_one_visitors_events() {
    let visit = |session, types: &[&str]| {
        let events: Vec<_> =
            types.iter().zip(1659304800025_i64..).map(|(name, ts)| json!({"ts": ts, "type": name})).collect();
        json!({"session": session, "events": events})
    };
    let visits = [visit(0, &["view", "cart", "buy"]), visit(1, &["cart", "view"])];
    assert_eq!(analyze(ndjson(&visits), STEPS).users(), [2, 1, 1]);
}

#[test]
fn of_a_repeated_key_in_ga4s_pairs_the_last_stands() {
    let plan = |pairs: &str| {
        let record = format!(r#"{{"event_name": "a", "event_timestamp": 5, "user_id": 1, "event_params": [{pairs}]}}"#);
        decode("preset = 'ga4'", &["plan", "other"], record)[0]["values"].take()
    };
    assert_eq!(plan(r#"{"key": "other", "key": "plan", "value": 1, "value": {"int_value": 2}}"#), json!(["2", null]));
    assert_eq!(plan(r#"{"key": "plan", "value": 1}, {"key": "plan", "value": 2}"#), json!(["2", null]));
}

/// An event as its vendor delivers it at this second after 10:00. The device's own time is `made`.
fn delivery(preset: &str, id: &str, made: u32, second: u32) -> serde_json::Value {
    let [made, at] = [made, second].map(|second| format!("2024-04-06T10:00:{second:02}Z"));
    match preset {
        "snowplow" => json!({"event_id": id, "domain_userid": "d", "event_name": "view", "dvce_created_tstamp": made,
            "derived_tstamp": at, "collector_tstamp": at}),
        "posthog" => json!({"uuid": id, "distinct_id": "u", "event": "view", "timestamp": at, "now": at,
            "data": json!({"event": "view", "timestamp": made}).to_string()}),
        _ => json!({"type": "track", "event": "view", "messageId": id, "userId": "u", "originalTimestamp": made,
            "timestamp": at, "receivedAt": at}),
    }
}

#[test]
fn a_retry_counts_once_on_every_path() {
    for preset in ["segment", "rudderstack", "posthog", "snowplow"] {
        let events = [delivery(preset, "a", 0, 30), delivery(preset, "b", 0, 2), delivery(preset, "a", 0, 1)];
        let analyzed = analyze(ndjson(&events), &format!("--preset {preset} --steps view --format json"));
        assert_eq!(analyzed.entries(), [2], "{preset}");

        let topic = Kafka::shared().topic(1);
        events.iter().for_each(|event| topic.send("u", event.to_string()));
        topic.flush();
        let funnel = json!({"funnel_id": "f", "steps": [{"event_type": "view"}], "conversion_window": "1h"});
        let pod = Funneld::run()
            .topic(&topic)
            .funnels(&funnel)
            .args(["--preset", preset, "--checkpoint-interval", "200ms"])
            .start();
        pod.wait_until_stored(3);
        for source in ["realtime", "batch"] {
            let response = pod.query(&json!({"funnel_id": "f", "source": source}));
            assert_eq!(response["steps"][0]["entries"], 2, "{preset} {source}");
        }
    }
}

#[test]
fn events_that_share_an_id_and_not_their_devices_time_are_no_copies() {
    for preset in ["segment", "snowplow"] {
        let events = [delivery(preset, "a", 0, 1), delivery(preset, "a", 5, 6)];
        assert_eq!(analyze(ndjson(&events), "--steps view --format json").entries(), [2], "{preset}");
    }
}

#[test]
fn a_devices_clock_is_corrected_exactly_once() {
    let time = |preset: &str, record: serde_json::Value| {
        decode(&format!("preset = '{preset}'"), &[], record.to_string())[0]["time"].take()
    };
    let (made, sent, received) = ("2024-04-06T09:00:00Z", "2024-04-06T09:05:00Z", "2024-04-06T12:00:00Z");
    let corrected = "2024-04-06T11:55:00Z";
    let mut rudder =
        json!({"event": "a", "userId": 1, "originalTimestamp": made, "sentAt": sent, "receivedAt": received});
    assert_eq!(time("rudderstack", rudder.clone()), corrected);
    rudder["timestamp"] = json!("2024-04-06T11:00:00Z");
    assert_eq!(time("rudderstack", rudder), "2024-04-06T11:00:00Z");

    for inner in [json!({"event": "a", "offset": 300_000}), json!({"event": "a", "timestamp": made})] {
        let mut captured = json!({"distinct_id": 1, "data": inner.to_string(), "sent_at": sent, "now": received});
        assert_eq!(time("posthog", captured.clone()), corrected);
        captured["timestamp"] = json!(corrected);
        assert_eq!(time("posthog", captured), corrected);
    }
}

#[test]
fn mixpanels_aliases_take_a_device_on_either_side() {
    let links = [
        ("$create_alias", json!({"distinct_id": "$device:d", "alias": "u"})),
        ("$create_alias", json!({"distinct_id": "u", "alias": "$device:d"})),
        ("$identify", json!({"$identified_id": "u", "$anon_id": "$device:d"})),
        ("$merge", json!({"$distinct_ids": ["$device:d", "u"]})),
        ("$merge", json!({"$distinct_ids": ["u", "$device:d"]})),
    ];
    for (event, mut properties) in links {
        properties["time"] = json!(5);
        let record = json!({"event": event, "properties": properties}).to_string();
        assert_eq!(decode("preset = 'mixpanel'", &[], &record)[0]["who"], "default/u <=d", "{record}");
    }
}

#[test]
fn snowplows_json_has_its_data_under_the_schemas_name() {
    for data in [json!({"plan": "pro"}), json!(r#"{"plan": "pro"}"#)] {
        let record = json!({"collector_tstamp": 5, "event": "unstruct", "event_name": "buy", "user_id": "u",
            "unstruct_event_com_acme_view_1": null, "unstruct_event_com_acme_buy_1_0_2": data});
        assert_eq!(decode("preset = 'snowplow'", &["plan"], record.to_string())[0]["values"], json!(["pro"]));
    }
}

#[test]
fn debezium_gives_the_rows_that_are_written() {
    let row = json!({"id": 4, "user_id": "u", "event_type": "a", "timestamp": 5, "source": "ads"});
    let change = |op, after| json!({"before": row, "after": after, "op": op, "source": {"table": "events"}});
    let read = |record: serde_json::Value| {
        let events = decode("envelope = 'debezium'", &["source", "debezium.source.table"], record.to_string());
        events.iter().map(line).collect::<Vec<_>>()
    };
    let expected = [r#"default/u | a | 1970-01-01T00:00:05Z | 4 | ["ads","events"]"#];
    assert_eq!(read(change("c", row.clone())), expected);
    assert_eq!(read(json!({"schema": {}, "payload": change("r", row.clone())})), expected);
    assert_eq!(read(change("u", json!(row.to_string()))), expected);
    assert!(read(change("d", json!(null))).is_empty());
}

#[test]
fn a_connect_envelope_may_hold_a_vendors_event() {
    let record = json!({"schema": {"type": "struct"}, "payload": delivery("segment", "a", 0, 1)});
    let outcome = analyze(ndjson(&[record]), "--steps view --format json");
    assert_eq!(outcome.users(), [1]);
    outcome.assert_says("by the preset segment");
}
