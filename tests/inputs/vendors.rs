//! Each vendor's shape, through its preset and as recognised in a file.

use funneld::decode::FieldReader;
use funneld::files::recognise;
use funneld::model::Value;
use serde_json::json;

use crate::rig::{STEPS, analyze, decode, line, ndjson, settings};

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
