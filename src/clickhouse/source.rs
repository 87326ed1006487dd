//! A ClickHouse table as the batch path's source. The server picks the rows; the one matcher counts them.

use anyhow::{Context, Result};

use super::client::{Client, Parameters};
use super::table::{Parts, Table};
use crate::batch::{Collector, Scan, Source};
use crate::decode::{self, Decoder, Record};
use crate::files::Report;
use crate::model::identity::{Id, Links};
use crate::model::{Millis, Vocabulary};

pub struct Events {
    settings: super::Settings,
    events: decode::Settings,
}

impl Events {
    /// `None` unless the settings name a table of events. Sends no request.
    pub fn new(settings: &super::Settings, events: &decode::Settings) -> Result<Option<Self>> {
        settings.check()?;
        Ok(settings.events_table.as_ref().map(|_| Self { settings: settings.clone(), events: events.clone() }))
    }

    /// Checks that the table's rows can be read as events. Returns whether the server can pick among them.
    pub fn check(&self) -> Result<bool> {
        Ok(Table::describe(&Client::new(&self.settings)?, &self.settings, &self.events)?
            .parts(&mut Parameters::default())
            .is_some())
    }
}

impl Source for Events {
    fn read(&self, scan: &Scan) -> Result<()> {
        let client = Client::new(&self.settings)?;
        let mut table = Table::describe(&client, &self.settings, &self.events)?;
        let (mut collector, mut parameters, now) = (scan.collector(), Parameters::default(), crate::now());
        let mut vocabulary = Vocabulary::default();
        table.column_names().for_each(|name| _ = vocabulary.add_field(&name));
        scan.show_vocabulary(&vocabulary);

        let mut condition = "1".to_owned();
        if let Some((parts, tenant)) = table.parts(&mut parameters).zip(table.of_tenant(scan.tenant(), &mut parameters))
        {
            let survey = Survey { client: &client, table: &table, parts: &parts, tenant: &tenant, scan, now };
            survey.show_clock_and_types(&parameters)?;
            if scan.needs_links() {
                survey.push_links(&parameters, &mut collector)?;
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
        let (mut decoder, mut report) = (Decoder::new(&table.settings, scan.fields())?, Report::default());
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
        report.warnings().iter().for_each(|warning| tracing::warn!("{warning}"));
        collector.finish()
    }
}

/// Asks the server for what the rows that it leaves out would have shown.
struct Survey<'a> {
    client: &'a Client,
    table: &'a Table,
    parts: &'a Parts,
    tenant: &'a str,
    scan: &'a Scan,
    now: Millis,
}

impl Survey<'_> {
    fn accepted(&self) -> String {
        let Parts { user, anonymous, event_type, time, .. } = self.parts;
        let latest = self.now + self.table.settings.max_clock_skew.0;
        format!("({user} != '' OR {anonymous} != '') AND {event_type} != '' AND {time} <= {latest}")
    }

    fn show_clock_and_types(&self, parameters: &Parameters) -> Result<()> {
        let (Parts { event_type, clock, .. }, tenant) = (self.parts, self.tenant);
        let query = format!(
            "SELECT toString(max({clock})), groupUniqArrayIf(2001)({event_type}, ifNull({tenant}, 0)) FROM {} WHERE {}",
            self.table.name,
            self.accepted()
        );
        self.client.each_row(&query, parameters, |(clock, types): (Option<String>, Vec<String>)| {
            let mut vocabulary = Vocabulary::default();
            types.iter().for_each(|name| _ = vocabulary.add_event_type(name));
            self.scan.show_vocabulary(&vocabulary);
            clock.into_iter().try_for_each(|clock| Ok(clock.parse().map(|clock| self.scan.show_clock(clock))?))
        })
    }

    fn push_links(&self, parameters: &Parameters, collector: &mut Collector) -> Result<()> {
        let Parts { user, anonymous, time, .. } = self.parts;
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
