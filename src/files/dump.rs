//! What `kafka-console-consumer` and `kcat` print when asked for keys, times or offsets:
//!
//! ```text
//! CreateTime:1712397600000<TAB>Partition:0<TAB>u7<TAB>{"event_type": "view", …}
//! ```
//!
//! A log whose lines end in a JSON object is read in the same way.

use memchr::{memchr, memrchr};

use crate::decode::{Record, json};
use crate::model::Millis;

/// The record on a line. `None` for the consumer's closing remark.
pub fn record(line: &[u8]) -> Option<Record<'_>> {
    let is_remark = line.starts_with(b"Processed a total of ");
    (!is_remark).then(|| Record { time: record_time(line), ..Record::new(&line[value_start(line)..]) })
}

/// Whether the line is a JSON object, or a tombstone, with something before it.
pub fn is_prefixed(line: &[u8]) -> bool {
    let (prefix, value) = line.split_at(value_start(line));
    let is_json = |bytes| str::from_utf8(bytes).is_ok_and(|text| json::validate(text).is_ok());
    // The elements of a JSON array have such marks before them.
    let has_prefix = prefix.iter().any(|byte| !b" \t[,".contains(byte));
    has_prefix && is_json(value)
}

/// The value follows the last tab. Under another separator, it starts at the first brace.
fn value_start(line: &[u8]) -> usize {
    let after_tab = memrchr(b'\t', line).map(|tab| tab + 1);
    let after_tab = after_tab.filter(|&at| line[at..].starts_with(b"{") || &line[at..] == b"null");
    after_tab.or_else(|| memchr(b'{', line)).unwrap_or(0)
}

fn record_time(line: &[u8]) -> Option<Millis> {
    let rest = line.strip_prefix(b"CreateTime:").or_else(|| line.strip_prefix(b"LogAppendTime:"))?;
    let digits = rest.iter().take_while(|byte| byte.is_ascii_digit()).count();
    str::from_utf8(&rest[..digits]).ok()?.parse().ok()
}
