//! Stored events answer as the events themselves do, however they are filed.

use std::collections::BTreeSet;
use std::fs::File;

use funneld::batch::{self, Limits};
use funneld::history::StoredFile;
use funneld::model::Query;
use serde_json::json;

use crate::events::*;
use crate::rig::Rig;

fn is_compacted(files: &[StoredFile]) -> bool {
    files.iter().all(|file| file.stats.folder != "recent")
}

#[tokio::test(flavor = "multi_thread")]
async fn answers_are_the_same_before_and_after_compaction() {
    let events = traffic(4, 18_000);
    let expected =
        questions().into_iter().map(|(funnel, request)| (numbers(ask(&events, &funnel, &request)), funnel, request));
    let expected: Vec<_> = expected.collect();
    for in_folder in [true, false] {
        let mut rig = Rig::new(in_folder, json!({"compact_after": "0s"})).await;
        rig.store(&events).await;
        for compacted in [false, true] {
            if compacted {
                rig.checkpoint_until(is_compacted).await;
            }
            for (expected, funnel, request) in &expected {
                assert_eq!(&numbers(rig.ask(funnel, request).await), expected);
            }
        }
        let folders: BTreeSet<_> = rig.files().into_iter().map(|file| file.stats.folder).collect();
        assert!(folders.contains("tenant=default/date=2024-04-02") && folders.contains("mixed"), "{folders:?}");
        assert_eq!(rig.files().iter().map(|file| file.stats.rows).sum::<u64>(), events.len() as u64);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_field_is_read_from_the_body_where_its_column_would_mislead() {
    let mut events = vec![with("ana:a@0", json!({"plan": "root", "tags": "x", "properties": {"plan": "inner"}})); 4];
    events.push(with("bob:a@0", json!({"tags": ["x", "y"], "properties": {"plan": "inner"}})));
    let mut rig = Rig::new(true, json!({"compact_after": "0s"})).await;
    rig.store(&events).await;
    rig.checkpoint_until(is_compacted).await;
    for (field, value, expected) in [("tags", "x", 5), ("plan", "inner", 1), ("properties.plan", "inner", 5)] {
        let filtered = query(json!({"filters": [{"field": field, "op": "eq", "value": value}]}));
        assert_eq!(entries(&rig.count("a", filtered).await), [expected], "{field}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn events_past_the_retention_are_left_out_at_once_and_then_removed() {
    let mut rig = Rig::new(true, json!({"retention": "10d", "compact_after": "0s"})).await;
    rig.store(&script("old:a@0 ana:a@864000")).await;
    assert_eq!(users(&rig.count("a", Query::default()).await), [2]);
    rig.store(&script("ana:tick@1100000")).await;
    let answer = rig.count("a", query(json!({"time_range": {"start": "2024-04-01"}}))).await;
    assert_eq!(users(&answer), [1]);
    assert_eq!(answer.warnings, ["The range starts before the stored events, which begin at 2024-04-03T17:33:20Z."]);
    rig.checkpoint_until(|files| files.iter().map(|file| file.stats.rows).sum::<u64>() == 2).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_import_joins_the_stream_and_counts_once_however_often_it_is_run() {
    let mut rig = Rig::new(false, json!({})).await;
    rig.store(&script("ana~d:b@5")).await;
    assert!(!rig.import(&script("~d:a@0 bob:a@0")).await.repeated);
    assert!(rig.import(&script("bob:a@0 ~d:a@0")).await.repeated);
    assert_eq!(entries(&rig.count("a b", Query::default()).await), [2, 1]);
}

#[tokio::test(flavor = "multi_thread")]
async fn compaction_does_not_pass_a_damaged_file_off_as_whole() {
    let mut rig = Rig::new(true, json!({"compact_after": "1ms"})).await;
    rig.store(&script("ana:a@0 ana:b@1")).await;
    let damaged = rig.files();
    let path = rig.store.base().local_path(&damaged[0].name).unwrap();
    let whole = std::fs::read(&path).unwrap();
    let mut bytes = whole.clone();
    bytes[memchr::memmem::find(&whole, b"ana").unwrap()] = b'i';
    std::fs::write(&path, bytes).unwrap();

    let failures = || {
        let all = prometheus::gather();
        all.iter().find(|it| it.name() == "funneld_history_compaction_failures_total").unwrap().get_metric()[0]
            .get_counter()
            .get_value()
    };
    let before = failures();
    rig.checkpoint_until(|_| failures() > before).await;
    assert_eq!(rig.files(), damaged);
    std::fs::write(&path, whole).unwrap();
    rig.checkpoint_until(|files| files != damaged).await;
    assert_eq!(users(&rig.count("a b", Query::default()).await), [1, 1]);
}

/// A sample of single flipped bits, over the pages and the footer.
#[tokio::test(flavor = "multi_thread")]
async fn a_flipped_bit_never_changes_an_answer_and_its_error_names_the_file() {
    let mut rig = Rig::new(true, json!({"compact_after": "0s"})).await;
    rig.store(&traffic(5, 80)).await;
    let (funnel, request) = questions().remove(3);
    for is_sorted in [false, true] {
        if is_sorted {
            rig.checkpoint_until(is_compacted).await;
        }
        let mut snapshot = rig.history.snapshot("default").await.unwrap();
        let path = rig.store.base().local_path(&snapshot.files[0].name).unwrap();
        let whole = std::fs::read(&path).unwrap();
        for is_format_1 in [false, true] {
            if is_format_1 {
                snapshot.files[0].stats.footer = None;
            }
            let limits = Limits { threads: 1, ..Limits::default() };
            let ask = || batch::answer(&funnel, &request, &snapshot, &limits, NOW);
            let expected = tokio::task::block_in_place(ask).unwrap();
            let mut errors = 0;
            for at in (0..whole.len()).step_by(whole.len() / 100) {
                let mut damaged = whole.clone();
                damaged[at] ^= 1 << (at % 8);
                std::fs::write(&path, damaged).unwrap();
                match tokio::task::block_in_place(ask).map_err(|error| format!("{error:#}")) {
                    Ok(answer) => assert_eq!(answer, expected, "byte {at}"),
                    Err(error) => {
                        assert!(error.contains(&snapshot.files[0].name) && error.contains("damaged"), "{error}");
                        errors += 1;
                    }
                }
            }
            assert!((50..100).contains(&errors), "{errors}: only the columns that the question needs are read");
            std::fs::write(&path, &whole).unwrap();
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_start_of_the_stored_events_is_the_tenants_own() {
    let mut rig = Rig::new(true, json!({})).await;
    rig.store(&[with("old:a@0", json!({"tenant_id": "other"})), with("ana:a@864000", json!({}))]).await;
    let answer = rig.count("a", query(json!({"time_range": {"start": "2024-03-01"}}))).await;
    assert_eq!(answer.warnings, ["The range starts before the stored events, which begin at 2024-04-11T00:00:00Z."]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_key_of_any_length_and_depth_is_compacted_and_gets_no_column() {
    let children: serde_json::Map<_, _> = (0..20_000).map(|n| (n.to_string(), json!(1))).collect();
    let hostile = json!({"plan": "pro", "x.".repeat(30_000): 1, "y".repeat(500_000): children});
    let mut rig = Rig::new(true, json!({"compact_after": "0s"})).await;
    rig.store(&[with("ana:a@0", hostile.clone()), with("bob:a@0", hostile)]).await;
    rig.checkpoint_until(is_compacted).await;
    let file = rig.store.base().local_path(&rig.files()[0].name).unwrap();
    let footer = parquet::file::metadata::ParquetMetaDataReader::new().parse_and_finish(&File::open(file).unwrap());
    let columns = footer.unwrap().file_metadata().schema_descr().columns().to_vec();
    assert!(columns.iter().any(|column| column.name() == "field.plan"));
    assert!(columns.iter().all(|column| column.name().len() < 30));
    assert_eq!(users(&rig.count("a", query(json!({"segment_by": "plan"}))).await), [2]);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_umask_decides_who_may_read_stored_files() {
    let mut rig = Rig::new(true, json!({})).await;
    rig.store(&script("ana:a@0")).await;
    let stored = rig.store.base().local_path(&rig.files()[0].name).unwrap();
    let ordinary = File::create(stored.with_extension("ordinary")).unwrap();
    assert_eq!(stored.metadata().unwrap().permissions(), ordinary.metadata().unwrap().permissions());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stored_file_that_is_given_as_an_input_is_checked_too() {
    let mut rig = Rig::new(true, json!({})).await;
    rig.store(&script("ana:a@0 ana:b@1")).await;
    let path = rig.store.base().local_path(&rig.files()[0].name).unwrap();
    let mut bytes = std::fs::read(&path).unwrap();
    let at = memchr::memmem::find(&bytes, b"ana").unwrap();
    bytes[at] = b'i';
    std::fs::write(&path, bytes).unwrap();
    let outcome = crate::support::binary().args(["analyze", "--steps", "a,b"]).arg(&path).output().unwrap();
    let error = String::from_utf8_lossy(&outcome.stderr);
    assert!(
        !outcome.status.success() && error.contains("damaged") && error.contains(path.to_str().unwrap()),
        "{error}"
    );
}
