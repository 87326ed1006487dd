//! Questions about funnels, and the jobs that slow ones become.

use std::sync::Arc;

use axum::{
    Json,
    extract::State,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use serde::Serialize;

use crate::{
    api::{
        Api, TokenRole,
        access::Caller,
        download,
        error::{ApiError, Code},
        extract::{Body, UrlPath},
    },
    batch::{Answer, Job, Journeys, Paths, People, Reply, Request, Who},
    model::{FunnelKey, Invalid, Query},
    rollup,
};

const DEFAULT_PAGE: usize = 1000;
const MAX_PAGE: usize = 10_000;

/// Count a funnel.
#[utoipa::path(post, path = "/v1/funnels/query", request_body = Query, responses(
    (status = OK, description = "The counts.", body = rollup::Response),
    (status = ACCEPTED, description = "Poll the job, then ask again.", body = Job)))]
pub async fn query(State(api): State<Api>, caller: Caller, Body(mut query): Body<Query>) -> Result<Response, ApiError> {
    allow(&api, &caller, &mut query)?;
    respond(api.node.ask(Request::Funnel(query)).await?)
}

/// List the users who reached, or dropped at, a step.
#[utoipa::path(post, path = "/v1/funnels/users", request_body = Who, responses(
    (status = OK, description = "A page of `limit` users: 1,000 by default, at most 10,000.", body = People),
    (status = ACCEPTED, description = "Poll the job, then ask again.", body = Job)))]
pub async fn users(State(api): State<Api>, caller: Caller, Body(mut who): Body<Who>) -> Result<Response, ApiError> {
    allow(&api, &caller, &mut who.query)?;
    if *who.limit.get_or_insert(DEFAULT_PAGE) > MAX_PAGE {
        return Err(Invalid::new("limit", format!("a page holds at most {MAX_PAGE}; users.csv gives all")).into());
    }
    respond(api.node.ask(Request::Who(who)).await?)
}

/// List those users as CSV.
#[utoipa::path(post, path = "/v1/funnels/users.csv", request_body = Who, responses(
    (status = OK, description = "All, unless there is a `limit`.", body = String, content_type = "text/csv"),
    (status = ACCEPTED, description = "Poll the job, then ask again.", body = Job)))]
pub async fn users_csv(State(api): State<Api>, caller: Caller, Body(mut who): Body<Who>) -> Result<Response, ApiError> {
    allow(&api, &caller, &mut who.query)?;
    match api.node.ask(Request::Who(who)).await? {
        Reply::Done(answer) => {
            let csv = download::body(Arc::clone(&answer), move |out| match &*answer {
                Answer::Who(people) => people.write_csv(out),
                _ => Ok(()),
            })?;
            Ok(([(header::CONTENT_TYPE, "text/csv; charset=utf-8")], csv).into_response())
        }
        pending => respond(pending),
    }
}

/// Find the commonest paths before, after or between steps.
#[utoipa::path(post, path = "/v1/funnels/journeys", request_body = Journeys, responses(
    (status = OK, description = "The paths.", body = Paths),
    (status = ACCEPTED, description = "Poll the job, then ask again.", body = Job)))]
pub async fn journeys(
    State(api): State<Api>,
    caller: Caller,
    Body(mut journeys): Body<Journeys>,
) -> Result<Response, ApiError> {
    allow(&api, &caller, &mut journeys.query)?;
    respond(api.node.ask(Request::Journeys(journeys)).await?)
}

/// Poll a batch job, through any pod.
#[utoipa::path(get, path = "/v1/funnels/jobs/{job_id}", params(("job_id" = String, Path)),
    responses((status = OK, description = "Its progress, and at last its result.", body = Job)))]
pub async fn job(State(api): State<Api>, caller: Caller, UrlPath(id): UrlPath<String>) -> Result<Response, ApiError> {
    show_job(visible(&caller, api.node.batch().job(&id).await?)?)
}

/// Cancel a batch job.
#[utoipa::path(delete, path = "/v1/funnels/jobs/{job_id}", params(("job_id" = String, Path)),
    responses((status = OK, description = "The job as it now stands.", body = Job)))]
pub async fn cancel_job(
    State(api): State<Api>,
    caller: Caller,
    UrlPath(id): UrlPath<String>,
) -> Result<Response, ApiError> {
    let job = visible(&caller, api.node.batch().job(&id).await?)?;
    show_job(visible(&caller, api.node.batch().cancel(&job.job_id).await?)?)
}

/// Refuses a query of another tenant, or of a funnel that is set aside. One that names no tenant is of its token's.
fn allow(api: &Api, caller: &Caller, query: &mut Query) -> Result<(), ApiError> {
    if query.tenant_id.is_none() && query.funnel.as_ref().is_none_or(|funnel| funnel.tenant_id.is_none()) {
        query.tenant_id.clone_from(&caller.tenant);
    }
    caller.may(TokenRole::Read, query.tenant())?;
    let Some(funnel) = query.funnel_id.clone() else { return Ok(()) };
    match api.node.catalog().current().set_aside().get(&FunnelKey { tenant: query.tenant().to_owned(), funnel }) {
        Some(faulty) => Err(Code::SetAside.with(faulty)),
        None => Ok(()),
    }
}

fn respond(reply: Reply) -> Result<Response, ApiError> {
    match reply {
        Reply::Done(answer) => json_holding(Arc::clone(&answer), answer),
        Reply::Pending(job) => {
            let location = format!("/v1/funnels/jobs/{}", job.job_id);
            Ok((StatusCode::ACCEPTED, [(header::LOCATION, location)], show_job(job)?).into_response())
        }
    }
}

fn show_job(job: Job) -> Result<Response, ApiError> {
    match job.result.clone() {
        Some(answer) => json_holding(answer, job),
        None => Ok(Json(job).into_response()),
    }
}

fn json_holding(answer: Arc<Answer>, value: impl Serialize + Send + 'static) -> Result<Response, ApiError> {
    let json = download::body(answer, move |out| Ok(serde_json::to_writer(out, &value)?))?;
    Ok(([(header::CONTENT_TYPE, "application/json")], json).into_response())
}

/// Another tenant's job reads as none: its id is a hash of its question, so even its existence would tell something.
fn visible(caller: &Caller, job: Option<Job>) -> Result<Job, ApiError> {
    let job = job.filter(|job| caller.may(TokenRole::Read, &job.tenant_id).is_ok());
    job.ok_or_else(|| Code::NotFound.with("There is no such job. It may have expired: ask the question again."))
}
