//! What some real records show: rejections, steps that match nothing, and users split across partitions.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use anyhow::{Result, anyhow};

use super::Findings;
use crate::cli::config::Config;
use crate::decode::{Decoder, Record, Unavailable, each_field};
use crate::files::{Place, Reader, Report};
use crate::kafka::{self, Start};
use crate::live::UserSample;
use crate::matching::{Matched, Plan};
use crate::model::{Funnel, Query, Vocabulary};

const RECORDS_PER_PARTITION: i64 = 2000;
const RECORDS_OF_FILES: usize = 100_000;
const MAX_FILES: usize = 20;

pub struct Sample {
    plan: Plan,
    decoder: Decoder,
    report: Report,
    /// By funnel, a bit for each step that some event matched.
    matched_steps: Vec<u32>,
    vocabularies: BTreeMap<String, Vocabulary>,
    /// By partition.
    users: BTreeMap<u32, BTreeSet<u64>>,
    unavailable: Option<Unavailable>,
}

impl Sample {
    /// The newest records of each partition, or the first of each file.
    pub fn take(config: &Config, funnels: Vec<Arc<Funnel>>) -> Result<Self> {
        let plan = Plan::new(funnels);
        let mut sample = Self {
            decoder: Decoder::new(&config.events, &plan.fields)?,
            report: Report::default(),
            matched_steps: vec![0; plan.funnels.len()],
            vocabularies: BTreeMap::new(),
            users: BTreeMap::new(),
            unavailable: None,
            plan,
        };
        if config.kafka.brokers.is_some() {
            kafka::sample(&config.kafka, Start::Latest, RECORDS_PER_PARTITION, |partition, offset, record| {
                sample.add(partition, record, &|| format!("offset {offset} of partition {partition}"));
            })?;
        }
        let places = Place::all(&config.live.files)?;
        for place in places.iter().take(MAX_FILES) {
            let count = RECORDS_OF_FILES / places.len().min(MAX_FILES);
            Reader::open(place, &config.events)?
                .sample(count, |line, record| sample.add(0, record, &|| format!("line {} of {place}", line())))?;
        }
        sample.unavailable.take().map_or(Ok(sample), |why| Err(why.into()))
    }

    fn add(&mut self, partition: u32, record: Record, place: &dyn Fn() -> String) {
        let mut matched = Matched::default();
        let decoded = self.decoder.decode(record, crate::now(), |event| {
            let event = match event {
                Ok(event) => event,
                Err(reason) => return self.report.reject(reason, record.value, || (0, place())),
            };
            self.report.accepted += 1;
            self.users.entry(partition).or_default().insert(event.user_key().0);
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

    pub fn report(self, findings: &mut Findings) {
        let (accepted, total) = (self.report.accepted, self.report.accepted + self.report.rejected());
        if total == 0 {
            return findings.warn("events", "there are none yet");
        }
        if findings.of("events", self.report.check()).is_none() {
            return;
        }
        findings.ok("events", format!("{accepted} of {total} sampled are accepted"));
        self.report.warnings().iter().for_each(|warning| findings.warn("events", warning));

        let (partitions, users): (Vec<&u32>, Vec<Vec<u64>>) =
            self.users.iter().map(|(partition, users)| (partition, Vec::from_iter(users.iter().copied()))).unzip();
        if partitions.len() > 1 {
            let split = UserSample::overlap(users.iter().map(Vec::as_slice)).map(|(first, second)| {
                let (first, second) = (partitions[first], partitions[second]);
                anyhow!("users are split, as across partitions {first} and {second}: key the records by user")
            });
            findings.report("partitions", split.map_or(Ok("each sampled user is on one".to_owned()), Err));
        }

        let mut all_match = !self.plan.funnels.is_empty();
        for (planned, matched) in self.plan.funnels.iter().zip(&self.matched_steps) {
            let (funnel, subject) = (&planned.funnel, format!("funnel {}", planned.funnel.key));
            let unmatched: Vec<_> =
                funnel.steps().iter().enumerate().filter(|(at, _)| matched >> at & 1 == 0).collect();
            all_match &= unmatched.is_empty();
            let Some(vocabulary) = self.vocabularies.get(&funnel.key.tenant) else {
                let tenants: Vec<_> = self.vocabularies.keys().take(10).collect();
                findings.warn(&subject, format!("no sampled event is of its tenant; some are of {tenants:?}"));
                continue;
            };
            for (at, step) in unmatched {
                findings.warn(&subject, format!("step {at} {:?} matches no sampled event", step.event_type.names()));
            }
            vocabulary.warnings(funnel, &Query::default()).iter().for_each(|warning| findings.warn(&subject, warning));
        }
        if all_match {
            findings.ok("funnels", "every step matches some sampled event");
        }
    }
}
