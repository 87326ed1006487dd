//! A recount from scratch, as slow and plain as can be. It shares no code with the engine.

#![allow(dead_code, reason = "each test binary uses a part")]

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

pub const HOUR: i64 = 3_600_000;
pub const DAY: i64 = 24 * HOUR;

/// The `[events]` settings that [`Event::to_json`] needs.
pub const ALIASES: &str = "aliases = { alias = 'previous_id', '$identify' = 'previous_id' }";

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Id {
    User(char),
    Visitor(char),
    Account(char),
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Event {
    pub user: Option<char>,
    pub device: Option<char>,
    pub account: Option<char>,
    /// The earlier id that an event of the kind `=` (an alias) or `$` (an identify) names.
    pub earlier: Option<char>,
    pub kind: char,
    pub time: i64,
    /// The time on a fast clock, in which case `time` is that of receipt.
    pub fast: Option<i64>,
    pub id: Option<u32>,
    pub pro: bool,
    pub item: Option<u8>,
    pub country: Option<&'static str>,
}

#[derive(Debug, Clone)]
pub struct Rule {
    /// `*` is any.
    pub kinds: String,
    pub pro_only: bool,
}

#[derive(Debug, Clone)]
pub struct Funnel {
    pub steps: Vec<Rule>,
    pub window: i64,
    pub mode: &'static str,
    pub holds_item: bool,
    pub exclusion: Option<(Rule, usize, usize)>,
    /// Of a zone whose clocks never change.
    pub utc_offset: i64,
    pub by_account: bool,
}

#[derive(Debug, Clone)]
pub struct Attempt {
    pub subject: Id,
    pub entry: Event,
    pub times: Vec<i64>,
    ended: bool,
}

/// Entries, users, entries in progress and the sum of times, by step.
pub type Table = Vec<(i64, i64, i64, i64)>;

impl Id {
    pub fn text(self) -> char {
        let (Self::User(text) | Self::Visitor(text) | Self::Account(text)) = self;
        text
    }
}

impl Event {
    pub fn sender(&self) -> Id {
        match self.user.filter(|&user| Some(user) != self.device) {
            Some(user) => Id::User(user),
            None => Id::Visitor(self.device.unwrap()),
        }
    }

    pub fn to_json(&self) -> Value {
        let event_type = match self.kind {
            '=' => "alias".to_owned(),
            '$' => "$identify".to_owned(),
            kind => kind.to_string(),
        };
        json!({
            "user_id": self.user, "anonymous_id": self.device, "previous_id": self.earlier, "account": self.account,
            "event_type": event_type, "event_id": self.id, "country": self.country,
            "timestamp": self.fast.unwrap_or(self.time), "received_at": self.time,
            "properties": {"plan": if self.pro { "pro" } else { "free" }, "item": self.item},
        })
    }
}

/// Whose each id is.
pub struct Owners(BTreeMap<Id, Id>);

impl Owners {
    pub fn of(events: &[Event]) -> Self {
        let mut events: Vec<_> = events.iter().filter(|event| event.user.is_some()).collect();
        // An id sent in both fields is the weakest link.
        events.sort_by_key(|event| (event.user == event.device, event.time, event.user));
        let mut owners = BTreeMap::new();
        for event in &events {
            let user = Id::User(event.user.unwrap());
            let mut claimed = Vec::from_iter(event.device.map(Id::Visitor));
            if let Some(earlier) = event.earlier.filter(|&earlier| event.sender() == user && earlier != user.text()) {
                let is_before = |other: &&Event| {
                    other.kind == '$' && other.sender() == Id::User(earlier) && other.time < event.time
                };
                if event.kind == '=' || !events.iter().any(is_before) {
                    claimed.extend([Id::Visitor(earlier), Id::User(earlier)]);
                }
            }
            for id in claimed {
                owners.entry(id).or_insert(user);
            }
        }
        Self(owners)
    }

    /// The end of an id's chain of owners or, if that is a cycle, its smallest id.
    pub fn person(&self, id: Id) -> Id {
        let mut chain = vec![id];
        while let Some(&owner) = self.0.get(&chain[chain.len() - 1]) {
            if let Some(first) = chain.iter().position(|&known| known == owner) {
                return *chain[first..].iter().min().unwrap();
            }
            chain.push(owner);
        }
        chain[chain.len() - 1]
    }
}

impl Rule {
    pub fn of(kinds: &str) -> Self {
        Self { kinds: kinds.to_owned(), pro_only: false }
    }

    fn to_json(&self) -> Value {
        let filters = self.pro_only.then(|| json!({"field": "plan", "op": "eq", "value": "pro"}));
        json!({"event_type": self.kinds.chars().collect::<Vec<_>>(), "filters": Vec::from_iter(filters)})
    }

    fn matches(&self, event: &Event) -> bool {
        (self.kinds == "*" || self.kinds.contains(event.kind)) && (event.pro || !self.pro_only)
    }
}

impl Funnel {
    /// Steps of one kind of event each, in any UTC day.
    pub fn plain(kinds: &str, window: i64) -> Self {
        let steps = kinds.chars().map(|kind| Rule::of(&kind.to_string())).collect();
        Self { steps, window, mode: "loose", holds_item: false, exclusion: None, utc_offset: 0, by_account: false }
    }

    pub fn to_json(&self, id: &str, has_outcomes: bool) -> Value {
        let exclusions = self.exclusion.iter().map(|(excluded, from, to)| {
            let mut exclusion = excluded.to_json();
            exclusion["from_step"] = json!(from);
            exclusion["to_step"] = json!(to);
            exclusion
        });
        json!({
            "funnel_id": id, "steps": self.steps.iter().map(Rule::to_json).collect::<Value>(),
            "conversion_window": format!("{}s", self.window / 1000), "order_mode": self.mode,
            "timezone": if self.utc_offset == 0 { "UTC" } else { "Asia/Kolkata" }, "segments": ["country"],
            "hold_constant": Vec::from_iter(self.holds_item.then_some("item")), "exclusions": exclusions.collect::<Value>(),
            "aggregate_by": self.by_account.then_some("account"), "outcomes": has_outcomes,
        })
    }

    /// What the last outcome of each attempt says once its window has passed, as [`last_outcomes`] gives it.
    pub fn outcomes(&self, attempts: &[Attempt], entered_from: i64) -> Vec<(i64, String, String, u64)> {
        let outcome = |attempt: &Attempt| {
            let verdict = if attempt.times.len() == self.steps.len() { "converted" } else { "dropped" };
            (attempt.entry.time, attempt.subject.text().to_string(), verdict.to_owned(), attempt.times.len() as u64 - 1)
        };
        let mut outcomes: Vec<_> = attempts.iter().filter(|it| it.entry.time >= entered_from).map(outcome).collect();
        outcomes.sort();
        outcomes
    }

    pub fn day_of(&self, time: i64) -> i64 {
        (time + self.utc_offset).div_euclid(DAY)
    }

    pub fn attempts(&self, events: &[Event]) -> Vec<Attempt> {
        let owners = Owners::of(events);
        let mut events: Vec<_> = events.iter().filter(|event| event.item.is_some() || !self.holds_item).collect();
        events.retain(|event| event.account.is_some() || !self.by_account);
        events.sort_by_key(|event| event.time);
        let (mut seen, mut timelines) = (BTreeSet::new(), BTreeMap::<_, Vec<_>>::new());
        for event in events {
            let (subject, sender) = match event.account.filter(|_| self.by_account) {
                Some(account) => (Id::Account(account), event.sender()),
                None => (owners.person(event.sender()), owners.person(event.sender())),
            };
            if event.id.is_none() || seen.insert((sender, event.id, event.kind, event.fast.unwrap_or(event.time))) {
                timelines.entry((subject, event.item.filter(|_| self.holds_item))).or_default().push(event);
            }
        }
        let mut attempts = Vec::new();
        for (&(subject, _), timeline) in &timelines {
            let entries = (0..timeline.len()).filter(|&at| self.steps[0].matches(timeline[at]));
            attempts.extend(entries.map(|at| self.follow(subject, timeline, at)));
        }
        attempts
    }

    fn follow(&self, subject: Id, timeline: &[&Event], entry: usize) -> Attempt {
        let began = timeline[entry].time;
        let mut attempt = Attempt { subject, entry: timeline[entry].clone(), times: vec![began], ended: false };
        let mut from = timeline.partition_point(|event| event.time < began);
        while from < timeline.len() && attempt.times.len() < self.steps.len() && !attempt.ended {
            let (time, reached) = (timeline[from].time, attempt.times.len() - 1);
            let until = timeline.partition_point(|event| event.time <= time);
            if time > began + self.window {
                break;
            }
            let instant: Vec<_> = (from..until).filter(|&at| at != entry).map(|at| timeline[at]).collect();
            let filled = fill(&self.steps[reached + 1..], &instant);
            attempt.times.extend(vec![time; filled]);
            attempt.ended = filled == 0 && time > began && instant.iter().any(|event| self.breaks(reached, event));
            from = until;
        }
        attempt
    }

    fn breaks(&self, reached: usize, event: &Event) -> bool {
        let by_order = match self.mode {
            "strict" => self.steps.iter().skip(reached + 2).any(|step| step.matches(event)),
            "consecutive" => !self.steps[reached].matches(event),
            _ => false,
        };
        by_order || self.exclusion.iter().any(|(rule, from, to)| (*from..*to).contains(&reached) && rule.matches(event))
    }

    pub fn table(&self, attempts: &[&Attempt], as_of: i64) -> Table {
        let row = |step: usize| {
            let here: Vec<_> = attempts.iter().filter(|attempt| attempt.times.len() > step).collect();
            let users: BTreeSet<_> = here.iter().map(|attempt| attempt.subject).collect();
            let hour_end = |time: i64| time - (time + self.utc_offset).rem_euclid(HOUR) + HOUR;
            let is_waiting = |attempt: &Attempt| {
                let stands_here = attempt.times.len() == step + 1 && step + 1 < self.steps.len();
                stands_here && !attempt.ended && hour_end(attempt.entry.time) + self.window > as_of
            };
            let time = here.iter().map(|attempt| attempt.times[step] - attempt.times[step.saturating_sub(1)]).sum();
            (
                here.len() as i64,
                users.len() as i64,
                here.iter().filter(|attempt| is_waiting(attempt)).count() as i64,
                time,
            )
        };
        (0..self.steps.len()).map(row).collect()
    }
}

/// The time of entry, the user, the verdict and the step of each of a funnel's outcomes that still holds, in order.
pub fn last_outcomes(sent: &[Value], funnel_id: &str, entered_from: i64) -> Vec<(i64, String, String, u64)> {
    let text = |outcome: &Value, key: &str| outcome[key].as_str().unwrap().to_owned();
    let of_funnel = sent.iter().filter(|outcome| outcome["funnel_id"] == funnel_id);
    let last: BTreeMap<_, _> = of_funnel.map(|outcome| (text(outcome, "outcome_id"), outcome)).collect();
    let mut outcomes = Vec::new();
    for outcome in last.into_values().filter(|outcome| outcome["outcome"] != "retracted") {
        let entered_at = text(outcome, "entered_at").parse::<jiff::Timestamp>().unwrap().as_millisecond();
        let step = outcome["step_index"].as_u64().unwrap();
        outcomes.push((entered_at, text(outcome, "user_id"), text(outcome, "outcome"), step));
    }
    outcomes.retain(|(entered_at, ..)| *entered_at >= entered_from);
    outcomes.sort();
    outcomes
}

/// Tries every way to give the steps an event each. Of events that are alike, one stands for all.
fn fill(steps: &[Rule], events: &[&Event]) -> usize {
    let Some((step, later)) = steps.split_first() else { return 0 };
    let choices: BTreeMap<_, _> = events.iter().enumerate().map(|(at, event)| ((event.kind, event.pro), at)).collect();
    let with = |at: usize| 1 + fill(later, &[&events[..at], &events[at + 1..]].concat());
    choices.into_values().filter(|&at| step.matches(events[at])).map(with).max().unwrap_or(0)
}
