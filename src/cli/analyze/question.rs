//! From flags and files to a request. Flags override the query's file.

use std::{collections::BTreeSet, path::PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use jiff::civil::Date;
use serde_json::{Value as Json, json};

use crate::batch::{Direction, Journeys, Outcome, Request, Who};
use crate::catalog::read_funnels;
use crate::cli::choice::choose;
use crate::decode::Settings;
use crate::files::{Files, read_text};
use crate::model::{
    Behaviour, DEFAULT_TENANT, Definition, Duration, Filter, Funnel, OneOrMany, Query, Step, TimeRange, UserId,
    from_json,
};

/// Longer signs first, so that `>=` is not taken for `>`.
const SIGNS: [(&str, &str); 8] = [
    ("!=", "neq"),
    ("!~", "not_regex"),
    (">=", "gte"),
    ("<=", "lte"),
    ("=", "eq"),
    (">", "gt"),
    ("<", "lt"),
    ("~", "regex"),
];

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "The question")]
pub struct QuestionArgs {
    /// Event types in order, such as view,cart,purchase. `a|b` is either, and `*` is any.
    #[arg(long, value_name = "A,B,C", value_delimiter = ',', conflicts_with = "funnels")]
    steps: Vec<String>,
    /// How long an attempt at --steps has.
    #[arg(long, default_value = "7d", requires = "steps", conflicts_with = "funnels")]
    window: Duration,
    /// What ends an attempt at --steps.
    #[arg(long, default_value = "loose", value_parser = ["loose", "strict", "consecutive"], requires = "steps")]
    #[arg(conflicts_with = "funnels")]
    order_mode: String,
    /// Count accounts, sessions or the like at --steps: these fields' text takes the user's place.
    #[arg(long, value_name = "FIELD", value_delimiter = ',', requires = "steps", conflicts_with = "funnels")]
    aggregate_by: Vec<String>,
    /// A file or folder of funnel definitions.
    #[arg(long, value_name = "PATH")]
    funnels: Option<PathBuf>,
    /// Which of the definitions, if there are several.
    #[arg(long, value_name = "ID", requires = "funnels")]
    funnel: Option<String>,
    /// Whose events count [default: the funnel's, or the files' only one].
    #[arg(long, value_name = "ID")]
    tenant: Option<String>,
    /// A file that holds a request body of POST /v1/funnels/query.
    #[arg(long, value_name = "FILE")]
    query: Option<PathBuf>,
    /// Count entries from this date or time on.
    #[arg(long, value_name = "DATE")]
    from: Option<String>,
    /// Count entries through this date, or before this time.
    #[arg(long, value_name = "DATE")]
    to: Option<String>,
    /// Split by fields of the entry event. For a later step's field, a trait or buckets, see --segment.
    #[arg(long, value_name = "FIELD", value_delimiter = ',')]
    segment_by: Vec<String>,
    /// Split by an object, such as '{"field":"price","buckets":[10,50]}', '{"field":"method","step":2}' or
    /// '{"trait":"plan"}'. Repeatable.
    #[arg(long, value_name = "JSON", value_parser = |text: &str| serde_json::from_str::<Json>(text))]
    segment: Vec<Json>,
    /// Compare the other segments with this one.
    #[arg(long, value_name = "LABEL")]
    baseline: Vec<String>,
    /// Count only each user's first entry ever.
    #[arg(long)]
    first_entry_only: bool,
    /// Answer as things stood at this time.
    #[arg(long, value_name = "TIME")]
    as_of: Option<String>,
    /// Split by the time of entry.
    #[arg(long, value_parser = ["entry_date", "entry_hour", "entry_week", "entry_month"])]
    cohort_by: Option<String>,
    /// A condition on the entry event: plan=pro, plan!=free, price>=10, path~^/shop or agent!~bot. Repeatable.
    #[arg(long, value_name = "CONDITION", value_parser = condition)]
    filter: Vec<Filter>,
    /// What the rates are of [default: users, or as --query says].
    #[arg(long, value_parser = ["users", "entries", "completions"])]
    count_by: Option<String>,
    /// Leave out the days whose window is still open.
    #[arg(long)]
    complete_only: bool,
    /// Count this share of the users, such as 0.1, and scale the numbers up.
    #[arg(long, value_name = "SHARE")]
    sample: Option<f64>,

    /// Only the users in this file, one id to a line.
    #[arg(long, value_name = "FILE", help_heading = "Audience")]
    users: Option<PathBuf>,
    /// Only users who had such an event at any time. Repeatable.
    #[arg(long, value_name = "EVENT", help_heading = "Audience")]
    did: Vec<String>,
    /// Only users who never had such an event. Repeatable.
    #[arg(long, value_name = "EVENT", help_heading = "Audience")]
    did_not: Vec<String>,
    /// Only users whose latest traits meet this, written as for --filter. Repeatable.
    #[arg(long = "trait", value_name = "CONDITION", value_parser = condition, help_heading = "Audience")]
    traits: Vec<Filter>,

