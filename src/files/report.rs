//! What was read, and what was rejected.

use std::collections::BTreeMap;

use anyhow::{Result, bail};

use crate::decode::json;
use crate::model::Rejection;

#[derive(Debug, Clone, Default)]
pub struct Report {
    pub accepted: u64,
    rejected: BTreeMap<Rejection, Rejected>,
}

#[derive(Debug, Clone)]
struct Rejected {
    count: u64,
    /// Orders the examples, so that the first is shown whichever thread met it.
    position: u64,
    example: String,
}

impl Report {
    /// Counts a rejection. `place` gives the record's position and its description, if it is the first of its kind.
    #[cold]
    pub fn reject(&mut self, reason: Rejection, record: &[u8], place: impl FnOnce() -> (u64, String)) {
        let first = || {
            let (position, place) = place();
            let cause = if reason == Rejection::Malformed { syntax_fault(record) } else { String::new() };
            Rejected { count: 0, position, example: format!("{place}{cause}: {}", excerpt(record)) }
        };
        self.rejected.entry(reason).or_insert_with(first).count += 1;
    }

    pub fn merge(&mut self, other: Self) {
        self.accepted += other.accepted;
        for (reason, other) in other.rejected {
            let own = self.rejected.entry(reason).or_insert_with(|| Rejected { count: 0, ..other.clone() });
            own.count += other.count;
            if other.position < own.position {
                (own.position, own.example) = (other.position, other.example);
            }
        }
    }

    pub fn rejected(&self) -> u64 {
        self.rejected.values().map(|rejected| rejected.count).sum()
    }

    /// A sentence for each reason, commonest first.
    pub fn warnings(&self) -> Vec<String> {
        let mut reasons: Vec<_> = self.rejected.iter().collect();
        reasons.sort_by_key(|(_, rejected)| std::cmp::Reverse(rejected.count));
        let total = self.accepted + self.rejected();
        let sentence = |(reason, Rejected { count, example, .. }): (&Rejection, &Rejected)| {
            let (name, explanation, remedy) = (reason.name(), reason.explanation(), remedy(*reason));
            format!("Rejected {count} of {total} as {name}: {explanation}{remedy}. The first is {example}")
        };
        reasons.into_iter().map(sentence).collect()
    }

    /// Fails if most records were rejected: the rest would give an answer that looks right and is not.
    pub fn check(&self) -> Result<()> {
        if self.rejected() > self.accepted {
            bail!("most of the records cannot be used\n  {}", self.warnings().join("\n  "));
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
        Err(_) => " (not UTF-8; save the file as UTF-8)".to_owned(),
        Ok(text) if json::validate(text).is_ok() => " (not a JSON object)".to_owned(),
        Ok(text) if text.starts_with('{') => serde_json::from_str::<serde::de::IgnoredAny>(text)
            .err()
            .map_or(String::new(), |error| format!(" ({})", error.to_string().replace(" at line 1 ", " at "))),
        Ok(_) => " (not JSON, or a row with a stray quote or too many cells)".to_owned(),
    }
}

/// The start of a text from a file, safe to print on a terminal.
pub fn excerpt(bytes: &[u8]) -> String {
    const SHOWN: usize = 200;
    let text = String::from_utf8_lossy(&bytes[..bytes.len().min(SHOWN)]).replace(char::is_control, " ");
    if bytes.len() > SHOWN { text + "…" } else { text }
}
