//! Durations on a log scale, in buckets that can be added and subtracted.

use hashbrown::HashMap;
use serde::{Deserialize, Serialize};

use crate::model::Millis;

/// Sixteen buckets for each doubling keep a bucket's middle within 3.2% of all that it holds.
const PRECISION_BITS: u32 = 4;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "Vec<(u16, i64)>", into = "Vec<(u16, i64)>")]
pub struct Histogram(HashMap<u16, i64>);

impl Histogram {
    /// Up to 31 ms each duration has a bucket of its own. From 32 to 63 ms two share one, then four, and so on.
    #[inline]
    pub fn bucket_of(duration: Millis) -> u16 {
        let shift = (duration | 1).ilog2().saturating_sub(PRECISION_BITS);
        ((shift << PRECISION_BITS) + (duration >> shift) as u32) as u16
    }

    fn middle_of(bucket: u16) -> f64 {
        let shift = (u32::from(bucket) >> PRECISION_BITS).saturating_sub(1);
        let low = i64::from(u32::from(bucket) - (shift << PRECISION_BITS)) << shift;
        low as f64 + ((1i64 << shift) - 1) as f64 / 2.0
    }

    #[inline]
    pub fn add(&mut self, bucket: u16, count: i64) {
        *self.0.entry(bucket).or_default() += count;
    }

    pub fn merge(&mut self, other: &Self) {
        for (&bucket, &count) in &other.0 {
            self.add(bucket, count);
        }
    }

    /// The nearest-rank percentile, in milliseconds.
    pub fn percentile(&self, percent: i64) -> Option<f64> {
        let mut buckets: Vec<_> = self.0.iter().filter(|(_, count)| **count != 0).collect();
        buckets.sort_unstable();
        let mut rank = (self.0.values().sum::<i64>() * percent + 99) / 100;
        buckets.into_iter().find_map(|(&bucket, count)| {
            rank -= count;
            (rank <= 0).then(|| Self::middle_of(bucket))
        })
    }
}

impl From<Vec<(u16, i64)>> for Histogram {
    fn from(buckets: Vec<(u16, i64)>) -> Self {
        Self(buckets.into_iter().collect())
    }
}

impl From<Histogram> for Vec<(u16, i64)> {
    fn from(histogram: Histogram) -> Self {
        histogram.0.into_iter().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_duration_is_close_to_the_middle_of_its_bucket() {
        for duration in (0..5000).chain((12..36).flat_map(|bits| [(1 << bits) - 1, 1 << bits, (17 << (bits - 4)) - 1]))
        {
            let error = (Histogram::middle_of(Histogram::bucket_of(duration)) - duration as f64).abs();
            assert!(error <= duration as f64 * 0.032, "{duration}");
        }
    }
}
