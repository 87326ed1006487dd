//! Formats, compression and places.

use std::sync::Arc;

use arrow_array::builder::{MapBuilder, StringBuilder};
use arrow_array::{ArrayRef, RecordBatch, StringArray, TimestampNanosecondArray};
use object_store::{ObjectStoreExt, aws::AmazonS3Builder};
use serde_json::json;

use crate::rig::{Outcome, SHOP, STEPS, analyze, funneld, gzip, ndjson, shop_events};
use crate::support::{S3, Scratch, binary};

/// The shop, with its plans in a map.
pub fn parquet() -> Vec<u8> {
    let rows: Vec<Vec<_>> = SHOP.lines().skip(1).map(|row| row.split(',').collect()).collect();
    let texts = |at: usize| Arc::new(StringArray::from_iter_values(rows.iter().map(|row| row[at]))) as ArrayRef;
    let nanos = |row: &Vec<&str>| format!("{}Z", row[2]).parse::<jiff::Timestamp>().unwrap().as_nanosecond() as i64;
    let mut properties = MapBuilder::new(None, StringBuilder::new(), StringBuilder::new());
    for row in &rows {
        properties.keys().append_value("plan");
        properties.values().append_value(row[3]);
        properties.append(true).unwrap();
    }
    let times = Arc::new(TimestampNanosecondArray::from_iter_values(rows.iter().map(nanos)));
    let columns =
        [("UserId", texts(0)), ("event", texts(1)), ("ts", times), ("properties", Arc::new(properties.finish()))];
    write_parquet(&RecordBatch::try_from_iter(columns).unwrap(), None)
}

pub fn write_parquet(batch: &RecordBatch, properties: Option<parquet::file::properties::WriterProperties>) -> Vec<u8> {
    let mut writer = parquet::arrow::ArrowWriter::try_new(Vec::new(), batch.schema(), properties).unwrap();
    writer.write(batch).unwrap();
    writer.into_inner().unwrap()
}

#[test]
fn every_format_plain_or_compressed_from_a_file_or_a_pipe() {
    let events = shop_events();
    let texts = [
        SHOP.to_owned(),
        ndjson(&events),
        ndjson(&events).replace('\n', "\r\n\r\n"),
        json!(events).to_string(),
        format!("{:#}", json!(events)),
        events.iter().map(|event| format!("{event:#}\n")).collect(),
        format!("{:#}", json!({"exported": "today", "results": events})),
    ];
    let flags = format!("{STEPS} --filter plan=pro");
    for bytes in texts.map(String::into_bytes).into_iter().chain([parquet()]) {
        let (half, rest) = bytes.split_at(bytes.len() / 2);
        assert_eq!(analyze(&bytes, &flags).users(), [2, 1, 1]);
        assert_eq!(analyze([gzip(half), gzip(rest)].concat(), &flags).users(), [2, 1, 1]);
        let packed = zstd::encode_all(&bytes[..], 1).unwrap();
        assert_eq!(Outcome::of(binary().args(["analyze", "-"]).args(STEPS.split(' ')), &packed).users(), [3, 2, 1]);
    }
}

#[test]
fn many_chunks_on_many_threads_lose_nothing() {
    let note = "a \"note\",\n{over} [lines]\\".repeat(8);
    let event = |n: u32| json!({"user_id": n, "event_type": "view", "timestamp": 1712397600, "note": note});
    let events: Vec<_> = (0..5000).map(event).collect();
    let rows: String =
        (0..5000).map(|n| format!("{n},view,1712397600,\"{}\"\r\n", note.replace('"', "\"\""))).collect();
    for text in [ndjson(&events), format!("{:#}", json!(events)), format!("user,event,time,note\n{rows}")] {
        let response = analyze(text, &format!("{STEPS} --threads 4 --memory 64KiB --segment-by note")).json();
        assert_eq!(
            (&response["segments"][0]["note"], &response["segments"][0]["steps"][0]["entries"]),
            (&json!(note), &json!(5000))
        );
    }
}

#[test]
fn folders_and_globs_read_each_file_once() {
    let (scratch, events) = (Scratch::new(), shop_events());
    std::fs::create_dir(scratch.path("day=2")).unwrap();
    scratch.write("one.jsonl", ndjson(&events[..2]));
    scratch.write("day=2/two.json.gz", gzip(ndjson(&events[2..])));
    ["_SUCCESS", ".hidden", "README.md"].iter().for_each(|name| _ = scratch.write(name, "no events here"));
    scratch.write("empty.csv", "");
    let folder = scratch.path("");
    for paths in
        [folder.clone(), format!("{folder}*.jsonl {folder}**/*.gz {folder}./one.jsonl"), format!("file://{folder}")]
    {
        let outcome = funneld(&format!("analyze {paths} {STEPS}"));
        assert_eq!((outcome.users(), &outcome.json()["steps"][0]["entries"]), (vec![3, 2, 1], &json!(3)));
    }
    funneld(&format!("analyze {folder} {folder}*.tsv {STEPS}")).assert_refused("found no files at");
    funneld(&format!("analyze {folder}absent {STEPS}")).assert_refused("absent: No such file");
}

