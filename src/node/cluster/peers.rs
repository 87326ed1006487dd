//! Asking each partition's owner, be it this process or another.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use futures::future::join_all;
use parking_lot::Mutex;
use serde::de::IgnoredAny;
use tokio::sync::watch;

use super::protocol::{PartitionReply, PeerCall, PeerRequest, PeerResponse, VERSION};
use super::replies::reply;
use crate::live::{IdNeighbours, RollupAnswer, RollupQuery};
use crate::model::{Millis, UserKey};
use crate::node::pipeline::Pipeline;
use crate::node::process::Process;
use crate::node::task::{RECENT, Rejected};
use crate::store::{CheckpointSummary, Epoch};

/// Where on a process's API the others ask it.
pub const PEER_PATH: &str = "/v1/internal/peer";
const IDS_IN_A_REQUEST: usize = 5000;

/// What a partition's newest manifest says.
#[derive(Debug, Clone, Default)]
pub(super) struct Owner {
    pub address: String,
    pub epoch: Epoch,
    pub checkpoint: CheckpointSummary,
}

/// By partition, its owner's address and reply; `None` where no owner answers.
pub(super) type Replies<T> = Vec<Option<(String, T)>>;

pub struct Cluster {
    process: Arc<Process>,
    pub(super) pipeline: Arc<Pipeline>,
    own_address: String,
    client: reqwest::Client,
    owners: Mutex<BTreeMap<u32, Owner>>,
    /// The newest time of the stream's clock by which every event has reached its home, and when the clock showed it.
    pub(super) settled: Mutex<Option<(Millis, Instant)>>,
    /// All that had been sent by this moment has reached its home. It is followed only while someone waits for it.
    pub(super) arrived: watch::Sender<Option<Instant>>,
}

