//! One user's events and attempts, with the reason for each outcome.

use std::{fmt, sync::Arc};

use anyhow::Result;
use hashbrown::HashSet;
use serde::Serialize;

use super::subject_hash::SubjectHash;
use crate::decode::FieldReader;
use crate::files::excerpt;
use crate::history::{ClaimVisitor, LinkedIds, Snapshot, StoredEvent};
use crate::matching::{Attempt, Attempts, Mark, Matched, Matcher, Plan, Planned};
use crate::model::duplicates::{among_senders, each_later_copy};
use crate::model::identity::Id;
use crate::model::unit_id;
use crate::model::{Duration, Funnel, Millis, OrderMode, UserKey, Value, Values, rfc3339};

/// One tenant's events, which can be read several times.
pub trait Archive {
    fn each_claim(&self, visit: &mut ClaimVisitor<'_>) -> Result<()>;

    /// Visits the events sent under these ids, or all, and gives the stream's clock.
    fn each_event(
        &self,
        ids: Option<&HashSet<UserKey>>,
        visit: &mut (dyn FnMut(&StoredEvent<'_>) + Send),
    ) -> Result<Option<Millis>>;
}

impl Archive for Snapshot {
    fn each_claim(&self, visit: &mut ClaimVisitor<'_>) -> Result<()> {
        self.each_claim(u64::MAX, visit)
    }

    fn each_event(
        &self,
        ids: Option<&HashSet<UserKey>>,
        visit: &mut (dyn FnMut(&StoredEvent<'_>) + Send),
    ) -> Result<Option<Millis>> {
        self.each_event(ids, visit).map(|()| self.clock)
    }
}

#[derive(Debug, Serialize)]
pub struct Inspection {
    /// The id asked about, or the user that it belongs to.
    pub user_id: String,
    pub funnel_id: String,
    pub as_of: Option<String>,
    pub events: Vec<SeenEvent>,
    pub attempts: Vec<SeenAttempt>,
}

#[derive(Debug, Serialize)]
pub struct SeenEvent {
    pub time: String,
    pub event_type: String,
    /// The id that it was sent under.
    pub sent_as: String,
    /// The steps that it matches; none for a duplicate.
    pub steps: Vec<usize>,
    pub notes: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct SeenAttempt {
    /// When each step was reached, from the entry on.
    pub reached_at: Vec<String>,
    /// `converted`, `ended`, `expired` or `open`.
    pub outcome: &'static str,
    pub reason: String,
}

/// An event, and what the funnel makes of it.
struct JudgedEvent {
    seen: SeenEvent,
    time: Millis,
    fingerprint: u64,
    mark: Option<Mark>,
    held: Vec<u8>,
}

impl Inspection {
    /// `id` is a user id or, if no such user is known, an anonymous id. Under `aggregate_by` it is as lists of users give it.
    pub fn new(funnel: &Arc<Funnel>, id: &str, archive: &dyn Archive) -> Result<Self> {
        if !funnel.aggregate_by.is_empty() {
            return Self::of_unit(funnel, id, archive);
        }
        match Self::of_person(funnel, Id::user(id), archive)? {
            user if user.events.is_empty() => Self::of_person(funnel, Id::visitor(id), archive),
            user => Ok(user),
        }
    }

    fn of_person(funnel: &Arc<Funnel>, id: Id<'_>, archive: &dyn Archive) -> Result<Self> {
        let tenant = &funnel.key.tenant;
        let linked = LinkedIds::find(tenant, [id.key(tenant)], &|visit| archive.each_claim(visit))?;
        let plan = Plan::new([Arc::clone(funnel)]);
        let mut reader = FieldReader::new(&plan.fields);
        let mut events = Vec::new();
        let as_of = archive.each_event(Some(&linked.keys()), &mut |event| {
            events.extend(reader.read(event.body.as_bytes()).map(|values| judge(&plan, event, values)));
        })?;
        Ok(Self::of_events(&plan, linked.root_of(id).text, events, as_of))
    }

    fn of_unit(funnel: &Arc<Funnel>, id: &str, archive: &dyn Archive) -> Result<Self> {
        let mut plan = Plan::new([Arc::clone(funnel)]);
        let slots: Vec<_> = funnel.aggregate_by.iter().map(|field| plan.slot(field)).collect();
        let mut reader = FieldReader::new(&plan.fields);
        let mut events = Vec::new();
        let mut unit = String::new();
        let as_of = archive.each_event(None, &mut |event| {
            let Some(values) = reader.read(event.body.as_bytes()) else { return };
            if unit_id(slots.iter().map(|&slot| values.get(slot)), &mut unit) && unit == id {
                let fingerprint = among_senders(event.fingerprint, &SubjectHash::of(event.sender()).to_bytes());
                events.push(JudgedEvent { fingerprint, ..judge(&plan, event, values) });
            }
        })?;
        Ok(Self::of_events(&plan, id, events, as_of))
    }

    fn of_events(plan: &Plan, id: &str, mut events: Vec<JudgedEvent>, as_of: Option<Millis>) -> Self {
        let Planned { funnel, rules, .. } = &plan.funnels[0];
        let discard = |copy: &mut JudgedEvent| {
            copy.mark = None;
            copy.seen.steps.clear();
            copy.seen.notes = vec!["a duplicate, not counted".to_owned()];
        };
        each_later_copy(&mut events, |event| (event.fingerprint, event.time), discard);
        events.sort_by(|a, b| (a.time, &a.seen.event_type).cmp(&(b.time, &b.seen.event_type)));

        let mut track: Vec<_> = (0..).zip(&events).filter_map(|(event, it)| Some(Mark { event, ..it.mark? })).collect();
        let mut attempts = Attempts::default();
        attempts.reset(rules.steps);
        let held = |mark: &Mark| &events[mark.event as usize].held;
        Matcher::default().follow_each(rules, &mut track, held, &(Millis::MIN..=Millis::MAX), &mut attempts);
        let mut attempts: Vec<_> = attempts.iter().collect();
        attempts.sort_by_key(|attempt| attempt.entry);
        Self {
            user_id: id.to_owned(),
            funnel_id: funnel.key.funnel.clone(),
            as_of: as_of.map(rfc3339),
            attempts: attempts.into_iter().map(|attempt| explain(funnel, attempt, &events, as_of)).collect(),
            events: events.into_iter().map(|event| event.seen).collect(),
        }
    }
}

fn judge(plan: &Plan, event: &StoredEvent<'_>, values: &Values) -> JudgedEvent {
    let planned = &plan.funnels[0];
    let mut matched = Matched::default();
    plan.classifier.classify(event.tenant, event.event_type, values, &mut matched);
    let mark = planned.mark(&matched.predicates, event.time, 0);
    let mut held = Vec::new();
    if let Some(attribute) = planned.held {
        plan.attributes[attribute as usize].pack(values, &mut held);
    }

    let value =
        |field: &String| plan.fields.iter().position(|it| it == field).map_or(Value::Missing, |slot| values.get(slot));
    let shown = |field: &String| match value(field) {
        Value::Missing => format!("{field} is missing"),
        Value::Text(text) => format!("{field} is {text:?}"),
        Value::List(items) => format!("{field} is {items:?}"),
        Value::Object => format!("{field} is an object"),
    };
    let mut steps = Vec::new();
    let mut notes = Vec::new();
    for (at, step) in planned.funnel.steps().iter().enumerate() {
        if mark.is_some_and(|mark| mark.steps >> at & 1 != 0) {
            steps.push(at);
        } else if step.event_type.names().iter().any(|name| name == "*" || name == event.event_type) {
            let failed = step.filters.iter().filter(|it| it.compile().is_ok_and(|test| !test.holds(value(&it.field))));
            let causes =
                failed.map(|it| format!("{}, which fails {}", shown(&it.field), serde_json::json!([it.op, it.value])));
            let unheld = planned.funnel.held.iter().filter(|field| !matches!(value(field), Value::Text(_)));
            let causes = causes.chain(unheld.map(|field| format!("{}, and is held constant", shown(field))));
            notes.extend(causes.map(|cause| format!("not step {at}: {cause}")));
        }
    }
    if let Some(mark) = mark {
        notes.extend(planned.funnel.held.iter().map(shown));
        if mark.excludes != 0 {
            notes.push("matches an exclusion".to_owned());
        }
    }
    if event.restamped {
        notes.push("stands at another time than its sender gave it".to_owned());
    }
    let seen = SeenEvent {
        time: rfc3339(event.time),
        event_type: event.event_type.into(),
        sent_as: event.user.into(),
        steps,
        notes,
    };
    JudgedEvent { seen, time: event.time, fingerprint: event.fingerprint, mark, held }
}

fn explain(funnel: &Funnel, attempt: Attempt<'_>, events: &[JudgedEvent], as_of: Option<Millis>) -> SeenAttempt {
    let depth = attempt.depth();
    let deadline = attempt.entered_at() + funnel.window;
    let next = funnel.steps().get(depth + 1).map(|step| step.event_type.names().join(" or "));
    let (outcome, reason) = match (next, attempt.ended_by.map(|at| &events[at as usize])) {
        (None, _) => ("converted", format!("took {}", Duration(attempt.times[depth] - attempt.entered_at()))),
        (Some(next), Some(JudgedEvent { seen, mark, .. })) => {
            let why = match funnel.definition.order_mode {
                _ if mark.is_some_and(|mark| mark.excludes >> depth & 1 != 0) => "matches an exclusion".to_owned(),
                OrderMode::Consecutive => format!("came before {next}, and the order is consecutive"),
                _ => format!("skipped {next}, and the order is strict"),
            };
            ("ended", format!("{} at {} {why}", seen.event_type, seen.time))
        }
        (Some(next), None) if as_of.is_some_and(|as_of| as_of > deadline) => {
            let held = &events[attempt.entry as usize].held;
            let later = &events[events.partition_point(|event| event.time <= deadline)..];
            let late = later.iter().find(|event| event.seen.steps.contains(&(depth + 1)) && event.held == *held);
            let late =
                late.map_or(String::new(), |late| format!("; one came {} too late", Duration(late.time - deadline)));
            ("expired", format!("no {next} by {}{late}", rfc3339(deadline)))
        }
        (Some(next), None) => ("open", format!("waits for {next} until {}", rfc3339(deadline))),
    };
    SeenAttempt { reached_at: attempt.times.iter().copied().map(rfc3339).collect(), outcome, reason }
}

impl fmt::Display for Inspection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let safe = |text: &str| excerpt(text.as_bytes());
        let as_of = self.as_of.as_ref().map_or(String::new(), |time| format!(", as of {time}"));
        writeln!(f, "User {} in the funnel {}{as_of}\n", safe(&self.user_id), self.funnel_id)?;
        if self.events.is_empty() {
            return writeln!(
                f,
                "No events. They may be rejected, erased, another tenant's, or not in a checkpoint yet."
            );
        }
        let width = self.events.iter().map(|event| safe(&event.event_type).chars().count()).max().unwrap_or(0);
        for SeenEvent { time, event_type, sent_as, steps, notes } in &self.events {
            let steps = steps.iter().map(|step| format!("step {step}"));
            let id = (*sent_as != self.user_id).then(|| format!("sent as {}", safe(sent_as)));
            let remarks: Vec<_> = steps.chain(notes.iter().map(|note| safe(note))).chain(id).collect();
            writeln!(f, "{}", format!("{time:<24}  {:<width$}  {}", safe(event_type), remarks.join("; ")).trim_end())?;
        }
        writeln!(f)?;
        if self.attempts.is_empty() {
            writeln!(f, "No event matches step 0, so the user never entered.")?;
        }
        self.attempts.iter().try_for_each(|SeenAttempt { reached_at, outcome, reason }| {
            writeln!(f, "Entered {}, reached step {}, {outcome}: {}", reached_at[0], reached_at.len() - 1, safe(reason))
        })
    }
}
