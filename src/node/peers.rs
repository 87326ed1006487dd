//! Asking each partition's owner, be it this process or another.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use futures::future::join_all;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;

use super::context::{Context, blocking};
use super::task::{Standing, Task};
use super::{Error, Node, Rejected, chores};
use crate::live::{Partial, Question};
use crate::store::Epoch;

/// Where on a process's API the others ask it.
pub const PEER_PATH: &str = "/v1/internal/peer";

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Ask {
    Standing,
    Users,
    Counts(Box<Question>),
    Rejected,
}

/// One partition's reply.
#[derive(Debug, Serialize, Deserialize)]
pub enum Said {
    Standing(Standing),
    Users(Vec<u64>),
    /// `None` if the partition does not count that version of the funnel.
    Counts(Option<Partial>),
    Rejected(Vec<Rejected>),
}

type Replies = Vec<(u32, Epoch, Said)>;

/// What a partition's newest manifest says.
#[derive(Debug, Clone, Default)]
pub struct Owner {
    pub address: String,
    pub epoch: Epoch,
    pub checkpoint: crate::store::Progress,
}

pub struct Peers {
    own_address: String,
    client: reqwest::Client,
    owners: Mutex<BTreeMap<u32, Owner>>,
}

impl Peers {
    pub fn new(own_address: String) -> Result<Self> {
        // Peers speak plain HTTP, so no certificates need loading.
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).connect_timeout(Duration::from_secs(1));
        Ok(Self { own_address, client: client.build()?, owners: Mutex::default() })
    }

    pub fn own_address(&self) -> &str {
        &self.own_address
    }

    pub fn owner(&self, partition: u32) -> Option<Owner> {
        self.owners.lock().get(&partition).cloned()
    }
}

impl Context {
    /// Each partition's owner and its reply; `None` where no owner answers.
    pub async fn ask_all(self: &Arc<Self>, ask: &Ask) -> Vec<Option<(String, Said)>> {
        let mut replies: Vec<_> = (0..self.store.partitions()).map(|_| None).collect();
        let missing =
            |replies: &[Option<_>]| (0..).zip(replies).filter(|(_, reply)| reply.is_none()).map(|(at, _)| at).collect();
        let local: BTreeSet<u32> = self.tasks.read().keys().copied().collect();
        let mut asked = BTreeSet::new();
        // First whom we know; then whom the manifests name, for the partitions that have moved.
        for reads_manifests in [false, true] {
            let wanted: Vec<u32> = missing(&replies);
            if reads_manifests {
                join_all(wanted.iter().map(|&partition| self.look_up_owner(partition))).await;
            }
            let mut by_owner: BTreeMap<String, Vec<u32>> = BTreeMap::new();
            for partition in wanted {
                let is_ours = local.contains(&partition) && !reads_manifests;
                let address = if is_ours {
                    Some(self.peers.own_address.clone())
                } else {
                    self.peers.owner(partition).map(|o| o.address)
                };
                if let Some(address) =
                    address.filter(|address| !address.is_empty() && asked.insert((partition, address.clone())))
                {
                    by_owner.entry(address).or_default().push(partition);
                }
            }
            let calls = by_owner.iter().map(|(address, partitions)| self.ask_one(address, ask, partitions));
            for (address, outcome) in by_owner.keys().zip(join_all(calls).await) {
                let said = outcome.inspect_err(|error| tracing::debug!("{address} does not answer: {error:#}"));
                for (partition, epoch, said) in said.unwrap_or_default() {
                    // An owner that a manifest has overtaken may not know it yet.
                    if self.peers.owner(partition).is_none_or(|owner| owner.epoch <= epoch) {
                        replies[partition as usize] = Some((address.clone(), said));
                    }
                }
            }
        }
        replies
    }

    pub async fn user_samples(self: &Arc<Self>) -> Vec<Vec<u64>> {
        let users = |reply| if let Some((_, Said::Users(users))) = reply { users } else { Vec::new() };
        self.ask_all(&Ask::Users).await.into_iter().map(users).collect()
    }

    async fn look_up_owner(&self, partition: u32) {
        if let Ok(Ok(Some(manifest))) = tokio::time::timeout(Duration::from_secs(2), self.store.latest(partition)).await
        {
            let owner = Owner {
                address: manifest.owner,
                epoch: manifest.epoch,
                checkpoint: manifest.progress.unwrap_or_default(),
            };
            self.peers.owners.lock().insert(partition, owner);
        }
    }

    async fn ask_one(self: &Arc<Self>, address: &str, ask: &Ask, partitions: &[u32]) -> Result<Replies> {
        if address == self.peers.own_address {
            return self.reply(ask.clone(), partitions).await;
        }
        let patience = Duration::from_secs(if matches!(ask, Ask::Counts(_)) { 10 } else { 2 });
        let request = self.peers.client.post(format!("http://{address}{PEER_PATH}")).timeout(patience);
        let response = request.bearer_auth(self.store.peer_secret()).json(&(ask, partitions)).send().await?;
        if !response.status().is_success() {
            bail!("{}: {}", response.status(), response.text().await?);
        }
        let replies: Replies = response.json().await?;
        Ok(replies.into_iter().filter(|(partition, ..)| partitions.contains(partition)).collect())
    }

    /// Replies for those of `partitions` that this process counts.
    async fn reply(self: &Arc<Self>, ask: Ask, partitions: &[u32]) -> Result<Replies> {
        let tasks: Vec<_> = self.tasks().into_iter().filter(|task| partitions.contains(&task.partition)).collect();
        let (context, waits_for_state) = (self.clone(), matches!(ask, Ask::Users | Ask::Counts(_)));
        let reply = move || tasks.iter().filter_map(|task| context.reply_for(task, &ask).transpose()).collect();
        if waits_for_state { blocking(reply).await } else { reply() }
    }

    fn reply_for(&self, task: &Task, ask: &Ask) -> Result<Option<(u32, Epoch, Said)>> {
        let mut standing = task.standing();
        let (partition, epoch) = (task.partition, standing.epoch);
        let said = match ask {
            Ask::Standing => {
                standing.is_behind |= self.awake_at.lock().elapsed() > chores::FROZEN;
                standing.is_published = self.publisher.shows(partition, standing.next_offset);
                Some(Said::Standing(standing))
            }
            Ask::Users => task.state().map(|state| Said::Users(state.partition.sample.users())),
            Ask::Counts(question) => {
                task.state().map(|state| state.partition.answer(question)).transpose()?.map(Said::Counts)
            }
            Ask::Rejected => {
                Some(Said::Rejected(self.outbox.recent().into_iter().filter(|r| r.partition == partition).collect()))
            }
        };
        Ok(said.map(|said| (partition, epoch, said)))
    }
}

impl Node {
    /// Whether a caller shares this process's store.
    pub fn is_peer(&self, secret: &str) -> bool {
        secret.as_bytes().ct_eq(self.0.store.peer_secret().as_bytes()).into()
    }

    /// Serves another process that shares the store.
    pub async fn answer_peer(&self, secret: &str, body: &[u8]) -> Result<Vec<u8>, Error> {
        if !self.is_peer(secret) {
            return Err(Error::NotAPeer);
        }
        let (ask, partitions): (Ask, Vec<u32>) = serde_json::from_slice(body).map_err(anyhow::Error::new)?;
        Ok(serde_json::to_vec(&self.0.reply(ask, &partitions).await?).map_err(anyhow::Error::new)?)
    }
}
