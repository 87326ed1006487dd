//! `funneld inspect` says why a user is, or is not, counted.

use serde_json::json;

use crate::events::{funnel, script, with};
use crate::support::{Funneld, Scratch, binary, output};

const EXPECTED: &str = r#"User ana in the funnel f, as of 2024-04-01T05:33:20Z

2024-04-01T00:00:00Z      cart    step 0; sent as phone
2024-04-01T00:00:01Z      login
2024-04-01T00:00:02Z      pay     not step 1: plan is "free", which fails ["eq","pro"]
2024-04-01T00:00:03Z      refund  matches an exclusion
2024-04-01T00:01:40Z      cart    step 0
2024-04-01T00:01:40Z      cart    a duplicate, not counted
2024-04-01T01:06:40Z      cart    step 0
2024-04-01T01:07:40Z      pay     step 1
2024-04-01T05:33:20Z      cart    step 0

Entered 2024-04-01T00:00:00Z, reached step 0, ended: refund at 2024-04-01T00:00:03Z matches an exclusion
Entered 2024-04-01T00:01:40Z, reached step 0, expired: no pay by 2024-04-01T01:01:40Z; one came 6m too late
Entered 2024-04-01T01:06:40Z, reached step 1, converted: took 1m
Entered 2024-04-01T05:33:20Z, reached step 0, open: waits for pay until 2024-04-01T06:33:20Z
"#;

#[test]
fn files_and_stored_events_tell_the_same_story_under_any_of_the_users_ids() {
    let mut events =
        script("~phone:cart@0 ana~phone:login@1 ana:refund@3 ana:cart@4000 ana:cart@20000 bob~phone:cart@9");
    events
        .extend([("ana:pay@2", "free"), ("ana:pay@4060", "pro")].map(|(word, plan)| with(word, json!({"plan": plan}))));
    events.extend(vec![with("ana:cart@100", json!({"event_id": "e"})); 2]);
    let pay = json!({"event_type": "pay", "filters": [{"field": "plan", "op": "eq", "value": "pro"}]});
    let rules = json!({"steps": [{"event_type": "cart"}, pay], "exclusions": [{"event_type": "refund"}]});
    let scratch = Scratch::new();
    let funnels = scratch.write("funnels.json", json!(funnel("", rules).definition).to_string());
    let file = scratch.write("events.ndjson", events.iter().map(|event| format!("{event}\n")).collect::<String>());
    let sources = ["--events", &file, "--funnels", &funnels];
    assert_eq!(output(binary().args(["inspect", "ana"]).args(sources)), EXPECTED);

    let pod = Funneld::run().args(sources).args(["--checkpoint-interval", "200ms"]).start();
    pod.wait_until_stored(events.len() as u64);
    let inspect = |user| output(binary().args(["inspect", user, "--state-dir"]).arg(pod.state_dir()));
    assert_eq!(inspect("phone"), EXPECTED);
    assert!(inspect("nobody").contains("No events."));
}
