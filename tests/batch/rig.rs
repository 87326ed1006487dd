//! A store with one partition whose checkpoints the test makes, and the batch services on it.

use std::{sync::Arc, time::Duration};

use funneld::batch::{self, Answer, JobStatus, Known, Reply, Request, Service, Setup};
use funneld::history::{self, Import, Imported, StoredFile, Writer};
use funneld::model::{Funnel, Query};
use funneld::rollup::Response;
use funneld::store::{Commit, Lease, Objects, Progress, Store, Stream};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::events::{decode, funnel, mapping, response};
use crate::support::PATIENCE;

pub struct Rig {
    pub store: Store,
    pub service: Service,
    history: history::Settings,
    writer: Writer,
    lease: Lease,
    progress: Progress,
    dir: TempDir,
}

impl Rig {
    /// On a folder, or else on a store that is read like a remote one.
    pub async fn new(in_folder: bool, history: Value) -> Self {
        let dir = TempDir::new().unwrap();
        let objects =
            if in_folder { Objects::in_folder(&dir.path().join("store")).unwrap() } else { Objects::in_memory() };
        let store = Store::open(objects, &Stream { partitions: 1, ..Stream::default() }, false).await.unwrap();
        let history: history::Settings = serde_json::from_value(history).unwrap();
        let service = Service::start(setup(&store, &history, &dir)).await.unwrap();
        let writer = service.history_writer(0, &dir.path().join("events")).unwrap();
        let lease = store.take(0, "", &dir.path().join("state")).await.unwrap();
        Self { store, service, history, writer, lease, progress: Progress::default(), dir }
    }

    /// The setup of another process on the same store.
    pub fn setup(&self) -> Setup {
        setup(&self.store, &self.history, &self.dir)
    }

    pub fn ends(&self) -> Vec<i64> {
        vec![self.progress.next_offset]
    }

    pub fn append(&mut self, events: &[Value]) {
        decode(events, &mapping(), &[], |at, event| {
            self.writer.append(event, self.progress.next_offset + at as i64);
            self.progress.clock = self.progress.clock.max(Some(event.clock));
        });
        self.progress.next_offset += events.len() as i64;
    }

    pub async fn checkpoint(&mut self) {
        let events = self.writer.close(&self.lease.manifest().events, self.progress.clock, false).unwrap();
        self.progress.erasures_applied = self.service.erasures().borrow().number();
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

fn setup(store: &Store, history: &history::Settings, dir: &TempDir) -> Setup {
    let (settings, dir) = (batch::Settings::default(), dir.path().join("batch"));
    Setup { settings, history: history.clone(), store: store.clone(), dir, source: None, funnels: Box::new(Vec::new) }
}

/// The answer, by way of the job if there is one.
pub async fn answer(service: &Service, funnel: &Funnel, request: &Request) -> Answer {
    match service.ask(Arc::new(funnel.clone()), request.clone(), Known::default()).await.unwrap() {
        Reply::Done(answer) => answer,
        Reply::Pending(job) => ended(service, &job.job_id).await.result.unwrap(),
    }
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
