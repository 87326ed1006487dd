//! Whether a segment converts better than a baseline, and whether the users were split evenly.

use serde::{Deserialize, Serialize};
use statrs::function::{erf::erfc, gamma::gamma_ur};
use utoipa::ToSchema;

const Z_95: f64 = 1.959_963_984_540_054;

/// A segment's `overall_rate` at a step, against the baseline's.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Lift {
    /// The ratio of the two rates, less 1: `0.1` is a tenth better. `null` if the baseline's rate is 0.
    pub relative: Option<f64>,
    /// Holds the true `relative` with 95% confidence. `null` if either rate is 0.
    pub interval: Option<[f64; 2]>,
    /// The chance of so large a difference, either way, between equal rates.
    pub p_value: f64,
}

/// Of `entered` users, `reached` got to a step.
#[derive(Debug, Clone, Copy)]
pub(super) struct Conversion {
    pub entered: f64,
    pub reached: f64,
}

impl Lift {
    /// The interval is Katz's, on the logarithm of the ratio. The test is the pooled z-test of two proportions.
    pub(super) fn new(variant: Conversion, baseline: Conversion) -> Self {
        let [rate, base_rate] = [variant, baseline].map(|it| it.reached / it.entered);
        let ratio = rate / base_rate;
        let log_variance: f64 = [variant, baseline].iter().map(|it| 1.0 / it.reached - 1.0 / it.entered).sum();
        let interval = [-Z_95, Z_95].map(|z| ratio * (z * log_variance.sqrt()).exp() - 1.0);

        let pooled = (variant.reached + baseline.reached) / (variant.entered + baseline.entered);
        let variance = pooled * (1.0 - pooled) * (1.0 / variant.entered + 1.0 / baseline.entered);
        let p_value = if variance > 0.0 { erfc((rate - base_rate).abs() / (2.0 * variance).sqrt()) } else { 1.0 };
        Self {
            relative: (base_rate > 0.0).then_some(ratio - 1.0),
            interval: (rate > 0.0 && base_rate > 0.0).then_some(interval),
            p_value,
        }
    }
}

/// The chance that an even split gives sizes as unequal as these, by the chi-squared test.
pub(super) fn even_split_p_value(sizes: &[f64]) -> f64 {
    let expected = sizes.iter().sum::<f64>() / sizes.len() as f64;
    let chi_squared: f64 = sizes.iter().map(|size| (size - expected).powi(2) / expected).sum();
    if chi_squared > 0.0 { gamma_ur((sizes.len() - 1) as f64 / 2.0, chi_squared / 2.0) } else { 1.0 }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The expected values are SciPy's: `relative_risk`, `chi2_contingency` without correction, and `chisquare`.
    #[test]
    fn the_statistics_are_scipys() {
        let lift =
            Lift::new(Conversion { entered: 1000.0, reached: 130.0 }, Conversion { entered: 980.0, reached: 100.0 });
        let [low, high] = lift.interval.unwrap();
        let found = [lift.relative.unwrap(), low, high, lift.p_value, even_split_p_value(&[1000.0, 1100.0, 950.0])];
        for (found, expected) in found.into_iter().zip([0.274, -0.0031962321, 0.628280362, 0.0522248673, 0.0032221549])
        {
            assert!((found - expected).abs() < 1e-8, "{found} is not {expected}");
        }
    }

    #[test]
    fn rates_of_zero_have_no_ratio() {
        let none = Conversion { entered: 10.0, reached: 0.0 };
        assert_eq!(Lift::new(none, none), Lift { relative: None, interval: None, p_value: 1.0 });
    }
}
