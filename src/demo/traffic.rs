//! A made-up shop: visits arrive with the time of day, browse, and now and then buy. Pure and seeded.

use std::{cmp::Reverse, collections::BinaryHeap, f64::consts::TAU};

use fastrand::Rng;

use crate::model::{DAY, HOUR, Millis, rfc3339};

const SECOND: Millis = 1000;
const MINUTE: Millis = 60 * SECOND;

/// One value of a field.
#[derive(Clone, Copy)]
struct Choice {
    name: &'static str,
    /// Of the traffic.
    share: f64,
    /// What it multiplies the chance of going on by.
    effect: f64,
}

const fn choice(name: &'static str, share: f64, effect: f64) -> Choice {
    Choice { name, share, effect }
}

const COUNTRIES: [Choice; 7] = [
    choice("US", 0.38, 1.05),
    choice("DE", 0.15, 1.0),
    choice("GB", 0.14, 1.0),
    choice("FR", 0.11, 1.0),
    choice("BR", 0.09, 0.78),
    choice("JP", 0.08, 1.12),
    choice("IN", 0.05, 0.9),
];
const DEVICES: [Choice; 3] = [choice("desktop", 0.41, 1.12), choice("ios", 0.33, 0.97), choice("android", 0.26, 0.9)];
const CHANNELS: [Choice; 5] = [
    choice("search", 0.36, 1.0),
    choice("direct", 0.24, 1.1),
    choice("social", 0.19, 0.72),
    choice("ads", 0.13, 0.9),
    choice("email", 0.08, 1.35),
];
const CATEGORIES: [Choice; 4] =
    [choice("shoes", 0.34, 1.0), choice("jackets", 0.27, 0.85), choice("bags", 0.22, 1.05), choice("hats", 0.17, 1.2)];
const PAYMENTS: [Choice; 3] = [choice("card", 0.62, 1.0), choice("wallet", 0.28, 1.06), choice("invoice", 0.1, 0.92)];

/// A record as it reaches the stream.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Arrival {
    pub at: Millis,
    pub user: u32,
    pub json: String,
}

pub struct Shop {
    rng: Rng,
    visits_per_day: u32,
    next_visit: Millis,
    /// The days on which a bad release broke payment on Android, for the curious to find.
    outage: std::ops::Range<Millis>,
    events: u64,
    pending: BinaryHeap<Reverse<Arrival>>,
}

impl Shop {
    pub fn open(start: Millis, now: Millis, visits_per_day: u32) -> Self {
        let outage = now - 6 * DAY..now - 4 * DAY;
        Self {
            rng: Rng::with_seed(7),
            visits_per_day,
            next_visit: start,
            outage,
            events: 0,
            pending: BinaryHeap::new(),
        }
    }

    /// The next record to arrive, if it does so by `now`.
    pub fn next_by(&mut self, now: Millis) -> Option<Arrival> {
        while self.pending.peek().is_none_or(|Reverse(first)| first.at > self.next_visit) {
            let start = self.next_visit;
            let mean_gap = DAY as f64 / f64::from(self.visits_per_day) / busyness(start);
            self.next_visit += (-mean_gap * (1.0 - self.rng.f64()).ln()).round() as Millis;
            Visit::begin(self, start).play();
        }
        self.pending.peek().filter(|Reverse(first)| first.at <= now)?;
        self.pending.pop().map(|Reverse(first)| first)
    }
}

/// Traffic against its mean: it peaks in the evening, swells at weekends, and no two days are alike.
fn busyness(time: Millis) -> f64 {
    let day = time / DAY;
    let hour = (time % DAY) as f64 / HOUR as f64;
    let weekend = if matches!(day % 7, 2 | 3) { 1.15 } else { 0.94 };
    let mood = 0.93 + 0.14 * Rng::with_seed(day as u64).f64();
    (1.0 + 0.42 * ((hour - 17.0) / 24.0 * TAU).cos() + 0.12 * ((hour - 8.5) / 12.0 * TAU).cos()) * weekend * mood
}

fn pick(rng: &mut Rng, choices: &[Choice]) -> Choice {
    let mut left = rng.f64();
    let reached = |choice: &&Choice| {
        left -= choice.share;
        left < 0.0
    };
    *choices.iter().find(reached).unwrap_or(&choices[0])
}

struct Visit<'a> {
    shop: &'a mut Shop,
    user: u32,
    /// Until then, events have only the device's id.
    is_signed_in: bool,
    /// The company that the user buys for, if any.
    account: Option<u32>,
    time: Millis,
    country: Choice,
    device: Choice,
    channel: Choice,
}

