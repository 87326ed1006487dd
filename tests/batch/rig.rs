//! A store with one partition whose checkpoints the test makes, and the batch services on it.

use std::{sync::Arc, time::Duration};

use funneld::batch::{self, Answer, JobStatus, Known, Reply, Request, Service, ServiceSetup};
use funneld::erasure::{Eraser, ErasureStatus, ErasureTarget};
use funneld::history::{self, History, Import, Imported, InputEnd, RecordPosition, StoredFile, Writer};
use funneld::model::{Funnel, Query};
use funneld::rollup::Response;
use funneld::store::{CheckpointSummary, Commit, Lease, Objects, Store, Stream};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::events::{decode, funnel, mapping, response};
use crate::support::PATIENCE;

pub struct Rig {
    pub store: Store,
    pub service: Service,
    pub eraser: Eraser,
    pub history: History,
    writer: Writer,
    lease: Lease,
    progress: CheckpointSummary,
    dir: TempDir,
}

impl Rig {
    /// On a folder, or else on a store that is read like a remote one.
    pub async fn new(in_folder: bool, history: Value) -> Self {
        let dir = TempDir::new().unwrap();
        let objects =
            if in_folder { Objects::in_folder(&dir.path().join("store")).unwrap() } else { Objects::in_memory() };
        let store = Store::open(objects, &Stream { partitions: 1, ..Stream::default() }, false).await.unwrap();
        let settings: history::Settings = serde_json::from_value(history).unwrap();
        let history = History::start(settings, &store, dir.path().join("batch")).await.unwrap();
        let service = Service::start(setup(history.clone(), &dir)).unwrap();
        let eraser = Eraser::start(history.clone(), service.clone());
        let writer = history.writer(0, 0, &dir.path().join("events")).unwrap();
        let lease = store.take(0, "", &dir.path().join("state")).await.unwrap();
        Self { store, service, eraser, history, writer, lease, progress: CheckpointSummary::default(), dir }
    }

    /// The setup of another process on the same store.
    pub async fn setup(&self) -> ServiceSetup {
        setup(History::open(self.history.settings().clone(), &self.store).await.unwrap(), &self.dir)
    }

    /// Requests an erasure, which the partition does not hear of yet.
    pub async fn request_erasure(&self, target: ErasureTarget) -> ErasureStatus {
        let end = InputEnd { topic: String::new(), partition: 0, offset: self.progress.next_offset };
        self.eraser.erase("default", &target, vec![end]).await.unwrap()
    }

    /// Requests the erasure of one id, and applies it.
    pub async fn erase(&mut self, id: &str) -> ErasureStatus {
        let status = self.request_erasure(ErasureTarget { id: Some(id.into()), ..Default::default() }).await;
        self.apply_erasures();
        status
    }

    pub fn apply_erasures(&mut self) {
        self.progress.erasures_applied = self.history.erasures().borrow().number();
        self.writer.erased_through(self.progress.erasures_applied);
    }

    /// Makes checkpoints until every erasure has its follow-up, and that is applied.
    pub async fn settle(&mut self) {
        until(async || {
            let is_settled = self.history.erasures().borrow().unsettled().next().is_none();
            self.checkpoint().await;
            is_settled.then_some(())
        })
        .await
    }

    pub fn append(&mut self, events: &[Value]) {
        decode(events, &mapping(), &[], |at, event| {
            let offset = self.progress.next_offset + at as i64;
            self.writer.append(event, RecordPosition { offset, ..Default::default() });
            self.progress.clock = self.progress.clock.max(Some(event.clock));
        });
        self.progress.next_offset += events.len() as i64;
    }

    pub async fn checkpoint(&mut self) {
        self.apply_erasures();
        let events = self.writer.close(&self.lease.manifest().events, self.progress.clock, false).unwrap();
        let commit = Commit { dir: self.dir.path().join("state"), progress: self.progress.clone(), events };
        self.lease.commit(commit).await.unwrap();
    }

    pub async fn store(&mut self, events: &[Value]) {
        self.append(events);
        self.checkpoint().await;
    }

    pub async fn import(&self, events: &[Value]) -> Imported {
        let import = Import::begin(self.store.base().clone(), self.dir.path()).unwrap();
        let mut writer = import.writer();
        decode(events, &mapping(), &[], |_, event| writer.append(event).unwrap());
        writer.finish().unwrap();
        import.commit().await.unwrap()
    }

    pub fn files(&self) -> Vec<StoredFile> {
        StoredFile::all(&self.lease.manifest().events, Some(0)).unwrap()
    }

    pub async fn checkpoint_until(&mut self, holds: impl Fn(&[StoredFile]) -> bool) {
        until(async || {
            self.checkpoint().await;
            holds(&self.files()).then_some(())
        })
        .await
    }

    /// An answer that no cache has had a part in.
    pub async fn ask(&self, funnel: &Funnel, request: &Request) -> Answer {
        let mut unasked = funnel.clone();
        unasked.version.0 = fastrand::u64(..);
        let mut answer = answer(&self.service, &unasked, request).await;
        if let Answer::Funnel(response) = &mut answer {
            response.funnel_version = funnel.version.to_string();
        }
        answer
    }

    pub async fn count(&self, steps: &str, query: Query) -> Response {
        response(self.ask(&funnel(steps, json!({})), &Request::Funnel(query)).await)
    }
}

fn setup(history: History, dir: &TempDir) -> ServiceSetup {
    let settings = batch::Settings::default();
    ServiceSetup {
        settings,
        history,
        dir: dir.path().join("batch"),
        source: None,
        funnels: Box::new(Vec::new),
        partition_ends: Box::new(|| Box::pin(async { Vec::new() })),
    }
}

/// The answer, by way of the job if there is one.
pub async fn answer(service: &Service, funnel: &Funnel, request: &Request) -> Answer {
    let answer = match service.ask(Arc::new(funnel.clone()), request.clone(), Known::default()).await.unwrap() {
        Reply::Done(answer) => answer,
        Reply::Pending(job) => ended(service, &job.job_id).await.result.unwrap(),
    };
    Arc::unwrap_or_clone(answer)
}

pub async fn ended(service: &Service, id: &str) -> batch::Job {
    let has_ended = |job: &batch::Job| matches!(job.status, JobStatus::Completed | JobStatus::Failed);
    until(async || service.job(id).await.unwrap().filter(has_ended)).await
}

pub async fn until<T>(mut attempt: impl AsyncFnMut() -> Option<T>) -> T {
    let attempts = async {
        loop {
            match attempt().await {
                Some(found) => return found,
                None => tokio::time::sleep(Duration::from_millis(50)).await,
            }
        }
    };
    tokio::time::timeout(PATIENCE, attempts).await.expect("the condition never held")
}
