//! The counters of one cell under one label.

use crate::live::encoding;

/// Counters that grow as they are used. They are signed: only their sums over a whole cell mean anything.
#[derive(Debug, Default)]
pub struct Counters(Vec<i64>);

impl Counters {
    #[inline]
    pub fn add(&mut self, index: usize, amount: i64) {
        if index >= self.0.len() {
            self.0.resize((index + 1).next_power_of_two().max(32), 0);
        }
        self.0[index] += amount;
    }

    /// The row, the step and the value of those that are not zero.
    pub fn by_row(&self, steps: usize) -> impl Iterator<Item = (usize, usize, i64)> {
        self.used().map(move |(index, count)| (index / steps, index % steps, count))
    }

    fn used(&self) -> impl Iterator<Item = (usize, i64)> {
        self.0.iter().copied().enumerate().filter(|&(_, count)| count != 0)
    }

    fn write(&self, out: &mut Vec<u8>) {
        encoding::put(out, self.used().count() as u32);
        let mut previous = 0;
        for (index, count) in self.used() {
            encoding::put_number(out, (index - std::mem::replace(&mut previous, index)) as u64);
            encoding::put_signed(out, count);
        }
    }

    fn read(&mut self, bytes: &mut &[u8]) {
        let mut index = 0;
        for _ in 0..encoding::take::<u32>(bytes) {
            index += encoding::take_number(bytes) as usize;
            self.add(index, encoding::take_signed(bytes));
        }
    }
}

/// Each is indexed by `row * steps + step`.
#[derive(Debug, Default)]
pub struct CellCounters {
    /// Attempts by the step last reached. The row is twice the entry hour, plus one for those that ended.
    pub attempts: Counters,
    /// Users at each step. The row is the gap in days to their previous day at that step, or 0.
    pub users: Counters,
    /// One row: the sum of each step's durations.
    pub sums: Counters,
    /// Durations of each step, in the totals only. The row is the histogram's bucket.
    pub buckets: Counters,
}

impl CellCounters {
    pub fn entries(&self) -> i64 {
        self.attempts.0.iter().sum()
    }

    pub fn is_empty(&self) -> bool {
        [&self.attempts, &self.users, &self.sums, &self.buckets].iter().all(|counters| counters.used().next().is_none())
    }

    pub(super) fn write(&self, out: &mut Vec<u8>) {
        for counters in [&self.attempts, &self.users, &self.sums, &self.buckets] {
            counters.write(out);
        }
    }

    pub(super) fn read(&mut self, mut bytes: &[u8]) {
        for counters in [&mut self.attempts, &mut self.users, &mut self.sums, &mut self.buckets] {
            counters.read(&mut bytes);
        }
    }
}
