//! The names that the parts of an event go by.

use anyhow::Result;
use hashbrown::HashSet;

use crate::decode::{FieldName, Settings, Shape, lookup_paths};
use crate::files::table::{ensure_not_repeated, repeated_names};
use crate::model::OneOrMany;

/// A part of an event, and the names that it usually has: best first, in the form that [`fold`] gives.
pub struct EventPart {
    pub noun: &'static str,
    pub flag: &'static str,
    pub usual: &'static [&'static str],
    pub names: fn(&Shape) -> &Vec<String>,
    pub setting: fn(&mut Settings) -> &mut Option<OneOrMany>,
}

impl EventPart {
    /// The names that the user gave for it.
    pub fn given(&self, settings: &Settings) -> Option<Vec<String>> {
        (self.setting)(&mut settings.clone()).take().map(|names| names.names().to_vec())
    }
}

pub const USER: EventPart = EventPart {
    noun: "user",
    flag: "user-field",
    usual: &[
        "userid",
        "user",
        "distinctid",
        "uid",
        "customerid",
        "customer",
        "personid",
        "memberid",
        "profileid",
        "username",
    ],
    names: |shape| &shape.user,
    setting: |settings| &mut settings.user_field,
};
pub const ANONYMOUS: EventPart = EventPart {
    noun: "anonymous id",
    flag: "anonymous-field",
    usual: &["anonymousid", "anonid"],
    names: |shape| &shape.anonymous,
    setting: |settings| &mut settings.anonymous_field,
};
pub const EVENT_TYPE: EventPart = EventPart {
    noun: "event type",
    flag: "event-field",
    usual: &["eventtype", "eventname", "event", "action", "activity", "behavior", "behaviortype", "type", "name"],
    names: |shape| &shape.event_type,
    setting: |settings| &mut settings.event_field,
};
pub const TIME: EventPart = EventPart {
    noun: "time",
    flag: "time-field",
    usual: &["timestamp", "eventtimestamp", "eventtime", "eventdatetime", "datetime", "ts", "occurredat", "time"],
    names: |shape| &shape.timestamp,
    setting: |settings| &mut settings.time_field,
};
pub const RECEIVED: EventPart = EventPart {
    noun: "time of receipt",
    flag: "received-field",
    usual: &["receivedat"],
    names: |shape| &shape.received_at,
    setting: |settings| &mut settings.received_field,
};
pub const ID: EventPart = EventPart {
    noun: "event id",
    flag: "id-field",
    usual: &["eventid", "messageid", "insertid"],
    names: |shape| &shape.id,
    setting: |settings| &mut settings.id_field,
};
pub const TENANT: EventPart = EventPart {
    noun: "tenant",
    flag: "tenant-field",
    usual: &["tenantid"],
    names: |shape| &shape.tenant,
    setting: |settings| &mut settings.tenant_field,
};
pub const PARTS: [&EventPart; 7] = [&USER, &ANONYMOUS, &EVENT_TYPE, &TIME, &RECEIVED, &ID, &TENANT];

/// These serve as the user in a file that names no user otherwise.
pub const VISITORS: &[&str] = &[
    "visitorid",
    "visitor",
    "clientid",
    "deviceid",
    "cookieid",
    "accountid",
    "email",
    "caseid",
    "sessionid",
    "session",
];
/// These serve as the anonymous id in a file where some events lack their user.
pub const DEVICES: &[&str] = &["visitorid", "visitor", "deviceid", "cookieid", "sessionid", "session"];
/// These serve as the time in a file that names no time otherwise.
pub const DATES: &[&str] = &["createdat", "eventdate", "date"];

/// One form for `user_id`, `userId` and `User ID`.
pub fn fold(name: &str) -> String {
    name.chars().filter(|letter| letter.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// `event`, `ts` and `utc`, for `event_ts_utc` or `eventTsUTC`.
pub fn words(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut follows_lowercase = false;
    for letter in name.chars() {
        if follows_lowercase && letter.is_uppercase() {
            spaced.push(' ');
        }
        spaced.push(if letter.is_alphanumeric() { letter } else { ' ' });
        follows_lowercase = letter.is_lowercase();
    }
    spaced.split_whitespace().map(str::to_lowercase).collect()
}

pub fn has_word(name: &str, wanted: &[&str]) -> bool {
    words(name).iter().any(|word| wanted.contains(&word.as_str()))
}

/// The position of the column that `3` names.
pub fn column_number(name: &str) -> Option<usize> {
    name.parse::<usize>().ok()?.checked_sub(1)
}

/// How many of user, type and time a row would name if it were the header.
pub fn parts_named(row: &[String], settings: &Settings) -> usize {
    let shape = settings.shape();
    let row: HashSet<_> = row.iter().map(|cell| fold(cell)).filter(|name| !name.is_empty()).collect();
    let has_any = |names: &[&str]| names.iter().any(|name| row.contains(*name));
    let is_named = |part: &EventPart| {
        let mut paths = (part.names)(&shape).iter().flat_map(|name| FieldName::parse(name).paths());
        has_any(part.usual) || paths.any(|path| column_number(path).is_none() && row.contains(&fold(path)))
    };
    let has_user = is_named(&USER) || is_named(&ANONYMOUS) || has_any(VISITORS);
    let has_time = is_named(&TIME) || is_named(&RECEIVED) || has_any(DATES);
    usize::from(has_user) + usize::from(is_named(&EVENT_TYPE)) + usize::from(has_time)
}

/// The positions of the columns of ids in which `7.0` may stand for `7`. Every row pays a little for each. So those of
/// people are always taken, and others, such as `order_id`, only if `has_zero_fraction`.
pub fn id_columns(columns: &[String], settings: &Settings, has_zero_fraction: impl Fn(usize) -> bool) -> Vec<usize> {
    let shape = settings.shape();
    let reads = |lists: [&[String]; 2], column: &str| {
        lists.into_iter().flatten().any(|name| FieldName::parse(name).paths().contains(&column))
    };
    let is_id = |(at, column): &(usize, &String)| {
        let is_other_id =
            reads([&shape.id, &shape.tenant], column) || words(column).last().is_some_and(|word| word == "id");
        reads([&shape.user, &shape.anonymous], column) || (is_other_id && has_zero_fraction(*at))
    };
    columns.iter().enumerate().filter(is_id).map(|(at, _)| at).collect()
}

/// The fields under a table's own spelling: `country` finds a column `Country`.
pub fn as_spelled(columns: &[String], fields: &[String]) -> Result<Vec<String>> {
    let repeated = repeated_names(columns);
    let spelled = |field: &String| {
        let paths: Vec<_> = lookup_paths(field).collect();
        if paths.iter().any(|path| columns.contains(path)) {
            return Ok(field.clone());
        }
        let names = || columns.iter().map(String::as_str).chain(repeated.iter().copied());
        let mut folded = paths.iter().map(|path| fold(path)).filter(|path| !path.is_empty());
        let Some(name) = folded.find_map(|path| names().find(|name| fold(name) == path)) else {
            return Ok(field.clone());
        };
        ensure_not_repeated(columns, name)?;
        Ok(name.to_owned())
    };
    fields.iter().map(spelled).collect()
}
