//! The ways in which rollups can differ from the whole truth. Each sends a query to the batch path, or is a warning.

use crate::live::{Inexactness, RollupAnswer};
use crate::model::{Funnel, Millis, rfc3339};
use crate::rollup::Selection;

/// What events there are, whether or not the live path has counted them.
pub struct KnownEvents {
    /// The oldest event time of the stream.
    pub oldest: Option<Millis>,
    /// The oldest and newest time of the tenant's imported events.
    pub imported: Option<(Millis, Millis)>,
}

pub fn warnings(funnel: &Funnel, selection: &Selection, answer: &RollupAnswer, events: &KnownEvents) -> Vec<String> {
    let mut warnings = Vec::new();
    let has_entries_before =
        |time: Millis| events.oldest.is_some_and(|oldest| selection.start.max(oldest) < selection.end.min(time));
    let first_live_day =
        answer.watermark.map(|watermark| funnel.calendar.span(funnel.calendar.first_day_after(watermark)));
    if let Some(first) = first_live_day.filter(|first| has_entries_before(first.start)) {
        warnings.push(format!("The live path reaches back to {}; earlier entries are left out.", first.day.date()));
    }
    if let Some(since) = answer.since.filter(|since| has_entries_before(since + 1)) {
        warnings.push(format!("This version of the funnel is complete for entries after {}.", rfc3339(since)));
    }
    let last_step_by = selection.end.saturating_add(selection.window);
    if events.imported.is_some_and(|(oldest, newest)| selection.start <= newest && oldest < last_step_by) {
        warnings.push("The range reaches imported events, which only the batch path counts.".to_owned());
    }
    warnings.extend(answer.inexact.iter().filter_map(|&inexactness| explain(inexactness, answer)).map(str::to_owned));
    warnings.dedup();
    warnings
}

/// `None` for what is no fault by itself.
fn explain(inexactness: Inexactness, answer: &RollupAnswer) -> Option<&'static str> {
    Some(match inexactness {
        Inexactness::CutsADay | Inexactness::UnmergedVisitors => return None,
        Inexactness::UnmergedLinks if !answer.inexact.contains(&Inexactness::UnmergedVisitors) => return None,
        Inexactness::UnmergedLinks | Inexactness::UnmergedAliases => {
            "Some anonymous visitors signed in, and what release 0.1.0 counted of them is not merged with their users."
        }
        Inexactness::Overflowed => {
            "A segment had over 1,000 values in a day, or one over 1 KiB; some of its counts are missing."
        }
        Inexactness::HasLists => "A segment's field held lists, which the live path counts as null.",
        Inexactness::Refused => "A user has over 1,000,000 events within the retention; the rest were not counted.",
        Inexactness::LongChain => "A chain of aliases has 100 ids or more; the live path follows it no further.",
        Inexactness::Unknown => "A pod of a later release says that the live counts may not be exact.",
    })
}
