//! Jobs, across processes, and the cache.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use funneld::batch::{Error, Job, JobStatus, Known, Reply, Request, Scan, Service, Settings, Setup, Source};
use funneld::model::Query;
use serde_json::json;

use crate::events::*;
use crate::rig::{Rig, answer, ended, until};

/// A source that stalls halfway until it is opened.
#[derive(Default)]
struct Gated {
    open: AtomicBool,
    reads: AtomicUsize,
}

impl Source for Gated {
    fn read(&self, scan: &Scan) -> anyhow::Result<()> {
        self.reads.fetch_add(1, SeqCst);
        while !self.open.load(SeqCst) {
            scan.report_progress(0.5)?;
            std::thread::sleep(Duration::from_millis(10));
        }
        Listed(script("ana:a@0 ana:b@1"), Default::default()).read(scan)
    }
}

async fn process(rig: &Rig, source: &Arc<Gated>) -> Service {
    let settings = Settings { patience: "1s".parse().unwrap(), concurrency: 1, queue: 1, ..Settings::default() };
    Service::start(Setup { settings, source: Some(source.clone()), ..rig.setup().await }).unwrap()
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
    assert_eq!((job.status, job.progress), (JobStatus::Running, 0.4));
    assert_eq!(submit(&second, "a b").await.unwrap(), job);
    assert_eq!(source.reads.load(SeqCst), 1);

    source.open.store(true, SeqCst);
    let result = ended(&second, &job.job_id).await.result.unwrap();
    assert_eq!(users(&response(result.clone())), [1, 1]);
    assert_eq!(answer(&second, &funnel("a b", json!({})), &Request::Funnel(Query::default())).await, result);
    assert_eq!(second.job("../identity").await.unwrap(), None);
}

#[tokio::test(flavor = "multi_thread")]
async fn jobs_queue_up_to_a_limit_and_any_process_cancels_them() {
    let (rig, source) = (Rig::new(false, json!({})).await, Arc::default());
    let (first, second) = (process(&rig, &source).await, process(&rig, &source).await);
    let (running, queued) = (submit(&first, "a").await.unwrap(), submit(&first, "b").await.unwrap());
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
    let nightly_at =
        jiff::tz::TimeZone::UTC.to_datetime(jiff::Timestamp::now()).time().wrapping_add(Duration::from_secs(2));
    let start = async || {
        let (settings, funnels) =
            (Settings { nightly_at, ..Settings::default() }, Box::new(|| vec![funnel("a", json!({})).into()]));
        Service::start(Setup { settings, source: Some(source.clone()), funnels, ..rig.setup().await })
    };
    let _processes = (start().await.unwrap(), start().await.unwrap());
    until(async || (source.reads.load(SeqCst) == 2).then_some(())).await;

    source.open.store(false, SeqCst);
    let (asker, week) =
        (process(&rig, &source).await, json!({"funnel_id": "f", "time_range": "7d", "complete_only": true}));
    let reply = asker.ask(funnel("a", json!({})).into(), Request::Funnel(query(week)), Known::default()).await;
    source.open.store(true, SeqCst);
    assert!(matches!(reply, Ok(Reply::Done(_))), "{reply:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_polled_result_warns_of_what_was_never_stored() {
    let (rig, source) = (Rig::new(false, json!({})).await, Arc::default());
    let (service, warnings) = (process(&rig, &source).await, vec!["Monday is missing.".to_owned()]);
    let job = submit_knowing(&service, "a b", Known { warnings: warnings.clone(), ..Known::default() }).await.unwrap();
    source.open.store(true, SeqCst);
    assert_eq!(response(ended(&service, &job.job_id).await.result.unwrap()).warnings, warnings);
}
