//! What a job is to work out, and when an earlier result will do.

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use crate::batch::scan_plan::ScanPlan;
use crate::batch::{Answer, Limits, Request, Scan, ScanSource, answer, stored};
use crate::history::{Erasures, Snapshot};
use crate::model::{CohortBy, DAY, Funnel, HOUR, Invalid, Millis, Vocabulary, rfc3339};
use crate::rollup::Selection;

/// What the one who asks knows of a tenant's events.
#[derive(Debug, Default)]
pub struct Known {
    pub vocabulary: Vocabulary,
    /// Of events that the question needs and that were never stored. They go into its answer, however that is fetched.
    pub warnings: Vec<String>,
}

pub struct JobSpec {
    /// The same for identical requests, in every process. It begins with [`tenant_prefix`].
    pub id: String,
    pub funnel: Arc<Funnel>,
    /// The tenant's newest erasure.
    pub erasure: u64,
    /// The size of the request as JSON.
    pub request_bytes: usize,
    request: Request,
    /// What the ranges of the audience's behaviours came to at `now`.
    audience_times: Vec<Range<Millis>>,
    known: Known,
    now: Millis,
}

pub fn tenant_prefix(tenant: &str) -> String {
    format!("{:08x}", xxh3_64(tenant.as_bytes()) >> 32)
}

fn to_json(parts: &impl serde::Serialize) -> Vec<u8> {
    serde_json::to_vec(parts).expect("plain data serializes")
}

impl JobSpec {
    /// `salt` keeps ids from being guessed.
    pub fn new(
        funnel: Arc<Funnel>,
        mut request: Request,
        known: Known,
        erasure: u64,
        salt: &str,
        now: Millis,
    ) -> Result<Self, Invalid> {
        let audience_times: Vec<_> = ScanPlan::new(&funnel, &request, None, now)?.audience.times().collect();
        let query = request.query_mut();
        query.source = crate::model::Source::Batch;
        query.tenant_id = Some(funnel.key.tenant.clone());
        // A shorthand range is another range as the hours pass.
        let Selection { start, end, .. } = Selection::new(&funnel, query, None, now)?;
        let hours: Vec<_> = audience_times.iter().map(|times| [times.start / HOUR, times.end / HOUR]).collect();
        // The version leaves out the steps' names, which answers show.
        let names: Vec<_> = funnel.steps().iter().map(|step| &step.name).collect();
        let question =
            to_json(&(salt, &funnel.key, funnel.version, names, &request, start, end, hours, erasure, &known.warnings));
        let id = format!("{}{:024x}", tenant_prefix(&funnel.key.tenant), xxh3_128(&question) >> 32);
        Ok(Self { id, funnel, erasure, request_bytes: question.len(), request, audience_times, known, now })
    }

    /// A hash of all that the answer depends on and the id leaves out. Once every window of the range has closed, that
    /// is not the clock, and the answer lasts until late events arrive.
    pub fn inputs(&self, snapshot: &Snapshot) -> Result<u64> {
        let funnel = &*self.funnel;
        let query = self.request.query();
        let times = ScanPlan::new(funnel, &self.request, snapshot.clock, self.now)?.times;
        let selection = Selection::new(funnel, query, snapshot.clock, self.now)?;
        let rest_of_cohort = match query.cohort_by {
            Some(CohortBy::EntryWeek) => 7 * DAY,
            Some(CohortBy::EntryMonth) => 31 * DAY,
            _ => 0,
        };
        let is_open = selection.is_open(funnel.calendar.span_at(selection.end.saturating_sub(1)).end + rest_of_cohort);
        let files: Vec<_> = stored::files_for(snapshot, &times).map(|file| &file.name).collect();
        let horizon = snapshot.horizon.max(times.start);
        let clock = selection.as_of.filter(|_| is_open);
        // The end of the entries moves with the clock under `complete_only`, also where the audience reaches further.
        Ok(xxh3_64(&to_json(&(files, selection.end, &self.audience_times, horizon, clock, &snapshot.warnings))))
    }

    /// What an answer from the snapshot gives as its `as_of`.
    pub fn as_of(&self, snapshot: &Snapshot) -> Result<Option<String>> {
        Ok(Selection::new(&self.funnel, self.request.query(), snapshot.clock, self.now)?.as_of.map(rfc3339))
    }

    pub fn answer_from_source(
        &self,
        source: &dyn ScanSource,
        erasures: &Arc<Erasures>,
        limits: &Limits,
    ) -> Result<Answer> {
        self.answer(&stored::Unerased { source, erasures }, limits)
    }

    pub fn answer_from_stored(&self, snapshot: &Snapshot, limits: &Limits) -> Result<Answer> {
        let mut answer = self.answer(snapshot, limits)?;
        let start = Selection::new(&self.funnel, self.request.query(), None, self.now)?.start;
        answer.warnings_mut().extend(coverage_warning(snapshot, start)?);
        answer.warnings_mut().extend_from_slice(&snapshot.warnings);
        Ok(answer)
    }

    fn answer(&self, source: &dyn ScanSource, limits: &Limits) -> Result<Answer> {
        let source = WithVocabulary { source, vocabulary: &self.known.vocabulary };
        let mut answer = answer(&self.funnel, &self.request, &source, limits, self.now)?;
        answer.warnings_mut().extend_from_slice(&self.known.warnings);
        Ok(answer)
    }
}

/// For a range that starts at `start`, before the stored events do.
fn coverage_warning(snapshot: &Snapshot, start: Millis) -> Result<Option<String>> {
    let Some(since) = snapshot.since else {
        return Ok(Some("No events are stored yet. They are from the first checkpoint on.".to_owned()));
    };
    if start != Millis::MIN && (start + HOUR <= since || start < snapshot.horizon) {
        let begin = snapshot.oldest_time()?.map(|oldest| format!(", which begin at {}", rfc3339(oldest.max(since))));
        return Ok(Some(format!("The range starts before the stored events{}.", begin.unwrap_or_default())));
    }
    let is_cut = start < since && since == snapshot.horizon;
    Ok(is_cut.then(|| format!("Events before {} are past the retention, and are left out.", rfc3339(since))))
}

/// A source, and names that its tenant is known to use.
struct WithVocabulary<'a> {
    source: &'a dyn ScanSource,
    vocabulary: &'a Vocabulary,
}

impl ScanSource for WithVocabulary<'_> {
    fn read(&self, scan: &Scan) -> Result<()> {
        scan.show_vocabulary(self.vocabulary);
        self.source.read(scan)
    }
}
