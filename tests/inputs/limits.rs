//! Input past the limits, under a cap on memory that is smaller than the input.

use std::io::{Read, repeat};
use std::process::Command;

use crate::rig::{Outcome, SHOP, STEPS, ndjson, shop_events, zip};
use crate::support::{Scratch, binary};

/// The cap is on address space for data, and the allocator is told to reserve no more than it uses.
fn capped(contents: impl AsRef<[u8]>) -> Outcome {
    capped_with(contents, &[])
}

fn capped_with(contents: impl AsRef<[u8]>, flags: &[&str]) -> Outcome {
    let (scratch, mut shell) = (Scratch::new(), Command::new("sh"));
    shell.args(["-c", r#"ulimit -d 250000 && exec "$@""#, "sh"]).arg(binary().get_program());
    shell.args(["analyze", &scratch.write("events", contents), "--threads", "2"]).args(STEPS.split(' ')).args(flags);
    Outcome::of(shell.env("MIMALLOC_ARENA_RESERVE", "32MiB"), b"")
}

#[test]
fn a_huge_line_is_rejected_and_the_rest_is_read() {
    let huge = "x".repeat(300 << 20);
    for text in [ndjson(&shop_events()), SHOP.to_owned()] {
        let (start, rest) = text.split_at(text.match_indices('\n').nth(3).unwrap().0);
        let outcome = capped([start, "\n", &huge, rest].concat());
        assert_eq!(outcome.users(), [3, 2, 1]);
        assert!(outcome.stderr.contains("Rejected 1 of 9 as too_large"), "{}", outcome.stderr);
    }
    capped(format!("[{{\"a\": \"{}", &huge[..17 << 20])).assert_refused("over the limit of 16 MiB");
}

#[test]
fn deep_nesting_is_refused() {
    capped(format!("{{\"a\":{}\n", "[".repeat(900_000))).assert_refused("more than 64 levels deep");
    capped(format!("{}1{}\n", "{\"a\":".repeat(100_000), "}".repeat(100_000)))
        .assert_refused("more than 64 levels deep");
}

#[test]
fn a_compression_bomb_is_refused() {
    let frame = zstd::encode_all(repeat(b'x').take(16 << 20), 1).unwrap();
    let bomb = [zstd::encode_all(SHOP.as_bytes(), 1).unwrap(), frame.repeat(1000)].concat();
    capped(bomb).assert_refused("expands past the limit of 900 times");
}

#[test]
fn a_zip_bomb_is_refused_though_each_layer_stays_within_the_ratio() {
    let mut random = fastrand::Rng::with_seed(1);
    let noise: Vec<_> = std::iter::repeat_with(|| random.alphanumeric() as u8).take(2500).collect();
    let frame = zstd::encode_all(noise.chain(repeat(b'x').take(1 << 20)), 1).unwrap();
    let inner = [zstd::encode_all(SHOP.as_bytes(), 1).unwrap(), frame.repeat(300)].concat();
    capped(zip(&[("a", &inner), ("b", &inner)])).assert_refused("expands past the limit of 900 times");
}

#[test]
fn a_workbook_cannot_make_much_of_little() {
    let workbook = |rows: &str| {
        let relation = |kind, target| {
            let kind = format!("http://schemas.openxmlformats.org/officeDocument/2006/relationships/{kind}");
            format!(r#"<Relationships><Relationship Id="r" Type="{kind}" Target="{target}"/></Relationships>"#)
        };
        zip(&[
            ("[Content_Types].xml", b"<Types/>"),
            ("_rels/.rels", relation("officeDocument", "xl/workbook.xml").as_bytes()),
            ("xl/workbook.xml", br#"<workbook><sheets><sheet name="S" r:id="r"/></sheets></workbook>"#),
            ("xl/_rels/workbook.xml.rels", relation("worksheet", "worksheets/s.xml").as_bytes()),
            ("xl/sharedStrings.xml", format!("<sst><si><t>{}</t></si></sst>", "x".repeat(100_000)).as_bytes()),
            ("xl/worksheets/s.xml", format!("<worksheet><sheetData>{rows}</sheetData></worksheet>").as_bytes()),
        ])
    };
    let long_text = r#"<c t="s"><v>0</v></c>"#;
    let sheet = ["--sheet", "S"];
    capped_with(workbook(&format!("<row>{long_text}</row>").repeat(10_000)), &sheet).assert_refused("expands past");
    capped_with(workbook(&format!("<row>{}</row>", long_text.repeat(10_000))), &sheet)
        .assert_refused("limit of 16 MiB");
    capped_with(workbook(r#"<row r="99999999"><c r="A99999999"><v>1</v></c></row>"#), &sheet)
        .assert_refused("row number overflow");
}

#[test]
fn an_avro_block_is_not_believed() {
    let container = crate::packed::avro(apache_avro::Codec::Null);
    let of_a_terabyte = [0x02, 0x80, 0x80, 0x80, 0x80, 0x80, 0x40];
    capped([&container[..], &of_a_terabyte].concat()).assert_refused("an Avro block, of up to 64 MiB");
}

#[test]
fn a_name_with_many_dots_costs_no_more_than_its_length() {
    let name = ["x"; 30_000].join(".");
    let event = |key: &str| format!(r#"{{"{key}": "u", "event_type": "view", "timestamp": 5}}"#);
    capped_with(event("user_id"), &["--anonymous-field", &name]).assert_refused("no record has the field");
    let mut reader = funneld::decode::FieldReader::new(std::slice::from_ref(&name));
    assert_eq!(reader.read(event(&name).as_bytes()).unwrap().get(0), funneld::model::Value::Text("u"));

    let children: Vec<_> = (0..40_000).map(|number| format!(r#""{number}":1"#)).collect();
    let wide =
        format!(r#"{{"user_id": 1, "event_type": "view", "timestamp": 5, "{name}": {{{}}}}}"#, children.join(","));
    assert_eq!(capped(wide).users(), [1, 0, 0]);
}

#[test]
fn a_header_is_bounded() {
    capped(format!("user,event,time,{}\n", "x".repeat(2000))).assert_refused("column 4 is over the limit of 1 KiB");
    capped(format!("user,event,time{}\n", ",".repeat(20_000))).assert_refused("limit of 16384 columns");
}

#[test]
fn a_parquet_bomb_is_refused() {
    use parquet::{basic::Compression, file::properties::WriterProperties};

    let text: arrow_array::ArrayRef = std::sync::Arc::new(arrow_array::StringArray::from(vec!["x".repeat(70 << 20)]));
    let batch = arrow_array::RecordBatch::try_from_iter([("user_id", text)]).unwrap();
    let packed = WriterProperties::builder().set_compression(Compression::ZSTD(Default::default())).build();
    capped(crate::formats::write_parquet(&batch, Some(packed))).assert_refused("expands past the limit of 900 times");
}
