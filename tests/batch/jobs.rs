//! Jobs, across processes, and the cache.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use funneld::batch::{Error, Job, JobStatus, Known, Reply, Request, Scan, ScanSource, Service, ServiceSetup, Settings};
use funneld::model::{Query, rfc3339};
use serde_json::json;

use crate::events::*;
use crate::rig::{Rig, answer, ended, until};
use crate::support::wait_for;

/// A source that stalls halfway until it is opened, or its job is cancelled.
#[derive(Default)]
struct Gated {
    open: AtomicBool,
    reads: AtomicUsize,
}

impl ScanSource for Gated {
    fn read(&self, scan: &Scan) -> anyhow::Result<()> {
        self.reads.fetch_add(1, SeqCst);
        wait_for("the gate", || scan.report_progress(0.5).is_err() || self.open.load(SeqCst));
        scan.report_progress(0.5)?;
        assert!(scan.event_types() != Some(&["panic".to_owned()]), "the question asks for a panic");
        Listed(script("ana:a@0 ana:b@1"), Default::default()).read(scan)
    }
}

/// It has no patience, so every question that is not in the cache becomes a job.
async fn process(rig: &Rig, source: &Arc<Gated>) -> Service {
    let settings = Settings { patience: "0s".parse().unwrap(), concurrency: 1, queue: 1, ..Settings::default() };
    let funnels = Box::new(|| vec![funnel("a", json!({})).into()]);
    Service::start(ServiceSetup { settings, source: Some(source.clone()), funnels, ..rig.setup().await }).unwrap()
}

/// The job, once `service` shows it stalled at the gate.
async fn at_the_gate(service: &Service, job: &Job) -> Job {
    until(async || service.job(&job.job_id).await.unwrap().filter(|job| job.progress == 0.4)).await
}

async fn submit(service: &Service, steps: &str) -> Result<Job, Error> {
    submit_knowing(service, steps, Known::default()).await
}

async fn submit_knowing(service: &Service, steps: &str, known: Known) -> Result<Job, Error> {
    let reply = service.ask(funnel(steps, json!({})).into(), Request::Funnel(Query::default()), known).await?;
    let Reply::Pending(job) = reply else { panic!("answered at once: {reply:?}") };
    Ok(job)
}

#[tokio::test(flavor = "multi_thread")]
async fn identical_queries_share_a_job_that_any_process_shows() {
    let (rig, source) = (Rig::new(false, json!({})).await, Arc::default());
    let (first, second) = (process(&rig, &source).await, process(&rig, &source).await);
    let job = submit(&first, "a b").await.unwrap();
    let job = at_the_gate(&second, &job).await;
    assert_eq!(job.status, JobStatus::Running);
    assert_eq!(submit(&second, "a b").await.unwrap(), job);
    assert_eq!(source.reads.load(SeqCst), 1);

    source.open.store(true, SeqCst);
    let result = Arc::unwrap_or_clone(ended(&second, &job.job_id).await.result.unwrap());
    assert_eq!(users(&response(result.clone())), [1, 1]);
    assert_eq!(answer(&second, &funnel("a b", json!({})), &Request::Funnel(Query::default())).await, result);
    assert_eq!(second.job("../identity").await.unwrap(), None);
}

