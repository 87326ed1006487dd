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
        Some(match rounded(text)?.partial_cmp(&self.rounded)? {
            Ordering::Equal if text != self.text => compare_digits(text, &self.text),
            decided => decided,
        })
    }
}

fn rounded(text: &str) -> Option<f64> {
    // Rust also parses `inf` and `NaN`, which are words here.
    let numeric = text.bytes().all(|byte| byte.is_ascii_digit() || b"+-.eE".contains(&byte));
    numeric.then(|| text.parse().ok())?
}

fn compare_digits(left: &str, right: &str) -> Ordering {
    let ((left_sign, left), (right_sign, right)) = (normalize(left), normalize(right));
    left_sign.cmp(&right_sign).then(if left_sign < 0 { right.cmp(&left) } else { left.cmp(&right) })
}

/// The sign, and the size as (power of ten, significant digits).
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
}
