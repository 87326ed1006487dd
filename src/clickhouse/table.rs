//! A table of events, and an event's parts as SQL over its columns.

use anyhow::{Context, Result};
use serde_json::Value as Json;

use super::client::{Client, Parameters, identifier, table_name};
use super::settings::Settings;
use crate::decode::{self, Shape, lookup_paths};
use crate::files::recognise;
use crate::model::{Millis, OneOrMany};

#[derive(Debug)]
struct TableColumn {
    name: String,
    /// Its type, without `Nullable` and `LowCardinality`.
    kind: String,
}

pub struct EventTable {
    pub name: String,
    columns: Vec<TableColumn>,
    /// How its rows are decoded.
    pub settings: decode::Settings,
}

/// Expressions for the parts of an event. Texts are empty, and times null, where they are missing.
pub struct EventExpressions {
    pub user: String,
    pub anonymous: String,
    pub event_type: String,
    /// These two are in milliseconds, and follow the rule for fast clocks.
    pub time: String,
    pub clock: String,
}

impl EventTable {
    pub fn describe(client: &Client, own: &Settings, events: &decode::Settings) -> Result<Self> {
        let name = table_name(own.events_table.as_deref().unwrap_or_default());
        let none = Parameters::default();
        let column = |row: Vec<Json>| {
            let [name, kind] = [0, 1].map(|at| row.get(at).and_then(Json::as_str).unwrap_or_default());
            let kind = kind.trim_start_matches("LowCardinality(").trim_start_matches("Nullable(").trim_end_matches(')');
            TableColumn { name: name.to_owned(), kind: kind.to_owned() }
        };
        let columns = client.rows(&format!("DESCRIBE TABLE {name}"), &none)?.into_iter().map(column).collect();
        let field = |column: &Option<String>| column.clone().map(OneOrMany::One);
        // The topic's field names say nothing of the table's.
        let settings = decode::Settings {
            preset: own.preset,
            tenant_field: field(&own.tenant_column),
            user_field: field(&own.user_column),
            anonymous_field: field(&own.anonymous_column),
            event_field: field(&own.event_column),
            id_field: field(&own.id_column),
            time_field: field(&own.time_column),
            received_field: field(&own.received_column),
            default_tenant: events.default_tenant.clone(),
            placeholder_ids: events.placeholder_ids.clone(),
            timezone: events.timezone.clone(),
            max_clock_skew: events.max_clock_skew,
            ..decode::Settings::default()
        };
        let mut table = Self { name, columns, settings };
        let mut sample = Vec::new();
        client.lines(table.select(table.columns.iter(), "1 LIMIT 200"), &none, |row| {
            sample.push(String::from_utf8_lossy(row).into_owned());
            Ok(())
        })?;
        let recognised = recognise(&table.settings, &table.column_names().collect::<Vec<_>>(), &sample);
        table.settings = recognised.with_context(|| format!("the table {} (see clickhouse.*_column)", table.name))?;
        Ok(table)
    }

    pub fn column_names(&self) -> impl Iterator<Item = String> {
        self.columns.iter().map(|column| column.name.clone())
    }

    /// The query for the rows that meet `condition`, with the columns that events and these fields need. From now on,
    /// a string that a field's path leads into is read as JSON.
    pub fn query(&mut self, fields: &[String], condition: &str) -> String {
        let shape = self.settings.shape();
        let paths: Vec<_> = shape.paths().cloned().chain(fields.iter().flat_map(|name| lookup_paths(name))).collect();
        let mentions = |text: &str| paths.iter().any(|path| path.contains(text));
        let holds_json = |column: &&TableColumn| column.kind == "String" && mentions(&format!("{}.", column.name));
        let strings = self.columns.iter().filter(holds_json).map(|column| column.name.clone());
        self.settings.json_fields = Some(shape.json_fields.iter().cloned().chain(strings).collect());
        self.select(self.columns.iter().filter(|column| mentions(&column.name)), condition)
    }

