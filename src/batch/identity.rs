//! Gives each anonymous id's rows to the user that it belongs to, one slice of ids at a time.

use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;
use hashbrown::{HashMap, HashSet};

use super::Scan;
use super::slices::{SLICES, SliceWriter, Slices, labelled};
use super::timeline::{Key, Row, part};
use crate::model::{Link, Millis};

/// The owner's key, the time, and whether the link holds in any field.
const HEADER: usize = 21;
/// Most events repeat their user's last link, so a writer remembers this many.
const RECENT_LINKS: usize = 1 << 16;

#[derive(Debug, Clone, Copy)]
struct Claim {
    owner: Key,
    time: Millis,
    in_any_field: bool,
}

pub struct LinkWriter<'a> {
    out: SliceWriter<'a>,
    recent: HashMap<Key, Claim>,
}

impl<'a> LinkWriter<'a> {
    pub fn new(links: &'a Slices) -> Self {
        Self { out: links.writer(), recent: HashMap::new() }
    }

    /// Returns whether the link could decide anything that those before it did not.
    pub fn write(&mut self, link: Link<'_>, user: &str, time: Millis) -> Result<bool> {
        let id = Key::new(link.id);
        let claim = Claim { owner: Key::new(user), time, in_any_field: link.in_any_field };
        let covers = |known: &Claim| {
            known.owner == claim.owner && known.time <= time && (known.in_any_field || !claim.in_any_field)
        };
        if self.recent.get(&id).is_some_and(covers) {
            return Ok(false);
        }
        if self.recent.len() == RECENT_LINKS {
            self.recent.clear();
        }
        self.recent.insert(id, claim);
        let header = [&claim.owner.to_bytes()[..], &time.to_le_bytes(), &[claim.in_any_field.into()]].concat();
        self.out.write_labelled(id, &header, user).map(|()| true)
    }

    pub fn finish(self) -> Result<()> {
        self.out.finish()
    }
}

/// The claim that stands for each id of a slice: the earliest, and on a tie that of the smallest user id.
fn standing_claims(links: &Slices, slice: usize) -> Result<HashMap<Key, (Claim, String)>> {
    let mut claims: HashMap<Key, (Claim, String)> = HashMap::new();
    links.read(slice, |bytes| {
        for (id, header, user) in labelled::<HEADER>(bytes) {
            let (owner, time) = (Key::from_bytes(&part(header, 0)), Millis::from_le_bytes(part(header, 12)));
            let claim = Claim { owner, time, in_any_field: header[20] != 0 };
            let (best, best_user) = claims.entry(id).or_insert_with(|| (claim, user.to_owned()));
            best.in_any_field |= claim.in_any_field;
            if (time, user) < (best.time, best_user.as_str()) {
                (best.owner, best.time, *best_user) = (owner, time, user.to_owned());
            }
        }
        Ok(())
    })?;
    Ok(claims)
}

/// The ids that own others and are themselves aliases, each with the user at the end of its chain. These are few.
fn chained_aliases(scan: &Scan) -> Result<HashMap<Key, Key>> {
    if !scan.has_aliases.load(Relaxed) {
        return Ok(HashMap::new());
    }
    let owners = Slices::new(&scan.spool);
    scan.in_parallel(SLICES, |slices| {
        let mut out = owners.writer();
        for slice in slices {
            let claims = standing_claims(&scan.links, slice)?;
            claims.values().try_for_each(|(claim, _)| out.write_labelled(claim.owner, &[], ""))?;
        }
        out.finish()
    })?;
    let found = scan.in_parallel(SLICES, |slices| {
        let mut found = Vec::new();
        for slice in slices {
            let mut aliases = standing_claims(&scan.links, slice)?;
            aliases.retain(|_, (claim, _)| claim.in_any_field);
            owners.read(slice, |bytes| {
                let aliased = labelled::<0>(bytes).filter_map(|(id, ..)| Some((id, aliases.remove(&id)?.0.owner)));
                found.extend(aliased);
                Ok(())
            })?;
            owners.release(slice);
        }
        Ok(found)
    })?;
    Ok(ends_of_chains(&found.into_iter().flatten().collect()))
}

/// Follows `next` from each of its keys to the end. A cycle ends at its smallest key.
fn ends_of_chains(next: &HashMap<Key, Key>) -> HashMap<Key, Key> {
    let mut ends = HashMap::new();
    for &start in next.keys() {
        let (mut path, mut visited, mut at) = (Vec::new(), HashSet::new(), start);
        let end = loop {
            match (ends.get(&at), next.get(&at)) {
                (Some(&end), _) => break end,
                (None, None) => break at,
                (None, Some(_)) if !visited.insert(at) => {
                    break path.iter().copied().skip_while(|key| *key != at).fold(at, Key::min);
                }
                (None, Some(&following)) => path.push(std::mem::replace(&mut at, following)),
            }
        };
        ends.extend(path.into_iter().map(|key| (key, end)));
    }
    ends
}

/// Moves the scan's rows to the users that they belong to.
pub fn resolve(scan: &mut Scan) -> Result<()> {
    if scan.links.is_empty() {
        return Ok(());
    }
    let (resolved, layout, chains) = (Slices::new(&scan.spool), scan.sieve.layout(), chained_aliases(scan)?);
    scan.in_parallel(SLICES, |slices| {
        let mut out = resolved.writer();
        for slice in slices {
            let claims = standing_claims(&scan.links, slice)?;
            let user_of = |row: &Row| match claims.get(&row.user) {
                Some((claim, _)) if claim.in_any_field || row.is(Row::ANONYMOUS) => {
                    *chains.get(&claim.owner).unwrap_or(&claim.owner)
                }
                _ => row.user,
            };
            scan.rows.read(slice, |bytes| {
                layout.rows(bytes).try_for_each(|row| layout.write(&Row { user: user_of(&row), ..row }, &mut out))
            })?;
            scan.links.release(slice);
            scan.rows.release(slice);
        }
        out.finish()
    })?;
    scan.rows = resolved;
    Ok(())
}
