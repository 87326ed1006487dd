//! Completes the settings from a file's first records. What the user set always stands.

use anyhow::{Result, bail};

use super::names::{ANONYMOUS, DEVICES, EVENT_TYPE, EventPart, ID, PARTS, RECEIVED, TENANT, TIME, USER, VISITORS};
use super::outcome::{Recognition, flags};
use super::packing::find_packing;
use super::sample::{EventSample, FEW_EVENTS, MANY_EVENTS, MAX_SAMPLE_BYTES};
use super::time_field::choose_time;
use super::type_field::{better_type_fields, count_found};
use crate::decode::{FieldName, Mapping, Record, Settings, TimeFormat, enriched_tsv_as_json, json};
use crate::files::table::ensure_not_repeated;
use crate::files::text::excerpt;
use crate::model::OneOrMany;

/// What is known beside a file's own records.
#[derive(Debug, Clone, Default)]
pub struct Hints {
    /// The event types that the question asks for.
    pub event_types: Vec<String>,
    /// That of the first of several files. Others that have its fields are read alike, whatever their values.
    pub earlier: Option<Recognition>,
    /// The records are not the same from one reading to the next, so the gaps in them must decide nothing.
    pub is_arbitrary: bool,
}

/// The first records of a file or a topic, as JSON.
#[derive(Debug, Default)]
pub struct FirstRecords {
    columns: Vec<String>,
    records: Vec<String>,
    bytes: usize,
    have_kafka_times: bool,
}

impl FirstRecords {
    /// `columns` is empty for JSON.
    pub fn new(columns: &[String]) -> Self {
        Self { columns: columns.to_vec(), ..Self::default() }
    }

    pub fn push(&mut self, record: Record) {
        if self.records.len() < MANY_EVENTS && self.bytes < MAX_SAMPLE_BYTES {
            self.bytes += record.value.len();
            self.have_kafka_times |= record.time.is_some();
            match enriched_tsv_as_json(record.value) {
                Some((columns, json)) => {
                    if self.columns.is_empty() {
                        self.columns = columns.to_vec();
                    }
                    self.records.push(json);
                }
                None => self.records.push(String::from_utf8_lossy(record.value.trim_ascii_start()).into_owned()),
            }
        }
    }

    pub fn recognise(&self, given: &Settings, hints: &Hints) -> Result<(Settings, Recognition)> {
        let mut settings = given.clone();
        let mut sample = EventSample::new(&self.columns, &self.records, &settings.shape(), FEW_EVENTS);
        if sample.fields.is_empty() {
            return Ok((settings, Recognition::default()));
        }
        find_packing(&mut sample, &mut settings);
        let mut recogniser = Recogniser { given, hints, settings, sample, outcome: Recognition::default() };
        recogniser.find_parts(self.have_kafka_times)?;
        recogniser.check_ids()?;
        recogniser.find_time_format()?;
        Ok(recogniser.finish())
    }
}

/// The settings for a database's table, given its columns and some of its rows as JSON.
pub fn recognise(given: &Settings, columns: &[String], rows: &[String]) -> Result<Settings> {
    let mut first = FirstRecords::new(columns);
    for row in rows {
        first.push(Record::new(row.as_bytes()));
    }
    Ok(first.recognise(given, &Hints { is_arbitrary: true, ..Hints::default() })?.0)
}

struct Recogniser<'a> {
    given: &'a Settings,
    hints: &'a Hints,
    settings: Settings,
    sample: EventSample<'a>,
    outcome: Recognition,
}