#[test]
fn a_first_file_whose_start_shows_nothing_is_still_read() {
    let scratch = Scratch::new();
    let events = shop_events();
    scratch.write("1", format!("{}{}", format!("{{{}\n", "x".repeat(150_000)).repeat(2), ndjson(&events[..6])));
    scratch.write("2", ndjson(&events[6..]));
    assert_eq!(funneld(&format!("analyze {} {STEPS}", scratch.path(""))).users(), [3, 2, 1]);
}

#[test]
fn a_file_that_is_cut_short_is_an_error() {
    let (packed, columns) = (gzip(SHOP), parquet());
    analyze(&packed[..packed.len() - 20], STEPS).assert_refused("damaged or cut short");
    analyze(&columns[..columns.len() - 20], STEPS).assert_refused("Parquet");
}

#[test]
fn objects_by_name_folder_or_glob() {
    let s3 = S3::start();
    let configure = |builder: AmazonS3Builder, (key, value): (&str, String)| {
        builder.with_config(key.to_lowercase().parse().unwrap(), value)
    };
    let bucket = s3
        .environment()
        .into_iter()
        .fold(AmazonS3Builder::new(), configure)
        .with_bucket_name("funneld")
        .build()
        .unwrap();
    let (runtime, events) = (tokio::runtime::Runtime::new().unwrap(), shop_events());
    let long = ndjson(&events[2..]).replacen('\n', &"\n".repeat(9 << 20), 1);
    for (key, bytes) in
        [("in/a b.gz", gzip(ndjson(&events[..2]))), ("in/b.json", long.into()), ("shop.parquet", parquet())]
    {
        runtime.block_on(bucket.put(&key.into(), bytes.into())).unwrap();
    }
    for url in ["s3://funneld/in/", "s3://funneld/shop.parquet", "s3://funneld/*.parquet"] {
        let outcome = Outcome::of(binary().envs(s3.environment()).args(["analyze", url]).args(STEPS.split(' ')), b"");
        assert_eq!(outcome.users(), [3, 2, 1], "{url}");
    }
}

#[test]
fn parquet_as_spark_writes_it_with_instants_in_int96_and_with_uuids() {
    use parquet::data_type::{ByteArrayType, FixedLenByteArrayType, Int96Type};
    use parquet::file::{properties::WriterProperties, writer::SerializedFileWriter};

    let schema = "message m { required binary event_type (STRING); required int96 timestamp;
                              required fixed_len_byte_array(16) user_id (UUID); }";
    let schema = parquet::schema::parser::parse_message_type(schema).unwrap();
    let brotli = WriterProperties::builder().set_compression(parquet::basic::Compression::BROTLI(Default::default()));
    let mut file = SerializedFileWriter::new(Vec::new(), schema.into(), brotli.build().into()).unwrap();
    let mut group = file.next_row_group().unwrap();
    macro_rules! column {
        ($kind:ty, $value:expr) => {
            let mut column = group.next_column().unwrap().unwrap();
            column.typed::<$kind>().write_batch(&[$value.into()], None, None).unwrap();
            column.close().unwrap();
        };
    }
    column!(ByteArrayType, "view");
    // The start of 2024-04-06, as a Julian day.
    column!(Int96Type, vec![0, 0, 2_460_407]);
    column!(FixedLenByteArrayType, vec![1; 16]);
    group.close().unwrap();

    let flags = "--steps view --timezone America/New_York --who view --format json";
    let user = analyze(file.into_inner().unwrap(), flags).json()["users"][0].take();
    assert_eq!(user["entered_at"], "2024-04-06T00:00:00Z");
    assert_eq!(user["user_id"], "01010101-0101-0101-0101-010101010101");
}

#[test]
fn parquets_dates_and_times_of_day_are_joined() {
    let texts = |text: &str| Arc::new(StringArray::from(vec![text])) as ArrayRef;
    let date = Arc::new(arrow_array::Date32Array::from(vec![19_819]));
    let time = Arc::new(arrow_array::Time64MicrosecondArray::from(vec![36_000_500_000]));
    let columns = [("user", texts("u")), ("event", texts("view")), ("date", date), ("time", time)];
    let file = write_parquet(&RecordBatch::try_from_iter(columns).unwrap(), None);
    assert_eq!(analyze(file, STEPS).json()["as_of"], "2024-04-06T10:00:00.5Z");
}