impl Cluster {
    pub fn new(process: Arc<Process>, pipeline: Arc<Pipeline>, own_address: String) -> Result<Self> {
        // Peers speak plain HTTP, so no certificates need loading.
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).connect_timeout(Duration::from_secs(1));
        Ok(Self {
            process,
            pipeline,
            own_address,
            client: client.build()?,
            owners: Mutex::default(),
            settled: Mutex::default(),
            arrived: watch::Sender::default(),
        })
    }

    pub fn own_address(&self) -> &str {
        &self.own_address
    }

    /// Each partition's share of an answer; `None` for one that does not count that version of the funnel.
    /// It fails, with the reason, if an owner does not answer: a missing partition is never read as zero.
    pub async fn rollups(&self, query: &RollupQuery) -> Result<Vec<Option<RollupAnswer>>, String> {
        let responses = all_of(self.ask_all(&PeerRequest::Rollups(Box::new(query.clone()))).await)?;
        Ok(responses.map(|response| if let PeerResponse::Rollups(answer) = response { answer } else { None }).collect())
    }

    /// What the homes of `ids` know of their links. It fails likewise.
    pub async fn links_of(&self, ids: &[UserKey]) -> Result<Vec<IdNeighbours>, String> {
        let mut found = Vec::new();
        for ids in ids.chunks(IDS_IN_A_REQUEST) {
            for response in all_of(self.ask_all(&PeerRequest::Links(ids.to_vec())).await)? {
                if let PeerResponse::Links(some) = response {
                    found.extend(some);
                }
            }
        }
        Ok(found)
    }

    /// The newest rejected records of all partitions, newest first.
    pub async fn rejections(&self) -> Vec<Rejected> {
        let mut all = Vec::new();
        for (_, response) in self.ask_all(&PeerRequest::Rejected).await.into_iter().flatten() {
            if let PeerResponse::Rejected(some) = response {
                all.extend(some);
            }
        }
        all.sort_by_cached_key(|rejected| std::cmp::Reverse(rejected.at.parse::<jiff::Timestamp>().ok()));
        all.truncate(RECENT);
        all
    }

    /// Makes every owner hear of the newest erasures. One that does not answer hears within a second by itself, or as
    /// it takes its partition.
    pub async fn announce_erasures(&self) {
        self.ask_all(&PeerRequest::HearErasures).await;
    }

    /// Serves another process.
    pub async fn answer_peer(&self, body: &[u8]) -> Result<Vec<u8>> {
        let version = serde_json::from_slice::<PeerCall<IgnoredAny>>(body).map_or(1, |call| call.version);
        ensure!(version == VERSION, "the caller speaks version {version} of the peer protocol, and this pod {VERSION}");
        let call: PeerCall<PeerRequest> = serde_json::from_slice(body)?;
        Ok(serde_json::to_vec(&reply(&self.process, &self.pipeline, call.request, &call.partitions).await?)?)
    }

    pub(super) fn owner(&self, partition: u32) -> Option<Owner> {
        self.owners.lock().get(&partition).cloned()
    }

    pub(super) async fn ask_all(&self, request: &PeerRequest) -> Replies<PeerResponse> {
        let mut replies: Replies<_> = (0..self.pipeline.store.partitions()).map(|_| None).collect();
        let local: BTreeSet<u32> = self.process.tasks().iter().map(|task| task.partition).collect();
        let mut asked = BTreeSet::new();
        // First whom we know; then whom the manifests name, for the partitions that have moved.
        for reads_manifests in [false, true] {
            let wanted = missing(&replies);
            if reads_manifests {
                join_all(wanted.iter().map(|&partition| self.look_up_owner(partition))).await;
            }
            let mut by_owner: BTreeMap<String, Vec<u32>> = BTreeMap::new();
            for partition in wanted {
                let address = if local.contains(&partition) && !reads_manifests {
                    self.own_address.clone()
                } else {
                    self.owner(partition).unwrap_or_default().address
                };
                if !address.is_empty() && asked.insert((partition, address.clone())) {
                    by_owner.entry(address).or_default().push(partition);
                }
            }
            let calls = by_owner.iter().map(|(address, partitions)| self.ask_one(address, request, partitions));
            for (address, outcome) in by_owner.keys().zip(join_all(calls).await) {
                let answered = outcome.inspect_err(|error| tracing::debug!("{address} does not answer: {error:#}"));
                for PartitionReply { partition, epoch, response } in answered.unwrap_or_default() {
                    // An owner that a manifest has overtaken may not know it yet.
                    if self.owner(partition).is_none_or(|owner| owner.epoch <= epoch) {
                        replies[partition as usize] = Some((address.clone(), response));
                    }
                }
            }
        }
        replies
    }

    async fn look_up_owner(&self, partition: u32) {
        let latest = tokio::time::timeout(Duration::from_secs(2), self.pipeline.store.latest(partition));
        if let Ok(Ok(Some(manifest))) = latest.await {
            let checkpoint = manifest.progress.unwrap_or_default();
            self.owners.lock().insert(partition, Owner { address: manifest.owner, epoch: manifest.epoch, checkpoint });
        }
    }

    async fn ask_one(&self, address: &str, request: &PeerRequest, partitions: &[u32]) -> Result<Vec<PartitionReply>> {
        if address == self.own_address {
            return reply(&self.process, &self.pipeline, request.clone(), partitions).await;
        }
        let seconds = if matches!(request, PeerRequest::Rollups(_) | PeerRequest::Links(_)) { 10 } else { 2 };
        let call = PeerCall { version: VERSION, partitions: partitions.to_vec(), request };
        let post = self.client.post(format!("http://{address}{PEER_PATH}")).timeout(Duration::from_secs(seconds));
        let response = post.bearer_auth(self.pipeline.store.peer_secret()).json(&call).send().await?;
        if !response.status().is_success() {
            bail!("{}: {}", response.status(), response.text().await?);
        }
        let mut replies: Vec<PartitionReply> = response.json().await?;
        replies.retain(|reply| partitions.contains(&reply.partition));
        Ok(replies)
    }
}

/// Names the partitions whose reply is missing, if any is.
pub(super) fn unanswered<T>(replies: &Replies<T>) -> Option<String> {
    let missing = missing(replies);
    (!missing.is_empty())
        .then(|| format!("No owner answers for partitions {missing:?}; they may be moving or restoring."))
}

fn missing<T>(replies: &Replies<T>) -> Vec<u32> {
    (0..).zip(replies).filter(|(_, reply)| reply.is_none()).map(|(partition, _)| partition).collect()
}

fn all_of<T>(replies: Replies<T>) -> Result<impl Iterator<Item = T>, String> {
    match unanswered(&replies) {
        Some(why) => Err(why),
        None => Ok(replies.into_iter().flatten().map(|(_, response)| response)),
    }
}
