//! From a finished scan to an answer: each user's timeline goes through the matcher, and into a report.

use anyhow::Result;
use hashbrown::HashMap;

use super::scan::{Limits, Progress, Scan, Source};
use super::sieve::{Legend, Shape};
use super::slices::{SLICES, Slices, labelled};
use super::timeline::{Grouper, Key, Row, possible_copies, without_copies};
use super::{Answer, Request, identity};
use crate::matching::{Attempt, Attempts, Mark, Matcher};
use crate::model::{Funnel, Invalid, Label, Millis, Query};
use crate::rollup::{Freshness, Response, Selection, Tally};

/// A deferred row's `fingerprint` is the number of its id reader, then this many bits of its row's number.
pub(super) const ROW_BITS: u32 = 40;
/// Steps times the tables of all segments and cohorts.
const MAX_ANSWER_ROWS: usize = 1_000_000;

/// Answers a request from the events of `source`. `now` is the wall clock.
///
/// A request that cannot be answered as it stands fails with a [`Invalid`].
pub fn answer(funnel: &Funnel, request: &Request, source: &dyn Source, limits: &Limits, now: Millis) -> Result<Answer> {
    let mut scan = Scan::new(funnel, request, limits, now)?;
    source.read(&scan)?;
    identity::resolve(&mut scan)?;

    let query = request.query();
    let legend = std::mem::take(scan.legend.get_mut());
    let selection = Selection::new(funnel, query, scan.as_of(), now)?;
    let study = Study { scan: &scan, funnel, query, legend: &legend, selection, now };
    let mut answer = match request {
        Request::Funnel(_) => Answer::Funnel(Box::new(study.count()?)),
        Request::Who(who) => Answer::Who(who.list(&study)?),
        Request::Journeys(journeys) => Answer::Journeys(journeys.trace(&study)?),
    };
    *answer.warnings_mut() = study.warnings();
    limits.progress.advance_to(1.0);
    Ok(answer)
}

/// A scan whose rows are with their users.
pub(super) struct Study<'a> {
    scan: &'a Scan,
    query: &'a Query,
    pub funnel: &'a Funnel,
    pub legend: &'a Legend,
    pub selection: Selection,
    pub now: Millis,
}

/// A user of the audience who has an entry in the range.
pub(super) struct User<'a> {
    /// Empty unless the answer lists users.
    pub id: &'a str,
    pub timeline: &'a [Row],
    /// The attempts whose entries are in the range; their events are places in `timeline`.
    attempts: &'a Attempts,
    legend: &'a Legend,
}

impl<'a> User<'a> {
    /// The selected attempts, each with its segment.
    #[inline]
    pub fn attempts(&self) -> impl Iterator<Item = (Attempt<'a>, &'a Label)> {
        let Self { timeline, attempts, legend, .. } = *self;
        attempts.iter().filter_map(move |attempt| {
            let label = legend.shapes.values[timeline[attempt.entry as usize].shape()].entry?;
            Some((attempt, &legend.labels.values[label as usize]))
        })
    }

    /// The selected attempt that got furthest; of those, the one that entered and went on first.
    pub fn best_attempt(&self) -> Option<Attempt<'a>> {
        self.attempts().map(|(attempt, _)| attempt).min_by_key(|it| (std::cmp::Reverse(it.depth()), it.times))
    }
}

