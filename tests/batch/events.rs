//! Events and questions, as tests write them.

use funneld::batch::{self, Answer, Limits, Request, Scan, ScanSource};
use funneld::decode::{self, Decoder, Record};
use funneld::model::{DAY, Event, Funnel, Millis, Query, from_json};
use funneld::rollup::Response;
use serde_json::{Value, json};

/// 2024-04-01, a Monday.
pub const START: Millis = 1_711_929_600_000;
pub const NOW: Millis = START + 1000 * DAY;

/// Events from words such as `ana:cart@5`, in seconds from [`START`]. `~d1` is an anonymous id, and `ana~d1` has both.
/// In `ana:alias=old@5`, the event names the earlier id `old`.
pub fn script(words: &str) -> Vec<Value> {
    let event = |word: &str| {
        let (ids, rest) = word.split_once(':').unwrap();
        let ((user, device), (kind, second)) =
            (ids.split_once('~').unwrap_or((ids, "")), rest.split_once('@').unwrap());
        let time = START + second.parse::<i64>().unwrap() * 1000;
        let event = json!({"user_id": user, "anonymous_id": device, "event_type": kind, "timestamp": time});
        match kind.split_once('=') {
            Some((kind, earlier)) => merged(event, json!({"event_type": kind, "previous_id": earlier})),
            None => event,
        }
    };
    words.split_whitespace().map(event).collect()
}

/// The default mapping, with `alias` and `$identify` events.
pub fn mapping() -> decode::Settings {
    let aliases = ["alias", "$identify"].map(|kind| (kind.to_owned(), "previous_id".to_owned()));
    decode::Settings { aliases: Some(aliases.into()), ..Default::default() }
}

/// One event of a script, with more fields.
pub fn with(word: &str, fields: Value) -> Value {
    merged(script(word).remove(0), fields)
}

pub fn merged(mut object: Value, more: Value) -> Value {
    object.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    object
}

/// Two tenants' traffic over three days, dense in ties, copies, links, fast clocks and missing values.
pub fn traffic(seed: u64, count: usize) -> Vec<Value> {
    let (mut rng, mut events) = (fastrand::Rng::with_seed(seed), Vec::<Value>::new());
    while events.len() < count {
        let (person, mut time) = (rng.usize(..count / 8), START + rng.i64(0..3 * DAY / 1000) * 1000);
        let tenant = rng.choice(["default", "default", "default", "other"]);
        for kind in ["a", "b", "c", "a", "b"].into_iter().take(rng.usize(1..6)) {
            time += rng.choice([0, 1000, 60_000, 2_000_000]).unwrap();
            let (user, device) = (format!("u{person}"), format!("d{}", person / 2));
            let (user, device) =
                [(Some(&user), None), (Some(&user), Some(&device)), (None, Some(&device))][rng.usize(..3)];
            let event = json!({
                "tenant_id": tenant, "user_id": user, "anonymous_id": device,
                "event_type": rng.choice([kind, kind, kind, "x"]),
                "event_id": (rng.u8(..5) > 0).then(|| format!("e{}", events.len())),
                "timestamp": rng.choice([Some(time), Some(time), Some(time), Some(time + 9 * DAY), None]).unwrap(),
                "received_at": time + 500,
                "country": rng.choice([Some("US"), Some("DE"), None]).unwrap(),
                "price": rng.choice([5.0, 49.0, 100.5]),
            });
            if rng.u8(..6) == 0 {
                events.push(merged(event.clone(), json!({"received_at": time + 5500})));
            }
            events.push(event);
        }
    }
    events
}

pub fn funnel(steps: &str, more: Value) -> Funnel {
    let steps: Vec<_> = steps.split_whitespace().map(|step| json!({"event_type": step})).collect();
    let definition = merged(json!({"funnel_id": "f", "steps": steps, "conversion_window": "1h"}), more);
    Funnel::new(from_json(&definition).unwrap()).unwrap()
}

pub fn query(json: Value) -> Query {
    from_json(&json).unwrap()
}

/// Questions that between them use every column and every kind of pruning.
pub fn questions() -> Vec<(Funnel, Request)> {
    let day = json!({"start": "2024-04-02", "end": "2024-04-03"});
    [
        (funnel("a b c", json!({})), json!({"cohort_by": "entry_date"})),
        (funnel("a a", json!({})), json!({"time_range": day, "segment_by": "country"})),
        (funnel("a b", json!({"order_mode": "consecutive"})), json!({"segment_by": ["properties.country", "price"]})),
        (
            funnel("a b", json!({"hold_constant": ["price"]})),
            json!({"filters": [{"field": "event_id", "op": "exists"}]}),
        ),
        (funnel("b c", json!({"tenant_id": "other"})), json!({"audience": {"did_not": [{"event_type": "x"}]}})),
    ]
    .map(|(funnel, json)| (funnel, Request::Funnel(query(json))))
    .into()
}

pub fn decode(events: &[Value], settings: &decode::Settings, fields: &[String], mut take: impl FnMut(usize, &Event)) {
    let mut decoder = Decoder::new(settings, fields).unwrap();
    for (at, event) in events.iter().enumerate() {
        let emit = |event: Result<&Event, _>| event.into_iter().for_each(|event| take(at, event));
        decoder.decode(Record::new(event.to_string().as_bytes()), NOW, emit).unwrap();
    }
}

/// A source in memory.
#[derive(Default)]
pub struct Listed(pub Vec<Value>, pub decode::Settings);

impl ScanSource for Listed {
    fn read(&self, scan: &Scan) -> anyhow::Result<()> {
        for part in self.0.chunks(self.0.len() / 3 + 1) {
            let mut collector = scan.collector();
            let mut outcome = Ok(());
            decode(part, &self.1, scan.fields(), |_, event| collector.push(event).unwrap_or_else(|e| outcome = Err(e)));
            outcome.and(collector.finish())?;
        }
        Ok(())
    }
}

pub fn ask(events: &[Value], funnel: &Funnel, request: &Request) -> Answer {
    batch::answer(funnel, request, &Listed(events.to_vec(), mapping()), &Limits::default(), NOW).unwrap()
}

pub fn response(answer: Answer) -> Response {
    let Answer::Funnel(response) = answer else { panic!("not a funnel's answer: {answer:?}") };
    *response
}

pub fn count(events: &[Value], steps: &str, json: Value) -> Response {
    response(ask(events, &funnel(steps, json!({})), &Request::Funnel(query(json))))
}

pub fn users(response: &Response) -> Vec<i64> {
    response.steps.iter().map(|step| step.users.unwrap()).collect()
}

pub fn entries(response: &Response) -> Vec<i64> {
    response.steps.iter().map(|step| step.entries).collect()
}

/// The response, less what depends on when and where it was asked.
pub fn numbers(answer: Answer) -> Response {
    Response { computed_at: String::new(), warnings: Vec::new(), ..response(answer) }
}