    /// List the users who reached a step, given by its event type or its number from 0.
    #[arg(long, value_name = "STEP", group = "at_step", help_heading = "Who and journeys")]
    who: Option<String>,
    /// List the commonest paths around a step.
    #[arg(long, value_name = "STEP", group = "at_step", help_heading = "Who and journeys")]
    journeys: Option<String>,
    /// Only those who dropped at that step.
    #[arg(long, requires = "at_step", help_heading = "Who and journeys")]
    dropped: bool,
    /// Which side of the step the paths are on.
    #[arg(long, value_enum, default_value = "after", requires = "journeys", help_heading = "Who and journeys")]
    direction: Direction,
    /// The most events in a path.
    #[arg(long, default_value_t = Journeys::default().length, requires = "journeys", help_heading = "Who and journeys")]
    length: usize,
    /// The most users or paths [default: all users, 20 paths].
    #[arg(long, requires = "at_step", help_heading = "Who and journeys")]
    limit: Option<usize>,
}

/// A question whose tenant may still be open.
pub struct AnalyzeQuestion<'a> {
    args: &'a QuestionArgs,
    query: Query,
    saved: Option<Funnel>,
}

impl QuestionArgs {
    /// `None` if no funnel is given.
    pub fn read(&self, events: &Settings) -> Result<Option<AnalyzeQuestion<'_>>> {
        let mut query = match &self.query {
            Some(path) => {
                let json = serde_json::from_str(&read_text(path)?).context("not JSON");
                json.and_then(|json| Ok(from_json(&json)?)).with_context(|| path.display().to_string())?
            }
            None => from_json(&json!({"count_by": "users"}))?,
        };
        self.override_in(&mut query)?;
        if !self.steps.is_empty() {
            let step =
                |names: &String| Step { step_index: None, name: None, event_type: any_of(names), filters: Vec::new() };
            query.funnel_id = None;
            query.funnel = Some(Definition {
                steps: self.steps.iter().map(step).collect(),
                conversion_window: Some(self.window),
                order_mode: from_json(&json!(self.order_mode))?,
                aggregate_by: (!self.aggregate_by.is_empty()).then(|| OneOrMany::Many(self.aggregate_by.clone())),
                timezone: events.timezone.clone(),
                ..Definition::default()
            });
        }
        let saved = match &self.funnels {
            _ if query.funnel.is_some() => None,
            Some(path) => {
                let source = path.display().to_string();
                Some(choose(&read_funnels(path)?, &source, query.tenant_id.as_deref(), query.funnel_id.as_deref())?)
            }
            None if self.query.is_some() => bail!("the query holds no `funnel`, so give --funnels or --steps"),
            None if query != from_json(&json!({"count_by": "users"}))?
                || self.who.is_some()
                || self.journeys.is_some() =>
            {
                bail!("these flags need a funnel: give --steps or --funnels")
            }
            None => return Ok(None),
        };
        let question = AnalyzeQuestion { args: self, query, saved };
        // A fault in the question is reported before any file is opened.
        question.finish().map(|_| Some(question))
    }

    fn override_in(&self, query: &mut Query) -> Result<()> {
        query.tenant_id = self.tenant.clone().or(query.tenant_id.take());
        query.funnel_id = self.funnel.clone().or(query.funnel_id.take());
        if self.from.is_some() || self.to.is_some() {
            let (start, end) = match query.time_range.take() {
                Some(TimeRange::Between { start, end }) => (start, end),
                _ => (None, None),
            };
            let through = |to: &String| {
                let next_day = to.parse::<Date>().and_then(Date::tomorrow).ok().filter(|_| !to.contains([':', 'T']));
                next_day.map_or_else(|| to.clone(), |day| day.to_string())
            };
            let start = self.from.clone().or(start);
            let end = self.to.as_ref().map(through).or(end);
            query.time_range = Some(TimeRange::Between { start, end });
        }
        let parts: Vec<_> = self.segment_by.iter().map(|name| json!(name.trim())).chain(self.segment.clone()).collect();
        if !parts.is_empty() {
            query.segment_by = Some(from_json(&parts.into()).context("--segment")?);
        }
        if !self.baseline.is_empty() {
            query.baseline = Some(OneOrMany::Many(self.baseline.clone()));
        }
        query.first_entry_only |= self.first_entry_only;
        query.as_of = self.as_of.clone().or(query.as_of.take());
        query.cohort_by = from_json::<Option<_>>(&json!(self.cohort_by))?.or(query.cohort_by);
        query.count_by = from_json::<Option<_>>(&json!(self.count_by))?.unwrap_or(query.count_by);
        query.filters.extend_from_slice(&self.filter);
        query.complete_only |= self.complete_only;
        query.sample = self.sample.or(query.sample);

        let mut audience = query.audience.take().unwrap_or_default();
        let behaviour = |names: &String| Behaviour {
            event_type: any_of(names),
            filters: Vec::new(),
            time_range: None,
            at_least: None,
        };
        audience.did.extend(self.did.iter().map(behaviour));
        audience.did_not.extend(self.did_not.iter().map(behaviour));
        audience.traits.extend_from_slice(&self.traits);
        if let Some(path) = &self.users {
            let id = |line: &str| UserId::Text(line.trim().trim_matches('"').to_owned());
            audience.users =
                Some(read_text(path)?.split(['\n', '\r']).filter(|line| !line.is_empty()).map(id).collect());
        }
        query.audience = Some(audience).filter(|audience| *audience != Default::default());
        Ok(())
    }
}

