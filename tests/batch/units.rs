//! Funnels that count accounts, sessions or the like in place of users.

use funneld::batch::{Answer, Inspection, Journeys, Request, Who};
use funneld::model::{Funnel, Query};
use serde_json::{Value, json};

use crate::events::*;
use crate::rig::Rig;
use crate::support::{Scratch, binary, output};

fn by(fields: Value) -> Funnel {
    funnel("invite join", json!({"aggregate_by": fields}))
}

fn events() -> Vec<Value> {
    let of = |word, account: Value, id: &str| with(word, json!({"account": account, "site": "eu", "event_id": id}));
    vec![
        // Two users convert one account. The first event came twice, and a third user has the same event id.
        of("ana:invite@0", json!("acme"), "e1"),
        of("ana:invite@0", json!("acme"), "e1"),
        of("cy:invite@0", json!("acme"), "e1"),
        of("bob:help@1", json!("acme"), "e2"),
        of("~d:join@2", json!("acme"), "e3"),
        // One user does not convert another.
        of("ana:invite@3", json!(7), "e4"),
        of("ana~d:join@4", json!(null), "e5"),
        of("ana:join@5", json!(["7"]), "e6"),
    ]
}

fn listed(answer: Answer) -> Vec<(String, usize)> {
    let Answer::Who(people) = answer else { panic!("not a list") };
    people.users.into_iter().map(|it| (it.user_id, it.furthest_step)).collect()
}

#[test]
fn the_fields_text_takes_the_users_place_in_counts_lists_and_journeys() {
    let counts = response(ask(&events(), &by(json!("account")), &Request::Funnel(Query::default())));
    assert_eq!([entries(&counts), users(&counts)], [[3, 2], [2, 1]]);

    let who = |fields, query| listed(ask(&events(), &by(fields), &Request::Who(Who { query, ..Who::default() })));
    assert_eq!(who(json!("account"), Query::default()), [("7".into(), 0), ("acme".into(), 1)]);
    assert_eq!(who(json!(["site", "account"]), Query::default())[1], (r#"["eu","acme"]"#.into(), 1));
    assert_eq!(who(json!("account"), query(json!({"audience": {"users": [7]}}))), [("7".into(), 0)]);
    assert_eq!(
        who(json!("account"), query(json!({"audience": {"did": [{"event_type": "help"}]}}))),
        [("acme".into(), 1)]
    );

    let Answer::Journeys(found) = ask(&events(), &by(json!("account")), &Request::Journeys(Journeys::default())) else {
        panic!("no paths")
    };
    assert_eq!(found.paths.iter().map(|path| path.events.join(">")).collect::<Vec<_>>(), ["", "help>join"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn stored_events_and_inspect_agree_and_an_erasure_takes_only_its_users_events() {
    let mut rig = Rig::new(true, json!({"compact_after": "0s"})).await;
    let funnel = by(json!("account"));
    let counts = async |rig: &Rig| entries(&response(rig.ask(&funnel, &Request::Funnel(Query::default())).await));
    rig.store(&events()).await;
    assert_eq!(counts(&rig).await, [3, 2]);
    rig.checkpoint_until(|files| files[0].stats.folder == "mixed").await;
    assert_eq!(counts(&rig).await, [3, 2]);

    let snapshot = rig.history.snapshot("default").await.unwrap();
    let inspection = Inspection::new(&funnel.clone().into(), "acme", &snapshot).unwrap();
    assert_eq!(inspection.events.len(), 5);
    assert_eq!(inspection.attempts.iter().map(|it| it.outcome).collect::<Vec<_>>(), ["converted"; 2]);

    rig.erase("cy").await;
    assert_eq!(counts(&rig).await, [2, 1]);
}

#[test]
fn analyze_takes_the_fields_as_a_flag() {
    let scratch = Scratch::new();
    let file = scratch.write("events.ndjson", events().iter().map(|event| format!("{event}\n")).collect::<String>());
    let flags = ["--steps", "invite,join", "--aggregate-by", "site,account", "--who", "join", "--format", "csv"];
    let list = output(binary().args(["analyze", &file]).args(flags));
    assert_eq!(list.lines().nth(1), Some(r#""[""eu"",""acme""]",2024-04-01T00:00:00Z,2024-04-01T00:00:02Z,1,false"#));
    assert_eq!(list.lines().count(), 2);
}
