//! Which definitions are refused, and which edits make a new version.

use funneld::model::Funnel;
use serde_json::{Value, json};

use crate::engines::steps;

fn refusal(options: Value) -> String {
    let mut definition =
        json!({"funnel_id": "f", "steps": [{"event_type": "a"}, {"event_type": "b"}], "conversion_window": "1h"});
    definition.as_object_mut().unwrap().extend(options.as_object().unwrap().clone());
    Funnel::all_in(&definition).unwrap_err().to_string()
}

#[test]
fn a_refusal_names_the_funnel_and_the_field() {
    let filtered = |filter| json!({"steps": [{"event_type": "a", "filters": [filter]}]});
    let cases = [
        (json!({"window": "1h"}), "funnel \"f\": window: unknown field `window`"),
        (json!({"funnel_id": "a:b"}), "funnel_id: must be 1 to 128"),
        (json!({"steps": []}), "steps: a funnel needs at least one"),
        (json!({"steps": vec![json!({"event_type": "a"}); 33]}), "steps: 33 is over the limit of 32"),
        (json!({"steps": [{"event_type": "a", "step_index": 1}]}), "steps[0].step_index: must be 0"),
        (json!({"conversion_window": "367d"}), "conversion_window: must be from 1 second to 366 days"),
        (json!({"conversion_window_hours": 1}), "give either this or conversion_window_hours"),
        (json!({"timezone": "Mars/Olympus"}), "timezone: \"Mars/Olympus\" is not an IANA zone"),
        (json!({"exclusions": [{"event_type": "x", "from_step": 1}]}), "exclusions[0]: needs from_step < to_step <= 1"),
        (filtered(json!({"field": "x", "op": "gt", "value": "many"})), "steps[0].filters[0].value: must be a number"),
        (filtered(json!({"field": "x", "op": "regex", "value": "("})), "steps[0].filters[0].value: regex parse error"),
        (filtered(json!({"field": "x", "op": "like", "value": "a"})), "steps[0].filters[0].op: unknown variant `like`"),
    ];
    for (options, expected) in cases {
        let message = refusal(options);
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn only_what_changes_the_numbers_changes_the_version() {
    let version = |window, options| steps(&["a", "b"], window, options).version;
    let plain = version("1h", json!({"segments": ["x", "y"]}));
    assert_eq!(plain, version("60m", json!({"segments": ["y", "x"], "name": "Renamed", "timezone": "UTC"})));
    assert_ne!(plain, version("2h", json!({"segments": ["x", "y"]})));
    assert_ne!(plain, version("1h", json!({"segments": ["x", "y"], "order_mode": "strict"})));
}
