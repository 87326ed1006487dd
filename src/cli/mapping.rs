//! The flags that say where events keep their parts.

use crate::decode::{ConnectorEnvelope, Preset, Settings, TimeFormat};
use crate::model::OneOrMany;

/// Each overrides its key of `[events]`.
#[derive(Debug, Default, clap::Args)]
#[command(
    next_help_heading = "Reading events (F is a dotted path, or a column's name or number from 1; repeat a flag for fallbacks)"
)]
pub struct MappingArgs {
    /// The vendor whose shape the events have. In files it is usually recognised.
    #[arg(long, value_enum, ignore_case = true)]
    preset: Option<Preset>,
    /// What a connector has put around each event. In files it is usually recognised.
    #[arg(long, value_enum, ignore_case = true)]
    envelope: Option<ConnectorEnvelope>,
    /// The user's id.
    #[arg(long, value_name = "F")]
    user_field: Vec<String>,
    /// The event's type.
    #[arg(long, value_name = "F")]
    event_field: Vec<String>,
    /// When the event happened.
    #[arg(long, value_name = "F")]
    time_field: Vec<String>,
    /// The id of a visitor before login.
    #[arg(long, value_name = "F")]
    anonymous_field: Vec<String>,
    /// The id that the copies of an event share.
    #[arg(long, value_name = "F")]
    id_field: Vec<String>,
    /// When your servers got the event.
    #[arg(long, value_name = "F")]
    received_field: Vec<String>,
    /// The tenant; "" for none.
    #[arg(long, value_name = "F")]
    tenant_field: Vec<String>,
    /// The key under which a record holds its event, or a list of events.
    #[arg(long, value_name = "KEY")]
    events_field: Vec<String>,
    /// A key whose string holds JSON.
    #[arg(long, value_name = "KEY")]
    json_field: Vec<String>,
    /// For ambiguous times: dmy, mdy, s, ms, us, ns, excel, or a pattern such as "%d/%m/%Y %H:%M".
    #[arg(long, value_name = "FORMAT")]
    time_format: Option<TimeFormat>,
    /// The IANA zone of times that name none, and of the days of --steps [default: UTC].
    #[arg(long, value_name = "ZONE")]
    timezone: Option<String>,
    /// Of text files that are not UTF-8, such as windows-1252 or shift_jis.
    #[arg(long, value_name = "NAME")]
    encoding: Option<String>,
    /// The sheet to read in an xlsx workbook, if several could hold the events.
    #[arg(long, value_name = "NAME")]
    sheet: Option<String>,
}

impl MappingArgs {
    pub fn apply(&self, settings: &mut Settings) {
        let fields = [
            (&self.user_field, &mut settings.user_field),
            (&self.event_field, &mut settings.event_field),
            (&self.time_field, &mut settings.time_field),
            (&self.anonymous_field, &mut settings.anonymous_field),
            (&self.id_field, &mut settings.id_field),
            (&self.received_field, &mut settings.received_field),
            (&self.tenant_field, &mut settings.tenant_field),
            (&self.events_field, &mut settings.events_field),
        ];
        for (flag, setting) in fields.into_iter().filter(|(flag, _)| !flag.is_empty()) {
            *setting = Some(OneOrMany::Many(flag.iter().filter(|name| !name.is_empty()).cloned().collect()));
        }
        if !self.json_field.is_empty() {
            settings.json_fields = Some(self.json_field.clone());
        }
        settings.envelope = self.envelope.or(settings.envelope);
        settings.encoding = self.encoding.clone().or(settings.encoding.take());
        settings.sheet = self.sheet.clone().or(settings.sheet.take());
        settings.preset = self.preset.or(settings.preset);
        settings.timezone = self.timezone.clone().or(settings.timezone.take());
        if let Some(format) = &self.time_format {
            settings.time_format = format.clone();
        }
    }
}
