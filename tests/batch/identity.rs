//! Which ids are one person: in a scan, and in stored events before and after compaction.

use funneld::batch::{Answer, Request, Who};
use funneld::history::{ClaimVisitor, LinkedIds};
use funneld::model::identity::Id;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

use crate::events::*;
use crate::rig::Rig;

/// Events, and the people who did `a`, each with the number of steps of `a b c` that they reached.
const CASES: [(&str, &str); 15] = [
    // The earliest link decides, and on a tie the smallest user.
    ("~d:a@0 ana~d:login@9000 ana:b@5", "ana=2"),
    ("~d:a@0 ana~d:login@9 bob~d:login@8 ana:b@5", "bob=1"),
    ("~d:a@0 bob~d:login@9 ana~d:login@9 ana:b@5", "ana=2"),
    // User ids and anonymous ids are separate.
    ("d:a@0 ana~d:login@1 ana:b@5", "d=1"),
    ("~7:a@0 7:a@1 7:b@2", "7=1 7=2"),
    // An event with the same id in both fields is anonymous, and the weakest link.
    ("7~7:a@0 7:b@1", "7=2"),
    ("d~d:a@0 ana~d:b@9 d:c@10", "ana=2"),
    // Placeholders count as missing.
    ("NA~d:a@0 ana~d:b@1 NA~e:c@2 bob~null:a@0 ~null:b@1", "ana=2 bob=1"),
    // An alias takes both ids of its text. Chains are followed, and a cycle counts at its smallest id.
    ("p:a@0 ~p:b@1 r:c@2 q:alias=p@10 r:alias=q@11", "r=3"),
    ("q:a@0 p:b@1 a:c@2 q:alias=p@10 p:alias=q@11 q:alias=a@12", "p=3"),
    // One event may link a device and name an earlier id.
    ("~d:a@0 p:b@1 ana~d:alias=p@2 ana:c@3", "ana=3"),
    // Signing in as someone else merges nobody, though an alias does.
    ("d:a@0 ana:$identify=d@1 bob:$identify=ana@2 ana:b@3 bob:c@4", "ana=2"),
    ("ana:a@0 ana:$identify@1 bob:$identify=ana@2 bob:b@4", "ana=1"),
    ("ana:a@0 bob:$identify=ana@1 ana:$identify=d@2 bob:b@4", "bob=2"),
    ("d:a@0 ana:$identify=d@1 bob:alias=ana@2 ana:b@3 bob:c@4", "bob=3"),
];

pub fn people(answer: Answer) -> String {
    let Answer::Who(people) = answer else { panic!("not a list: {answer:?}") };
    people.users.iter().map(|it| format!("{}={}", it.user_id, it.furthest_step + 1)).collect::<Vec<_>>().join(" ")
}

#[test]
fn a_scan_gives_each_id_to_its_person() {
    for (events, expected) in CASES {
        let answer = ask(&script(events), &funnel("a b c", json!({})), &Request::Who(Who::default()));
        assert_eq!(people(answer), expected, "{events}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn stored_events_keep_every_link_through_compaction() {
    let mut rig = Rig::new(true, json!({"compact_after": "0s"})).await;
    for (tenant, (events, _)) in CASES.iter().enumerate() {
        let of_tenant = |event| merged(event, json!({"tenant_id": tenant}));
        rig.append(&script(events).into_iter().map(of_tenant).collect::<Vec<_>>());
    }
    for folder in ["recent", "mixed"] {
        rig.checkpoint_until(|files| files[0].stats.folder == folder).await;
        for (tenant, (events, expected)) in CASES.iter().enumerate() {
            let funnel = funnel("a b c", json!({"tenant_id": tenant.to_string()}));
            assert_eq!(people(rig.ask(&funnel, &Request::Who(Who::default())).await), *expected, "{folder}: {events}");
        }
    }
}

#[test]
fn a_link_holds_from_outside_the_range() {
    let events = script("~d:a@0 ana:b@5 ana~d:login@900000");
    let day = json!({"time_range": {"start": "2024-04-01", "end": "2024-04-02"}});
    assert_eq!(users(&count(&events, "a b", day)), [1, 1]);
}

#[test]
fn a_page_never_ends_between_a_user_and_the_visitor_with_the_same_id() {
    let page = |after: Option<&str>| {
        let who = Who { limit: Some(1), after: after.map(String::from), ..Who::default() };
        people(ask(&script("7:a@0 ~7:a@0 8:a@0"), &funnel("a", json!({})), &Request::Who(who)))
    };
    assert_eq!([page(None), page(Some("7"))], ["7=1 7=1", "8=1"]);
}

/// A word of a [`script`] that may link any of five ids.
fn linking_word() -> impl Strategy<Value = String> {
    let id = || prop::sample::select(vec!["p", "q", "r", "s", "t"]);
    (id(), id(), 0..3, 0..6).prop_map(|(user, other, kind, second)| match kind {
        0 => format!("{user}~{other}:x@{second}"),
        1 => format!("{user}:alias={other}@{second}"),
        _ => format!("{user}:$identify={other}@{second}"),
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    /// Erasure and `inspect` search from one id, while a scan resolves all at once.
    #[test]
    fn the_search_from_one_id_finds_the_person_that_a_scan_counts(words in prop::collection::vec(linking_word(), 0..10)) {
        let links = script(&words.join(" "));
        let read_claims = |visit: &mut ClaimVisitor<'_>| {
            decode(&links, &mapping(), &[], |_, event| event.claims().for_each(&mut *visit));
            Ok(())
        };
        let person = LinkedIds::find("default", [Id::user("p").key("default")], &read_claims).unwrap();
        let root = person.root_of(Id::user("p")).text;

        // Every id enters once, so the person's entries are their ids.
        let entering = script("p:a@0 q:a@0 r:a@0 s:a@0 t:a@0 ~p:a@0 ~q:a@0 ~r:a@0 ~s:a@0 ~t:a@0");
        let events = [entering, links.clone(), script("p:mark@0")].concat();
        let of_person = json!({"audience": {"did": [{"event_type": "mark"}]}});
        let who = Request::Who(Who { query: query(of_person.clone()), ..Who::default() });
        prop_assert_eq!(people(ask(&events, &funnel("a", json!({})), &who)), format!("{root}=1"));
        prop_assert_eq!(entries(&count(&events, "a", of_person)), [person.keys().len() as i64]);
    }
}
