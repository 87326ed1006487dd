//! Audiences, samples, who and journeys.

use funneld::batch::{self, Answer, Limits, People, Request, Scan, ScanSource};
use funneld::model::{Event, Values, from_json};
use serde_json::{Value, json};

use crate::events::*;

fn who(events: &[Value], steps: &str, request: Value) -> People {
    let request = Request::Who(from_json(&merged(json!({"query": {}}), request)).unwrap());
    let Answer::Who(people) = ask(events, &funnel(steps, json!({})), &request) else { panic!("not a list") };
    people
}

fn ids(people: &People) -> Vec<&str> {
    people.users.iter().map(|person| person.user_id.as_str()).collect()
}

fn audience(events: &[Value], audience: Value) -> String {
    ids(&who(events, "a", json!({"step": 0, "query": {"audience": audience}}))).join(" ")
}

#[test]
fn an_audience_is_a_list_or_those_who_did_or_did_not() {
    let events = script("7:a@0 bob:a@0 cy:a@0 bob:pay@900000 ~d:pay@5 ~d:pay@6 cy~d:login@7");
    assert_eq!(audience(&events, json!({"users": [7, "cy", "nobody"]})), "7 cy");
    assert_eq!(audience(&events, json!({"users": []})), "");
    assert_eq!(audience(&events, json!({"did": [{"event_type": "pay"}]})), "bob cy");
    assert_eq!(audience(&events, json!({"did": [{"event_type": "pay", "at_least": 2}]})), "cy");
    assert_eq!(
        audience(&events, json!({"did_not": [{"event_type": "pay", "time_range": {"end": "2024-04-02"}}]})),
        "7 bob"
    );
    assert_eq!(audience(&events, json!({"did": [{"event_type": "pay"}], "did_not": [{"event_type": "login"}]})), "bob");
}

#[test]
fn traits_are_current_while_filters_keep_the_value_at_the_time() {
    let events = [
        with("ana:a@0", json!({"plan": "free"})),
        with("ana:identify@-5", json!({"traits": {"plan": "free"}})),
        with("ana:identify@900000", json!({"traits": {"plan": "pro"}})),
        with("ana:identify@900001", json!({"traits": {"name": "Ana"}})),
        with("bob:a@0", json!({"plan": "pro", "user_properties": {"plan": "pro"}})),
        with("bob:$identify@9", json!({"properties": {"$set": {"plan": "free"}}})),
        with("cy:a@0", json!({"plan": "pro"})),
    ];
    let plan = |op| json!([{"field": "plan", "op": op, "value": "pro"}]);
    assert_eq!(audience(&events, json!({"traits": plan("eq")})), "ana");
    assert_eq!(audience(&events, json!({"traits": plan("neq")})), "bob cy");
    assert_eq!(ids(&who(&events, "a", json!({"step": 0, "query": {"filters": plan("eq")}}))), ["bob", "cy"]);
}

#[test]
fn a_user_dropped_only_if_no_attempt_passed_and_is_marked_while_one_is_open() {
    let events = script("ana:a@0 ana:a@20000 ana:b@20001 bob:a@0 ~d:a@20000 cy~d:login@1");
    let dropped = who(&events, "a b", json!({"step": 0, "outcome": "dropped"}));
    let marked: Vec<_> = dropped.users.iter().map(|person| (person.user_id.as_str(), person.in_progress)).collect();
    assert_eq!(marked, [("bob", false), ("cy", true)]);
}

#[test]
fn each_list_is_as_long_as_its_count_and_its_pages_make_it_whole() {
    let (events, query) = (traffic(2, 1500), json!({"filters": [{"field": "country", "op": "eq", "value": "US"}]}));
    let reached = users(&count(&events, "a b c", query.clone()));
    for step in 0..2 {
        let list = |outcome| who(&events, "a b c", json!({"query": query, "step": step, "outcome": outcome}));
        assert_eq!(list("reached").users.len() as i64, reached[step]);
        assert_eq!(list("dropped").users.len() as i64, reached[step] - reached[step + 1]);
    }
    let page = |after| who(&events, "a b c", json!({"query": query, "step": 0, "limit": 40, "after": after}));
    let pages = std::iter::successors(Some(page(None)), |last| last.next.clone().map(|after| page(Some(after))));
    let paged: Vec<_> = pages.flat_map(|page| page.users).collect();
    assert!(paged.len() > 40);
    assert_eq!(paged, who(&events, "a b c", json!({"query": query, "step": 0})).users);
}

#[test]
fn journeys_lead_before_after_and_between_steps() {
    let events = script(
        "ana:home@0 ana:search@1 ana:cart@2 ana:help@3 ana:help@4 ana:pay@5 bob:home@0 bob:search@1 bob:cart@2 bob:pay@3
         cy:cart@0 cy:fees@1 cy:exit@2 cy:late@9000 dee:cart@0",
    );
    let paths = |request: Value| {
        let request = Request::Journeys(from_json(&request).unwrap());
        let Answer::Journeys(found) = ask(&events, &funnel("cart pay", json!({})), &request) else {
            panic!("no paths")
        };
        found.paths.iter().map(|path| format!("{}={}", path.events.join(">"), path.users)).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(paths(json!({"direction": "before"})), "=2 home>search=2");
    assert_eq!(paths(json!({"direction": "before", "length": 1, "step": 1, "limit": 1})), "cart=1");
    assert_eq!(paths(json!({"direction": "after", "outcome": "dropped"})), "=1 fees>exit=1");
    assert_eq!(paths(json!({"direction": "between"})), "=1 help=1");
}

/// 2,000 users with up to five entries each, of whom a third convert. The seed changes their ids alone.
struct Crowd(u64);

impl ScanSource for Crowd {
    fn read(&self, scan: &Scan) -> anyhow::Result<()> {
        let (mut collector, values) = (scan.collector(), &Values::default());
        for person in 0..2000 {
            let user = &format!("{}-{person}", self.0);
            let kinds = std::iter::repeat_n("a", 1 + person % 5).chain((person % 3 == 0).then_some("b"));
            for (time, event_type) in (START..).zip(kinds) {
                let (tenant, sent) = ("default", Some(time));
                collector.push(&Event {
                    stored_fingerprint: None,
                    tenant,
                    user,
                    anonymous: false,
                    links: Default::default(),
                    event_type,
                    time,
                    sent,
                    clock: time,
                    id: None,
                    values,
                    body: &[],
                })?;
            }
        }
        collector.finish()
    }
}

#[test]
fn the_interval_of_a_sample_covers_the_true_count_95_times_in_100() {
    for count_by in ["users", "entries"] {
        let steps = |seed, sample: Option<f64>| {
            let request = Request::Funnel(query(json!({"count_by": count_by, "sample": sample})));
            let answer = response(
                batch::answer(&funnel("a b", json!({})), &request, &Crowd(seed), &Limits::default(), NOW).unwrap(),
            );
            assert_eq!(answer.sampled, sample.is_some());
            answer.steps
        };
        let (truth, samples): (_, Vec<_>) = (steps(0, None), (0..200).map(|seed| steps(seed, Some(0.1))).collect());
        for (step, truth) in truth.iter().enumerate() {
            assert_eq!(truth.interval, None);
            let intervals = samples.iter().map(|steps| steps[step].interval.unwrap());
            let covered = intervals.filter(|[low, high]| (low..=high).contains(&&truth.count)).count();
            println!("{count_by} at step {step}: covered {covered} times in 200");
            assert!((182..=197).contains(&covered), "{count_by} at step {step}: {covered}");
        }
    }
}
