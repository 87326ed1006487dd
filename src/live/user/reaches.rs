//! How far a long log's attempts at one funnel got, by label and day. Refiling the user needs no more than this.

use hashbrown::HashMap;

use super::days::{Reach, add_reach, refile};
use crate::live::cells::Ledger;
use crate::matching::{Attempt, Planned};
use crate::model::{Day, Label};

/// How many attempts have each reach, in order.
type Counts = Vec<(Reach, i64)>;

#[derive(Debug, Default)]
pub struct Reaches {
    /// By segment and label.
    counts: HashMap<(usize, Label), Counts>,
    /// The days that the user is filed under, where a count has since come or gone.
    filed: HashMap<(usize, Label), Vec<Reach>>,
}

impl Reaches {
    /// Adds `sign` attempts whose entry has these terms. Returns the bytes that this took.
    pub fn add(
        &mut self,
        ledger: &Ledger,
        funnel: u32,
        planned: &Planned,
        terms: &[u8],
        attempt: &Attempt<'_>,
        sign: i64,
    ) -> usize {
        let (reach, mut bytes) = (ledger.reach(funnel, attempt), 0);
        for segment in 0..=planned.segments.len() {
            let key = (segment, Label::from(ledger.label(planned, segment, terms)));
            let counts = self.counts.entry(key.clone()).or_default();
            let at = counts.iter().rposition(|(other, _)| *other <= reach).map_or(0, |at| at + 1);
            match counts[..at].last_mut().filter(|(other, _)| *other == reach) {
                Some((_, count)) if *count > 0 && *count + sign > 0 => *count += sign,
                found => {
                    let is_new = found.is_none();
                    self.filed.entry(key).or_insert_with(|| days(counts, ledger.first_day(funnel)));
                    bytes += if counts.is_empty() { 256 } else { usize::from(is_new) * 32 };
                    if is_new { counts.insert(at, (reach, sign)) } else { counts[at - 1].1 += sign }
                }
            }
        }
        bytes
    }

    /// Says that the user is filed as the counts now stand.
    pub fn forget_changes(&mut self) {
        self.filed = HashMap::new();
    }

    pub fn refile(&mut self, ledger: &mut Ledger, funnel: u32) {
        for (key, old) in std::mem::take(&mut self.filed) {
            let new = days(&self.counts[&key], ledger.first_day(funnel));
            refile(&old, &new, |filing, sign| ledger.file(funnel, key.0, key.1.packed(), filing, sign));
        }
    }
}

fn days(counts: &Counts, first_day: Day) -> Vec<Reach> {
    let mut days = Vec::with_capacity(counts.len());
    counts
        .iter()
        .filter(|((day, _), count)| *count > 0 && *day >= first_day)
        .for_each(|(at, _)| add_reach(&mut days, *at));
    days
}