impl<'a> Visit<'a> {
    fn begin(shop: &'a mut Shop, time: Millis) -> Self {
        // Cubing makes a few regulars and a long tail.
        let user = (shop.rng.f64().powi(3) * f64::from(shop.visits_per_day) * 60.0) as u32;
        let mut person = Rng::with_seed(user.into());
        let country = pick(&mut person, &COUNTRIES);
        let device = pick(&mut person, &DEVICES);
        let account = if person.f64() < 0.25 { Some(person.u32(..=shop.visits_per_day / 10)) } else { None };
        let channel = pick(&mut shop.rng, &CHANNELS);
        let is_signed_in = shop.rng.f64() < if account.is_some() { 0.9 } else { 0.35 };
        Self { shop, user, is_signed_in, account, time, country, device, channel }
    }

    fn play(mut self) {
        self.send("visit", 0, "");
        if self.chance(0.0005) {
            let json = format!(r#"{{"event_type":"visit","timestamp":"{}"}}"#, rfc3339(self.time));
            self.shop.pending.push(Reverse(Arrival { at: self.time, user: self.user, json }));
        }
        if self.chance(0.09 * self.channel.effect) {
            self.sign_up();
        }
        let searched = self.chance(0.3);
        if searched {
            self.send("search", 12 * SECOND, "");
        }
        let mut browsing = self.chance(if searched { 0.82 } else { 0.58 } * self.channel.effect.sqrt());
        while browsing {
            let Choice { name: category, effect: appeal, .. } = pick(&mut self.shop.rng, &CATEGORIES);
            let product = format!(r#""category":"{category}","price":{}"#, self.shop.rng.u32(2..20) * 10 - 1);
            self.send("view_product", 25 * SECOND, &product);
            if self.chance(0.22) {
                self.send("read_reviews", 30 * SECOND, &product);
            }
            if self.chance(0.3 * appeal * self.channel.effect) {
                return self.buy(&product);
            }
            browsing = self.chance(0.3);
        }
    }

    fn sign_up(&mut self) {
        self.send("signup_started", 40 * SECOND, "");
        if self.chance(0.68 * self.device.effect) {
            self.is_signed_in = true;
            self.send("signup_completed", MINUTE, "");
            let before = self.time;
            if self.chance(0.74) {
                self.send("email_verified", 12 * MINUTE, "");
            }
            self.time = before;
        }
    }

    fn buy(&mut self, product: &str) {
        self.send("add_to_cart", 40 * SECOND, product);
        if !self.chance(0.62 * self.device.effect) {
            if self.chance(0.3) {
                self.send("remove_from_cart", 2 * MINUTE, product);
            }
            return;
        }
        let sleeps_on_it = self.chance(0.15);
        self.send("checkout", if sleeps_on_it { 5 * HOUR } else { 90 * SECOND }, product);
        if !self.is_signed_in {
            self.is_signed_in = true;
            self.send("sign_in", 15 * SECOND, "");
        }
        let Choice { name: method, effect: ease, .. } = pick(&mut self.shop.rng, &PAYMENTS);
        let order = format!(r#"{product},"payment":"{method}""#);
        let broken = self.device.name == "android" && self.shop.outage.contains(&self.time);
        if self.chance(if broken { 0.85 } else { 0.07 }) {
            self.send("payment_failed", MINUTE, &order);
            if self.chance(0.35) {
                self.send("contact_support", 3 * MINUTE, "");
            }
        } else if self.chance(0.76 * ease * self.country.effect) {
            self.send("purchase", 70 * SECOND, &order);
        } else if self.chance(0.4) {
            self.send("view_shipping_costs", 20 * SECOND, "");
        }
    }

    fn chance(&mut self, of: f64) -> bool {
        self.shop.rng.f64() < of
    }

    /// Sends an event after a pause of about `typical`. Phones deliver a few late, and some twice.
    fn send(&mut self, event_type: &str, typical: Millis, properties: &str) {
        let rng = &mut self.shop.rng;
        self.time += (typical as f64 * (2.0 * (rng.f64() + rng.f64() + rng.f64() - 1.5)).exp()) as Millis;
        self.shop.events += 1;
        let Self { user, country, device, channel, .. } = *self;
        let who = match (self.is_signed_in, self.account) {
            (false, _) => format!(r#""anonymous_id":"d{user}""#),
            (true, None) => format!(r#""anonymous_id":"d{user}","user_id":"u{user}""#),
            (true, Some(account)) => {
                format!(r#""anonymous_id":"d{user}","user_id":"u{user}","account_id":"a{account}""#)
            }
        };
        let what = format!(r#""event_id":"e{}",{who},"event_type":"{event_type}""#, self.shop.events);
        let time = rfc3339(self.time);
        let context =
            format!(r#""country":"{}","device":"{}","channel":"{}""#, country.name, device.name, channel.name);
        let json = format!(r#"{{{what},"timestamp":"{time}",{context},"properties":{{{properties}}}}}"#);
        let mut at = self.time;
        if self.device.name != "desktop" && self.chance(0.02) {
            at += self.shop.rng.i64(0..10 * MINUTE);
            if self.chance(0.25) {
                self.shop.pending.push(Reverse(Arrival { at: self.time, user: self.user, json: json.clone() }));
            }
        }
        self.shop.pending.push(Reverse(Arrival { at, user: self.user, json }));
    }
}
