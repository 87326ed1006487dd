//! Exact comparison of decimal numbers.

use std::cmp::Ordering;

/// A number as written. Floats decide most comparisons; digits decide those that floats cannot, such as 19-digit ids.
#[derive(Debug, Clone)]
pub struct Number {
    text: String,
    rounded: f64,
}

impl Number {
    pub fn parse(text: &str) -> Option<Self> {
        rounded(text).map(|rounded| Self { text: text.to_owned(), rounded })
    }

    /// How `text` stands to this number, or `None` if it is no number.
    pub fn ordering_of(&self, text: &str) -> Option<Ordering> {
        rounded(text).map(|rounded| self.ordering_of_parsed(text, rounded))
    }

    fn ordering_of_parsed(&self, text: &str, rounded: f64) -> Ordering {
        match rounded.partial_cmp(&self.rounded) {
            Some(decided @ (Ordering::Less | Ordering::Greater)) => decided,
            _ if text == self.text => Ordering::Equal,
            _ => compare_digits(text, &self.text),
        }
    }
}

/// Numbers in order, so that a long list is searched in logarithmic time.
#[derive(Debug)]
pub(super) struct NumberSet(Vec<Number>);

impl NumberSet {
    pub(super) fn new(mut numbers: Vec<Number>) -> Self {
        numbers.sort_unstable_by(|left, right| right.ordering_of_parsed(&left.text, left.rounded));
        Self(numbers)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub(super) fn contains(&self, text: &str) -> bool {
        let search = |rounded| self.0.binary_search_by(|number| number.ordering_of_parsed(text, rounded).reverse());
        !self.is_empty() && rounded(text).is_some_and(|rounded| search(rounded).is_ok())
    }
}

fn rounded(text: &str) -> Option<f64> {
    // Rust also parses `inf` and `NaN`, which are words here.
    let numeric = text.bytes().all(|byte| byte.is_ascii_digit() || b"+-.eE".contains(&byte));
    if numeric { text.parse().ok() } else { None }
}

fn compare_digits(left: &str, right: &str) -> Ordering {
    let (left_sign, left) = normalize(left);
    let (right_sign, right) = normalize(right);
    left_sign.cmp(&right_sign).then(if left_sign < 0 { right.cmp(&left) } else { left.cmp(&right) })
}

/// The sign, and the size as (power of ten, significant digits): `-0.0490` is `(-1, (-1, "49"))`, or −0.49 × 10⁻¹.
fn normalize(text: &str) -> (i8, (i64, String)) {
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let unsigned = mantissa.trim_start_matches(['+', '-']);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let digits = [whole, fraction].concat();
    let significant = digits.trim_start_matches('0');
    if significant.is_empty() {
        return (0, (0, String::new()));
    }
    let exponent = exponent.parse::<f64>().unwrap_or(0.0) as i64;
    let power = exponent.saturating_add(significant.len() as i64 - fraction.len() as i64);
    (if mantissa.starts_with('-') { -1 } else { 1 }, (power, significant.trim_end_matches('0').to_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_compare_exactly() {
        let order = |text, bound| Number::parse(bound).unwrap().ordering_of(text);
        assert_eq!(order("49.00", "49"), Some(Ordering::Equal));
        assert_eq!(order("+4.9e1", "49"), Some(Ordering::Equal));
        assert_eq!(order("-0.0", "0"), Some(Ordering::Equal));
        assert_eq!(order("1515915625519388267", "1515915625519388268"), Some(Ordering::Less));
        assert_eq!(order("-1515915625519388267", "-1515915625519388268"), Some(Ordering::Greater));
        for word in ["inf", "NaN", "n/a", "", "1e", " 1"] {
            assert_eq!(order(word, "1"), None, "{word}");
        }
    }

    #[test]
    fn a_set_tells_apart_ids_that_round_to_one_float() {
        let ids = (0..100).map(|n| 1_515_915_625_519_388_200_i64 + 2 * (n * 37 % 100)).chain([49, -1, 0]);
        let set = NumberSet::new(ids.filter_map(|id| Number::parse(&id.to_string())).collect());
        for n in 0..200 {
            assert_eq!(set.contains(&(1_515_915_625_519_388_200_i64 + n).to_string()), n % 2 == 0, "{n}");
        }
        assert_eq!(["49.00", "-0", "-1e0", "1", "x"].map(|text| set.contains(text)), [true, true, true, false, false]);
    }
}
