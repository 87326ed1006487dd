//! Asking for an erasure.

use anyhow::{Context, Result};
use hashbrown::{HashMap, HashSet};

use super::blocking::blocking;
use super::error::Error;
use super::handle::Node;
use crate::erasure::{ErasureStatus, ErasureTarget};
use crate::history::InputEnd;
use crate::live::IdNeighbours;
use crate::model::UserKey;

impl Node {
    /// Erases some people's events so far, everywhere. What they send after this returns counts anew.
    pub async fn erase(&self, tenant: &str, target: &ErasureTarget) -> Result<ErasureStatus, Error> {
        let request = target.to_request(tenant, crate::now())?;
        let mut target = target.clone();
        let mut known = HashMap::new();
        self.look_up(&request.named, &mut known).await?;
        if request.undecided.is_some_and(|user| known[&user].is_some()) {
            target.user_ids.extend(target.id.take());
        }
        target.linked = self.people_of(request.named, known).await?;

        let ends = self.input_ends().await.map_err(|error| Error::Unavailable(format!("{error:#}")))?;
        let status = self.eraser.erase(tenant, &target, ends).await?;
        self.cluster.announce_erasures().await;
        Ok(status)
    }

    /// All the ids of the people that `named` belong to, as the live state has them. It knows the links that no
    /// checkpoint holds yet, and with `--no-history` it alone knows any.
    async fn people_of(
        &self,
        named: Vec<UserKey>,
        mut known: HashMap<UserKey, Option<IdNeighbours>>,
    ) -> Result<Vec<UserKey>, Error> {
        let mut people: HashSet<_> = named.iter().copied().collect();
        let mut newest = named;
        while !newest.is_empty() {
            self.look_up(&newest, &mut known).await?;
            let found = || newest.iter().filter_map(|id| known[id].as_ref());
            let owners: Vec<_> = found().filter_map(|id| id.owner).collect();
            let claimed: Vec<_> = found().flat_map(|id| &id.claimed).copied().collect();
            self.look_up(&claimed, &mut known).await?;
            let is_theirs =
                |id: &UserKey| known[id].as_ref().and_then(|id| id.owner).is_some_and(|it| people.contains(&it));
            newest = owners.into_iter().chain(claimed.into_iter().filter(is_theirs)).collect();
            newest.retain(|id| people.insert(*id));
        }
        Ok(people.into_iter().collect())
    }

    /// Adds to `known` what the homes of `ids` have of them.
    async fn look_up(&self, ids: &[UserKey], known: &mut HashMap<UserKey, Option<IdNeighbours>>) -> Result<(), Error> {
        let new: Vec<_> = ids.iter().copied().filter(|id| known.try_insert(*id, None).is_ok()).collect();
        match self.cluster.links_of(&new).await {
            Ok(found) => known.extend(found.into_iter().map(|id| (id.id, Some(id)))),
            // The erasure's follow-up finds them in the stored events.
            Err(_) if self.pipeline.partitions.stores_events => {}
            Err(why) => return Err(Error::Unavailable(why)),
        }
        Ok(())
    }

    /// The offset that the next record of each input will have.
    async fn input_ends(&self) -> Result<Vec<InputEnd>> {
        if let Some(kafka) = self.pipeline.kafka.clone() {
            return blocking(move || kafka.event_ends()).await;
        }
        let task = self.process.tasks().pop().context("the files are not being read yet")?;
        Ok(vec![InputEnd { topic: String::new(), partition: 0, offset: task.report().event_offsets }])
    }
}
