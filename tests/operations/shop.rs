//! The one funnel of these tests, and traffic whose counts are known.

use serde_json::{Value, json};

use crate::support::Redis;

pub fn funnel() -> Value {
    json!({
        "funnel_id": "checkout",
        "conversion_window": "1h",
        "steps": [{"event_type": "cart"}, {"event_type": "purchase"}],
    })
}

/// An event at a time of day on 2024-04-06.
pub fn event(user: &str, event_type: &str, time: &str) -> Value {
    json!({"user_id": user, "event_type": event_type, "timestamp": format!("2024-04-06T{time}:00Z")})
}

/// Each user fills a cart, and every second one buys: three events for two users.
pub fn visits(users: std::ops::Range<u64>) -> Vec<Value> {
    let visit = |user: u64| {
        let id = format!("user-{user}");
        [Some(event(&id, "cart", "10:00")), user.is_multiple_of(2).then(|| event(&id, "purchase", "10:05"))]
    };
    users.flat_map(visit).flatten().collect()
}

pub fn query() -> Value {
    json!({"funnel_id": "checkout", "source": "realtime"})
}

pub fn entries(answer: &Value) -> [u64; 2] {
    [0, 1].map(|step| answer["steps"][step]["entries"].as_u64().unwrap())
}

pub fn entries_in(redis: &Redis) -> [u64; 2] {
    let counts = redis.counts();
    [0, 1].map(|step| counts.get(&format!("funnel:default:checkout:step:{step}:date:20240406")).copied().unwrap_or(0))
}
