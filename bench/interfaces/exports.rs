//! `analyze` with one four-step funnel, on 1,000 events and on 3M. Each figure is the median of three runs.

use std::fs::{self, File};

use flate2::{Compression, write::GzEncoder};
use serde_json::{Value, json};

use super::dialects::{Dialect, PRESETS};
use super::{Table, kinds_of_funnel, sizes, with};
use crate::Options;
use crate::clickhouse::{FLAT, convert, funnel};
use crate::feed::{EventFile, analyze, users};
use crate::report::{Report, median, timed};
use crate::traffic::Traffic;

/// Saves the events of an NDJSON file at another path.
type Format = fn(&str, &str);

const FORMATS: [(&str, Format); 7] = [
    ("JSON array", |from, to| {
        fs::write(to, format!("[{}]", fs::read_to_string(from).unwrap().trim().replace('\n', ","))).unwrap()
    }),
    ("CSV", |from, to| convert(from, to, "CSVWithNames", FLAT)),
    ("TSV", |from, to| convert(from, to, "TSVWithNames", FLAT)),
    ("Parquet", |from, to| convert(from, to, "Parquet", FLAT)),
    ("Parquet with nested properties", |from, to| convert(from, to, "Parquet", "properties")),
    ("NDJSON in gzip", |from, to| {
        let mut out = GzEncoder::new(File::create(to).unwrap(), Compression::new(3));
        std::io::copy(&mut File::open(from).unwrap(), &mut out).unwrap();
    }),
    ("NDJSON in zstd", |from, to| {
        zstd::stream::copy_encode(File::open(from).unwrap(), File::create(to).unwrap(), 3).unwrap()
    }),
];

pub fn run(options: &Options, _: &mut Report) {
    let (sizes, mut table) = (sizes(options, 3_000_000), Table::default());
    let files = sizes.map(|traffic| {
        let mut file = EventFile::new();
        file.append(traffic.stream());
        file
    });
    let (plain, other) =
        ([0, 1].map(|size| files[size].path.clone()), [0, 1].map(|size| files[size].scratch.path("other")));
    // With a filter, so that properties are read too.
    let (mut funnel, query) = (funnel(86_400), json!({"tenant_id": "t0", "funnel_id": "f", "count_by": "users"}));
    funnel["steps"][1]["filters"] = json!([{"field": "properties.plan", "op": "neq", "value": "free"}]);
    let mut ask = |name: &str, paths: &[String; 2], flags: &[&str], funnel: &Value, query: &Value| {
        let runs = paths
            .each_ref()
            .map(|path| median(|| timed(|| analyze(&[&[path.as_str()], flags].concat(), funnel, query))));
        table.row(name, [runs[0].0, runs[1].0]);
        users(&runs[1].1)
    };

    let expected = ask("NDJSON, loose order", &plain, &[], &funnel, &query);
    for (name, save) in FORMATS {
        for (from, to) in plain.iter().zip(&other) {
            fs::remove_file(to).ok();
            save(from, to);
        }
        assert_eq!(ask(name, &other, &[], &funnel, &query), expected);
    }
    let config = files[0].scratch.write("funneld.toml", "events.default_tenant = 't0'");
    for (name, dialect) in PRESETS {
        sizes.iter().zip(&other).for_each(|(traffic, path)| save_as(*traffic, dialect, path));
        assert_eq!(ask(name, &other, &["--preset", name, "--config", &config], &funnel, &query), expected);
    }
    for (name, changes) in kinds_of_funnel().into_iter().filter(|(_, changes)| changes.get("segments").is_none()) {
        ask(name, &plain, &[], &with(&funnel, &changes), &query);
    }
    let by_both = json!({"segment_by": "country", "cohort_by": "entry_date"});
    ask("segments and cohorts", &plain, &[], &funnel, &with(&query, &by_both));
}

fn save_as(traffic: Traffic, dialect: Dialect, path: &str) {
    fs::write(path, Vec::from_iter(traffic.stream().map(|event| dialect(&event))).join(&b'\n')).unwrap();
}
