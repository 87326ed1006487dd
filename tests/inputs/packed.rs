//! Zip archives, Avro files, other encodings and dumps of topics.

use apache_avro::{Codec, Schema, Writer, types::Value};
use serde_json::json;

use crate::rig::{Outcome, SHOP, STEPS, analyze, gzip, ndjson, shop_events, zip};
use crate::support::binary;

/// The shop, with a block for each event.
pub fn avro(codec: Codec) -> Vec<u8> {
    // The library takes its rules for names from whoever parses a schema first.
    funneld::decode::AvroSchema::parse(r#""null""#, &[]).unwrap();
    let names = ["user_id", "event_type", "timestamp", "plan"];
    let fields = names.map(|name| json!({"name": name, "type": "string"}));
    let schema = Schema::parse_str(&json!({"type": "record", "name": "Event", "fields": fields}).to_string()).unwrap();
    let mut writer = Writer::with_codec(&schema, Vec::new(), codec).unwrap();
    for row in SHOP.lines().skip(1) {
        let cells = names.iter().zip(row.split(',')).map(|(name, cell)| (name.to_string(), Value::from(cell)));
        writer.append_value(Value::Record(cells.collect())).unwrap();
        writer.flush().unwrap();
    }
    writer.into_inner().unwrap()
}

/// The shop in three files of different formats, beside some that hold no events.
pub fn zipped_shop() -> Vec<u8> {
    let events = shop_events();
    let table: String = SHOP.split_inclusive('\n').take(4).collect();
    zip(&[
        ("export/1.csv", table.as_bytes()),
        ("export/2.json.gz", &gzip(ndjson(&events[3..6]))),
        ("export/3.json", format!("{:#}", json!(events[6..])).as_bytes()),
        ("export/empty.csv", b""),
        ("export/README.txt", b"Your export"),
        ("__MACOSX/export/._1.csv", b"\0\x05"),
    ])
}

#[test]
fn archives_and_avro_from_a_file_or_a_pipe() {
    let codecs = ["null", "deflate", "snappy", "zstandard"].map(|name| avro(name.parse().unwrap()));
    let archives = [zipped_shop(), zip(&[("a", &crate::formats::parquet())]), zip(&[("a", &codecs[1])])];
    for bytes in codecs.iter().chain(&archives) {
        assert_eq!(analyze(bytes, &format!("{STEPS} --filter plan=pro")).users(), [2, 1, 1]);
        assert_eq!(Outcome::of(binary().args(["analyze", "-"]).args(STEPS.split(' ')), bytes).entries(), [3, 2, 1]);
    }
}

#[test]
fn damage_to_an_archive_or_to_avro_is_an_error() {
    let (archive, container) = (zipped_shop(), avro(Codec::Null));
    analyze(&archive[..archive.len() - 30], STEPS).assert_refused("damaged or cut short");
    let mut flipped = archive.clone();
    flipped[60] ^= 1;
    analyze(flipped, STEPS).assert_refused("!/export/1.csv: the packed data is damaged");
    analyze(zip(&[("inner", &archive)]), STEPS).assert_refused("an archive within an archive");
    for cut in [1, 17, 30] {
        analyze(&container[..container.len() - cut], STEPS).assert_refused("damaged or cut short");
    }
}

#[test]
fn an_empty_avro_block_ends_nothing() {
    let container = avro(Codec::Null);
    let marker = &container[container.len() - 16..];
    let header = memchr::memmem::find(&container, marker).unwrap() + 16;
    let with_empty = [&container[..header], &[0, 0], marker, &container[header..]].concat();
    assert_eq!(analyze(with_empty, STEPS).users(), [3, 2, 1]);
}

#[test]
fn other_encodings_by_name() {
    for (name, plan) in [("latin-1", "Orléans"), ("Shift_JIS", "表示"), ("cp1251", "про")] {
        let encoding = encoding_rs::Encoding::for_label(name.replace("latin-1", "latin1").as_bytes()).unwrap();
        let flags = format!("{STEPS} --encoding {name} --filter plan={plan}");
        for text in [SHOP.to_owned(), ndjson(&shop_events())]
            .map(|text| text.replace(",pro", &format!(",{plan}")).replace("\"pro\"", &format!("{plan:?}")))
        {
            assert_eq!(analyze(encoding.encode(&text).0, &flags).users(), [2, 1, 1], "{name}");
            assert_eq!(analyze(format!("\u{feff}{text}"), &flags).users(), [2, 1, 1], "{name}");
        }
    }
    let utf16: Vec<_> = SHOP.encode_utf16().flat_map(u16::to_le_bytes).collect();
    analyze(&utf16, STEPS).assert_refused("--encoding utf-16le");
    assert_eq!(analyze(&utf16, &format!("{STEPS} --encoding utf-16le")).users(), [3, 2, 1]);
    analyze(SHOP, "--encoding ansi").assert_refused("is not an encoding such as windows-1252");
}

#[test]
fn a_dump_of_a_topic_with_its_keys() {
    let prefixes = ["u\t", "null\t", "u:", "{\"id\": 1}\t", "CreateTime:5\tPartition:0\tOffset:7\tNO_HEADERS\tu\t"];
    for prefix in prefixes {
        let lines: String = shop_events().iter().map(|event| format!("{prefix}{event}\n")).collect();
        let outcome = analyze(format!("{lines}gone\tnull\nProcessed a total of 9 messages\n"), STEPS);
        assert_eq!(outcome.users(), [3, 2, 1], "{prefix}");
        outcome.assert_no_warning();
    }
    let timeless = "CreateTime:1712397600000\tu\t{\"user_id\": 1, \"event_type\": \"view\"}\n";
    assert_eq!(analyze(timeless, STEPS).json()["as_of"], "2024-04-06T10:00:00Z");
}

#[test]
fn a_table_whose_last_column_is_json_is_no_dump() {
    let table = SHOP.replace(',', "\t").replace("plan", "properties").replace("\tpro\n", "\t{\"plan\": \"pro\"}\n");
    assert_eq!(analyze(&table, &format!("{STEPS} --filter plan=pro")).users(), [2, 1, 1]);
    let numbers = format!("{STEPS} --user-field 1 --event-field 2 --time-field 3");
    assert_eq!(analyze(table.split_once('\n').unwrap().1, &numbers).users(), [3, 2, 1]);
}
