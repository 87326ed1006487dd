//! Small made-up files in `samples/`, each after a kind of fault that people have met in other products.

use Expected::{Entries, Says, Users};

use crate::rig::{Outcome, funneld};
use crate::support::repository;

enum Expected {
    Users(&'static [i64]),
    Entries(&'static [i64]),
    /// In a warning or an error.
    Says(&'static str),
}

#[rustfmt::skip]
const CASES: &[(&str, Expected)] = &[
    ("two_identified_users.ndjson --steps view,buy", Users(&[2, 1])),
    ("retry_segment.ndjson --steps view,view", Entries(&[1, 0])),
    ("retry_snowplow.csv --steps view,view", Entries(&[1, 0])),
    ("placeholder_user.ndjson --steps view,buy", Users(&[3, 0])),
    ("na_user.csv --steps view,buy", Users(&[3, 1])),
    ("id_spaces.csv --steps view,buy", Users(&[1, 0])),
    ("anonymous_id_as_user.ndjson --steps view,buy", Users(&[1, 1])),
    ("float_ids.csv --steps view,buy", Users(&[3, 1])),
    ("mixpanel_alias.ndjson --steps view,buy", Users(&[1, 1])),
    ("posthog_corrected.ndjson --steps view,buy", Users(&[1, 1])),
    ("slow_clock.ndjson --steps view,buy", Users(&[1, 1])),
    ("snowplow_shredded.ndjson --preset snowplow --steps view,buy --filter plan=pro", Users(&[1, 1])),
    ("date_beats_timestamp.csv --steps view,buy", Users(&[3, 1])),
    ("join_reads_similar_name.csv --user-field {site}:{user} --steps view,buy", Users(&[3, 1])),
    ("type_and_name.csv --steps view,buy", Users(&[1, 1])),
    ("umami.csv --steps /view,buy", Users(&[3, 1])),
    ("fallback_column.csv --event-field product_action --event-field event_type --steps pageview,detail", Users(&[2, 1])),
    ("near_miss.csv --steps view,buy", Says(r#""View""#)),
    ("repeated_column.csv --steps view,buy", Users(&[3, 1])),
    ("latin1.csv --steps view,buy", Says("--encoding")),
    ("latin1.csv --encoding windows-1252 --steps view,buy", Users(&[3, 1])),
    ("amplitude.zip --steps view,buy", Users(&[3, 1])),
    ("container.avro --steps view,buy", Users(&[1, 1])),
    ("console_consumer.txt --steps view,buy", Users(&[3, 1])),
    ("debezium.ndjson --steps view,buy", Users(&[3, 1])),
    ("mongoexport.ndjson --steps view,buy", Users(&[3, 1])),
    ("bots.ndjson --steps view,buy --filter ua!~(?i)bot|spider|headless", Users(&[1, 1])),
    ("shop.xlsx --steps view,cart,buy --filter plan=pro", Users(&[2, 1, 1])),
    ("shop.xlsx --steps view,cart,buy --sheet old", Users(&[1, 0, 0])),
    ("shop.xlsx --steps view --sheet May", Says(r#"It has ["Notes", "Events", "Old"]"#)),
    ("shop_sheets.xlsx --steps view", Says(r#"choose one of ["Split", "Rounded"] with --sheet"#)),
    ("shop_sheets.xlsx --steps view,cart,buy --sheet Split --window 1h", Users(&[3, 2, 0])),
    ("shop_sheets.xlsx --steps view --sheet Rounded", Says("a spreadsheet has rounded the ids")),
];

pub fn analyze_sample(arguments: &str) -> Outcome {
    funneld(&format!("analyze {}/{arguments} --format json", repository("tests/inputs/samples").display()))
}

#[test]
fn each_sample_gives_its_answer() {
    for (arguments, expected) in CASES {
        let outcome = analyze_sample(arguments);
        match expected {
            Users(users) => assert_eq!(outcome.users(), *users, "{arguments}"),
            Entries(entries) => assert_eq!(outcome.entries(), *entries, "{arguments}"),
            Says(words) => assert!(outcome.stderr.contains(words), "{arguments}: {}", outcome.stderr),
        }
    }
}

#[test]
fn a_workbooks_times_are_read_in_either_date_system() {
    for arguments in ["shop.xlsx", "shop_sheets.xlsx --sheet Split"] {
        assert_eq!(analyze_sample(&format!("{arguments} --steps view")).json()["as_of"], "2024-04-13T09:06:00Z");
    }
}
