//! What the matcher finds.

use crate::model::Millis;

/// How far one entry got.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Attempt<'a> {
    /// The entry event, by the number that its mark carried.
    pub entry: u32,
    /// When each step was reached, from the entry on. Never empty.
    pub times: &'a [Millis],
    /// The breaker that ended the attempt, by the number that its mark carried.
    pub ended_by: Option<u32>,
}

impl Attempt<'_> {
    pub fn entered_at(&self) -> Millis {
        self.times[0]
    }

    /// The step last reached.
    pub fn depth(&self) -> usize {
        self.times.len() - 1
    }

    /// The time that each step took from the one before and, under step 0, the time to convert.
    #[inline]
    pub fn durations(&self, steps: usize) -> impl Iterator<Item = (usize, Millis)> {
        let times = self.times;
        let to_convert = (times.len() == steps).then(|| (0, times[steps - 1] - times[0]));
        (1..times.len()).map(|step| (step, times[step] - times[step - 1])).chain(to_convert)
    }
}

#[derive(Debug, Clone, Copy)]
struct AttemptState {
    entry: u32,
    reached: u32,
    ended_by: Option<u32>,
}

/// One user's attempts at one funnel, in the order in which they were opened.
#[derive(Debug, Default)]
pub struct Attempts {
    steps: usize,
    progress: Vec<AttemptState>,
    /// `steps` places for each attempt.
    times: Vec<Millis>,
}

impl Attempts {
    #[inline]
    pub fn reset(&mut self, steps: usize) {
        self.steps = steps;
        self.progress.clear();
    }

    pub fn len(&self) -> usize {
        self.progress.len()
    }

    pub fn is_empty(&self) -> bool {
        self.progress.is_empty()
    }

    #[inline]
    pub fn get(&self, index: usize) -> Attempt<'_> {
        let AttemptState { entry, reached, ended_by } = self.progress[index];
        Attempt { entry, times: &self.times[index * self.steps..][..reached as usize], ended_by }
    }

    #[inline]
    pub fn iter(&self) -> impl ExactSizeIterator<Item = Attempt<'_>> + Clone {
        (0..self.len()).map(|index| self.get(index))
    }

    #[inline]
    pub(super) fn open(&mut self, entry: u32, time: Millis) -> u32 {
        let index = self.len();
        self.progress.push(AttemptState { entry, reached: 1, ended_by: None });
        if self.times.len() < (index + 1) * self.steps {
            self.times.resize((index + 1) * self.steps, 0);
        }
        self.times[index * self.steps] = time;
        index as u32
    }

    #[inline]
    pub(super) fn entered_at(&self, index: u32) -> Millis {
        self.times[index as usize * self.steps]
    }

    #[inline]
    pub(super) fn advance(&mut self, index: u32, steps: usize, time: Millis) {
        let progress = &mut self.progress[index as usize];
        for _ in 0..steps {
            self.times[index as usize * self.steps + progress.reached as usize] = time;
            progress.reached += 1;
        }
    }

    #[inline]
    pub(super) fn end(&mut self, index: u32, breaker: u32) {
        self.progress[index as usize].ended_by = Some(breaker);
    }
}
