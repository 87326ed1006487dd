//! Taking a partition over, and rolling it back.

use std::{collections::HashMap, path::Path};

use anyhow::{Context, Result, bail};

use super::{Epoch, Lease, Manifest, Refusal, Store, failpoint, manifest::Created, metrics, sealed::Damaged};
use crate::model::{Millis, rfc3339};

/// How often a takeover races the old owner's commits before it gives up for now.
const ATTEMPTS: usize = 8;

impl Store {
    /// Fences the partition's earlier owners, and makes `dir` hold its newest good checkpoint: nothing before the
    /// first. Files already in `dir` serve as a cache. Peers will reach this process at `address`.
    pub async fn take(&self, partition: u32, address: &str, dir: &Path) -> Result<Lease> {
        metrics::register();
        let lease = async {
            self.identity.check_current(&self.objects).await?;
            let fence = self.fence(partition, address).await?;
            failpoint("fenced");
            let manifest = self.recover(partition, fence, dir).await?;
            failpoint("restored");
            Lease::new(self.clone(), partition, manifest, dir)
        };
        lease.await.inspect_err(|_| metrics::failed("take"))
    }

    /// The checkpoint that a partition had at `time`.
    pub async fn checkpoint_at(&self, partition: u32, time: Millis) -> Result<Manifest> {
        let mut kept = self.checkpoints(partition).await?;
        kept.retain(|manifest| manifest.progress.is_some());
        let oldest = kept.first().with_context(|| format!("partition {partition} has no checkpoint"))?.written_at;
        let found = kept.into_iter().rfind(|manifest| manifest.written_at <= time).with_context(|| {
            format!("partition {partition} has no checkpoint that old: its oldest is from {}", rfc3339(oldest))
        })?;
        self.check_whole(partition, &found).await?;
        Ok(found)
    }

    /// Makes an earlier checkpoint the newest. This fences the owner, which then takes the partition anew.
    pub async fn roll_back(&self, partition: u32, to: &Manifest) -> Result<()> {
        for _ in 0..ATTEMPTS {
            let fence = self.fence(partition, "").await?;
            // Until it was fenced, the owner was free to clean this checkpoint up.
            if self.manifests(partition).readable(to.number).await?.as_ref() != Some(to) {
                bail!("checkpoint {} of partition {partition} has just expired: try again", to.checkpoint);
            }
            if self.replace_checkpoint(partition, fence, to.clone()).await?.is_some() {
                return Ok(());
            }
        }
        bail!("other processes keep writing to partition {partition}: stop them, and try again")
    }

    /// Begins an epoch, with the checkpoint of the newest manifest.
    async fn fence(&self, partition: u32, owner: &str) -> Result<Manifest> {
        let manifests = self.manifests(partition);
        for _ in 0..ATTEMPTS {
            let numbers = manifests.numbers().await?;
            let base = match numbers.last() {
                None => Manifest::default(),
                Some(&newest) => match manifests.get(newest).await {
                    Ok(Some(manifest)) => manifest,
                    Ok(None) => continue,
                    Err(error) => self.fall_back(partition, error.downcast()?, newest, None).await?,
                },
            };
            let number = numbers.last().map_or(1, |newest| newest + 1);
            let written_at = (self.objects.now)();
            let manifest = Manifest { number, epoch: Epoch(number), owner: owner.to_owned(), written_at, ..base };
            if manifests.create(&manifest).await? == Created::Newest {
                return Ok(manifest);
            }
        }
        bail!("other processes keep writing to partition {partition}")
    }

    /// Restores the checkpoint of `fence`, or else the newest good one before it, which then becomes the newest.
    async fn recover(&self, partition: u32, fence: Manifest, dir: &Path) -> Result<Manifest> {
        let Err(error) = self.objects.restore(&fence.state, dir).await else { return Ok(fence) };
        let damage = error.downcast()?;
        let overtaken = || format!("another process took partition {partition} during its restore");
        // A newer owner's clean-up looks like damage.
        let found = self.fall_back(partition, damage, fence.checkpoint, Some(dir)).await;
        if !self.manifests(partition).is_newest(fence.number).await? {
            bail!(overtaken());
        }
        self.replace_checkpoint(partition, fence, found?).await?.with_context(overtaken)
    }

    /// Follows `fence` with a manifest that has the checkpoint of `with`; none if another process was faster.
    async fn replace_checkpoint(&self, partition: u32, fence: Manifest, with: Manifest) -> Result<Option<Manifest>> {
        let Manifest { number, epoch, owner, written_at, .. } = fence;
        let manifest = Manifest { number: number + 1, epoch, owner, written_at, ..with };
        Ok((self.manifests(partition).create(&manifest).await? == Created::Newest).then_some(manifest))
    }

    /// The newest whole checkpoint that was committed before `before`, restored into `dir` if one is given.
    async fn fall_back(
        &self,
        partition: u32,
        damage: Damaged,
        mut before: u64,
        dir: Option<&Path>,
    ) -> Result<Manifest> {
        let pass_over = |damage: &Damaged| {
            metrics::DAMAGED.inc();
            tracing::error!(partition, "{damage}; falling back to the checkpoint before, and replaying from there");
        };
        pass_over(&damage);
        let mut kept = self.checkpoints(partition).await?;
        kept.sort_by_key(|manifest| manifest.checkpoint);
        for manifest in kept.into_iter().rev() {
            if manifest.progress.is_none() || manifest.checkpoint >= before {
                continue;
            }
            before = manifest.checkpoint;
            let outcome = match (self.check_whole(partition, &manifest).await, dir) {
                (Ok(()), Some(dir)) => self.objects.restore(&manifest.state, dir).await,
                (outcome, _) => outcome,
            };
            match outcome {
                Ok(()) => return Ok(manifest),
                Err(error) => pass_over(&error.downcast()?),
            }
        }
        bail!(Refusal(format!(
            "partition {partition} has no good checkpoint in the store {}: {damage}. Put that object back from a \
             backup, or count anew from what the log holds with `funneld restore --empty`",
            self.objects
        )))
    }

    /// Fails with [`Damaged`] if a file of the checkpoint is missing or cut short.
    async fn check_whole(&self, partition: u32, manifest: &Manifest) -> Result<()> {
        let layout = self.layout(partition);
        let state = self.objects.list(&layout.state()).await?;
        let events = self.objects.list(&layout.events()).await?;
        let sizes: HashMap<&str, u64> =
            state.iter().chain(&events).map(|object| (object.location.as_ref(), object.size)).collect();
        match manifest.files().find(|(name, bytes)| sizes.get(name) != Some(bytes)) {
            Some((name, _)) => bail!(Damaged::new(name, "it is missing or has the wrong length")),
            None => Ok(()),
        }
    }
}
