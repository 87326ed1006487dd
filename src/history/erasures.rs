//! The numbered list of users whose events are to be forgotten, and which events each entry covers.
//!
//! A partition applies erasure `n` to its live state at some moment, and stamps every file that it writes from then on
//! with `n`. The erasure covers its users' rows in the files with a lower stamp. Those are just the events that left the
//! live state, so the two paths agree.
//!
//! ```text
//! log      ana bob ana │ ana bob      erasure 1, of ana, is applied at the bar
//! files    stamp 0     │ stamp 1      ana's first two events are covered; her third counts anew
//! ```

use std::{collections::BTreeSet, sync::Arc};

use hashbrown::HashMap;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::columns::{Columns, RecordPosition};
use super::file_stats::StoredFile;
use crate::model::{Invalid, Millis, UserKey};

/// Every process holds the whole list, at about 100 bytes an id.
const MAX_TENANT_IDS: usize = 1_000_000;
const MAX_IDS: usize = 4_000_000;

/// A request to erase some people, or the follow-up that settles one.
///
/// A request has the ids that stored events link to those people at that moment. Its follow-up comes once checkpoints
/// hold all the events that it covers, and has the ids that only those link. Ids are kept as hashes.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Erasure {
    pub number: u64,
    /// In a follow-up, the number of its request.
    pub settles: Option<u64>,
    pub tenant: String,
    /// The user ids and anonymous ids to erase.
    pub users: Vec<UserKey>,
    /// Those that the request named.
    pub named: Vec<UserKey>,
    /// A named user id that no stored event had. If that stays so, the anonymous id of the same text was meant.
    pub undecided: Option<UserKey>,
    pub requested_at: Millis,
    /// Where each input partition ended at the request. A partition applies the erasure no sooner.
    pub ends: Vec<InputEnd>,
    pub bound: ErasureBound,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct InputEnd {
    /// Empty for files.
    pub topic: String,
    pub partition: u32,
    /// The first offset that did not exist yet.
    pub offset: i64,
}

/// What tells the partitions' events that an erasure covers from those that count anew. Imports always go by time.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum ErasureBound {
    /// The stamp of the file that holds the event.
    #[default]
    Stamp,
    /// The event's offset is below the end. Format 1 wrote these.
    Offset,
    /// The event's time is not after the request. The erasure was made for another log, and has no `ends`.
    Time,
}

impl Erasure {
    /// Where an input partition ended at the request, if it existed.
    pub fn end_of(&self, topic: &str, partition: u32) -> Option<i64> {
        // Rows of format 1 name no topic, and there was only one.
        let is_it = |end: &&InputEnd| end.partition == partition && (topic.is_empty() || end.topic == topic);
        self.ends.iter().find(is_it).map(|end| end.offset)
    }

    /// Whether the file may still hold an event that this erases.
    pub fn may_touch(&self, file: &StoredFile) -> bool {
        let stats = &file.stats;
        let has_earlier_events = match (file.partition, self.bound) {
            (Some(_), ErasureBound::Stamp) => stats.stamp < self.number,
            (Some(partition), ErasureBound::Offset) => {
                self.end_of("", partition).is_none_or(|end| stats.first_offset < end)
            }
            _ => stats.oldest <= self.requested_at,
        };
        has_earlier_events
            && stats.erased_through < self.number
            && !self.users.is_empty()
            && stats.may_have_tenant(&self.tenant)
    }

    /// The number of the request: its own, or the one that it settles.
    fn request(&self) -> u64 {
        self.settles.unwrap_or(self.number)
    }

    /// Whether an event of one of its users is covered. `stamp` is that of the event's file; none for an import.
    fn reaches(&self, stamp: Option<u64>, position: RecordPosition<'_>, time: Millis) -> bool {
        match (stamp, self.bound) {
            (Some(stamp), ErasureBound::Stamp) => stamp < self.number,
            (Some(_), ErasureBound::Offset)
                if let Some(end) = self.end_of(position.topic, position.partition as u32) =>
            {
                position.offset < end
            }
            _ => time <= self.requested_at,
        }
    }
}

#[derive(Debug, Clone, Default)]
pub struct Erasures {
    /// In the order of their numbers.
    all: Vec<Arc<Erasure>>,
    by_user: HashMap<UserKey, SmallVec<[Arc<Erasure>; 1]>>,
    /// Those that have users, in order.
    by_tenant: HashMap<String, Vec<Arc<Erasure>>>,
    /// By the number of the request.
    follow_ups: HashMap<u64, Arc<Erasure>>,
    unsettled: BTreeSet<u64>,
}

impl Erasures {
    /// That of the newest; 0 if there is none.
    pub fn number(&self) -> u64 {
        self.all.last().map_or(0, |erasure| erasure.number)
    }

    pub fn after(&self, number: u64) -> &[Arc<Erasure>] {
        above(&self.all, number)
    }

    /// Every request up to this number has its follow-up.
    pub fn settled(&self) -> u64 {
        self.unsettled.first().map_or(self.number(), |first| first - 1)
    }

    pub fn unsettled(&self) -> impl Iterator<Item = &Arc<Erasure>> {
        self.unsettled.iter().filter_map(|&number| self.request(number))
    }

