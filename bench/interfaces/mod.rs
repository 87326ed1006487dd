//! Each feature through each interface, on a small input and on a large one, beside its plain counterpart.

mod dialects;
mod endpoints;
mod exports;
mod records;

pub use endpoints::run as endpoints;
pub use exports::run as exports;
pub use records::run as records;
use serde_json::{Value, json};

use crate::Options;
use crate::traffic::Traffic;

/// One tenant's traffic: 1,000 events, and `large`.
fn sizes(options: &Options, large: u64) -> [Traffic; 2] {
    [1000, options.scaled(large)].map(|events| Traffic { tenants: 1, ..Traffic::standard(options.seed, events) })
}

/// Kinds of funnel, each as what it sets in a plain one.
fn kinds_of_funnel() -> [(&'static str, Value); 6] {
    let by_regex = json!([{"field": "path", "op": "regex", "value": r"item/\d*77$"}]);
    [
        ("strict order", json!({"order_mode": "strict"})),
        ("consecutive order", json!({"order_mode": "consecutive"})),
        ("an exclusion with a regex", json!({"exclusions": [{"event_type": "*", "filters": by_regex}]})),
        ("a value held constant", json!({"hold_constant": ["source"]})),
        ("three segments", json!({"segments": ["country", "device", ["country", "plan"]]})),
        ("a time zone", json!({"timezone": "America/New_York"})),
    ]
}

fn with(object: &Value, changes: &Value) -> Value {
    let mut changed = object.as_object().unwrap().clone();
    changed.extend(changes.as_object().unwrap().clone());
    changed.into()
}

/// Prints a line for each feature. The first is the plain one.
#[derive(Default)]
struct Table {
    plain: Option<f64>,
}

impl Table {
    fn row(&mut self, name: &str, [small, large]: [f64; 2]) {
        if self.plain.is_none() {
            println!("  {:<44}{:>12}{:>12}{:>12}", "", "small, ms", "large, ms", "ratio");
        }
        let ratio = large / *self.plain.get_or_insert(large);
        println!("  {name:<44}{:>12.1}{:>12.1}{ratio:>12.1}", small * 1000.0, large * 1000.0);
    }
}