impl AnalyzeQuestion<'_> {
    /// The event types that the steps name, each once.
    pub fn event_types(&self) -> Result<Vec<String>> {
        let (funnel, _) = self.finish()?;
        let named: BTreeSet<_> = funnel.event_types().filter(|name| *name != "*").cloned().collect();
        Ok(named.into_iter().collect())
    }

    /// An inline funnel that names no tenant takes the one that the files start with. Returns whether it did.
    pub fn choose_tenant(&mut self, files: &Files) -> Result<bool> {
        let is_open = self.query.funnel.as_ref().is_some_and(|funnel| funnel.tenant_id.is_none());
        if !is_open || self.query.tenant_id.is_some() || self.args.steps.is_empty() {
            return Ok(false);
        }
        let mut tenants = BTreeSet::new();
        files.first.first_events(|event| _ = tenants.insert(event.tenant.to_owned()))?;
        if tenants.len() > 1 && !tenants.contains(DEFAULT_TENANT) {
            let some: Vec<_> = tenants.iter().take(10).collect();
            bail!("the events are of several tenants, such as {some:?}: choose one with --tenant");
        }
        self.query.tenant_id = tenants.pop_first().filter(|_| tenants.is_empty());
        Ok(true)
    }

    pub fn finish(&self) -> Result<(Funnel, Request)> {
        let args = self.args;
        let mut query = self.query.clone();
        let funnel = query.inline_funnel()?.or_else(|| self.saved.clone()).context("no funnel is given")?;
        query.tenant_id = Some(funnel.key.tenant.clone());
        let outcome = if args.dropped { Outcome::Dropped } else { Outcome::Reached };
        let request = match (&args.who, &args.journeys) {
            (Some(step), _) => {
                Request::Who(Who { query, step: step_index(&funnel, step)?, outcome, after: None, limit: args.limit })
            }
            (_, Some(step)) => Request::Journeys(Journeys {
                query,
                step: step_index(&funnel, step)?,
                direction: args.direction,
                outcome,
                length: args.length,
                limit: args.limit.unwrap_or(Journeys::default().limit),
            }),
            _ => Request::Funnel(query),
        };
        request.check(&funnel)?;
        if let Some(range) = &request.query().time_range {
            range.bounds(&funnel.calendar, crate::now())?;
        }
        Ok((funnel, request))
    }
}

fn step_index(funnel: &Funnel, step: &str) -> Result<usize> {
    let is_named = |at: &usize| funnel.steps()[*at].event_type.names().iter().any(|name| name == step);
    match (0..funnel.steps().len()).filter(is_named).collect::<Vec<_>>()[..] {
        [only] => Ok(only),
        _ => step
            .parse()
            .map_err(|_| anyhow!("{step:?} is not the event type of exactly one step: give its number, from 0")),
    }
}

fn any_of(names: &str) -> OneOrMany {
    match names.contains('|') {
        true => OneOrMany::Many(names.split('|').map(|name| name.trim().to_owned()).collect()),
        false => OneOrMany::One(names.trim().to_owned()),
    }
}

fn condition(text: &str) -> Result<Filter> {
    let found = SIGNS.iter().filter_map(|(sign, op)| Some((text.find(sign)?, sign, op))).min_by_key(|(at, ..)| *at);
    let (at, sign, op) = found.context("write a field, one of = != > >= < <= ~ !~, and a value")?;
    let field = text[..at].trim();
    let value = text[at + sign.len()..].trim();
    let value = match sign.starts_with(['<', '>']) {
        true => Json::Number(value.parse().ok().with_context(|| format!("{value:?} is not a number"))?),
        false => Json::from(value),
    };
    Ok(from_json(&json!({"field": field, "op": op, "value": value}))?)
}