    pub fn request(&self, number: u64) -> Option<&Arc<Erasure>> {
        self.after(number.checked_sub(1)?).first().filter(|found| found.number == number && found.settles.is_none())
    }

    /// A tenant's requests, in order.
    pub fn requests_of(&self, tenant: &str) -> impl DoubleEndedIterator<Item = &Arc<Erasure>> {
        self.by_tenant.get(tenant).into_iter().flatten().filter(|erasure| erasure.settles.is_none())
    }

    pub fn follow_up_of(&self, request: u64) -> Option<&Arc<Erasure>> {
        self.follow_ups.get(&request)
    }

    /// The number of the newest entry that erased any of a tenant's users; 0 if none has.
    pub fn newest_of(&self, tenant: &str) -> u64 {
        self.by_tenant.get(tenant).and_then(|all| all.last()).map_or(0, |erasure| erasure.number)
    }

    /// The entries that erase this id.
    #[inline]
    pub fn of_user(&self, user: UserKey) -> &[Arc<Erasure>] {
        self.by_user.get(&user).map_or(&[], SmallVec::as_slice)
    }

    /// The number of the last entry up to `last` that erases this id; 0 if none does.
    pub fn last_naming(&self, user: UserKey, last: u64) -> u64 {
        self.of_user(user).iter().map(|erasure| erasure.number).rfind(|number| *number <= last).unwrap_or(0)
    }

    /// Whether an event is erased that a partition read when it had applied the erasures up to `applied`.
    #[inline]
    pub fn covers(&self, user: UserKey, applied: u64, position: RecordPosition<'_>, time: Millis) -> bool {
        self.of_user(user).iter().any(|erasure| erasure.reaches(Some(applied), position, time))
    }

    /// Whether an event from outside the store, such as a row in ClickHouse, is erased.
    pub fn covers_time(&self, user: UserKey, time: Millis) -> bool {
        self.of_user(user).iter().any(|erasure| time <= erasure.requested_at)
    }

    /// Whether a request up to `last`, or its follow-up, erases a row of the file. Needs the columns `WHOSE`.
    pub fn covers_row(&self, last: u64, file: &StoredFile, columns: &Columns<'_>, row: usize) -> bool {
        let stamp = file.partition.map(|_| file.stats.stamp);
        let mut of_sender = self.of_user(columns.sender(row).key(columns.tenant.text(row))).iter();
        of_sender.any(|it| it.request() <= last && it.reaches(stamp, columns.position(row), columns.time[row]))
    }

    /// Whether the file may hold an event that an entry up to `last` erases.
    pub fn may_touch(&self, file: &StoredFile, last: u64) -> bool {
        let touches = |entries: &Vec<Arc<Erasure>>| {
            let unapplied = above(entries, file.stats.erased_through).iter().rev();
            unapplied.skip_while(|erasure| erasure.number > last).any(|erasure| erasure.may_touch(file))
        };
        match &file.stats.tenants {
            Some(tenants) => tenants.iter().filter_map(|tenant| self.by_tenant.get(tenant)).any(touches),
            None => touches(&self.all),
        }
    }

    /// Refuses a request that the list has no room for. A follow-up is never refused.
    pub fn check_room_for(&self, request: &Erasure) -> Result<(), Invalid> {
        let tenants = self.by_tenant.get(&request.tenant).map_or(&[][..], Vec::as_slice);
        for (entries, limit, whose) in [(tenants, MAX_TENANT_IDS, "tenant"), (&self.all, MAX_IDS, "store")] {
            if entries.iter().map(|erasure| erasure.users.len()).sum::<usize>() + request.users.len() > limit {
                return Err(Invalid::new("user_ids", format!("the {whose} is at its limit of {limit} erased ids")));
            }
        }
        Ok(())
    }

    /// Its number must be above all others.
    pub fn add(&mut self, erasure: Erasure) {
        let erasure = Arc::new(erasure);
        if let Some(request) = erasure.settles {
            self.unsettled.remove(&request);
            self.follow_ups.insert(request, Arc::clone(&erasure));
        } else {
            self.unsettled.insert(erasure.number);
        }
        if !erasure.users.is_empty() {
            self.by_tenant.entry_ref(&erasure.tenant).or_default().push(Arc::clone(&erasure));
        }
        for user in &erasure.users {
            self.by_user.entry(*user).or_default().push(Arc::clone(&erasure));
        }
        self.all.push(erasure);
    }
}

fn above(entries: &[Arc<Erasure>], number: u64) -> &[Arc<Erasure>] {
    &entries[entries.partition_point(|erasure| erasure.number <= number)..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_tenant_cannot_fill_the_list() {
        let request = |tenant: &str, ids| Erasure {
            tenant: tenant.into(),
            users: vec![UserKey(0, 0); ids],
            ..Erasure::default()
        };
        let mut erasures = Erasures::default();
        erasures.add(Erasure { number: 1, ..request("a", MAX_TENANT_IDS - 1) });
        assert_eq!(erasures.check_room_for(&request("a", 1)), Ok(()));
        assert!(erasures.check_room_for(&request("a", 2)).unwrap_err().problem.contains("tenant is at its limit"));
        assert_eq!(erasures.check_room_for(&request("b", 2)), Ok(()));
    }
}
