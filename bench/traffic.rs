//! Seeded traffic that behaves like a product's: a few users send most events, in bursts, and some arrive late.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io::Write;

use fastrand::Rng;
use jiff::Timestamp;
use serde_json::{Value, json};

pub const DAY: i64 = 86_400_000;
/// 2024-07-01.
pub const START: i64 = 1_719_792_000_000;

const COUNTRIES: [&str; 20] = [
    "US", "IN", "GB", "DE", "BR", "FR", "CA", "JP", "AU", "ES", "IT", "MX", "NL", "PL", "SE", "TR", "KR", "ID", "NG",
    "AR",
];
const DEVICES: [&str; 3] = ["ios", "android", "web"];
const PLANS: [&str; 3] = ["free", "pro", "enterprise"];
const SOURCES: [&str; 4] = ["organic", "paid", "email", "social"];

#[derive(Clone, Copy)]
pub struct Traffic {
    pub seed: u64,
    pub events: u64,
    pub days: i64,
    /// How many users might send an event on a given day.
    pub population: u64,
    /// Whether a third of them is replaced every week, so that users expire as well as events.
    pub churn: bool,
    /// Whether events name their device, and some name no user: see [`Traffic::web`].
    pub has_visitors: bool,
    pub tenants: u64,
    pub funnels_per_tenant: u64,
    pub event_types: u64,
}

impl Traffic {
    /// Two weeks of two tenants with 20 funnels each.
    pub fn standard(seed: u64, events: u64) -> Self {
        let population = events / 10;
        Self {
            seed,
            events,
            days: 14,
            population,
            churn: false,
            has_visitors: false,
            tenants: 2,
            funnels_per_tenant: 20,
            event_types: 40,
        }
    }

    /// The standard traffic as a website sends it. A third of the people never sign in, and half of the others' visits
    /// begin anonymously on a new device. Two fifths of the events are then anonymous.
    pub fn web(seed: u64, events: u64) -> Self {
        Self { has_visitors: true, ..Self::standard(seed, events) }
    }

    /// One tenant with 1,000 funnels.
    pub fn wide(seed: u64, events: u64) -> Self {
        Self { tenants: 1, funnels_per_tenant: 1000, event_types: 400, ..Self::standard(seed, events) }
    }

    /// One tenant's month, with few events to a user.
    pub fn large(seed: u64, events: u64) -> Self {
        Self { days: 30, population: events / 3, tenants: 1, ..Self::standard(seed, events) }
    }

    /// Traffic that goes on at one rate for as many days as are wanted.
    pub fn steady(seed: u64, events_per_day: u64, days: i64) -> Self {
        let events = events_per_day * days.cast_unsigned();
        Self { days, population: events_per_day, churn: true, ..Self::standard(seed, events) }
    }

    /// Funnels of three to five steps. A third of the steps have a filter, and every fourth funnel is strict.
    pub fn funnels(&self) -> Value {
        let mut rng = Rng::with_seed(!self.seed);
        let ids = (0..self.tenants).flat_map(|tenant| (0..self.funnels_per_tenant).map(move |id| (tenant, id)));
        ids.map(|(tenant, id)| {
            json!({
                "tenant_id": format!("t{tenant}"),
                "funnel_id": format!("f{id}"),
                "steps": self.steps(&mut rng),
                "conversion_window_hours": pick(&mut rng, &[1, 24, 168]),
                "order_mode": if id % 4 == 3 { "strict" } else { "loose" },
                "segments": ["country"],
            })
        })
        .collect()
    }

    fn steps(&self, rng: &mut Rng) -> Value {
        let mut action = popular(rng, self.event_types);
        let steps = (0..rng.u8(3..=5)).map(|_| {
            let filters = match rng.u8(..6) {
                0 => json!([{"field": "properties.source", "op": "eq", "value": pick(rng, &SOURCES)}]),
                1 => json!([{"field": "properties.plan", "op": "in", "value": PLANS[1..]}]),
                _ => json!([]),
            };
            let step = json!({"event_type": format!("action_{action}"), "filters": filters});
            action = (action + pick(rng, &[1, 1, 1, 2])) % self.event_types;
            step
        });
        steps.collect()
    }

    /// The events, in the order in which they arrive.
    pub fn stream(self) -> Stream {
        Stream { traffic: self, rng: Rng::with_seed(self.seed), made: 0, travelling: BinaryHeap::new() }
    }
}

pub struct Stream {
    traffic: Traffic,
    rng: Rng,
    made: u64,
    travelling: BinaryHeap<Reverse<Event>>,
}

impl Stream {
    fn now(&self) -> i64 {
        START + (self.made as f64 / self.traffic.events as f64 * (self.traffic.days * DAY) as f64) as i64
    }

