//! What some real records show: rejections, steps that match nothing, and whether the exchange is needed.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use anyhow::Result;

use super::findings::Findings;
use super::mapping::MappingCheck;
use crate::cli::config::Config;
use crate::decode::{Decoder, Record, Unavailable, each_field};
use crate::files::{Files, InputFile, Report};
use crate::kafka;
use crate::live::PartitionerFit;
use crate::matching::{Matched, Plan};
use crate::model::{Funnel, FunnelKey, Query, Vocabulary};

const RECORDS_PER_PARTITION: i64 = 2000;
const RECORDS_OF_FILES: usize = 100_000;
const MAX_FILES: usize = 20;

pub struct RecordSample {
    plan: Plan,
    decoder: Decoder,
    report: Report,
    mapping: MappingCheck,
    /// By funnel, a bit for each step that some event matched.
    matched_steps: Vec<u32>,
    vocabularies: BTreeMap<String, Vocabulary>,
    /// Of the store.
    partitions: u32,
    fit: PartitionerFit,
    has_links: bool,
    unavailable: Option<Unavailable>,
}

impl RecordSample {
    /// The newest records of each partition, or the first of each file.
    pub fn take(config: &Config, funnels: Vec<Arc<Funnel>>, partitions: u32) -> Result<Self> {
        let plan = Plan::new(funnels);
        let mut sample = Self {
            decoder: Decoder::new(&config.events, &plan.fields)?,
            report: Report::default(),
            mapping: MappingCheck::new(&config.events),
            matched_steps: vec![0; plan.funnels.len()],
            vocabularies: BTreeMap::new(),
            partitions,
            fit: PartitionerFit::default(),
            has_links: false,
            unavailable: None,
            plan,
        };
        if config.kafka.brokers.is_some() {
            kafka::sample(&config.kafka, RECORDS_PER_PARTITION, |partition, offset, record| {
                sample.add(partition, record, &|| {
                    format!("offset {offset} of partition {partition} of topic {}", record.topic)
                });
            })?;
        }
        let file_count = InputFile::all(&config.live.files)?.len().min(MAX_FILES);
        if let Some(count) = RECORDS_OF_FILES.checked_div(file_count) {
            for reader in Files::open(&config.live.files, &config.events)?.into_readers().take(MAX_FILES) {
                let mut reader = reader?;
                reader.ensure_can_be_followed()?;
                let name = reader.file.to_string();
                sample.mapping.begin_file(&reader);
                reader.sample(count, |line, record| sample.add(0, record, &|| format!("line {} of {name}", line())))?;
            }
        }
        sample.unavailable.take().map_or(Ok(sample), |why| Err(why.into()))
    }

    fn add(&mut self, partition: u32, record: Record, place: &dyn Fn() -> String) {
        if let Ok(value) = self.decoder.plain_value(record) {
            self.mapping.add(Record { value, ..record });
        }
        let mut matched = Matched::default();
        let decoded = self.decoder.decode(record, crate::now(), |event| {
            let event = match event {
                Ok(event) => event,
                Err(reason) => return self.report.reject(reason, record.value, || (0, place())),
            };
            self.report.accept(event);
            self.fit.add(event.user, partition, self.partitions);
            self.has_links |= !event.links.is_empty();
            let vocabulary = self.vocabularies.entry(event.tenant.to_owned()).or_default();
            vocabulary.add_event_type(event.event_type);
            each_field(&String::from_utf8_lossy(event.body), &mut |path, _| _ = vocabulary.add_field(path));
            self.plan.classifier.classify(event.tenant, event.event_type, event.values, &mut matched);
            for role in matched.predicates.iter().flat_map(|&predicate| &self.plan.predicates[predicate as usize].roles)
            {
                self.matched_steps[role.funnel as usize] |= role.steps;
            }
        });
        self.unavailable = decoded.err().or(self.unavailable.take());
    }

    /// Why partitions would send each other messages, if they would.
    pub fn needs_exchange(&self) -> Option<&'static str> {
        if !self.fit.is_perfect() {
            Some("the records are not keyed by user")
        } else if self.has_links {
            Some("events link anonymous ids to users")
        } else if self.plan.funnels.iter().any(|planned| planned.unit.is_some() && planned.funnel.is_live()) {
            Some("a live funnel has `aggregate_by`")
        } else {
            None
        }
    }

    /// Returns the funnels of which every step matched some event.
    pub fn report(self, findings: &mut Findings) -> BTreeSet<FunnelKey> {
        let mut matching = BTreeSet::new();
        let accepted = self.report.accepted;
        let total = self.report.total();
        if total == 0 {
            findings.warn("events", "there are none yet");
            return matching;
        }
        let wanted = self.plan.funnels.iter().flat_map(|planned| planned.funnel.event_types());
        let wanted: BTreeSet<_> = wanted.filter(|name| *name != "*").cloned().collect();
        self.mapping.report(wanted.into_iter().collect(), findings);
        if findings.of("events", self.report.check()).is_none() {
            return matching;
        }
        findings.ok("events", format!("{accepted} of {total} sampled are accepted"));
        for warning in self.report.warnings() {
            findings.warn("events", warning);
        }

        for (planned, matched) in self.plan.funnels.iter().zip(&self.matched_steps) {
            let funnel = &planned.funnel;
            let subject = format!("funnel {}", funnel.key);
            let unmatched: Vec<_> =
                funnel.steps().iter().enumerate().filter(|(at, _)| matched >> at & 1 == 0).collect();
            if unmatched.is_empty() {
                matching.insert(funnel.key.clone());
            }
            let Some(vocabulary) = self.vocabularies.get(&funnel.key.tenant) else {
                let tenants: Vec<_> = self.vocabularies.keys().take(10).collect();
                findings.warn(&subject, format!("no sampled event is of its tenant; some are of {tenants:?}"));
                continue;
            };
            for (at, step) in unmatched {
                findings.warn(&subject, format!("step {at} {:?} matches no sampled event", step.event_type.names()));
            }
            for warning in vocabulary.warnings(funnel, &Query::default()) {
                findings.warn(&subject, warning);
            }
        }
        if !matching.is_empty() && matching.len() == self.plan.funnels.len() {
            findings.ok("funnels", "every step matches some sampled event");
        }
        matching
    }
}
