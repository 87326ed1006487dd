//! How many steps the events of one instant can fill: a bipartite matching, by augmenting paths.

use super::mark::Mark;
use crate::model::MAX_STEPS;

#[derive(Debug, Clone, Copy)]
struct Candidate {
    /// The event's place in its instant.
    place: usize,
    steps: u32,
    /// The step that it fills in the matching so far.
    fills: Option<usize>,
    tried: bool,
}

#[derive(Debug, Default)]
pub(super) struct Ties {
    steps: usize,
    candidates: Vec<Candidate>,
    /// What an entry that is no candidate can fill. All such entries are alike.
    plain_entry: Option<usize>,
}

impl Ties {
    /// Keeps `steps + 1` events for each step: the other steps and the entry cannot use them all up.
    pub fn load(&mut self, instant: &[Mark], steps: usize) {
        self.steps = steps;
        self.plain_entry = None;
        self.candidates.clear();
        let mut kept = [0; MAX_STEPS];
        let mut short = !1u32;
        for (place, mark) in instant.iter().enumerate() {
            if mark.steps & short != 0 {
                self.candidates.push(Candidate { place, steps: mark.steps, fills: None, tried: false });
                for step in (1..steps).filter(|step| mark.steps >> step & 1 != 0) {
                    kept[step] += 1;
                    short &= !(u32::from(kept[step] > steps) << step);
                }
            }
        }
    }

    /// How many steps after the first can be filled without the entry event itself.
    pub fn fill_after_entry(&mut self, entry: usize) -> usize {
        if self.candidates.binary_search_by_key(&entry, |candidate| candidate.place).is_ok() {
            return self.fill(1, Some(entry));
        }
        let filled = self.plain_entry.unwrap_or_else(|| self.fill(1, None));
        *self.plain_entry.insert(filled)
    }

    /// How many steps, from `first` on, can each get an event of their own.
    pub fn fill(&mut self, first: usize, used_up: Option<usize>) -> usize {
        for candidate in &mut self.candidates {
            candidate.fills = None;
        }
        let placed = (first..self.steps).take_while(|&step| {
            for candidate in &mut self.candidates {
                candidate.tried = Some(candidate.place) == used_up;
            }
            place(&mut self.candidates, step)
        });
        placed.count()
    }
}

fn place(candidates: &mut [Candidate], step: usize) -> bool {
    let fits = |candidate: &Candidate| !candidate.tried && candidate.steps >> step & 1 != 0;
    let free = candidates.iter().position(|candidate| fits(candidate) && candidate.fills.is_none());
    let chosen = free.or_else(|| {
        (0..candidates.len()).find(|&at| {
            fits(&candidates[at]) && {
                candidates[at].tried = true;
                candidates[at].fills.is_none_or(|other| place(candidates, other))
            }
        })
    });
    let Some(at) = chosen else { return false };
    candidates[at].fills = Some(step);
    true
}
