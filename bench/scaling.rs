//! Inputs on which a funnel engine easily turns quadratic, at two sizes.
//!
//! The cost is funneld's CPU time, the least of three runs, less that of starting with nothing to read.

use serde_json::Value;

use crate::feed::{EventFile, catch_up};
use crate::report::Report;
use crate::traffic::{DAY, Event, START, Traffic};
use crate::{Options, usage};

/// Makes an input of the given size, in parts. funneld is restarted before the last, which alone is timed.
type Input = fn(seed: u64, events: u64) -> Vec<Vec<Event>>;

const INPUTS: [(&str, Input); 8] = [
    ("one bot", bot),
    ("ten users, each in one instant", instants),
    ("one user in reverse order", reversed),
    ("users whose histories grow for 35 days", |seed, events| returning(seed, events)[..1].into()),
    ("their next day, with cold caches", returning),
    ("a tenth of all events a day late", late),
    ("one anonymous bot that then signs in", bot_that_signs_in),
    ("one user with many devices", many_devices),
];

pub fn run(options: &Options, report: &mut Report) {
    let funnels = Traffic::standard(options.seed, 0).funnels();
    let start_up = cost(&funnels, &[Vec::new()]);
    let events = options.scaled(1_000_000);
    let mut by_account = funnels.clone();
    for funnel in by_account.as_array_mut().unwrap() {
        // All of a tenant's events have the same value there.
        funnel["aggregate_by"] = "tenant_id".into();
    }
    let cases = INPUTS.into_iter().map(|(name, input)| (name, input, &funnels));
    for (name, input, funnels) in cases.chain([("one account", one_account as Input, &by_account)]) {
        let [small, large] = [events / 10, events].map(|events| {
            let parts = input(options.seed, events);
            cost(funnels, &parts) - start_up
        });
        report.figure(&format!("{name}: {events} events"), large, "CPU s");
        report.at_most("  over a tenth of them", large / small, "x", 12.0);
    }
}

fn cost(funnels: &Value, parts: &[Vec<Event>]) -> f64 {
    let run = || {
        let mut file = EventFile::new();
        let launch = file.follower().funnels(funnels);
        file.append(parts[0].iter().copied());
        let mut funneld = launch.start();
        catch_up(&funneld, file.events);
        for part in &parts[1..] {
            assert!(funneld.process.stop().success());
            file.append(part.iter().copied());
            funneld.restart();
            catch_up(&funneld, file.events);
        }
        usage::running_threads_cpu_seconds(&funneld.process)
    };
    run().min(run()).min(run())
}

/// The standard traffic's actions, moved to the user and the time that `place` gives for each index.
fn placed(seed: u64, events: u64, place: impl Fn(u64) -> (u64, i64)) -> Vec<Event> {
    let actions = Traffic::standard(seed, events).stream().map(|event| event.action);
    let event = |(index, action)| {
        let (user, time) = place(index);
        Event::new(index, user, action, time)
    };
    (0..).zip(actions).map(event).collect()
}

/// The time of the event at `index` when `events` of them are spread evenly over `days`.
fn spread(index: u64, events: u64, days: i64) -> i64 {
    START + index.cast_signed() * days * DAY / events.cast_signed()
}

fn bot(seed: u64, events: u64) -> Vec<Vec<Event>> {
    vec![placed(seed, events, |index| (0, spread(index, events, 7)))]
}

fn bot_that_signs_in(seed: u64, events: u64) -> Vec<Vec<Event>> {
    let mut all = bot(seed, events).remove(0);
    for (index, event) in (1..).zip(&mut all) {
        event.device = Some(0);
        event.is_anonymous = index < events;
    }
    vec![all]
}

/// Each device sends nine events anonymously, and signs in with the tenth.
fn many_devices(seed: u64, events: u64) -> Vec<Vec<Event>> {
    let mut all = bot(seed, events).remove(0);
    for (index, event) in (0..).zip(&mut all) {
        event.device = Some(index / 10);
        event.is_anonymous = index % 10 < 9;
    }
    vec![all]
}

fn one_account(seed: u64, events: u64) -> Vec<Vec<Event>> {
    vec![placed(seed, events, |index| (index % 1000, spread(index, events, 7)))]
}

fn instants(seed: u64, events: u64) -> Vec<Vec<Event>> {
    vec![placed(seed, events, |index| (index % 10, START))]
}

fn reversed(seed: u64, events: u64) -> Vec<Vec<Event>> {
    vec![placed(seed, events, |index| (0, spread(events - index, events, 7)))]
}

/// A thousand users whose histories grow with the input. The last day comes after a restart.
fn returning(seed: u64, events: u64) -> Vec<Vec<Event>> {
    let mut history = placed(seed, events, |index| (index / 8 % 1000, spread(index, events, 36)));
    let last_day = history.split_off(history.len() * 35 / 36);
    vec![history, last_day]
}

fn late(seed: u64, events: u64) -> Vec<Vec<Event>> {
    let mut all = Vec::from_iter(Traffic::standard(seed, events).stream());
    all.iter_mut().step_by(10).for_each(|event| event.arrival += DAY);
    all.sort_unstable();
    vec![all]
}
