//! The ids of one user, found in a few passes over the links, with memory for that user alone.

use anyhow::Result;
use hashbrown::{HashMap, HashSet};

use crate::model::{Link, Millis, UserKey};

/// Is shown a link, the user whose event had it, and that event's time.
pub type LinkVisitor<'a> = dyn FnMut(Link<'_>, &str, Millis) + Send + 'a;
/// One pass over a tenant's links.
pub type Links<'a> = dyn Fn(&mut LinkVisitor<'_>) -> Result<()> + 'a;

/// Whose an id is.
pub struct Owned {
    pub user: String,
    /// In whichever field the id arrives.
    pub is_alias: bool,
    since: Millis,
}

/// The owner of each of `ids` that has one: the earliest, and on a tie the smallest.
fn owners(tenant: &str, ids: &HashSet<UserKey>, links: &Links<'_>) -> Result<HashMap<UserKey, Owned>> {
    let mut owners = HashMap::<UserKey, Owned>::new();
    if !ids.is_empty() {
        links(&mut |link, user, time| {
            if let Some(&id) = ids.get(&UserKey::new(tenant, link.id)) {
                let owned =
                    owners.entry(id).or_insert(Owned { user: String::new(), is_alias: false, since: Millis::MAX });
                owned.is_alias |= link.in_any_field;
                if (time, user) < (owned.since, owned.user.as_str()) {
                    (owned.since, owned.user) = (time, user.to_owned());
                }
            }
        })?;
    }
    Ok(owners)
}

/// The user that `id` belongs to, which is itself if no link says otherwise.
pub fn user_of(tenant: &str, id: &str, links: &Links<'_>) -> Result<String> {
    let mut chain = vec![id.to_owned()];
    loop {
        let key = UserKey::new(tenant, &chain[chain.len() - 1]);
        match owners(tenant, &[key].into(), links)?.remove(&key) {
            Some(owned) if (owned.is_alias || chain.len() == 1) && !chain.contains(&owned.user) => {
                chain.push(owned.user)
            }
            _ => return Ok(chain.swap_remove(chain.len() - 1)),
        }
    }
}

/// The other ids that belong to `user`, directly or through aliases.
pub fn ids_of(tenant: &str, user: UserKey, links: &Links<'_>) -> Result<HashMap<UserKey, Owned>> {
    let (mut ids, mut users) = (HashMap::new(), HashSet::<UserKey>::from([user]));
    while !users.is_empty() {
        let (mut claimed, is_ours) = (HashSet::new(), |owner: &str| users.contains(&UserKey::new(tenant, owner)));
        links(&mut |link, owner, _| claimed.extend(is_ours(owner).then(|| UserKey::new(tenant, link.id))))?;
        let mut found = owners(tenant, &claimed, links)?;
        found.retain(|id, owned| is_ours(&owned.user) && *id != user && !ids.contains_key(id));
        users = found.iter().filter(|(_, owned)| owned.is_alias).map(|(id, _)| *id).collect();
        ids.extend(found);
    }
    Ok(ids)
}
