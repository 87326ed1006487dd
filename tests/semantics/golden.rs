//! Runs the scripts in `tests/golden`; its README describes them.

use std::fs;

use funneld::rollup::{Response, StepRow};
use serde_json::{Value, json};

use crate::engines::{Live, batch_answer, funnel, query};

#[test]
fn every_script_holds_on_both_paths_in_any_order() {
    let mut scripts = 0;
    for file in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/golden")).unwrap() {
        let path = file.unwrap().path();
        if path.extension().is_some_and(|extension| extension == "txt") {
            scripts += fs::read_to_string(path).unwrap().split("\n\n").map(check).count();
        }
    }
    assert!(scripts > 40, "only {scripts} scripts were found");
}

fn check(script: &str) {
    let (given, expected) = script.split_once("\n---\n").unwrap_or_else(|| panic!("no `---` in:\n{script}"));
    let (mut definition, mut request, mut events) = (json!({"funnel_id": "f"}), json!({}), Vec::new());
    for line in given.lines().filter(|line| !line.starts_with('#')) {
        match line.split_once(' ').unwrap() {
            ("funnel", outline) => {
                let (steps, window) = outline.split_once(" within ").unwrap();
                let step = |types: &str| json!({"event_type": types.split('|').collect::<Vec<_>>()});
                definition["steps"] = steps.split(" > ").map(step).collect();
                definition["conversion_window"] = window.into();
            }
            ("with", options) => extend(&mut definition, options),
            ("filter", rest) => {
                let [step, field, op, value @ ..] = &rest.splitn(4, ' ').collect::<Vec<_>>()[..] else {
                    panic!("{line}")
                };
                let value = value.first().map_or(Value::Null, |value| serde_json::from_str(value).unwrap());
                definition["steps"][step.parse::<usize>().unwrap()]["filters"] =
                    json!([{"field": field, "op": op, "value": value}]);
            }
            ("ask", options) => extend(&mut request, options),
            (user, rest) => events.push(event(user, rest.trim_start())),
        }
    }
    let (funnel, query) = (funnel(&definition), query(&request));
    let reversed: Vec<_> = events.iter().rev().cloned().collect();
    let mut answers = vec![("batch", batch_answer(&funnel, &query, &events))];
    for (way, events, size) in
        [("at once", &events, usize::MAX), ("one by one", &events, 1), ("reversed", &reversed, 1)]
    {
        let mut live = Live::new(std::slice::from_ref(&funnel));
        events.chunks(size).for_each(|events| live.read(events));
        answers.push((way, live.answer(&funnel, &query).0));
    }
    let expected: Vec<_> = expected.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    for (way, response) in answers {
        let shown =
            show(&response, &|measure| measure == "entries" || expected.iter().any(|line| line.contains(measure)));
        assert!(shown == expected, "{script}\n\n{way}, the output is:\n{}", shown.join("\n"));
    }
}

fn extend(object: &mut Value, more: &str) {
    object.as_object_mut().unwrap().extend(serde_json::from_str::<serde_json::Map<_, _>>(more).unwrap());
}

fn event(user: &str, rest: &str) -> Value {
    let (head, fields) = rest.find('{').map_or((rest, "{}"), |at| rest.split_at(at));
    let [event_type, time] = head.split_whitespace().collect::<Vec<_>>()[..] else { panic!("{rest}") };
    let time = if time.contains('T') { time.to_owned() } else { format!("2024-04-06T{time}") };
    let seconds = if time.len() == "2024-04-06T10:00".len() { ":00" } else { "" };
    let mut event = json!({"user_id": user, "event_type": event_type, "timestamp": format!("{time}{seconds}Z")});
    extend(&mut event, fields);
    event
}

/// Every table of the answer, with the measures that are `wanted`.
fn show(response: &Response, wanted: &dyn Fn(&str) -> bool) -> Vec<String> {
    let table = |prefix: &str, steps: &[StepRow]| {
        let rows = measures(steps).into_iter().filter(|(measure, _)| wanted(measure));
        rows.map(|(measure, cells)| format!("{prefix}{measure} {cells}")).collect::<Vec<_>>()
    };
    let mut lines = table("", &response.steps);
    for cohort in &response.cohorts {
        lines.extend(table(&format!("{} ", cohort.hour.as_ref().unwrap_or(&cohort.date)), &cohort.steps));
        if wanted("closed") || wanted("open") {
            lines.push(format!("{} {}", cohort.date, if cohort.window_closed { "closed" } else { "open" }));
        }
    }
    for segment in &response.segments {
        let labels: Vec<_> = segment.labels.values().map(|label| label.as_deref().unwrap_or("null")).collect();
        lines.extend(table(&format!("{} ", labels.join(",")), &segment.steps));
    }
    lines
}

fn measures(steps: &[StepRow]) -> Vec<(&'static str, String)> {
    let row = |name, cell: fn(&StepRow) -> Option<f64>| {
        let cells: Vec<_> =
            steps.iter().map(|step| cell(step).map_or("-".to_owned(), |cell| cell.to_string())).collect();
        (name, cells.join(" "))
    };
    vec![
        row("entries", |step| Some(step.entries as f64)),
        row("users", |step| Some(step.users? as f64)),
        row("in_progress", |step| Some(step.entries_in_progress as f64)),
        row("dropped", |step| Some(step.entries_dropped as f64)),
        row("mean_s", |step| Some(step.time_from_previous.as_ref()?.mean_s)),
    ]
}
