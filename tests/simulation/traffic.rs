//! The events of a run, and the erasures among them.

use std::collections::BTreeSet;
use std::sync::Arc;

use funneld::history::{Erasure, InputEnd};
use funneld::live::Partitioner;
use funneld::model::{DAY, HOUR, Millis, identity};

use crate::kafka::{EXCHANGE, Stored};
use crate::naive::{Event, Id, Owners};
use crate::shared::{PARTITIONS, Shared};

const FIRST_EVENT: Millis = 19_800 * DAY;
pub const TOPICS: [&str; 2] = ["events", "payments"];

pub struct Traffic {
    /// One topic that is keyed by user and has no links, which needs no exchange.
    pub is_plain: bool,
    users: Vec<char>,
    /// One has the text of a user.
    devices: Vec<char>,
    /// The kinds of event that there are, as [`Event`] spells them.
    kinds: Vec<char>,
    /// Those that have not been erased.
    pub events: Vec<Event>,
    /// The ids of erasures that some pod has yet to hear of.
    being_erased: BTreeSet<Id>,
}

impl Traffic {
    pub fn new(shared: &Shared) -> Self {
        let is_plain = shared.chance(15);
        let mut kafka = shared.kafka.borrow_mut();
        kafka.add_partitions(TOPICS[0], PARTITIONS);
        kafka.add_partitions(EXCHANGE, PARTITIONS);
        kafka.add_partitions(TOPICS[1], if is_plain { 0 } else { 2 });
        let merges = ['=', '$'].into_iter().filter(|_| !is_plain && shared.chance(50));
        Self {
            is_plain,
            users: "abcdef".chars().take(2 + shared.below(5)).collect(),
            devices: "XYaZ".chars().take(1 + shared.below(4)).collect(),
            kinds: "AAAABBBB".chars().chain(merges).collect(),
            events: Vec::new(),
            being_erased: BTreeSet::new(),
        }
    }

    /// Event time passes about a week in a run, and some events come up to two days late.
    pub fn produce(&mut self, shared: &Shared, step: usize, all_have_heard_of_erasures: bool) {
        if all_have_heard_of_erasures {
            self.being_erased.clear();
        }
        let lateness = shared.below(shared.pick(&[1, 1, 12, 48])) as Millis * HOUR;
        let kind = shared.pick(&self.kinds);
        let user = shared.pick(&self.users);
        let device = (!self.is_plain && shared.chance(60)).then(|| shared.pick(&self.devices));
        let is_merge = matches!(kind, '=' | '$');
        let event = Event {
            user: Some(user).filter(|_| device.is_none() || is_merge || shared.chance(25)),
            device,
            account: (!self.is_plain && shared.chance(70)).then(|| shared.pick(&['p', 'q'])),
            earlier: is_merge.then(|| shared.pick(&[&self.users[..], &self.devices].concat())),
            kind,
            time: FIRST_EVENT + step as Millis * HOUR / 3 - lateness,
            id: shared.chance(70).then(|| shared.below(1 << 30) as u32),
            ..Event::default()
        };
        // A retry, or the same event once its visitor has signed in.
        let copy = Event { user: event.user.or(Some(user).filter(|_| shared.chance(70))), ..event.clone() };
        for event in [event].into_iter().chain(Some(copy).filter(|_| shared.chance(25))) {
            // What is sent while an erasure is being announced may fall on either side of it.
            if !self.being_erased.contains(&event.sender()) {
                self.send(shared, event);
            }
        }
    }

    fn send(&mut self, shared: &Shared, event: Event) {
        let mut kafka = shared.kafka.borrow_mut();
        let keyed = (TOPICS[0], Partitioner::Murmur2.partition_of(&event.sender().text().to_string(), PARTITIONS));
        let anywhere: Vec<_> = kafka.event_ends().map(|(topic, partition, _)| (topic, partition)).collect();
        let (topic, partition) = if self.is_plain || shared.chance(30) { keyed } else { shared.pick(&anywhere) };
        let input = (topic.to_owned(), partition);
        kafka.logs.get_mut(&input).unwrap().push(Stored { value: event.to_json().to_string().into(), revision: 0 });
        self.events.push(event);
    }

    /// Erases one person, with all the ids that the events so far show to be theirs.
    pub fn erase(&mut self, shared: &Shared) {
        let owners = Owners::of(&self.events);
        let person = owners.person(Id::User(shared.pick(&self.users)));
        let all = self.users.iter().chain(&self.devices).flat_map(|&text| [Id::User(text), Id::Visitor(text)]);
        let ids: BTreeSet<_> = all.filter(|&id| owners.person(id) == person).collect();
        self.events.retain(|event| !ids.contains(&event.sender()));

        let key = |id: &Id| {
            identity::Id { anonymous: matches!(id, Id::Visitor(_)), text: &id.text().to_string() }.key("default")
        };
        let end =
            |(topic, partition, offset): (&str, u32, i64)| InputEnd { topic: topic.to_owned(), partition, offset };
        let mut erasures = shared.erasures.borrow_mut();
        let erasure = Erasure {
            number: erasures.number() + 1,
            users: ids.iter().map(key).collect(),
            ends: shared.kafka.borrow().event_ends().map(end).collect(),
            ..Erasure::default()
        };
        Arc::make_mut(&mut erasures).add(erasure);
        self.being_erased.extend(ids);
    }
}
