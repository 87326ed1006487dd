//! The ways in which rollups can differ from the whole truth. Each sends a query to the batch path, or is a warning.

use crate::live::Caveats;
use crate::model::{Funnel, Millis, rfc3339};
use crate::rollup::Selection;

/// What events there are, whether or not the live path has counted them.
pub struct Reach {
    /// The oldest event time of the stream.
    pub oldest: Option<Millis>,
    /// The oldest and newest time of the tenant's imported events.
    pub imported: Option<(Millis, Millis)>,
}

pub fn of(funnel: &Funnel, selection: &Selection, caveats: &Caveats, reach: &Reach) -> Vec<String> {
    let misses_entries_before =
        |time: Millis| reach.oldest.is_some_and(|oldest| selection.start.max(oldest) < selection.end.min(time));
    let first_live_day =
        caveats.watermark.map(|watermark| funnel.calendar.span(funnel.calendar.first_day_after(watermark)));
    let expired = first_live_day.filter(|first| misses_entries_before(first.start));
    let not_yet_live = caveats.since.filter(|since| misses_entries_before(since + 1));
    let meets_imports = reach.imported.is_some_and(|(oldest, newest)| {
        selection.start <= newest && oldest < selection.end.saturating_add(selection.window)
    });
    let plain = [
        (meets_imports, "The range reaches imported events, which only the batch path counts."),
        (
            caveats.overflowed,
            "A segment had over 1,000 values in a day, or one over 1 KiB; some of its counts are missing.",
        ),
        (caveats.has_lists, "A segment's field held lists, which the live path counts as null."),
        (
            caveats.aliased || caveats.anonymous && caveats.linked,
            "Some anonymous visitors later signed in. The live path counts ids as sent; the batch path merges them.",
        ),
        (caveats.refused, "A user has over 1,000,000 events within the retention; the rest were not counted."),
    ];
    let dated = [
        expired
            .map(|first| format!("The live path reaches back to {}; earlier entries are left out.", first.day.date())),
        not_yet_live
            .map(|since| format!("This version of the funnel is complete for entries after {}.", rfc3339(since))),
    ];
    dated
        .into_iter()
        .flatten()
        .chain(plain.into_iter().filter(|(holds, _)| *holds).map(|(_, text)| text.to_owned()))
        .collect()
}
