//! The numbered list of users whose events are to be forgotten.

use std::{collections::BTreeSet, sync::Arc};

use anyhow::Result;
use hashbrown::HashMap;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::StoredFile;
use crate::model::{Millis, UserKey};
use crate::store::{Documents, Store};

/// A request to erase a user, or the sequel that settles one.
///
/// A request has the ids that stored events link to the user at that moment. Its sequel comes once checkpoints hold all
/// the events that it covers, and has the ids that only those link. Ids are kept as hashes.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Erasure {
    #[serde(skip)]
    pub number: u64,
    /// In a sequel, the number of its request.
    pub settles: Option<u64>,
    pub tenant: String,
    /// In a request, the user comes first.
    pub users: Vec<UserKey>,
    /// Without this, as in format 1, each key stands for the user id and the anonymous id of its text.
    #[serde(default)]
    pub separates_ids: bool,
    pub requested_at: Millis,
    /// The log that `ends` are offsets of.
    pub log: String,
    /// Each partition's end at the request. Events from there on count anew.
    pub ends: Vec<i64>,
}

impl Erasure {
    fn request(&self) -> u64 {
        self.settles.unwrap_or(self.number)
    }

    /// Whether a file of the request's tenant may still hold an event that it erases.
    pub fn may_touch(&self, file: &StoredFile) -> bool {
        let about = &file.about;
        self.number > about.erased_through && self.reaches(file.partition, about.first_offset, about.oldest)
    }

    /// Imported events, and those of another log, have no offset to go by.
    pub fn reaches(&self, partition: Option<u32>, offset: i64, time: Millis) -> bool {
        let end = partition.and_then(|partition| self.ends.get(partition as usize));
        end.map_or(time <= self.requested_at, |end| offset < *end)
    }
}

#[derive(Debug, Clone, Default)]
pub struct Erasures {
    /// In the order of their numbers.
    all: Vec<Arc<Erasure>>,
    by_user: HashMap<UserKey, Vec<Arc<Erasure>>>,
    /// Requests, in order.
    by_tenant: HashMap<String, Vec<Arc<Erasure>>>,
    newest: HashMap<String, u64>,
    unsettled: BTreeSet<u64>,
}

impl Erasures {
    /// That of the newest; 0 if there is none.
    pub fn number(&self) -> u64 {
        self.all.last().map_or(0, |erasure| erasure.number)
    }

    pub fn after(&self, number: u64) -> &[Arc<Erasure>] {
        &self.all[self.all.partition_point(|erasure| erasure.number <= number)..]
    }

    /// Every request up to this number has its sequel.
    pub fn settled(&self) -> u64 {
        self.unsettled.first().map_or(self.number(), |first| first - 1)
    }

    pub fn unsettled(&self) -> impl Iterator<Item = &Arc<Erasure>> {
        self.unsettled.iter().filter_map(|&number| self.request(number))
    }

    pub fn request(&self, number: u64) -> Option<&Arc<Erasure>> {
        self.after(number.checked_sub(1)?).first().filter(|found| found.number == number && found.settles.is_none())
    }

    pub fn sequel_of(&self, request: u64) -> Option<&Arc<Erasure>> {
        self.after(request).iter().find(|erasure| erasure.settles == Some(request))
    }

    /// The number of the newest entry that erased any of a tenant's users; 0 if none has.
    pub fn newest_of(&self, tenant: &str) -> u64 {
        self.newest.get(tenant).copied().unwrap_or(0)
    }

    /// Whether any erasure is of this user.
    pub fn names(&self, user: UserKey) -> bool {
        self.by_user.contains_key(&user)
    }

    /// Whether the event at this offset of a partition is erased.
    #[inline]
    pub fn covers(&self, user: UserKey, partition: u32, offset: i64, time: Millis) -> bool {
        !self.all.is_empty() && self.covers_through(u64::MAX, user, Some(partition), offset, time)
    }

