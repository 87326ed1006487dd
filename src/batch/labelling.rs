//! A segment's label, where a part of it is read from a later step or from a trait, and so not from the entry alone.
//!
//! The scan keeps, with each event that could give such a part, its *texts*: one for each part. Once the attempts are known,
//! each takes its label from the texts of the events that it went through.

use hashbrown::HashMap;

use super::audience::TraitSlots;
use super::interners::Interners;
use super::timeline::Row;
use crate::matching::{Attempt, Plan};
use crate::model::{Buckets, Label, LabelPart, Millis, SegmentPart, Value, Values};

enum PartSource {
    Step { step: usize, slot: usize },
    Trait(TraitSlots),
}

/// A query's `segment_by`, bound to slots.
pub struct Labelling(Vec<(PartSource, Buckets)>);

/// For one user: the smallest texts among the events of a step, by the step, their time and their held values.
pub type StepTexts<'a> = HashMap<(usize, Millis, u64), [Option<(&'a str, u32)>; 2]>;

impl Labelling {
    pub fn new(parts: &[SegmentPart], plan: &mut Plan) -> Self {
        let bind = |part: &SegmentPart| {
            let source = match &part.user_trait {
                Some(name) => PartSource::Trait(TraitSlots::new(name, plan)),
                None => PartSource::Step {
                    step: part.step.unwrap_or(0),
                    slot: plan.slot(part.field.as_deref().unwrap_or("")),
                },
            };
            (source, Buckets::of(part))
        };
        Self(parts.iter().map(bind).collect())
    }

    pub fn reads_traits(&self) -> bool {
        self.0.iter().any(|(source, _)| matches!(source, PartSource::Trait(_)))
    }

    /// Whether the entry alone gives the whole label.
    #[inline]
    pub fn reads_entry_only(&self) -> bool {
        self.0.iter().all(|(source, _)| matches!(source, PartSource::Step { step: 0, .. }))
    }

    /// Appends an entry's label, with the parts that other events give left null.
    #[inline]
    pub fn pack_entry(&self, values: &Values, out: &mut Vec<u8>) {
        let parts = self.0.iter().map(|(source, buckets)| match source {
            PartSource::Step { step: 0, slot } => bucketed(LabelPart::from(values.get(*slot)).text(), buckets),
            _ => LabelPart::Null,
        });
        Label::pack(parts, out);
    }

    /// Appends the texts of an event that matches `steps`. Returns whether it has any.
    pub fn pack_texts(&self, event_type: &str, steps: u32, values: &Values, out: &mut Vec<u8>) -> bool {
        let parts = self.0.iter().map(|(source, buckets)| match source {
            // Buckets come after the smallest text has been chosen.
            PartSource::Step { step: step @ 1.., slot } if steps >> step & 1 != 0 => {
                LabelPart::from(values.get(*slot)).shown()
            }
            PartSource::Step { .. } => LabelPart::Null,
            // `List` marks a trait that is set to something with no label.
            PartSource::Trait(slots) => match slots.value(event_type, values) {
                Value::Missing => LabelPart::Null,
                value => LabelPart::from(value)
                    .text()
                    .and_then(|text| buckets.label(text))
                    .map_or(LabelPart::List, LabelPart::Text),
            },
        });
        Label::pack(parts.clone(), out);
        parts.into_iter().any(|part| part != LabelPart::Null)
    }

    /// The whole label of each of a user's attempts, given with the number of its entry's label.
    pub fn labels<'a>(
        &self,
        attempts: impl Iterator<Item = (Attempt<'a>, u32)>,
        timeline: &[Row],
        interners: &Interners,
    ) -> Vec<Label> {
        let part_of = |label: u32, at: usize| Label::unpack(interners.labels.values[label as usize].packed()).nth(at);
        let text_of = |row: &Row, at| {
            part_of(interners.shapes.values[row.shape()].texts?, at).filter(|it| *it != LabelPart::Null)
        };
        let mut traits = vec![None; self.0.len()];
        let mut steps = StepTexts::new();
        for (at, (source, _)) in self.0.iter().enumerate() {
            let texts = (0..).zip(timeline).filter_map(|(event, row)| Some((event, row, text_of(row, at)?.text())));
            if let PartSource::Trait(_) = source {
                // The newest value; of several in one instant, the smallest.
                traits[at] =
                    texts.min_by_key(|&(_, row, text)| (std::cmp::Reverse(row.time), text)).and_then(|(.., text)| text);
                continue;
            }
            // Two are kept, since an attempt's own entry is not among its later steps' events.
            for (event, row, text) in texts {
                let smallest = steps.entry((at, row.time, row.held)).or_default();
                let mut all = [smallest[0], smallest[1], text.map(|text| (text, event))];
                all.sort_unstable_by_key(|it| (it.is_none(), *it));
                *smallest = [all[0], all[1]];
            }
        }
        let label = |(attempt, entry_label): (Attempt<'_>, u32)| {
            let held = timeline[attempt.entry as usize].held;
            Label::shown(self.0.iter().enumerate().map(|(at, (source, buckets))| match source {
                PartSource::Step { step: 0, .. } => part_of(entry_label, at).unwrap_or(LabelPart::Null),
                PartSource::Step { step, .. } => {
                    let found = attempt.times.get(*step).and_then(|&time| steps.get(&(at, time, held)));
                    let text = found.into_iter().flatten().flatten().find(|(_, event)| *event != attempt.entry);
                    bucketed(text.map(|(text, _)| *text), buckets)
                }
                PartSource::Trait(_) => traits[at].map_or(LabelPart::Null, LabelPart::Text),
            }))
        };
        attempts.map(label).collect()
    }
}

#[inline]
fn bucketed<'a>(text: Option<&'a str>, buckets: &'a Buckets) -> LabelPart<'a> {
    text.and_then(|text| buckets.label(text)).map_or(LabelPart::Null, LabelPart::Text)
}