    /// One visit: eight events on average, mostly from one action to the next; 2% take up to 30 s to arrive.
    fn add_burst(&mut self) {
        let Traffic { population, churn, has_visitors, tenants, event_types, events, .. } = self.traffic;
        let mut time = self.now();
        let rng = &mut self.rng;
        let mut user = popular(rng, population);
        if churn && user % 3 == 2 {
            user += ((time - START) / (7 * DAY)).cast_unsigned() * population;
        }
        let mut action = popular(rng, event_types);
        let source = pick(rng, &SOURCES);
        let never_signs_in = has_visitors && user.is_multiple_of(3);
        let is_on_new_device = has_visitors && !never_signs_in && rng.bool();
        let device = if is_on_new_device { rng.u64(..) } else { Rng::with_seed(!user).u64(..) };
        let device = has_visitors.then_some(device);
        let mut is_anonymous = never_signs_in || is_on_new_device;
        loop {
            let arrival = time + if rng.u8(..50) == 0 { rng.i64(0..30_000) } else { 50 };
            let id = rng.u128(..);
            self.made += 1;
            let is_last = self.made == events || rng.u8(..8) == 0;
            // Whoever has an account signs in before leaving, so that merging can find every event's user.
            if is_anonymous && !never_signs_in && (is_last || rng.u8(..4) == 0) {
                is_anonymous = false;
            }
            let tenant = user % tenants;
            self.travelling.push(Reverse(Event {
                arrival,
                time,
                id,
                tenant,
                user,
                device,
                is_anonymous,
                action,
                source,
            }));
            if is_last {
                return;
            }
            time += rng.i64(100..40_100);
            action = if rng.u8(..3) > 0 { (action + 1) % event_types } else { popular(rng, event_types) };
        }
    }
}

impl Iterator for Stream {
    type Item = Event;

    fn next(&mut self) -> Option<Event> {
        while self.made < self.traffic.events && self.travelling.peek().is_none_or(|next| next.0.arrival > self.now()) {
            self.add_burst();
        }
        self.travelling.pop().map(|next| next.0)
    }
}

/// Ordered by arrival.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Event {
    pub arrival: i64,
    pub time: i64,
    pub id: u128,
    pub tenant: u64,
    pub user: u64,
    /// Sent as the anonymous id.
    pub device: Option<u64>,
    /// The user is not sent.
    pub is_anonymous: bool,
    pub action: u64,
    pub source: &'static str,
}

impl Event {
    /// An event of the first tenant that arrives at once.
    pub fn new(id: u64, user: u64, action: u64, time: i64) -> Self {
        Self {
            arrival: time,
            time,
            id: id.into(),
            tenant: 0,
            user,
            device: None,
            is_anonymous: false,
            action,
            source: SOURCES[0],
        }
    }

    /// The user's id, as producers key records.
    pub fn key(&self) -> String {
        format!("user_{}", self.user)
    }

    /// The country, the device and the plan.
    pub fn profile(&self) -> [&'static str; 3] {
        let mut rng = Rng::with_seed(self.user);
        [
            COUNTRIES[popular(&mut rng, COUNTRIES.len() as u64) as usize],
            pick(&mut rng, &DEVICES),
            pick(&mut rng, &PLANS),
        ]
    }

    /// The price in cents, and the item's number.
    pub fn product(&self) -> (u64, u64) {
        (self.id as u64 % 20_000, (self.id >> 64) as u64 % 50_000)
    }

    /// About 320 bytes of JSON.
    pub fn write_json(&self, out: &mut impl Write) {
        let Self { id, tenant, user, action, source, .. } = self;
        let [time, arrival] = [self.time, self.arrival].map(timestamp);
        let [country, device, plan] = self.profile();
        let (cents, item) = self.product();
        write!(out, "{{\"event_id\":\"{id:032x}\",\"tenant_id\":\"t{tenant}\",").unwrap();
        if !self.is_anonymous {
            write!(out, "\"user_id\":\"user_{user}\",").unwrap();
        }
        if let Some(device) = self.device {
            write!(out, "\"anonymous_id\":\"{device:016x}\",").unwrap();
        }
        write!(
            out,
            "\"event_type\":\"action_{action}\",\"timestamp\":\"{time:.3}\",\"received_at\":\"{arrival:.3}\",\
             \"country\":\"{country}\",\"device\":\"{device}\",\"properties\":{{\"source\":\"{source}\",\
             \"plan\":\"{plan}\",\"price\":{}.{:02},\"path\":\"/catalog/item/{item}\"}}}}",
            cents / 100,
            cents % 100,
        )
        .unwrap();
    }
}

pub fn timestamp(millis: i64) -> Timestamp {
    Timestamp::from_millisecond(millis).unwrap()
}

/// A rank below `count`, whose likelihood falls with its square root.
fn popular(rng: &mut Rng, count: u64) -> u64 {
    (rng.f64().powi(2) * count as f64) as u64
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}