impl Recogniser<'_> {
    fn find_parts(&mut self, have_kafka_times: bool) -> Result<()> {
        for part in PARTS {
            self.resolve_given(part)?;
        }
        for part in [&RECEIVED, &ID, &TENANT] {
            self.find_usual(part, part.usual)?;
        }
        self.find_user()?;
        self.find_event_type()?;
        self.find_time()?;

        let lacks = |parts: &[&EventPart]| parts.iter().all(|part| self.present(part).is_empty());
        let needed = [
            (&USER, lacks(&[&USER, &ANONYMOUS])),
            (&EVENT_TYPE, lacks(&[&EVENT_TYPE])),
            (&TIME, lacks(&[&TIME, &RECEIVED]) && !have_kafka_times),
        ];
        let missing: Vec<_> = needed.into_iter().filter(|(_, is_missing)| *is_missing).map(|(part, _)| part).collect();
        if !missing.is_empty() {
            bail!(self.what_is_missing(&missing));
        }
        for name in PARTS.iter().flat_map(|part| self.present(part)) {
            for path in FieldName::parse(&name).paths() {
                ensure_not_repeated(self.sample.columns, path)?;
            }
        }
        Ok(())
    }

    /// The names of a part that the sample has, under the settings so far.
    fn present(&self, part: &EventPart) -> Vec<String> {
        (part.names)(&self.settings.shape()).iter().filter(|name| self.sample.has_name(name)).cloned().collect()
    }

    fn is_given(&self, part: &EventPart) -> bool {
        part.given(self.given).is_some()
    }

    /// Takes the user's names for a part as the file spells them. A table's header shows at once if they are wrong.
    fn resolve_given(&mut self, part: &EventPart) -> Result<()> {
        let Some(names) = part.given(self.given) else { return Ok(()) };
        let resolved: Vec<_> = names.iter().map(|name| self.sample.resolve(name)).collect();
        let found = names.iter().zip(&resolved).filter(|(_, resolved)| self.sample.has_name(resolved));
        self.outcome.found_names.extend(found.map(|(name, _)| name.clone()));
        *(part.setting)(&mut self.settings) = Some(OneOrMany::Many(resolved));
        if self.sample.is_table() && !names.is_empty() && self.present(part).is_empty() {
            bail!("no column is named {:?}, as --{} says. {}", names[0], part.flag, self.sample.listing());
        }
        Ok(())
    }

    fn set(&mut self, part: &EventPart, mut names: Vec<String>) {
        if names == self.present(part) {
            return;
        }
        // JSON records further on may still use the standard name.
        if !self.sample.is_table() {
            let standard = (part.names)(&self.settings.shape()).clone();
            names.splice(..0, standard.into_iter().filter(|name| !self.sample.has_name(name)));
        }
        *(part.setting)(&mut self.settings) = Some(OneOrMany::Many(names));
    }

    /// Of the fields with one of the `usual` names, the first that has values or else the first.
    fn usual_field(&self, usual: &[&str]) -> Result<Option<String>> {
        let names: Vec<_> = self.sample.spelled(usual).cloned().collect();
        let Some(first) = names.first() else { return Ok(None) };
        ensure_not_repeated(self.sample.columns, first)?;
        if names.len() == 1 || self.hints.is_arbitrary {
            return Ok(Some(first.clone()));
        }
        let filled = self.sample.texts_of(&names).iter().position(|texts| texts.iter().any(Option::is_some));
        Ok(Some(names[filled.unwrap_or(0)].clone()))
    }

    /// Gives a part that has no field yet one of the `usual` names.
    fn find_usual(&mut self, part: &EventPart, usual: &[&str]) -> Result<()> {
        if !self.is_given(part)
            && self.present(part).is_empty()
            && let Some(name) = self.usual_field(usual)?
        {
            self.set(part, vec![name]);
        }
        Ok(())
    }

    /// Takes the first file's names for a part, if this file has them too. Returns whether it did.
    fn follow_earlier(&mut self, part: &EventPart, names: fn(&Recognition) -> &[String]) -> bool {
        let earlier = self.hints.earlier.as_ref().filter(|earlier| earlier.preset.is_none());
        let names = earlier.map_or(&[][..], names);
        let fits = !names.is_empty() && names.iter().all(|name| self.sample.has_name(name));
        let follows = fits && self.settings.preset.is_none() && !self.is_given(part);
        if follows {
            self.set(part, names.to_vec());
        }
        follows
    }

    fn find_user(&mut self) -> Result<()> {
        self.find_usual(&USER, USER.usual)?;
        self.find_usual(&ANONYMOUS, ANONYMOUS.usual)?;
        let user = self.present(&USER);
        if !self.present(&ANONYMOUS).is_empty() || self.is_given(&USER) {
            return Ok(());
        }
        if user.is_empty() {
            return self.find_usual(&USER, VISITORS);
        }
        if self.settings.preset.is_some()
            || self.hints.is_arbitrary
            || self.follow_earlier(&ANONYMOUS, |it| &it.anonymous)
        {
            return Ok(());
        }
        // JSON in funneld's own shape means in a file just what it means in a topic.
        let is_standard = !self.sample.is_table() && self.sample.has("user_id") && self.sample.has("event_type");
        if !is_standard && self.sample.spelled(DEVICES).next().is_some() {
            let mapping = Mapping::new(&self.settings)?;
            let is_missing = |id: &Option<String>| id.as_ref().is_none_or(|id| mapping.is_missing_id(id));
            if self.sample.again(&mapping.shape, MANY_EVENTS).first_texts(&user).iter().any(is_missing) {
                self.find_usual(&ANONYMOUS, DEVICES)?;
            }
        }
        Ok(())
    }

    fn find_event_type(&mut self) -> Result<()> {
        if self.follow_earlier(&EVENT_TYPE, |it| if it.has_wanted_types { &it.event_type } else { &[] }) {
            return Ok(());
        }
        self.find_usual(&EVENT_TYPE, EVENT_TYPE.usual)?;
        let wanted = &self.hints.event_types;
        let shape = self.settings.shape();
        // Alias events are known by their type, so a vendor that has them must keep its field.
        if wanted.is_empty() || self.is_given(&EVENT_TYPE) || !shape.aliases.is_empty() {
            return Ok(());
        }
        let current = self.present(&EVENT_TYPE);
        let mut found = count_found(&self.sample.first_texts(&current), wanted);
        if found < wanted.len() {
            let larger = self.sample.again(&shape, MANY_EVENTS);
            found = count_found(&larger.first_texts(&current), wanted);
            if found < wanted.len()
                && let Some(names) = better_type_fields(&larger, &current, wanted)
            {
                found = count_found(&larger.first_texts(&names), wanted);
                self.sample = larger;
                self.set(&EVENT_TYPE, names);
            }
        }
        self.outcome.has_wanted_types = found > 0;
        Ok(())
    }

    fn find_time(&mut self) -> Result<()> {
        // A standard or a vendor's name means in a file of JSON just what it means in a topic.
        let is_settled = !self.present(&TIME).is_empty() && (self.settings.preset.is_some() || !self.sample.is_table());
        if is_settled || self.is_given(&TIME) || self.follow_earlier(&TIME, |it| &it.time) {
            return Ok(());
        }
        if let Some(usual) = self.sample.spelled(TIME.usual).next() {
            ensure_not_repeated(self.sample.columns, usual)?;
        }
        if let Some(name) = choose_time(&self.sample, &self.settings.time_format, &self.present(&RECEIVED)) {
            self.set(&TIME, vec![name]);
        }
        Ok(())
    }

    fn what_is_missing(&self, parts: &[&EventPart]) -> String {
        let listing = self.sample.listing();
        if let Some((part, name)) = parts.iter().find_map(|part| Some((part, part.given(self.given)?.first()?.clone())))
        {
            return format!("its first records have no field {name:?}, which --{} names. {listing}", part.flag);
        }
        let nouns = parts.iter().map(|part| part.noun).collect::<Vec<_>>().join(", ");
        let flags = parts.iter().map(|part| format!("--{}", part.flag)).collect::<Vec<_>>().join(", ");
        if self.sample.columns.first().is_some_and(|name| name == "1") {
            let first = self.sample.events.first().map_or(String::new(), |event| excerpt(event.as_bytes()));
            return format!("it has no header, so give column numbers, from 1, with {flags}. Its first row is {first}");
        }
        let encoding =
            if listing.contains(char::REPLACEMENT_CHARACTER) { ". It is not UTF-8: see --encoding" } else { "" };
        format!(
            "cannot tell which field holds the {nouns}. {listing} Name yours with {flags}, or give --preset{encoding}"
        )
    }

    fn check_ids(&self) -> Result<()> {
        let is_rounded =
            |id: &&String| id.contains('.') && id.contains(['E', 'e']) && id.contains('+') && json::is_number(id);
        let names = [self.present(&USER), self.present(&ANONYMOUS)].concat();
        for (name, ids) in names.iter().zip(self.sample.texts_of(&names)) {
            if let Some(id) = ids.iter().flatten().find(is_rounded) {
                bail!("a spreadsheet has rounded the ids in {name:?} to the likes of {id}: export them as text");
            }
        }
        Ok(())
    }

    fn find_time_format(&mut self) -> Result<()> {
        let names = [self.present(&TIME), self.present(&RECEIVED)].concat();
        let Mapping { shape, times, .. } = Mapping::new(&self.settings)?;
        let texts_in = |sample: &EventSample| sample.first_texts(&names).into_iter().flatten().collect::<Vec<_>>();
        let mut texts = texts_in(&self.sample);
        if self.settings.time_format == TimeFormat::Auto {
            if texts.iter().any(|text| times.read(text).is_none()) {
                texts = texts_in(&self.sample.again(&shape, MANY_EVENTS));
            }
            self.settings.time_format = TimeFormat::of(&texts).map_err(anyhow::Error::msg)?;
        }
        let is_compact = self.settings.time_format == TimeFormat::Pattern("%Y%m%d".to_owned());
        let is_date =
            |text: &String| text.len() <= 11 && !text.contains(':') && (is_compact || text.parse::<f64>().is_err());
        if let Some(name) =
            names.first().filter(|name| self.sample.has(name) && texts.len() > 1 && texts.iter().all(is_date))
        {
            let warning =
                format!("{name:?} holds dates with no time of day, so each day's events count as simultaneous.");
            self.outcome.warnings.push(warning);
        }
        Ok(())
    }

    fn finish(self) -> (Settings, Recognition) {
        let shown = |part: &EventPart| match part.given(&self.settings) {
            Some(names) if self.is_given(part) => names,
            _ => self.present(part),
        };
        let recognition = Recognition {
            preset: self.settings.preset,
            user: shown(&USER),
            anonymous: shown(&ANONYMOUS),
            event_type: shown(&EVENT_TYPE),
            time: shown(&TIME),
            received: shown(&RECEIVED),
            flags: flags(self.given, &self.settings, |name| self.sample.has_name(name)),
            ..self.outcome.clone()
        };
        (self.settings, recognition)
    }
}
