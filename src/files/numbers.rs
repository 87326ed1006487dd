//! Numbers as spreadsheets write them: `12,5`, `1.234,5` and `1,234.5`.

/// A column's decimal mark, from those of its values that hold a comma. `None` if they are no numbers, or could be
/// read two ways.
pub fn decimal_mark(with_comma: &[String], separator: u8) -> Option<char> {
    let fits = |mark| !with_comma.is_empty() && with_comma.iter().all(|value| plain(value, mark).is_some());
    match (fits(','), fits('.'), separator) {
        // Spreadsheets separate by semicolons exactly where the comma is the decimal mark.
        (true, false, _) | (true, true, b';') => Some(','),
        (false, true, _) | (true, true, b',') => Some('.'),
        _ => None,
    }
}

/// The number with a point and no grouping; `None` if `text` is not one.
pub fn plain(text: &str, mark: char) -> Option<String> {
    let (sign, unsigned) = text.split_at(usize::from(text.starts_with('-')));
    let (whole, fraction) = unsigned.split_once(mark).map_or((unsigned, None), |(whole, rest)| (whole, Some(rest)));
    let groups: Vec<_> = whole.split([',', '.', ' ', '\u{a0}', '\u{202f}']).collect();
    let is_digits = |part: &&str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    let is_grouped =
        groups[0].len() <= 3 && !whole.starts_with('0') && groups[1..].iter().all(|group| group.len() == 3);
    (groups.iter().chain(&fraction).all(is_digits) && (groups.len() == 1 || is_grouped))
        .then(|| [sign, &groups.concat(), fraction.map_or("", |_| "."), fraction.unwrap_or_default()].concat())
}

/// The length of the `.0` or `.00` that ends a whole number; 0 for any other text.
#[inline(always)]
pub fn zero_fraction(text: &[u8]) -> usize {
    let Some(whole) = text.strip_suffix(b".0").or_else(|| text.strip_suffix(b".00")) else { return 0 };
    let digits = whole.strip_prefix(b"-").unwrap_or(whole);
    if !digits.is_empty() && digits.iter().all(u8::is_ascii_digit) { text.len() - whole.len() } else { 0 }
}