    /// Whether a request up to `last`, or its sequel, erases the event.
    pub fn covers_through(&self, last: u64, user: UserKey, partition: Option<u32>, offset: i64, time: Millis) -> bool {
        let mut erasures = self.by_user.get(&user).into_iter().flatten();
        erasures.any(|erasure| erasure.request() <= last && erasure.reaches(partition, offset, time))
    }

    /// Whether the file may hold an event that a request up to `last` erases.
    pub fn may_touch(&self, file: &StoredFile, last: u64) -> bool {
        // A later request reaches all that an earlier one does.
        let touches = |requests: &Vec<Arc<Erasure>>| {
            let known = &requests[..requests.partition_point(|request| request.number <= last)];
            known.last().is_some_and(|request| request.may_touch(file))
        };
        match &file.about.tenants {
            Some(tenants) => tenants.iter().filter_map(|tenant| self.by_tenant.get(tenant)).any(touches),
            None => self.by_tenant.values().any(touches),
        }
    }

    fn add(&mut self, erasure: Erasure) {
        let erasure = Arc::new(erasure);
        match erasure.settles {
            Some(request) => drop(self.unsettled.remove(&request)),
            None => {
                self.unsettled.insert(erasure.number);
                self.by_tenant.entry_ref(&erasure.tenant).or_default().push(Arc::clone(&erasure));
            }
        }
        if !erasure.users.is_empty() {
            self.newest.insert(erasure.tenant.clone(), erasure.number);
        }
        erasure.users.iter().for_each(|user| self.by_user.entry(*user).or_default().push(Arc::clone(&erasure)));
        self.all.push(erasure);
    }
}

/// The list in the store, and this process's copy of it.
#[derive(Debug)]
pub struct ErasureLog {
    documents: Documents,
    log: String,
    known: watch::Sender<Arc<Erasures>>,
}

impl ErasureLog {
    pub async fn open(store: &Store) -> Result<Self> {
        // Files are read from their start by each generation, and may be others by then.
        let log = match store.stream() {
            stream if stream.topic.is_empty() => store.generation().to_string(),
            stream => format!("{}/{}", stream.topic, stream.topic_id),
        };
        let opened = Self { documents: store.documents("erasures"), log, known: watch::Sender::default() };
        opened.refresh().await?;
        Ok(opened)
    }

    pub fn watch(&self) -> watch::Receiver<Arc<Erasures>> {
        self.known.subscribe()
    }

    /// The list as the store has it now.
    pub async fn refresh(&self) -> Result<Arc<Erasures>> {
        let known = self.known.borrow().number();
        let new = self.documents.after::<Erasure>(known).await?;
        self.known.send_if_modified(|erasures| {
            let known = erasures.number();
            for (number, mut erasure) in new.into_iter().filter(|(number, _)| *number > known) {
                if !erasure.separates_ids {
                    erasure.users = erasure.users.iter().flat_map(|key| [*key, key.namesake()]).collect();
                }
                let ends = if erasure.log == self.log { erasure.ends } else { Vec::new() };
                Arc::make_mut(erasures).add(Erasure { number, ends, ..erasure });
            }
            erasures.number() > known
        });
        Ok(Arc::clone(&self.known.borrow()))
    }

    /// Adds a request, and gives its number.
    pub async fn request(&self, tenant: &str, users: Vec<UserKey>, ends: Vec<i64>) -> Result<u64> {
        let (tenant, log) = (tenant.to_owned(), self.log.clone());
        let erasure = Erasure {
            number: 0,
            settles: None,
            tenant,
            users,
            separates_ids: true,
            requested_at: crate::now(),
            log,
            ends,
        };
        self.documents.append(&erasure).await
    }

    /// Adds the sequel of a request, unless another process has.
    pub async fn settle(&self, request: &Erasure, more_users: Vec<UserKey>) -> Result<()> {
        let sequel = Erasure { settles: Some(request.number), users: more_users, ..request.clone() };
        loop {
            let known = self.refresh().await?;
            if !known.unsettled.contains(&request.number) {
                return Ok(());
            }
            self.documents.create(known.number() + 1, &sequel).await?;
        }
    }
}
