//! Which fields of a file are taken for an event's parts, and what is said about them.

use serde_json::json;

use crate::rig::{SHOP, STEPS, analyze, funneld, ndjson, shop_events};
use crate::support::Scratch;

/// The shop's users and types, under this header, with the cells that `more` makes of each row's date and time of day.
fn shop_with(header: &str, more: impl Fn(&str, &str) -> String) -> String {
    let row = |row: &str| {
        let cells: Vec<_> = row.split([',', ' ']).collect();
        format!("{},{},{}\n", cells[0], cells[1], more(cells[2], cells[3]))
    };
    format!("user_id,event,{header}\n{}", SHOP.lines().skip(1).map(row).collect::<String>())
}

#[test]
fn the_time_is_chosen_by_values_as_well_as_names() {
    type Cells = fn(&str, &str) -> String;
    let tables: [(&str, Cells, &str); 13] = [
        ("event_date,event_ts_utc", |date, clock| format!("{date},{date} {clock}"), "event_ts_utc"),
        ("date,signup_at,moment", |date, clock| format!("{date},2023-01-01 05:00,{date}T{clock}Z"), "moment"),
        ("timestamp,logged", |date, clock| format!("{date} 00:00:00,{date} {clock}"), "logged"),
        (
            "event_date,born,hit_time",
            |date, clock| format!("{},1990-01-01 01:00,{date} {clock}", date.replace('-', "")),
            "hit_time",
        ),
        ("time,created_at", |date, clock| format!("12.5,{date} {clock}"), "created_at"),
        ("created_at,client_time", |date, clock| format!("2023-01-01 05:00,{date} {clock}"), "client_time"),
        ("day,time", |date, clock| format!("{date},{clock}"), "{day} {time}"),
        ("date,time_of_day", |date, clock| format!("{date},{clock}"), "{date} {time_of_day}"),
        ("date,timestamp", |date, clock| format!("{date},{clock}"), "{date} {timestamp}"),
        (
            "date,t",
            |date, clock| {
                format!("{date},{}", format!("{date}T{clock}Z").parse::<jiff::Timestamp>().unwrap().as_second())
            },
            "t",
        ),
        ("date,user_event_time", |date, clock| format!("{date},{date} {clock}"), "user_event_time"),
        ("local_time,created_at", |date, clock| format!("{date} 01:00,{date} {clock}"), "created_at"),
        ("Zeitpunkt", |date, clock| format!("{date} {clock}"), "Zeitpunkt"),
    ];
    for (header, cells, taken) in tables {
        let outcome = analyze(shop_with(header, cells), STEPS);
        outcome.assert_says(&format!(
            "the user from \"user_id\"; the event type from \"event\"; the time from {taken:?}."
        ));
        assert_eq!(
            (outcome.users(), &outcome.json()["as_of"]),
            (vec![3, 2, 1], &json!("2024-04-13T09:06:00Z")),
            "{header}"
        );
    }
}

#[test]
fn a_time_of_something_else_is_never_taken() {
    let outcome =
        analyze(shop_with("date,updated_at,joined", |date, _| format!("{date},{date} 23:00,2023-01-01 05:00")), STEPS);
    outcome.assert_says("\"date\" holds dates with no time of day");
    analyze(shop_with("phone", |_, _| "1712397600".to_owned()), STEPS).assert_refused("--time-field");
    let two = shop_with("opened,joined", |date, clock| format!("{date} {clock},2023-01-01 05:00"));
    analyze(two, STEPS).assert_refused("Name yours with --time-field");
}

#[test]
fn the_type_is_taken_from_where_the_steps_are() {
    let with = |column: &str, cell: &str| {
        SHOP.replace('\n', &format!(",{cell}\n")).replacen(&format!("plan,{cell}"), &format!("plan,{column}"), 1)
    };
    let elsewhere = with("event_type", "click").replacen("event_type", "Schritt", 1);
    assert_eq!(analyze(&elsewhere, STEPS).users(), [3, 2, 1]);
    assert_eq!(analyze(&elsewhere, &format!("{STEPS} --event-field event_type")).users(), [0, 0, 0]);
    for column in ["page", "previous_action", "last_event"] {
        let outcome = analyze(with(column, "pay"), "--steps view,pay --format json");
        assert_eq!(outcome.users(), [3, 0], "{column}");
    }
}

#[test]
fn later_files_are_read_as_the_first() {
    let scratch = Scratch::new();
    let header = "user_id,event_type,event_name,timestamp\n";
    scratch.write("1.csv", format!("{header}u,ui,view,2024-04-06 10:00\n"));
    let filler = "u,ui,scroll,2024-04-06 10:01\n".repeat(10_000);
    scratch.write("2.csv", format!("{header}{filler}u,ui,buy,2024-04-06 10:02\n"));
    let command = format!("analyze {} --steps view,buy --format json", scratch.path(""));
    assert_eq!(funneld(&command).users(), [1, 1]);

    scratch.write("3.csv", "email,action,ts\nv,view,2024-04-06 10:00\n");
    funneld(&command).assert_says("3.csv differs from the first file. Reading the user from \"email\"");
}

