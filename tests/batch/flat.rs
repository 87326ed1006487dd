//! The columnar scan of people's Parquet files gives what the decoder makes of their rows.

use std::sync::Arc;

use arrow_array::{ArrayRef, Float64Array, Int64Array, ListArray, RecordBatch, StringArray, TimestampMicrosecondArray};
use funneld::batch::{self, Limits, Request, Scan, ScanSource};
use funneld::decode::Settings;
use funneld::files::Report;
use funneld::model::Query;
use parquet::{arrow::ArrowWriter, file::properties::WriterProperties};
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::events::*;

fn parquet(events: &[Value], more: Vec<(&str, ArrayRef)>) -> NamedTempFile {
    let cells = |name: &'static str| events.iter().map(move |event| &event[name]);
    let texts = ["tenant_id", "user_id", "anonymous_id", "event_type", "event_id", "country"];
    let mut columns: Vec<(&str, ArrayRef)> =
        texts.map(|name| (name, Arc::new(StringArray::from_iter(cells(name).map(Value::as_str))) as ArrayRef)).into();
    let micros = cells("timestamp").map(|time| time.as_i64().map(|millis| millis * 1000 + 999));
    columns.push(("timestamp", Arc::new(TimestampMicrosecondArray::from_iter(micros).with_timezone_utc())));
    columns.push(("received_at", Arc::new(Int64Array::from_iter(cells("received_at").map(Value::as_i64)))));
    columns.push(("price", Arc::new(Float64Array::from_iter(cells("price").map(Value::as_f64)))));
    let batch = RecordBatch::try_from_iter(columns.into_iter().chain(more)).unwrap();
    let properties = WriterProperties::builder().set_max_row_group_row_count(Some(9000)).build();
    let mut writer = ArrowWriter::try_new(NamedTempFile::new().unwrap(), batch.schema(), Some(properties)).unwrap();
    writer.write(&batch).unwrap();
    writer.into_inner().unwrap()
}

/// A Parquet file, and events that come another way.
struct Mixed {
    file: NamedTempFile,
    others: Listed,
    report: std::sync::OnceLock<Report>,
}

impl Mixed {
    fn new(file: NamedTempFile, others: &[Value]) -> Self {
        Self { file, others: Listed(others.to_vec(), Settings::default()), report: Default::default() }
    }
}

impl ScanSource for Mixed {
    fn read(&self, scan: &Scan) -> anyhow::Result<()> {
        let mut report = Report::default();
        if batch::scan_parquet(scan, self.file.path(), &Settings::default(), &mut report)? {
            self.report.get_or_init(|| report);
        }
        self.others.read(scan)
    }
}

#[test]
fn it_agrees_with_the_decoder_and_finds_copies_in_other_files() {
    let events = traffic(3, 11_000);
    let copies: Vec<_> = events.iter().filter(|event| !event["event_id"].is_null()).step_by(7).cloned().collect();
    let source = Mixed::new(parquet(&events, vec![]), &copies);
    for (funnel, request) in questions() {
        let answer = batch::answer(&funnel, &request, &source, &Limits::default(), NOW).unwrap();
        assert_eq!(answer, ask(&events, &funnel, &request));
    }
    assert_eq!(source.report.get().unwrap().accepted, events.len() as u64);
}

#[test]
fn it_tells_apart_the_users_of_an_account_who_have_the_same_event_id() {
    let events =
        ["ana:a@0", "ana:a@0", "bob:a@0", "~ana:a@0"].map(|word| with(word, json!({"event_id": "e", "country": "US"})));
    let source = Mixed::new(parquet(&events, vec![]), &events[..1]);
    let by_country = funnel("a", json!({"aggregate_by": "country"}));
    let answer = batch::answer(&by_country, &Request::Funnel(Query::default()), &source, &Limits::default(), NOW);
    assert_eq!(entries(&response(answer.unwrap())), [3]);
    assert_eq!(source.report.get().unwrap().accepted, 4);
}

#[test]
fn rejected_rows_are_counted_and_move_no_clock() {
    let events =
        [script("ana:a@0 :a@5 ana:@5 ana:a@999999999"), vec![with("ana:a@0", json!({"timestamp": null}))]].concat();
    let source = Mixed::new(parquet(&events, vec![]), &[]);
    let answer =
        batch::answer(&funnel("a", json!({})), &Request::Funnel(Query::default()), &source, &Limits::default(), NOW);
    assert_eq!(response(answer.unwrap()).as_of.unwrap(), "2024-04-01T00:00:00Z");
    let warnings = source.report.get().unwrap().warnings();
    assert_eq!(warnings.len(), 4);
    for (warning, (reason, row)) in warnings.iter().zip([("no_user", 2), ("no_type", 3), ("no_time", 5), ("future", 4)])
    {
        assert!(
            warning.contains(&format!("1 of 5 as {reason}")) && warning.contains(&format!("row {row}")),
            "{warning}"
        );
    }
}

#[test]
fn it_declines_a_field_that_is_no_plain_column() {
    let tags = ListArray::from_iter_primitive::<arrow_array::types::Int32Type, _, _>([Some([Some(1)])]);
    for (field, taken) in [("country", true), ("tags", false)] {
        let file = parquet(&script("ana:a@0"), vec![("tags", Arc::new(tags.clone()))]);
        let (source, request) = (Mixed::new(file, &[]), Request::Funnel(query(json!({"segment_by": field}))));
        batch::answer(&funnel("a", json!({})), &request, &source, &Limits::default(), NOW).unwrap();
        assert_eq!(source.report.get().is_some(), taken, "{field}");
    }
}
