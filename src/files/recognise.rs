//! Completes the settings from a file's first records: its vendor, its names for an event's parts, its dates.
//!
//! What the user set always stands.

use anyhow::{Result, bail};
use hashbrown::HashSet;

use crate::decode::{FieldReader, Mapping, Preset, Settings, Shape, TimeFormat, each_field, json, structure, unpack};
use crate::model::{OneOrMany, Value};

/// Records whose keys are looked at.
const SAMPLE: usize = 200;

/// A part of an event, and the names that it usually goes by: best first, in the form that [`fold`] gives.
struct Part {
    noun: &'static str,
    flag: &'static str,
    usual: &'static [&'static str],
    names: fn(&Shape) -> &Vec<String>,
    setting: fn(&mut Settings) -> &mut Option<OneOrMany>,
}

const USER: Part = Part {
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
const ANONYMOUS: Part = Part {
    noun: "anonymous id",
    flag: "anonymous-field",
    usual: &["anonymousid", "anonid"],
    names: |shape| &shape.anonymous,
    setting: |settings| &mut settings.anonymous_field,
};
/// For a file that names no user otherwise.
const VISITOR: Part = Part {
    usual: &[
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
    ],
    ..USER
};
const EVENT_TYPE: Part = Part {
    noun: "event type",
    flag: "event-field",
    usual: &["eventtype", "eventname", "event", "action", "activity", "behavior", "behaviortype", "type", "name"],
    names: |shape| &shape.event_type,
    setting: |settings| &mut settings.event_field,
};
const TIME: Part = Part {
    noun: "time",
    flag: "time-field",
    usual: &["timestamp", "eventtimestamp", "eventtime", "eventdatetime", "datetime", "ts", "occurredat", "time"],
    names: |shape| &shape.timestamp,
    setting: |settings| &mut settings.time_field,
};
/// For a file that names no time otherwise.
const DATE: Part = Part { usual: &["createdat", "eventdate", "date"], ..TIME };
const RECEIVED: Part = Part {
    noun: "time of receipt",
    flag: "received-field",
    usual: &["receivedat"],
    names: |shape| &shape.received_at,
    setting: |settings| &mut settings.received_field,
};
const ID: Part = Part {
    noun: "event id",
    flag: "id-field",
    usual: &["eventid", "messageid", "insertid"],
    names: |shape| &shape.id,
    setting: |settings| &mut settings.id_field,
};
const TENANT: Part = Part {
    noun: "tenant",
    flag: "tenant-field",
    usual: &["tenantid"],
    names: |shape| &shape.tenant,
    setting: |settings| &mut settings.tenant_field,
};

/// Each vendor, with sets of fields that only its events have together.
const SIGNATURES: [(Preset, &[&str]); 13] = [
    (Preset::Ga4, &["user_pseudo_id", "event_timestamp"]),
    (Preset::Snowplow, &["collector_tstamp"]),
    (Preset::Mixpanel, &["event", "properties.distinct_id", "properties.time"]),
    (Preset::Amplitude, &["event_type", "amplitude_id"]),
    (Preset::Amplitude, &["event_type", "event_properties", "device_id"]),
    (Preset::Posthog, &["distinct_id", "data", "token"]),
    (Preset::Posthog, &["distinct_id", "event", "properties"]),
    (Preset::Posthog, &["distinct_id", "event", "uuid"]),
    (Preset::Posthog, &["api_key", "batch"]),
    (Preset::Jitsu, &["httpPayload"]),
    (Preset::Segment, &["type", "messageId"]),
    (Preset::Segment, &["type", "anonymousId"]),
    (Preset::Segment, &["batch"]),
];

/// One form for `user_id`, `userId` and `User ID`.
pub fn fold(name: &str) -> String {
    name.chars().filter(|letter| letter.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// The position of the column that `3` names.
pub fn column_number(name: &str) -> Option<usize> {
    name.parse::<usize>().ok()?.checked_sub(1)
}

/// How many of user, type and time a row would name if it were the header.
pub fn parts_named(row: &[String], settings: &Settings) -> usize {
    let (shape, row) = (settings.shape(), row.iter().map(|cell| fold(cell)).collect::<HashSet<_>>());
    let is_named = |part: &Part| {
        let chosen = (part.names)(&shape).iter().filter(|name| column_number(name).is_none());
        part.usual.iter().any(|name| row.contains(*name)) || chosen.into_iter().any(|name| row.contains(&fold(name)))
    };
    let parts: [&[Part]; 3] = [&[USER, ANONYMOUS, VISITOR], &[EVENT_TYPE], &[TIME, RECEIVED, DATE]];
    parts.iter().filter(|parts| parts.iter().any(is_named)).count()
}

/// `records` are a file's first, as JSON; `columns` are its columns, if it has such.
pub fn recognise(given: &Settings, columns: &[String], records: &[String]) -> Result<Settings> {
    let mut sample = Sample { settings: given.clone(), columns, records, events: Vec::new(), fields: Vec::new() };
    sample.unpack(SAMPLE);
    if sample.fields.is_empty() {
        return Ok(sample.settings);
    }
    if given.preset.is_none() {
        sample.find_shape();
    }
    let mut missing = Vec::new();
    let has_user = sample.find(&USER)? | sample.find(&ANONYMOUS)? || sample.find(&VISITOR)?;
    missing.extend((!has_user).then_some(USER));
    missing.extend((!sample.find(&EVENT_TYPE)?).then_some(EVENT_TYPE));
    let has_time = sample.find(&TIME)? | sample.find(&RECEIVED)? || sample.find(&DATE)?;
    missing.extend((!has_time).then_some(TIME));
    sample.find(&ID)?;
    sample.find(&TENANT)?;
    if !missing.is_empty() {
        bail!(sample.lacks(&missing));
    }
    sample.check_ids()?;
    sample.find_time_format()?;
    Ok(sample.settings)
}

struct Sample<'a> {
    settings: Settings,
    columns: &'a [String],
    records: &'a [String],
    /// The records, unpacked by the settings so far.
    events: Vec<String>,
    /// The columns and dotted paths, in the order first seen.
    fields: Vec<String>,
}

impl Sample<'_> {
    fn unpack(&mut self, most: usize) {
        let shape = self.settings.shape();
        self.events.clear();
        for record in self.records.iter().filter(|record| record.starts_with('{') && json::validate(record).is_ok()) {
            if self.events.len() >= most {
                break;
            }
            unpack(&shape, record, |event| self.events.extend(event.map(str::to_owned)));
        }
        self.fields = self.columns.iter().filter(|name| !name.is_empty()).cloned().collect();
        let mut seen: HashSet<_> = self.fields.iter().cloned().collect();
        for event in self.events.iter().take(SAMPLE) {
            each_field(event, &mut |path, _| {
                if !seen.contains(path) && seen.insert(path.to_owned()) {
                    self.fields.push(path.to_owned());
                }
            });
        }
    }

    fn has(&self, name: &str) -> bool {
        self.fields.iter().any(|field| field == name)
    }

    /// The top-level keys under which some event has a value that passes.
    fn keys_with(&self, test: impl Fn(&str) -> bool) -> Vec<String> {
        let members = self.events.iter().take(SAMPLE).flat_map(|event| json::members(event));
        let keys = members.filter(|(_, value)| test(value)).map(|(key, _)| key.into_owned());
        keys.collect::<std::collections::BTreeSet<_>>().into_iter().collect()
    }

    fn find_shape(&mut self) {
        let standard = self.has("event_type") && (self.has("timestamp") || self.has("received_at"));
        let signed = SIGNATURES.iter().find(|(_, fields)| !standard && fields.iter().all(|name| self.has(name)));
        if let Some((preset, _)) = signed {
            self.settings.preset = Some(*preset);
            return self.unpack(SAMPLE);
        }
        let is_complete = |sample: &Self| parts_named(&sample.fields, &sample.settings) == 3;
        if self.settings.events_field.is_none() && !is_complete(self) {
            let holds_object = |inside: &str| json::items(inside).next().unwrap_or(inside).starts_with('{');
            let mut envelopes = self.keys_with(|value| structure(value).is_some_and(|inside| holds_object(&inside)));
            envelopes.retain(|key| key != "properties");
            for key in envelopes.into_iter().take(8).map(Some).chain([None]) {
                self.settings.events_field = key.map(OneOrMany::One);
                self.unpack(SAMPLE);
                if is_complete(self) {
                    break;
                }
            }
        }
        let mut stringified = self.keys_with(|value| value.starts_with("\"{") && structure(value).is_some());
        stringified.retain(|key| !self.columns.is_empty() || key == "properties");
        if self.settings.json_fields.is_none() && !stringified.is_empty() {
            self.settings.json_fields = Some(stringified);
            self.unpack(SAMPLE);
        }
    }

    /// Points the settings at the file's name for a part, and returns whether it has one.
    fn find(&mut self, part: &Part) -> Result<bool> {
        let names = (part.names)(&self.settings.shape()).clone();
        let chosen = (part.setting)(&mut self.settings).is_some();
        let spelled = |folded: &str| self.fields.iter().find(|field| fold(field) == folded).cloned();
        let found = if chosen {
            let numbered = |name: &str| self.columns.get(column_number(name)?).cloned();
            let as_spelled =
                |name: &String| numbered(name).or_else(|| spelled(&fold(name))).filter(|_| !self.has(name));
            names.iter().map(|name| as_spelled(name).unwrap_or_else(|| name.clone())).collect()
        } else if names.iter().any(|name| self.has(name)) {
            return Ok(true);
        } else {
            let Some(usual) = part.usual.iter().find_map(|name| spelled(name)) else { return Ok(false) };
            // Where there is a column of dates, `time` may hold only the time of day.
            let clock_only = |text: &String| text.find(':').is_some_and(|at| at <= 2);
            let date = spelled("date").or_else(|| spelled("eventdate")).filter(|_| part.flag == TIME.flag);
            match date.filter(|_| self.texts(&usual).first().is_some_and(clock_only)) {
                Some(date) => vec![format!("{{{date}}} {{{usual}}}")],
                // Records further on may still use the standard name.
                None if self.columns.is_empty() => names.into_iter().chain([usual]).collect(),
                None => vec![usual],
            }
        };
        let present = found.iter().any(|name| self.has(name) || name.contains(['{', '[']));
        if chosen && !present && !found.is_empty() && !self.columns.is_empty() {
            bail!("no column is named {:?}, as --{} says. {}", found[0], part.flag, self.listing());
        }
        *(part.setting)(&mut self.settings) = Some(OneOrMany::Many(found));
        Ok(present)
    }

    fn listing(&self) -> String {
        const SHOWN: usize = 60;
        let names: Vec<_> = self.fields.iter().take(SHOWN).map(|name| super::excerpt(name.as_bytes())).collect();
        let more = if self.fields.len() > SHOWN { ", …" } else { "" };
        format!("Found: {}{more}.", names.join(", "))
    }

    fn lacks(&self, parts: &[Part]) -> String {
        let nouns: Vec<_> = parts.iter().map(|part| part.noun).collect();
        let flags: Vec<_> = parts.iter().map(|part| format!("--{}", part.flag)).collect();
        let (nouns, flags) = (nouns.join(", "), flags.join(", "));
        if self.columns.first().is_some_and(|name| name == "1") {
            let first = self.events.first().map_or(String::new(), |event| super::excerpt(event.as_bytes()));
            return format!("it has no header, so give column numbers, from 1, with {flags}. Its first row is {first}");
        }
        format!(
            "cannot tell which field holds the {nouns}. {} Name yours with {flags}, or give --preset",
            self.listing()
        )
    }

    /// A field's texts in the sample. Of joined fields, those of the first.
    fn texts(&self, name: &str) -> Vec<String> {
        let name = name.strip_prefix('{').and_then(|rest| rest.split_once('}')).map_or(name, |(first, _)| first);
        let mut reader = FieldReader::new(&[name.to_owned()]);
        let text = |event: &String| match reader.read(event.as_bytes())?.get(0) {
            Value::Text(text) => Some(text.to_owned()),
            _ => None,
        };
        self.events.iter().filter_map(text).collect()
    }

    fn check_ids(&self) -> Result<()> {
        let is_rounded = |id: &&String| id.contains('.') && id.contains("E+") && json::is_number(id);
        for name in &self.settings.shape().user {
            if let Some(id) = self.texts(name).iter().find(is_rounded) {
                bail!("a spreadsheet has rounded the ids in {name:?} to the likes of {id}: export them as text");
            }
        }
        Ok(())
    }

    fn find_time_format(&mut self) -> Result<()> {
        let (shape, times) = (self.settings.shape(), Mapping::new(&self.settings)?.times);
        let texts = |sample: &Self| shape.timestamp.iter().flat_map(|name| sample.texts(name)).collect::<Vec<_>>();
        if self.settings.time_format == TimeFormat::Auto {
            if texts(self).iter().any(|text| times.read(text).is_none()) {
                self.unpack(usize::MAX);
            }
            self.settings.time_format = TimeFormat::of(&texts(self)).map_err(anyhow::Error::msg)?;
        }
        Ok(())
    }
}
