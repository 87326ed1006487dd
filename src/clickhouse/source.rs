//! A ClickHouse table as the batch path's source. The server picks the rows; the one matcher counts them.

use anyhow::{Context, Result};

use super::client::{Client, Parameters};
use super::settings::Settings;
use super::table::{EventExpressions, EventTable};
use crate::batch::{Collector, Scan, ScanSource};
use crate::decode::{self, Decoder, Record};
use crate::files::Report;
use crate::model::identity::{Id, Links};
use crate::model::{Millis, Vocabulary};

pub struct Events {
    settings: Settings,
    events: decode::Settings,
}

impl Events {
    /// `None` unless the settings name a table of events. Sends no request.
    pub fn new(settings: &Settings, events: &decode::Settings) -> Result<Option<Self>> {
        settings.check()?;
        Ok(settings.events_table.as_ref().map(|_| Self { settings: settings.clone(), events: events.clone() }))
    }

    /// Checks that the table's rows can be read as events. Returns whether the server can pick among them.
    pub fn check(&self) -> Result<bool> {
        Ok(EventTable::describe(&Client::new(&self.settings)?, &self.settings, &self.events)?
            .parts(&mut Parameters::default())
            .is_some())
    }
}

impl ScanSource for Events {
    fn read(&self, scan: &Scan) -> Result<()> {
        let client = Client::new(&self.settings)?;
        let mut table = EventTable::describe(&client, &self.settings, &self.events)?;
        let mut collector = scan.collector();
        let mut parameters = Parameters::default();
        let now = crate::now();
        let mut vocabulary = Vocabulary::default();
        for name in table.column_names() {
            vocabulary.add_field(&name);
        }
        scan.show_vocabulary(&vocabulary);

        let mut condition = "1".to_owned();
        if let Some((parts, tenant)) = table.parts(&mut parameters).zip(table.of_tenant(scan.tenant(), &mut parameters))
        {
            let side_queries =
                SideQueries { client: &client, table: &table, parts: &parts, tenant: &tenant, scan, now };
            side_queries.show_clock_and_types(&parameters)?;
            if scan.needs_links() {
                side_queries.push_links(&parameters, &mut collector)?;
            }
            let event_type = &parts.event_type;
            let mut wanted = table.within(scan.times().start, scan.times().end);
            if let Some(types) = scan.event_types() {
                wanted += &format!(" AND {event_type} IN {}", parameters.list(types));
            }
            let aliases = table.settings.shape().aliases;
            if !aliases.is_empty() {
                wanted += &format!(" OR {event_type} IN {}", parameters.list(aliases.keys()));
            }
            condition = format!("{tenant} AND ({wanted})");
        }

        let query = table.query(scan.fields(), &condition);
        let mut decoder = Decoder::new(&table.settings, scan.fields())?;
        let mut report = Report::default();
        client.lines(query, &parameters, |row| {
            let mut pushed = scan.report_progress(0.0);
            decoder.decode(Record::new(row), now, |event| match event {
                Ok(event) if pushed.is_ok() => {
                    report.accepted += 1;
                    pushed = collector.push(event);
                }
                Ok(_) => {}
                Err(reason) => report.reject(reason, row, || (0, format!("a row of {}", table.name))),
            })?;
            pushed
        })?;
        report.check().with_context(|| format!("the table {}", table.name))?;
        for warning in report.warnings() {
            tracing::warn!("{warning}");
        }
        collector.finish()
    }
}

/// Asks the server for what the rows that it leaves out would have shown.
struct SideQueries<'a> {
    client: &'a Client,
    table: &'a EventTable,
    parts: &'a EventExpressions,
    tenant: &'a str,
    scan: &'a Scan,
    now: Millis,
}

impl SideQueries<'_> {
    fn accepted(&self) -> String {
        let EventExpressions { user, anonymous, event_type, time, .. } = self.parts;
        let latest = self.now + self.table.settings.max_clock_skew.0;
        format!("({user} != '' OR {anonymous} != '') AND {event_type} != '' AND {time} <= {latest}")
    }

    fn show_clock_and_types(&self, parameters: &Parameters) -> Result<()> {
        let EventExpressions { event_type, clock, .. } = self.parts;
        let tenant = self.tenant;
        let query = format!(
            "SELECT toString(max({clock})), groupUniqArrayIf(2001)({event_type}, ifNull({tenant}, 0)) FROM {} WHERE {}",
            self.table.name,
            self.accepted()
        );
        self.client.each_row(&query, parameters, |(clock, types): (Option<String>, Vec<String>)| {
            let mut vocabulary = Vocabulary::default();
            for name in &types {
                vocabulary.add_event_type(name);
            }
            self.scan.show_vocabulary(&vocabulary);
            if let Some(clock) = clock {
                self.scan.show_clock(clock.parse()?);
            }
            Ok(())
        })
    }

    fn push_links(&self, parameters: &Parameters, collector: &mut Collector) -> Result<()> {
        let EventExpressions { user, anonymous, time, .. } = self.parts;
        let query = format!(
            "SELECT {anonymous}, {user}, toString(min({time})) FROM {} \
             WHERE {} AND {anonymous} != '' AND {user} != '' AND {} GROUP BY 1, 2",
            self.table.name,
            self.tenant,
            self.accepted()
        );
        self.client.each_row(&query, parameters, |[id, user, time]: [String; 3]| {
            self.scan.report_progress(0.0)?;
            let Some((sender, device)) = Id::of_sender(Some(&user), Some(&id)) else { return Ok(()) };
            collector.link(sender, Links { device, merge: None }, time.parse()?)
        })
    }
}