#[tokio::test(flavor = "multi_thread")]
async fn jobs_queue_up_to_a_limit_and_any_process_cancels_them() {
    let (rig, source) = (Rig::new(false, json!({})).await, Arc::default());
    let (first, second) = (process(&rig, &source).await, process(&rig, &source).await);
    let running = at_the_gate(&second, &submit(&first, "a").await.unwrap()).await;
    let queued = submit(&first, "b").await.unwrap();
    assert_eq!(queued.status, JobStatus::Queued);
    assert!(matches!(submit(&first, "c").await, Err(Error::Busy(1))));

    for (service, job) in [(&first, queued), (&second, running)] {
        service.cancel(&job.job_id).await.unwrap();
        assert_eq!(ended(service, &job.job_id).await.error.unwrap(), "the job was cancelled");
    }
    source.open.store(true, SeqCst);
    assert_eq!(
        users(&response(answer(&first, &funnel("a", json!({})), &Request::Funnel(Query::default())).await)),
        [1]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn the_repeated_query_gets_the_last_result_while_a_refresh_runs() {
    let mut rig = Rig::new(true, json!({})).await;
    let service = rig.service.clone();
    let ask =
        async |steps| response(answer(&service, &funnel(steps, json!({})), &Request::Funnel(Query::default())).await);
    rig.store(&script("ana:a@0")).await;
    let first = ask("a").await;
    rig.store(&script("bob:a@9")).await;
    assert_eq!(ask("a").await, first);
    assert_eq!(users(&ask("a b").await), [2, 0], "an edit is another question");
    let refreshed = until(async || Some(ask("a").await).filter(|answer| *answer != first)).await;
    assert_eq!((users(&refreshed), refreshed.as_of.unwrap().as_str()), (vec![2], "2024-04-01T00:00:09Z"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_closed_range_is_worked_out_again_only_for_late_events() {
    let mut rig = Rig::new(true, json!({})).await;
    let (service, day) =
        (rig.service.clone(), query(json!({"time_range": {"start": "2024-04-01", "end": "2024-04-02"}})));
    let compute = async || service.compute(funnel("a", json!({})).into(), day.clone()).await.unwrap();
    rig.store(&script("ana:a@0 ana:tick@900000")).await;
    let first = compute().await;
    rig.store(&script("bob:a@990000")).await;
    let reused = compute().await;
    assert_eq!((&reused.computed_at, reused.as_of.as_deref()), (&first.computed_at, Some("2024-04-12T11:00:00Z")));
    rig.store(&script("late:a@5")).await;
    assert_eq!(users(&compute().await), [2]);
}

#[tokio::test(flavor = "multi_thread")]
async fn one_process_warms_the_saved_funnels_at_night() {
    let (rig, source) = (Rig::new(false, json!({})).await, Arc::new(Gated { open: true.into(), ..Gated::default() }));
    let (first, second) = (process(&rig, &source).await, process(&rig, &source).await);
    tokio::join!(first.warm(7), second.warm(7));
    assert_eq!(source.reads.load(SeqCst), Settings::default().warm_ranges.len());

    let asker = process(&rig, &source).await;
    let week = json!({"funnel_id": "f", "time_range": "7d", "complete_only": true});
    let reply = asker.ask(funnel("a", json!({})).into(), Request::Funnel(query(week)), Known::default()).await;
    assert!(matches!(reply, Ok(Reply::Done(_))), "{reply:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_panic_fails_its_job_and_no_other() {
    let (rig, source) = (Rig::new(false, json!({})).await, Arc::new(Gated { open: true.into(), ..Gated::default() }));
    let service = process(&rig, &source).await;
    let doomed = submit(&service, "panic").await.unwrap();
    assert!(ended(&service, &doomed.job_id).await.error.unwrap().contains("panic"));
    let next = answer(&service, &funnel("a b", json!({})), &Request::Funnel(Query::default())).await;
    assert_eq!(users(&response(next)), [1, 1]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_result_does_not_outlive_the_relative_range_of_its_audience() {
    let mut rig = Rig::new(true, json!({})).await;
    rig.store(&script("ana:a@0 ana:tick@900000")).await;
    let compute = async |range| {
        let audience = json!({"did": [{"event_type": "tick", "time_range": range}], "did_not": [{"event_type": "x"}]});
        let closed = query(json!({"time_range": {"start": "2024-04-01", "end": "2024-04-02"}, "audience": audience}));
        let computed_at = rig.service.compute(funnel("a", json!({})).into(), closed).await.unwrap().computed_at;
        until(async || (rfc3339(funneld::now()) != computed_at).then_some(())).await;
        computed_at
    };
    let fixed = json!({"start": "2024-04-01"});
    assert_eq!(compute(fixed.clone()).await, compute(fixed).await);
    assert_ne!(compute(json!("24h")).await, compute(json!("24h")).await);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_polled_result_warns_of_what_was_never_stored() {
    let (rig, source) = (Rig::new(false, json!({})).await, Arc::default());
    let (service, warnings) = (process(&rig, &source).await, vec!["Monday is missing.".to_owned()]);
    let job = submit_knowing(&service, "a b", Known { warnings: warnings.clone(), ..Known::default() }).await.unwrap();
    source.open.store(true, SeqCst);
    let result = ended(&service, &job.job_id).await.result.unwrap();
    assert_eq!(response(Arc::unwrap_or_clone(result)).warnings, warnings);
}
