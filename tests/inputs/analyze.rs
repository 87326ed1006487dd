//! The questions that `analyze` takes, and how it shows the answers.

use serde_json::json;

use crate::rig::{SHOP, STEPS, analyze, funneld, ndjson, shop_events, users};
use crate::support::{Funneld, Scratch};

#[test]
fn the_table_leads_with_users_and_draws_bars() {
    let expected = "\
Funnel within 7d, as of 2024-04-13T09:06:00Z

#  step                            users  of first  of previous  entries  median time
0  view  ████████████████████████      3    100.0%                     3
1  cart  ████████████████              2     66.7%        66.7%        2       1m 00s

Median time to convert: 1m 00s

plan  view  cart  converted
pro      2     1      50.0%  ████████████
free     1     1     100.0%  ████████████████████████
";
    // Medians are within 5%.
    let medians = regex::Regex::new(r"( {3}5\ds|1m 0\ds)").unwrap();
    let table = analyze(SHOP, "--steps view,cart --segment-by plan").stdout.replace(": 5", ":    5");
    assert_eq!(medians.replace_all(&table, "1m 00s"), expected);
}

#[test]
fn users_text_stays_text() {
    let hostile = SHOP.replace("free", "=1+\x1b[2J").replace("bo,", "@bo,");
    let csv = analyze(&hostile, "--steps view --segment-by plan --format csv").stdout;
    let rows: Vec<_> = csv.lines().map(|row| row.split(',').take(5).collect::<Vec<_>>().join(",")).collect();
    let expected = [
        "group,plan,step_index,event_type,users",
        "total,,0,view,3",
        "segment,pro,0,view,2",
        "segment,'=1+\x1b[2J,0,view,1",
    ];
    assert_eq!(rows, expected);
    assert!(analyze(&hostile, "--steps view --who view --format csv").stdout.contains("\n'@bo,"));
    for flags in ["--steps view --segment-by plan", ""] {
        let table = analyze(&hostile, flags).stdout;
        assert!(table.contains("=1+") && !table.contains('\x1b'), "{table}");
    }
}

#[test]
fn flags_narrow_the_question() {
    let scratch = Scratch::new();
    let listed = format!("--users {}", scratch.write("users.txt", "\u{feff}ana\r\ncy\r\n"));
    let answers = [
        ("--window 1h", [3, 2, 0]),
        ("--from 2024-04-07", [1, 1, 0]),
        ("--to 2024-04-06", [2, 1, 1]),
        ("--to 2024-04-06T10:00", [1, 0, 0]),
        ("--filter plan!=pro", [1, 1, 0]),
        ("--did help", [1, 1, 0]),
        ("--did-not help|cart", [1, 0, 0]),
        ("--sample 1", [3, 2, 1]),
        (&listed, [2, 1, 1]),
    ];
    for (flags, expected) in answers {
        assert_eq!(analyze(SHOP, &format!("{STEPS} {flags}")).users(), expected, "{flags}");
    }
    let traits = json!({"user_id": "bo", "event_type": "identify", "timestamp": "2024-04-14", "traits": {"seats": 5}});
    assert_eq!(
        analyze(ndjson(&[shop_events(), vec![traits]].concat()), &format!("{STEPS} --trait seats>=5")).users(),
        [1, 1, 0]
    );
}

#[test]
fn who_and_journeys() {
    let dropped = analyze(SHOP, &format!("{STEPS} --who cart --dropped")).json();
    assert_eq!((&dropped["total"], &dropped["users"][0]["user_id"]), (&json!(1), &json!("bo")));
    let next = analyze(SHOP, "--steps view,cart,buy --journeys 1 --dropped --format csv");
    assert_eq!(next.stdout, "path,users,share\nhelp,1,1\n");
    analyze(SHOP, &format!("{STEPS} --who pay")).assert_refused("give its number, from 0");
}

#[test]
fn with_no_funnel_it_lists_what_there_is() {
    let listing = analyze(ndjson(&shop_events()), "--format json").json();
    assert_eq!(listing["events"], 8);
    assert_eq!(listing["event_types"][0], json!({"name": "view", "events": 3}));
    assert_eq!(listing["fields"]["properties.plan"], json!(["pro", "free"]));
    analyze(SHOP, "--segment-by plan").assert_refused("give --steps or --funnels");
}

#[test]
fn a_misspelt_name_gets_the_nearest() {
    let warnings = analyze(SHOP, "--steps view,Cart --segment-by plna").stderr;
    assert!(warnings.contains("nearest that was is \"cart\"") && warnings.contains("is \"plan\""), "{warnings}");
}

#[test]
fn tenants_are_never_mixed_or_silently_missed() {
    let of = |tenant: &str| SHOP.replace('\n', &format!(",{tenant}\n")).replacen(tenant, "tenant_id", 1);
    assert_eq!(analyze(of("acme"), STEPS).users(), [3, 2, 1]);
    let both = of("acme") + &of("zeta").replace("ana", "di");
    analyze(&both, STEPS).assert_refused("choose one with --tenant");
    assert_eq!(analyze(&both, &format!("{STEPS} --tenant zeta")).users(), [3, 2, 1]);

    let scratch = Scratch::new();
    let funnel = |tenant| json!({"funnel_id": "f", "tenant_id": tenant, "steps": [{"event_type": "view"}], "conversion_window": "1h"});
    let funnels = scratch.write("funnels.json", json!([funnel("acme"), funnel("other")]).to_string());
    analyze(&both, &format!("--funnels {funnels}")).assert_refused("it has acme/f, other/f");
    let missed = analyze(&both, &format!("--funnels {funnels} --tenant other"));
    assert!(missed.ok && missed.stderr.contains(r#"and not {"acme", "zeta"}"#), "{}", missed.stderr);
}

#[test]
fn an_import_reaches_the_batch_path_once() {
    let scratch = Scratch::new();
    let (export, store) = (scratch.write("export.csv", SHOP), format!("file://{}", scratch.path("store")));
    let import = format!("import {export} --store {store} --tenant acme");
    funneld(&format!("{import} {}", scratch.write("bad.csv", SHOP.replace("2024", "year")))).assert_refused("bad.csv");
    assert!(funneld(&import).stdout.starts_with("Imported 8 events"));
    assert!(funneld(&import).stdout.contains("Nothing was added"));

    let pod = Funneld::run().args(["--events", &scratch.write("live", ""), "--store", &store]).start();
    let steps = ["view", "cart", "buy"].map(|name| json!({"event_type": name}));
    let response = pod.query(&json!({"tenant_id": "acme", "funnel": {"steps": steps, "conversion_window": "7d"},
        "filters": [{"field": "plan", "op": "eq", "value": "pro"}]}));
    assert_eq!((users(&response), &response["steps"][0]["entries"]), (vec![2, 1, 1], &json!(2)));
}