impl Study<'_> {
    fn count(&self) -> Result<Response> {
        let (funnel, segmented) = (self.funnel, self.query.segment_by.is_some());
        let empty = || Tally::new(funnel.steps().len());
        let is_too_large = |tally: &Tally| tally.rows() > MAX_ANSWER_ROWS;
        let parts = self.each_user(empty, |tally, user| {
            if !is_too_large(tally) {
                let attempts = user.attempts().map(|(attempt, label)| (attempt, segmented.then_some(label)));
                tally.add_user(&self.selection, &funnel.calendar, attempts);
            }
        })?;
        let mut tally = empty();
        parts.into_iter().for_each(|part| tally.merge(part));
        if is_too_large(&tally) {
            let problem =
                format!("the answer is over the limit of {MAX_ANSWER_ROWS} rows; ask for fewer segments or cohorts");
            return Err(Invalid::new("segment_by", problem).into());
        }
        Ok(Response::new(funnel, self.query, &self.selection, &tally, Freshness::Batch, self.now))
    }

    /// Adds every user to one of several reports, and returns them all.
    pub fn each_user<R: Send>(
        &self,
        empty: impl Fn() -> R + Sync,
        add: impl Fn(&mut R, &User<'_>) + Sync,
    ) -> Result<Vec<R>> {
        let scan = self.scan;
        let waiting = Slices::new(&scan.spool);
        let (mut reports, mut places) = (Vec::new(), Vec::new());
        for (report, wanted) in self.pass(&scan.rows, &HashMap::new(), &waiting, &empty, &add)? {
            reports.push(report);
            places.extend(wanted);
        }
        if !places.is_empty() {
            let second = self.pass(&waiting, &self.read_ids(places)?, &Slices::new(&scan.spool), &empty, &add)?;
            reports.extend(second.into_iter().map(|(report, _)| report));
        }
        Ok(reports)
    }

    /// Goes through the users of `rows`. One who needs ids that are not among `ids` is put in `waiting`, and the places
    /// of those ids are returned beside each report.
    fn pass<R: Send>(
        &self,
        rows: &Slices,
        ids: &HashMap<u64, u64>,
        waiting: &Slices,
        empty: &(impl Fn() -> R + Sync),
        add: &(impl Fn(&mut R, &User<'_>) + Sync),
    ) -> Result<Vec<(R, Vec<u64>)>> {
        let Self { scan, legend, selection, .. } = *self;
        let (shapes, layout, share) = (&legend.shapes.values, scan.sieve.layout(), self.query.sample.unwrap_or(1.0));
        let is_entry = |row: &Row| row.is(Row::ENTRY) && selection.contains(row.time);
        let has_deferred_ids = !scan.id_readers.lock().is_empty();
        let sampled_slices = (share * SLICES as f64).ceil() as usize;
        scan.in_parallel(sampled_slices, |slices| {
            let (mut report, mut places, mut set_aside) = (empty(), Vec::new(), waiting.writer());
            let (mut grouper, mut follower) =
                (Grouper::new(layout, scan.limits.memory / 4 / scan.threads()), Follower::default());
            for slice in slices {
                let names = self.names_in(slice)?;
                grouper.each_user(rows, slice, |timeline| {
                    let key = timeline[0].user;
                    if !timeline.iter().any(is_entry) || key.rank() >= share {
                        return Ok(());
                    }
                    if has_deferred_ids && !fill_in_ids(timeline, shapes, ids, &mut places) {
                        return timeline.iter().try_for_each(|row| layout.write(row, &mut set_aside));
                    }
                    let timeline = without_copies(timeline);
                    if scan.sieve.gate.admits(timeline, shapes) {
                        let (id, attempts) =
                            (names.get(&key).map_or("", String::as_str), follower.follow(self, timeline));
                        add(&mut report, &User { id, timeline, attempts, legend });
                    }
                    Ok(())
                })?;
                rows.release(slice);
                let done = slice as f64 / sampled_slices as f64;
                scan.limits.progress.advance_to(Progress::READING + done * (1.0 - Progress::READING));
            }
            set_aside.finish().map(|()| (report, places))
        })
    }

    fn names_in(&self, slice: usize) -> Result<HashMap<Key, String>> {
        let mut ids = HashMap::new();
        if let Some(names) = &self.scan.names {
            names.read(slice, |bytes| {
                labelled::<0>(bytes).for_each(|(key, _, id)| _ = ids.entry(key).or_insert_with(|| id.to_owned()));
                Ok(())
            })?;
        }
        Ok(ids)
    }

    /// The fingerprint at each place.
    fn read_ids(&self, mut places: Vec<u64>) -> Result<HashMap<u64, u64>> {
        places.sort_unstable();
        let readers = &*self.scan.id_readers.lock();
        let by_reader: Vec<_> = places.chunk_by(|a, b| a >> ROW_BITS == b >> ROW_BITS).collect();
        let read = |places: &[u64]| {
            let rows: Vec<_> = places.iter().map(|place| place % (1 << ROW_BITS)).collect();
            Ok(places.iter().copied().zip(readers[(places[0] >> ROW_BITS) as usize](&rows)?).collect::<Vec<_>>())
        };
        let found = self.scan.in_parallel(by_reader.len(), |tasks| {
            tasks.map(|task| read(by_reader[task])).collect::<Result<Vec<_>>>()
        })?;
        Ok(found.into_iter().flatten().flatten().collect())
    }

    fn warnings(&self) -> Vec<String> {
        let (vocabulary, fields) = (self.scan.vocabulary.lock(), self.scan.fields());
        let mut warnings = vocabulary.warnings(self.funnel, self.query);
        for behaviour in self.query.audience.iter().flat_map(|audience| audience.behaviours()) {
            let mut as_funnel = self.funnel.clone();
            as_funnel.definition.steps = vec![behaviour.as_step()];
            let more = vocabulary.warnings(&as_funnel, &Query::default());
            warnings.extend(more.into_iter().filter(|warning| !warnings.contains(warning)).collect::<Vec<_>>());
        }
        for slots in self.scan.sieve.gate.trait_slots() {
            if !slots.iter().any(|&slot| vocabulary.fields.contains(&fields[slot])) {
                warnings.push(format!("The trait {:?} was never seen.", fields[slots[slots.len() - 1]]));
            }
        }
        warnings
    }
}

/// Gives each deferred row that may be a copy its fingerprint. Returns whether all were in `ids`, and notes the places
/// of those that were not.
fn fill_in_ids(timeline: &mut [Row], shapes: &[Shape], ids: &HashMap<u64, u64>, places: &mut Vec<u64>) -> bool {
    let known = places.len();
    let event_type = |row: &Row| shapes[row.shape()].event_type;
    possible_copies(timeline, |group| {
        group.sort_unstable_by_key(event_type);
        let alike = group.chunk_by_mut(|a, b| event_type(a) == event_type(b)).filter(|alike| alike.len() > 1);
        for row in alike.flatten().filter(|row| row.is(Row::DEFERRED)) {
            match ids.get(&row.fingerprint) {
                Some(&fingerprint) => (row.fingerprint, row.tag) = (fingerprint, row.tag & !Row::DEFERRED),
                None => places.push(row.fingerprint),
            }
        }
        group.sort_unstable_by_key(|row| row.time);
    });
    places.len() == known
}

#[derive(Default)]
struct Follower {
    matcher: Matcher,
    track: Vec<Mark>,
    attempts: Attempts,
}

impl Follower {
    #[inline]
    fn follow(&mut self, study: &Study<'_>, timeline: &[Row]) -> &Attempts {
        let (Self { matcher, track, attempts }, planned) = (self, study.scan.sieve.planned());
        track.clear();
        for (event, row) in (0..).zip(timeline) {
            if let Shape { on_track: true, steps, excludes, .. } = study.legend.shapes.values[row.shape()] {
                track.push(Mark { time: row.time, steps, excludes, event });
            }
        }
        attempts.reset(planned.rules.steps);
        let entries = study.selection.start..=study.selection.end.saturating_sub(1);
        match planned.held {
            None => matcher.follow(&planned.rules, track, &entries, attempts),
            Some(_) => matcher.follow_each(
                &planned.rules,
                track,
                |mark| timeline[mark.event as usize].held,
                &entries,
                attempts,
            ),
        }
        attempts
    }
}
