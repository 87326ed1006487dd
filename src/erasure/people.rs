//! From the ids that a request names to all the ids of those people.

use anyhow::Result;
use hashbrown::HashSet;

use crate::history::{Erasure, ErasureBound, LinkedIds, Snapshot};
use crate::model::identity::Id;
use crate::model::{Invalid, Millis, UserKey, check_id};

const MAX_IDS: usize = 10_000;

/// Whom to erase.
#[derive(Debug, Clone, Default)]
pub struct ErasureTarget {
    /// A user id or, if no event has that user, an anonymous id.
    pub id: Option<String>,
    pub user_ids: Vec<String>,
    pub anonymous_ids: Vec<String>,
    /// Further ids of the same people, which the live state knows of.
    pub linked: Vec<UserKey>,
}

impl ErasureTarget {
    /// A request for just these ids.
    pub fn to_request(&self, tenant: &str, now: Millis) -> Result<Erasure, Invalid> {
        check_id("tenant_id", tenant)?;
        let fields = [
            ("user_id", self.id.as_slice(), false),
            ("user_ids", &self.user_ids, false),
            ("anonymous_ids", &self.anonymous_ids, true),
        ];
        let mut named = Vec::new();
        for (field, ids, anonymous) in fields {
            if ids.iter().any(String::is_empty) {
                return Err(Invalid::new(field, "an id must not be empty"));
            }
            if named.len() + ids.len() > MAX_IDS {
                return Err(Invalid::new(field, format!("one erasure takes up to {MAX_IDS} ids")));
            }
            named.extend(ids.iter().map(|text| Id { anonymous, text }.key(tenant)));
        }
        if named.is_empty() {
            return Err(Invalid::new("user_id", "give it, or a list in `user_ids` or `anonymous_ids`"));
        }
        named.sort_unstable();
        named.dedup();
        let undecided = self.id.as_ref().map(|id| Id::user(id).key(tenant));
        Ok(Erasure {
            tenant: tenant.to_owned(),
            users: [&named[..], &self.linked].concat(),
            named,
            undecided,
            requested_at: now,
            ..Erasure::default()
        })
    }
}

/// Adds to a new request the ids that the stored events link to those it names. Blocks.
pub(super) fn widen(mut request: Erasure, snapshot: &Snapshot) -> Result<Erasure> {
    if let Some(user) = request.undecided {
        let senders = snapshot.senders_among(u64::MAX, [user, user.namesake()].into(), user)?;
        if senders.contains(&user) || was_erased_as_user(user, snapshot, u64::MAX) {
            request.undecided = None;
        } else if senders.contains(&user.namesake()) {
            request.undecided = None;
            request.named.push(user.namesake());
        }
    }
    let mut users = linked_to(&request.named, snapshot, u64::MAX)?;
    users.extend(request.users);
    request.users = users.into_iter().collect();
    Ok(request)
}

/// The ids that a request missed, once the snapshot holds all the events that it covers. Blocks.
pub(super) fn missed_by(request: &Erasure, mut snapshot: Snapshot) -> Result<Vec<UserKey>> {
    // A user who has come back since is a new person, whose devices stay.
    if request.bound == ErasureBound::Stamp {
        snapshot.files.retain(|file| file.stats.stamp < request.number);
    }
    let earlier = request.number - 1;
    let mut named = request.named.clone();
    if let Some(user) = request.undecided
        && !was_erased_as_user(user, &snapshot, earlier)
        && snapshot.senders_among(earlier, [user].into(), user)?.is_empty()
    {
        named.push(user.namesake());
    }
    let mut ids = linked_to(&named, &snapshot, earlier)?;
    for id in &request.users {
        ids.remove(id);
    }
    Ok(ids.into_iter().collect())
}

/// By the links that the requests up to `last` leave.
fn linked_to(ids: &[UserKey], snapshot: &Snapshot, last: u64) -> Result<HashSet<UserKey>> {
    Ok(LinkedIds::find(&snapshot.tenant, ids.iter().copied(), &|visit| snapshot.each_claim(last, visit))?.keys())
}

/// A repeated request must not fall on the visitor with the same id, just because the user is gone.
fn was_erased_as_user(user: UserKey, snapshot: &Snapshot, last: u64) -> bool {
    snapshot.erasures.last_naming(user, last) > snapshot.erasures.last_naming(user.namesake(), last)
}
