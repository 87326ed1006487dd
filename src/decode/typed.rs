//! The JSON of values from typed formats, so that Avro and Parquet spell them alike.

use std::fmt::{Display, Write};

use jiff::{Timestamp, tz::Offset};

use super::json;
use crate::model::DAY;

/// What is no number, such as the NaN that data frames write for a missing one, is null.
pub fn number(number: impl Display, out: &mut String) {
    let start = out.len();
    _ = write!(out, "{number}");
    if !json::is_number(&out[start..]) {
        out.replace_range(start.., "null");
    }
}

/// A decimal from the big-endian two's complement of its digits. One of over 38 digits is null.
pub fn decimal(unscaled: &[u8], scale: i32, out: &mut String) {
    let sign = -i128::from(unscaled.first().is_some_and(|byte| *byte >= 0x80));
    let digits = unscaled.iter().try_fold(sign, |sum, byte| sum.checked_mul(256)?.checked_add((*byte).into()));
    let Some(digits) = digits else { return out.push_str("null") };
    let Ok(scale @ 1..=100) = usize::try_from(scale) else {
        return if scale == 0 {
            number(digits, out)
        } else {
            number(format_args!("{digits}e{}", -i64::from(scale)), out)
        };
    };
    let mut text = format!("{:0width$}", digits.unsigned_abs(), width = scale + 1);
    text.insert(text.len() - scale, '.');
    out.extend([if digits < 0 { "-" } else { "" }, &text]);
}

/// A time that is not `absolute` is a wall clock's reading, and is written with no zone.
pub fn time(time: Result<Timestamp, jiff::Error>, absolute: bool, out: &mut String) {
    _ = match time {
        Ok(time) if absolute => write!(out, "\"{time}\""),
        Ok(wall) => write!(out, "\"{}\"", Offset::UTC.to_datetime(wall)),
        Err(_) => write!(out, "\"out of range\""),
    };
}

pub fn date(days: i32, out: &mut String) {
    match Timestamp::from_millisecond(i64::from(days) * DAY) {
        Ok(midnight) => _ = write!(out, "\"{}\"", Offset::UTC.to_datetime(midnight).date()),
        out_of_range => time(out_of_range, false, out),
    }
}

/// As text if they read as text, else as a UUID or hexadecimal digits.
pub fn bytes(bytes: &[u8], out: &mut String) {
    match (str::from_utf8(bytes), uuid::Uuid::from_slice(bytes)) {
        (Ok(text), uuid) if uuid.is_err() || !text.contains(char::is_control) => json::quote(text, out),
        (_, Ok(uuid)) => json::quote(&uuid.to_string(), out),
        _ => json::quote(&bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>(), out),
    }
}
