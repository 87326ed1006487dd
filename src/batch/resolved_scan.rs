//! Takes each user of a finished scan through the matcher.

use anyhow::Result;
use hashbrown::{HashMap, HashSet};

use super::interners::Interners;
use super::limits::ScanProgress;
use super::scan::Scan;
use super::shape::EventShape;
use super::slices::{SLICES, Slices, labelled};
use super::subject_hash::SubjectHash;
use super::timeline::{Grouper, Row, possible_copies, without_copies};
use crate::matching::{Attempt, Attempts, Mark, Matcher};
use crate::model::{CountBy, Funnel, Invalid, Query};
use crate::rollup::Selection;

/// Fingerprints that were read for deferred rows, by the rows' places.
type Fingerprints = HashMap<u64, u64>;

/// A scan whose rows are with their users.
pub struct ResolvedScan<'a> {
    pub scan: Scan,
    pub funnel: &'a Funnel,
    pub query: &'a Query,
    pub interners: Interners,
    pub selection: Selection,
}

/// A user of the audience who has an entry in the range.
pub struct UserAttempts<'a> {
    /// Empty unless the answer lists users.
    pub id: &'a str,
    pub timeline: &'a [Row],
    /// The attempts whose entries are in the range, and any that may take their completions. Their events are places in `timeline`.
    attempts: &'a Attempts,
    selection: &'a Selection,
    shapes: &'a [EventShape],
}

impl<'a> UserAttempts<'a> {
    /// The selected attempts, each with the number of its segment's label.
    #[inline]
    pub fn attempts(&self) -> impl Iterator<Item = (Attempt<'a>, u32)> {
        self.attempts.iter().filter_map(|attempt| Some((attempt, self.label_if_selected(&attempt)?)))
    }

    /// For each of [`Self::attempts`], a bit for each step at which it has the completion. Of the attempts that reach a step
    /// in one instant, that is the one that entered last, whether or not the query selects it.
    pub fn completions(&self) -> Vec<u32> {
        let mut taken = HashSet::new();
        let mut completed = Vec::new();
        for attempt in (0..self.attempts.len()).rev().map(|at| self.attempts.get(at)) {
            let held = self.timeline[attempt.entry as usize].held;
            let steps = (1..attempt.times.len()).filter(|&step| taken.insert((held, step, attempt.times[step])));
            let bits = steps.fold(1, |bits, step| bits | 1 << step);
            completed.extend(self.label_if_selected(&attempt).map(|_| bits));
        }
        completed.reverse();
        completed
    }

    #[inline]
    fn label_if_selected(&self, attempt: &Attempt<'_>) -> Option<u32> {
        self.shapes[self.timeline[attempt.entry as usize].shape()]
            .entry
            .filter(|_| self.selection.contains(attempt.entered_at()))
    }

    /// The selected attempt that got furthest; of those, the one that entered and went on first.
    pub fn best_attempt(&self) -> Option<Attempt<'a>> {
        self.attempts().map(|(attempt, _)| attempt).min_by_key(|it| (std::cmp::Reverse(it.depth()), it.times))
    }
}

/// What one pass over the users leaves.
struct Pass<R> {
    reports: Vec<R>,
    /// The rows of the users who wait for fingerprints, and the places of those.
    waiting: Slices,
    wanted_places: Vec<u64>,
}

impl<'a> ResolvedScan<'a> {
    pub fn new(mut scan: Scan, funnel: &'a Funnel, query: &'a Query) -> Result<Self, Invalid> {
        let interners = std::mem::take(scan.interners.get_mut());
        let selection = Selection::new(funnel, query, scan.as_of(), scan.now)?;
        Ok(Self { scan, funnel, query, interners, selection })
    }