#[test]
fn a_named_field_must_occur_somewhere() {
    let anonymous = json!({"anonymous_id": "d", "event_type": "view", "timestamp": 5, "padding": "x".repeat(1000)});
    let late = json!({"anonymous_id": "d", "account": {"id": "u"}, "event_type": "cart", "timestamp": 6});
    let events = ndjson(&[vec![anonymous; 600], vec![late]].concat());
    analyze(&events, "--steps view,cart --user-field account.id").assert_no_warning();
    analyze(&events, &format!("{STEPS} --user-field acount.id"))
        .assert_refused("no record has the field \"acount.id\"");
    analyze(&events, &format!("{STEPS} --id-field uuid")).assert_refused("\"uuid\", which --id-field names");
    analyze(&events, &format!("{STEPS} --time-field at")).assert_refused("no field \"at\", which --time-field names");

    let fallback = analyze(SHOP, &format!("{STEPS} --user-field uid --user-field user_id"));
    assert_eq!(fallback.users(), [3, 2, 1]);
    fallback.assert_says("No record has the field \"uid\"");
}

#[test]
fn each_field_of_a_join_is_found_by_itself() {
    let row = |site, user| format!("{site},{user},view,2024-04-06 10:00,6,7,8,9,10,11,12,same\n");
    let rows = [row("eu", "u"), row("us", "u")].concat();
    let numbered = analyze(&rows, "--steps view --format json --user-field {1}:{2} --event-field 3 --time-field 4");
    assert_eq!(numbered.users(), [2]);
    let named = format!("Site,User,event,time,e,f,g,h,i,j,k,site_user\n{rows}");
    assert_eq!(analyze(&named, "--steps view --format json --user-field {site}:{user}").users(), [2]);
    analyze(&named, "--steps view --user-field {shop}:{user}").assert_refused("no column is named \"{shop}:{user}\"");
}

#[test]
fn a_session_serves_where_the_user_is_missing() {
    let table = "user_id,session_id,event,time\nNA,s1,view,2024-04-06 10:00\n7.0,s1,cart,2024-04-06 10:01\n\
        7,s2,buy,2024-04-06 10:02\n,s3,view,2024-04-06 10:00\n";
    assert_eq!(analyze(table, STEPS).users(), [2, 1, 1]);

    let nobodys = json!({"session_id": "s", "event_type": "view", "timestamp": 5});
    analyze(ndjson(&[shop_events(), vec![nobodys]].concat()), STEPS).assert_says("Rejected 1 of 9 as no_user");
}

#[test]
fn only_ids_lose_a_zero_fraction() {
    let table = "user,event,time,order_id,version\n1.0,view,2024-04-06 10:00,5.0,1.0\n1.10,view,2024-04-06 10:00,5,1.0\n\
        1.1,view,2024-04-06 10:00,5,1.0\n\"1\",view,2024-04-06 10:00,5,1.0\n";
    assert_eq!(analyze(table, "--steps view --format json --filter order_id=5 --filter version=1.0").users(), [3]);
}

#[test]
fn a_repeated_column_is_an_error_only_if_it_is_used() {
    let table = shop_with("time,note,note", |date, clock| format!("{date} {clock},a,b")).repeat(2);
    analyze(&table, STEPS).assert_no_warning();
    analyze(&table, &format!("{STEPS} --segment-by note")).assert_refused(r#"choose one of ["note (4)", "note (5)"]"#);
    analyze(&table, &format!("{STEPS} --user-field note")).assert_refused("two columns are named \"note\"");
    assert_eq!(analyze(&table, &format!("{STEPS} --user-field 5")).users(), [1, 1, 1]);
}

#[test]
fn a_type_that_nearly_is_a_steps_is_warned_of() {
    for other in ["View", "view.", "vi ew", "\"view \""] {
        let outcome = analyze(format!("{SHOP}di,{other},2024-04-06 10:00:00,pro\n"), STEPS);
        outcome.assert_says(&format!("{:?} was also seen, and does not count as \"view\"", other.trim_matches('"')));
    }
    analyze(format!("{SHOP}di,View,2024-04-06 10:00:00,pro\n"), "--steps view|View,cart").assert_no_warning();
}

#[test]
fn a_segment_that_no_entry_has_is_warned_of() {
    let mut events = shop_events();
    events[2]["price"] = json!(49);
    analyze(ndjson(&events), &format!("{STEPS} --segment-by price"))
        .assert_says("\"price\" has no text on any entry event");
    analyze(ndjson(&events), &format!("{STEPS} --segment-by plan")).assert_no_warning();
}

#[test]
fn an_id_with_an_outsized_share_is_named() {
    let table = |rows: u32, ids: fn(u32) -> String| {
        let rows: String = (0..rows).map(|row| format!("{},view,{}\n", ids(row), 1_712_397_600 + row)).collect();
        analyze(format!("user_id,anonymous_id,event,time\n{rows}"), "--steps view --format json")
    };
    let about_half = regex::Regex::new(r#"user id "-1" has about (4[5-9]|5[0-5])% of the events"#).unwrap();
    for rows in [200, 30_000] {
        table(rows, |row| format!("u{},d{}", row / 7, row / 3)).assert_no_warning();
        let busy = table(rows, |row| if row % 2 == 0 { "-1,".to_owned() } else { format!("u{row},") });
        assert!(about_half.is_match(&busy.stderr), "{}", busy.stderr);
        table(rows, |row| format!("u{row},{}", if row % 5 == 0 { 0 } else { row }))
            .assert_says("anonymous id \"0\" has at least");
    }
    let agent = table(100, |row| format!("{},d{row}", if row < 12 { "agent".to_owned() } else { row.to_string() }));
    agent.assert_says("The user id \"agent\" has at least 12 devices.");
}
