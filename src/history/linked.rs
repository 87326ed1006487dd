//! All the ids of a few people, found in a few passes over the claims, with memory for those people alone.

use anyhow::Result;
use hashbrown::{HashMap, HashSet};

use crate::model::UserKey;
use crate::model::identity::{self, Claim, Claims, Id};

pub type ClaimVisitor<'a> = dyn FnMut(Claim<'_>) + Send + 'a;
/// One pass over a tenant's claims.
pub type ClaimReader<'a> = dyn Fn(&mut ClaimVisitor<'_>) -> Result<()> + 'a;

/// Some ids, and every id whose events count together with theirs.
pub struct LinkedIds {
    tenant: String,
    /// Each id, with the user that it belongs to.
    owners: HashMap<UserKey, Option<String>>,
}

impl LinkedIds {
    /// Each pass goes up from the ids found so far to their owners, and down to the ids that they own.
    pub fn find(tenant: &str, ids: impl IntoIterator<Item = UserKey>, read_claims: &ClaimReader<'_>) -> Result<Self> {
        let mut owners = HashMap::<UserKey, Option<String>>::new();
        // These are known to belong to the people; `candidates` only have a claim by one of them.
        let mut members: HashSet<UserKey> = ids.into_iter().collect();
        let mut candidates = HashSet::<UserKey>::new();
        // The members whose own claims on others are yet to be read.
        let mut claimants = members.clone();
        while !claimants.is_empty() || !candidates.is_empty() {
            let unknown = members.iter().chain(&candidates).filter(|id| !owners.contains_key(*id));
            let mut claims: HashMap<UserKey, Claims> = unknown.map(|id| (*id, Claims::default())).collect();
            let mut claimed = HashSet::new();
            let mut visitors = HashSet::new();
            read_claims(&mut |claim| {
                let id = claim.on.key(tenant);
                if let Some(claims) = claims.get_mut(&id) {
                    claims.add(claim.kind, claim.time, claim.owner);
                    visitors.extend(claim.on.anonymous.then_some(id));
                }
                if claimants.contains(&UserKey::new(tenant, claim.owner)) {
                    claimed.insert(id);
                }
            })?;

            claimants.clear();
            for (id, claims) in &claims {
                let owner = claims.owner().map(|owner| UserKey::new(tenant, owner));
                let joins = if members.contains(id) {
                    owner
                } else if owner.is_some_and(|owner| members.contains(&owner)) {
                    Some(*id)
                } else {
                    continue;
                };
                owners.insert(*id, claims.owner().map(str::to_owned));
                // An anonymous id owns nothing.
                if let Some(member) = joins.filter(|member| members.insert(*member) && !visitors.contains(member)) {
                    claimants.insert(member);
                }
            }
            candidates = &claimed - &members;
        }
        Ok(Self { tenant: tenant.to_owned(), owners })
    }

    pub fn keys(&self) -> HashSet<UserKey> {
        self.owners.keys().copied().collect()
    }

    /// The id at which the events of one of these ids count.
    pub fn root_of<'a>(&'a self, id: Id<'a>) -> Id<'a> {
        let owner_of = |id: &Id<'_>| self.owners.get(&id.key(&self.tenant))?.as_deref().map(Id::user);
        *identity::root(&identity::chain(id, owner_of))
    }
}
