//! What was read, and what was rejected.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};

use super::outsized::IdSample;
use super::text::excerpt;
use crate::decode::json;
use crate::model::identity::Id;
use crate::model::{Event, Rejection};

const MAX_OTHER_WARNINGS: usize = 10;

#[derive(Debug, Clone, Default)]
pub struct Report {
    pub accepted: u64,
    rejected: BTreeMap<Rejection, RejectedRecords>,
    ids: IdSample,
    other_warnings: BTreeSet<String>,
}

#[derive(Debug, Clone)]
struct RejectedRecords {
    count: u64,
    /// Orders the examples, so that the first is shown whichever thread met it.
    position: u64,
    example: String,
}

impl Report {
    #[inline(always)]
    pub fn accept(&mut self, event: &Event) {
        if self.accepted >= self.ids.next_due() {
            self.ids.add(event.sender(), event.links.device);
        }
        self.accepted += 1;
    }

    /// Accepts `count` events at once. `ids_of` is asked for the sender and the device of a few, by their positions.
    pub fn accept_many(&mut self, count: usize, mut ids_of: impl FnMut(usize, &mut dyn FnMut(Id, Option<&str>))) {
        let first = self.accepted;
        self.accepted += count as u64;
        let mut due = self.ids.next_due().max(first);
        while due < self.accepted {
            ids_of((due - first) as usize, &mut |sender, device| self.ids.add(sender, device));
            due = self.ids.next_due().max(due + 1);
        }
    }

    pub fn warn(&mut self, warning: String) {
        if self.other_warnings.len() < MAX_OTHER_WARNINGS {
            self.other_warnings.insert(warning);
        }
    }

    pub(super) fn take_ids(&mut self, other: &mut Self) {
        self.ids.merge(std::mem::take(&mut other.ids));
    }

    /// The events that were accepted or rejected.
    pub fn total(&self) -> u64 {
        self.accepted + self.rejected()
    }

    /// Counts a rejection. `place` gives the record's position and its description, if it is the first of its kind.
    #[cold]
    pub fn reject(&mut self, reason: Rejection, record: &[u8], place: impl FnOnce() -> (u64, String)) {
        let first = || {
            let (position, place) = place();
            let cause = if reason == Rejection::Malformed { syntax_fault(record) } else { String::new() };
            RejectedRecords { count: 0, position, example: format!("{place}{cause}: {}", excerpt(record)) }
        };
        self.rejected.entry(reason).or_insert_with(first).count += 1;
    }

    pub fn merge(&mut self, other: Self) {
        self.accepted += other.accepted;
        self.ids.merge(other.ids);
        for warning in other.other_warnings {
            self.warn(warning);
        }
        for (reason, other) in other.rejected {
            let own = self.rejected.entry(reason).or_insert_with(|| RejectedRecords { count: 0, ..other.clone() });
            own.count += other.count;
            if other.position < own.position {
                own.position = other.position;
                own.example = other.example;
            }
        }
    }

    pub fn rejected(&self) -> u64 {
        self.rejected.values().map(|rejected| rejected.count).sum()
    }

    pub fn warnings(&self) -> Vec<String> {
        [self.rejections(), self.other_warnings.iter().cloned().collect(), self.ids.warnings()].concat()
    }

    /// A sentence for each reason, commonest first.
    fn rejections(&self) -> Vec<String> {
        let mut reasons: Vec<_> = self.rejected.iter().collect();
        reasons.sort_by_key(|(_, rejected)| std::cmp::Reverse(rejected.count));
        let total = self.total();
        let sentence = |(reason, RejectedRecords { count, example, .. }): (&Rejection, &RejectedRecords)| {
            let name = reason.name();
            let explanation = reason.explanation();
            let remedy = remedy(*reason);
            format!("Rejected {count} of {total} as {name}: {explanation}{remedy}. The first is {example}")
        };
        reasons.into_iter().map(sentence).collect()
    }

    /// Fails if most records were rejected: the rest would give an answer that looks right and is not.
    pub fn check(&self) -> Result<()> {
        if self.rejected() > self.accepted {
            bail!("most of the records cannot be used\n  {}", self.rejections().join("\n  "));
        }
        Ok(())
    }
}

fn remedy(reason: Rejection) -> &'static str {
    match reason {
        Rejection::NoUser => " (see --user-field)",
        Rejection::NoType => " (see --event-field)",
        Rejection::NoTime => " (see --time-field)",
        Rejection::BadTime => " (see --time-format)",
        Rejection::Future => " (see --time-format and --timezone)",
        _ => "",
    }
}

fn syntax_fault(record: &[u8]) -> String {
    match str::from_utf8(record).map(str::trim_start) {
        _ if matches!(record, [0 | 1, ..]) => " (binary; Avro and Protobuf need events.registry.url)".to_owned(),
        Err(_) => " (not UTF-8; save the file as UTF-8, or give --encoding)".to_owned(),
        Ok(text) if json::validate(text).is_ok() => " (not a JSON object)".to_owned(),
        Ok(text) if text.starts_with('{') => serde_json::from_str::<serde::de::IgnoredAny>(text)
            .err()
            .map_or(String::new(), |error| format!(" ({})", error.to_string().replace(" at line 1 ", " at "))),
        Ok(_) => " (not JSON, or a row with a stray quote or too many cells)".to_owned(),
    }
}