    /// Adds every user to one of several reports, and returns them all.
    ///
    /// A source may leave event ids unread, since only events that could be copies need theirs. The few users who have
    /// such events wait for a second pass.
    pub fn each_user<R: Send>(
        &self,
        empty: impl Fn() -> R + Sync,
        add: impl Fn(&mut R, &UserAttempts<'_>) -> Result<(), Invalid> + Sync,
    ) -> Result<Vec<R>> {
        let mut first = self.pass(&self.scan.rows, &Fingerprints::new(), &empty, &add)?;
        if !first.wanted_places.is_empty() {
            let fingerprints = self.read_fingerprints(first.wanted_places)?;
            first.reports.extend(self.pass(&first.waiting, &fingerprints, &empty, &add)?.reports);
        }
        Ok(first.reports)
    }

    pub fn warnings(&self) -> Vec<String> {
        let vocabulary = self.scan.vocabulary.lock();
        let mut warnings = vocabulary.warnings(self.funnel, self.query);
        for behaviour in self.query.audience.iter().flat_map(|audience| audience.behaviours()) {
            let mut as_funnel = self.funnel.clone();
            as_funnel.definition.steps = vec![behaviour.as_step()];
            for warning in vocabulary.warnings(&as_funnel, &Query::default()) {
                if !warnings.contains(&warning) {
                    warnings.push(warning);
                }
            }
        }
        let fields = self.scan.fields();
        for slots in self.scan.plan.audience.trait_slots() {
            if !slots.iter().any(|&slot| vocabulary.fields.contains(&fields[slot])) {
                warnings.push(format!("The trait {:?} was never seen.", fields[slots[slots.len() - 1]]));
            }
        }
        warnings
    }

    fn pass<R: Send>(
        &self,
        rows: &Slices,
        fingerprints: &Fingerprints,
        empty: &(impl Fn() -> R + Sync),
        add: &(impl Fn(&mut R, &UserAttempts<'_>) -> Result<(), Invalid> + Sync),
    ) -> Result<Pass<R>> {
        let scan = &self.scan;
        let shapes = &self.interners.shapes.values;
        let layout = scan.plan.layout();
        let share = self.query.sample.unwrap_or(1.0);
        let sampled_slices = (share * SLICES as f64).ceil() as usize;
        let is_entry = |row: &Row| row.is(Row::ENTRY) && self.selection.contains(row.time);
        let has_deferred_ids = !scan.id_readers.lock().is_empty();
        let waiting = Slices::new(&scan.spool);

        let by_thread = scan.in_parallel(sampled_slices, |slices| {
            let mut report = empty();
            let mut wanted_places = Vec::new();
            let mut set_aside = waiting.writer();
            let mut grouper = Grouper::new(layout, scan.limits.memory / 4 / scan.threads());
            let mut finder = AttemptFinder::default();
            for slice in slices {
                let names = self.names_in(slice)?;
                grouper.each_user(rows, slice, |timeline| {
                    let key = timeline[0].user;
                    if !timeline.iter().any(is_entry) || key.rank() >= share {
                        return Ok(());
                    }
                    if has_deferred_ids && !fill_in_fingerprints(timeline, shapes, fingerprints, &mut wanted_places) {
                        return timeline.iter().try_for_each(|row| layout.write(row, &mut set_aside));
                    }
                    let timeline = without_copies(timeline);
                    if scan.plan.audience.admits(timeline, shapes) {
                        let id = names.get(&key).map_or("", String::as_str);
                        add(
                            &mut report,
                            &UserAttempts {
                                id,
                                timeline,
                                attempts: finder.find(self, timeline),
                                selection: &self.selection,
                                shapes,
                            },
                        )?;
                    }
                    Ok(())
                })?;
                rows.release(slice);
                let done = slice as f64 / sampled_slices as f64;
                scan.limits.progress.advance_to(ScanProgress::READING + done * (1.0 - ScanProgress::READING));
            }
            set_aside.finish()?;
            Ok((report, wanted_places))
        })?;
        let (reports, places): (Vec<R>, Vec<Vec<u64>>) = by_thread.into_iter().unzip();
        Ok(Pass { reports, waiting, wanted_places: places.concat() })
    }

    fn names_in(&self, slice: usize) -> Result<HashMap<SubjectHash, String>> {
        let mut ids = HashMap::new();
        if let Some(names) = &self.scan.names {
            names.read(slice, |bytes| {
                for (key, _, id) in labelled::<0>(bytes) {
                    ids.entry(key).or_insert_with(|| id.to_owned());
                }
                Ok(())
            })?;
        }
        Ok(ids)
    }

    fn read_fingerprints(&self, mut places: Vec<u64>) -> Result<Fingerprints> {
        places.sort_unstable();
        let readers = &*self.scan.id_readers.lock();
        let by_reader: Vec<_> = places.chunk_by(|a, b| a >> Row::PLACE_BITS == b >> Row::PLACE_BITS).collect();
        let read = |places: &[u64]| {
            let reader = &readers[(places[0] >> Row::PLACE_BITS) as usize];
            let rows: Vec<_> = places.iter().map(|place| place % (1 << Row::PLACE_BITS)).collect();
            Ok(places.iter().copied().zip(reader(&rows)?).collect::<Vec<_>>())
        };
        let found = self.scan.in_parallel(by_reader.len(), |tasks| {
            tasks.map(|task| read(by_reader[task])).collect::<Result<Vec<_>>>()
        })?;
        Ok(found.into_iter().flatten().flatten().collect())
    }
}

/// Gives each deferred row that may be a copy its fingerprint. Returns whether all were `known`, and notes the places
/// of those that were not.
fn fill_in_fingerprints(
    timeline: &mut [Row],
    shapes: &[EventShape],
    known: &Fingerprints,
    wanted: &mut Vec<u64>,
) -> bool {
    let wanted_before = wanted.len();
    let event_type = |row: &Row| shapes[row.shape()].event_type;
    possible_copies(timeline, |group| {
        group.sort_unstable_by_key(event_type);
        let alike = group.chunk_by_mut(|a, b| event_type(a) == event_type(b)).filter(|alike| alike.len() > 1);
        for row in alike.flatten().filter(|row| row.is(Row::DEFERRED)) {
            if let Some(&fingerprint) = known.get(&row.fingerprint) {
                row.fingerprint = fingerprint;
                row.tag &= !Row::DEFERRED;
            } else {
                wanted.push(row.fingerprint);
            }
        }
        group.sort_unstable_by_key(|row| row.time);
    });
    wanted.len() == wanted_before
}

/// The matcher, and the space that it reuses from user to user.
#[derive(Default)]
struct AttemptFinder {
    matcher: Matcher,
    track: Vec<Mark>,
    attempts: Attempts,
}

impl AttemptFinder {
    #[inline]
    fn find(&mut self, scan: &ResolvedScan<'_>, timeline: &[Row]) -> &Attempts {
        let Self { matcher, track, attempts } = self;
        let planned = scan.scan.plan.planned();
        track.clear();
        for (event, row) in (0..).zip(timeline) {
            if let EventShape { on_track: true, steps, excludes, .. } = scan.interners.shapes.values[row.shape()] {
                track.push(Mark { time: row.time, steps, excludes, event });
            }
        }
        attempts.reset(planned.rules.steps);
        let Selection { start, end, window, .. } = scan.selection;
        let mut entries = start..=end.saturating_sub(1);
        if scan.query.first_entry_only {
            let first = track.iter().find(|mark| mark.steps & 1 != 0).map_or(start, |mark| mark.time);
            entries = first..=first;
        } else if scan.query.count_by == CountBy::Completions {
            entries = start..=end.saturating_add(window);
        }
        if planned.held.is_some() {
            let held = |mark: &Mark| timeline[mark.event as usize].held;
            matcher.follow_each(&planned.rules, track, held, &entries, attempts);
        } else {
            matcher.follow(&planned.rules, track, &entries, attempts);
        }
        attempts
    }
}