    fn select<'a>(&self, columns: impl Iterator<Item = &'a TableColumn>, condition: &str) -> String {
        let (mut inner, mut outer) = (Vec::new(), Vec::new());
        for column in columns {
            let name = identifier(&column.name);
            // Left alone, a time is written in the server's zone, and does not say so.
            outer.push(match column.millis() {
                Some(millis) => format!("concat(toString(fromUnixTimestamp64Milli({millis}, 'UTC')), 'Z') AS {name}"),
                None => name.clone(),
            });
            inner.push(name);
        }
        let (inner, outer) = (inner.join(", "), outer.join(", "));
        format!("SELECT {outer} FROM (SELECT {inner} FROM {} WHERE {condition}) FORMAT JSONEachRow", self.name)
    }

    /// The columns that a part is read from; `None` if it is not simply read from columns.
    fn sources(&self, names: &[String]) -> Option<Vec<&TableColumn>> {
        let is_inside = |name: &String| {
            name.contains(['{', '['])
                || self.columns.iter().any(|column| name.starts_with(&format!("{}.", column.name)))
        };
        let found: Vec<_> = names.iter().filter_map(|name| self.columns.iter().find(|c| c.name == *name)).collect();
        // A path that only follows a real column is a vendor's fallback, which tables have no need of.
        let first_column = names.iter().position(|name| found.iter().any(|column| column.name == *name));
        (!names[..first_column.unwrap_or(names.len())].iter().any(is_inside)).then_some(found)
    }

    fn text(&self, names: &[String]) -> Option<String> {
        Some(match self.sources(names)?[..] {
            [] => "''".to_owned(),
            [only] if only.kind == "String" => format!("ifNull({}, '')", identifier(&only.name)),
            ref all => {
                let texts = all.iter().map(|column| format!("nullIf(toString({}), '')", identifier(&column.name)));
                format!("coalesce({}, '')", texts.collect::<Vec<_>>().join(", "))
            }
        })
    }

    /// The first text that is none of the `placeholders`, which are a list in lower case.
    fn id(&self, names: &[String], placeholders: &str) -> Option<String> {
        let text = |column: &&TableColumn| {
            let text = format!("toString({})", identifier(&column.name));
            format!("if(lower({text}) IN {placeholders}, NULL, {text}), ")
        };
        Some(format!("coalesce({}'')", self.sources(names)?.iter().map(text).collect::<String>()))
    }

    fn millis(&self, names: &[String]) -> Option<String> {
        let times: Option<Vec<_>> = self.sources(names)?.into_iter().map(TableColumn::millis).collect();
        Some(format!(
            "coalesce({}CAST(NULL, 'Nullable(Int64)'))",
            times?.iter().map(|t| format!("{t}, ")).collect::<String>()
        ))
    }

    /// `None` if only the decoder can tell them, as for times that are kept as text.
    pub fn parts(&self, parameters: &mut Parameters) -> Option<EventExpressions> {
        let shape = self.settings.shape();
        let unused = |names: &[String]| self.sources(names).is_some_and(|columns| columns.is_empty());
        let is_corrected = !unused(&shape.sent_at) && !unused(&shape.device_time);
        let is_simple = unused(&shape.events) && !is_corrected && shape.anonymous_prefix.is_none();
        if !is_simple {
            return None;
        }
        let sent = self.millis(&shape.timestamp)?;
        let received = self.millis(&shape.received_at)?;
        let skew = self.settings.max_clock_skew.0;
        let time = format!("if(ifNull({sent} - {received} > {skew}, {sent} IS NULL), {received}, {sent})");
        self.text(&shape.tenant)?;
        let placeholders = self.settings.placeholders().into_iter().map(|id| id.to_ascii_lowercase());
        let placeholders = parameters.list(&placeholders.chain([String::new()]).collect::<Vec<_>>());
        Some(EventExpressions {
            user: self.id(&shape.user, &placeholders)?,
            anonymous: self.id(&shape.anonymous, &placeholders)?,
            event_type: self.text(&shape.event_type)?,
            clock: format!("least({time}, ifNull({received}, {time}))"),
            time,
        })
    }

    /// A condition in a form that the table's index can use.
    pub fn of_tenant(&self, tenant: &str, parameters: &mut Parameters) -> Option<String> {
        let Shape { tenant: names, default_tenant, .. } = self.settings.shape();
        let text = self.text(&names)?;
        let value = parameters.text(tenant);
        Some(match self.sources(&names)?[..] {
            _ if tenant == default_tenant => format!("{text} IN ({value}, '')"),
            [only] if only.kind == "String" => format!("{} = {value}", identifier(&only.name)),
            [only] if only.kind.starts_with("Int") || only.kind.starts_with("UInt") => {
                format!("{} = toInt128OrNull({value}) AND {text} = {value}", identifier(&only.name))
            }
            _ => format!("{text} = {value}"),
        })
    }

    /// A condition, on the bare columns so that the index can use it, that all events of these times meet.
    pub fn within(&self, start: Millis, end: Millis) -> String {
        let shape = self.settings.shape();
        let columns = [&shape.timestamp, &shape.received_at].map(|names| self.sources(names).unwrap_or_default());
        let any = |sign: &str, bound: Millis| {
            let test =
                |c: &&TableColumn| format!("{} {sign} fromUnixTimestamp64Milli(toInt64({bound}))", identifier(&c.name));
            format!("({})", columns.iter().flatten().map(test).collect::<Vec<_>>().join(" OR "))
        };
        // ClickHouse's times run from 1900 to 2299.
        let bounds = [(">=", start), ("<", end)].into_iter().filter(|(_, bound)| (0..1 << 42).contains(bound));
        bounds.map(|(sign, bound)| any(sign, bound)).chain(["1".to_owned()]).collect::<Vec<_>>().join(" AND ")
    }
}

impl TableColumn {
    /// For a column of times. Zero is what a column that cannot be null holds when it was given nothing.
    fn millis(&self) -> Option<String> {
        let name = identifier(&self.name);
        self.kind.starts_with("DateTime").then(|| format!("nullIf(toUnixTimestamp64Milli(toDateTime64({name}, 3)), 0)"))
    }
}
