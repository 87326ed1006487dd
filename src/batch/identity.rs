//! Moves each id's rows to the user that it belongs to, one slice of ids at a time. [`identity`] has the rule.

use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;
use hashbrown::HashMap;

use super::scan::Scan;
use super::slices::{SLICES, SliceWriter, Slices, labelled};
use super::subject_hash::{SubjectHash, part};
use super::timeline::Row;
use crate::model::Millis;
use crate::model::identity::{self, Claim, ClaimKind, Claims, Id};

/// A claim's kind and time. The claimed id comes before them, and the owner after.
const HEADER: usize = 9;
/// Most events repeat their user's last claim, so a writer remembers this many.
const RECENT_CLAIMS: usize = 1 << 16;

pub struct ClaimWriter<'a> {
    out: SliceWriter<'a>,
    /// The owner and the time of the last claim of each kind that was written on an id.
    recent: HashMap<(SubjectHash, ClaimKind), (SubjectHash, Millis)>,
}

impl<'a> ClaimWriter<'a> {
    pub fn new(claims: &'a Slices) -> Self {
        Self { out: claims.writer(), recent: HashMap::new() }
    }

    /// Returns `false` for a claim that only repeats an earlier one.
    pub fn write(&mut self, claim: Claim<'_>) -> Result<bool> {
        let id = SubjectHash::of(claim.on);
        let owner = SubjectHash::of(Id::user(claim.owner));
        if self.recent.get(&(id, claim.kind)).is_some_and(|&(known, time)| known == owner && time <= claim.time) {
            return Ok(false);
        }
        if self.recent.len() == RECENT_CLAIMS {
            self.recent.clear();
        }
        self.recent.insert((id, claim.kind), (owner, claim.time));
        let mut header = [claim.kind as u8; HEADER];
        header[1..].copy_from_slice(&claim.time.to_le_bytes());
        self.out.write_labelled(id, &header, claim.owner)?;
        Ok(true)
    }

    pub fn finish(self) -> Result<()> {
        self.out.finish()
    }
}

/// The claims on each id of a slice.
fn claims_in(scan: &Scan, slice: usize) -> Result<HashMap<SubjectHash, Claims>> {
    let mut claims = HashMap::<SubjectHash, Claims>::new();
    scan.claims.read(slice, |bytes| {
        for (id, header, owner) in labelled::<HEADER>(bytes) {
            let kind = ClaimKind::ALL[usize::from(header[0])];
            claims.entry(id).or_default().add(kind, Millis::from_le_bytes(part(header, 1)), owner);
        }
        Ok(())
    })?;
    Ok(claims)
}

/// The users who own other ids and have an owner themselves, each with that owner. These are few.
fn owners_of_owners(scan: &Scan) -> Result<HashMap<String, String>> {
    if !scan.has_claims_on_users.load(Relaxed) {
        return Ok(HashMap::new());
    }
    let owners = Slices::new(&scan.spool);
    scan.in_parallel(SLICES, |slices| {
        let mut out = owners.writer();
        for slice in slices {
            for owner in claims_in(scan, slice)?.values().filter_map(Claims::owner) {
                out.write_labelled(SubjectHash::of(Id::user(owner)), &[], owner)?;
            }
        }
        out.finish()
    })?;
    let found = scan.in_parallel(SLICES, |slices| {
        let mut found = Vec::new();
        for slice in slices {
            let mut claims = claims_in(scan, slice)?;
            owners.read(slice, |bytes| {
                for (id, _, user) in labelled::<0>(bytes) {
                    if let Some(owner) = claims.remove(&id).as_ref().and_then(Claims::owner) {
                        found.push((user.to_owned(), owner.to_owned()));
                    }
                }
                Ok(())
            })?;
            owners.release(slice);
        }
        Ok(found)
    })?;
    Ok(found.into_iter().flatten().collect())
}

/// The root of each user in `owners`. A chain stops at a user whose root is known, so each is walked once.
fn roots(owners: &HashMap<String, String>) -> HashMap<&str, &str> {
    let mut roots = HashMap::<&str, &str>::new();
    for user in owners.keys() {
        let owner_of = |user: &&str| owners.get(*user).map(String::as_str).filter(|_| !roots.contains_key(*user));
        let chain = identity::chain(user.as_str(), owner_of);
        let end = *identity::root(&chain);
        let root = roots.get(end).copied().unwrap_or(end);
        roots.extend(chain.into_iter().map(|user| (user, root)));
    }
    roots
}

/// Moves the scan's rows to the users that they belong to.
pub fn resolve(scan: &mut Scan) -> Result<()> {
    if scan.claims.is_empty() {
        return Ok(());
    }
    let owners = owners_of_owners(scan)?;
    let roots = roots(&owners);
    let layout = scan.plan.layout();
    let resolved = Slices::new(&scan.spool);
    scan.in_parallel(SLICES, |slices| {
        let mut out = resolved.writer();
        for slice in slices {
            let root_of = |(id, claims): (SubjectHash, Claims)| {
                let owner = claims.owner()?;
                Some((id, SubjectHash::of(Id::user(roots.get(owner).copied().unwrap_or(owner)))))
            };
            let moves: HashMap<SubjectHash, SubjectHash> =
                claims_in(scan, slice)?.into_iter().filter_map(root_of).collect();
            scan.rows.read(slice, |bytes| {
                for row in layout.rows(bytes) {
                    layout.write(&Row { user: moves.get(&row.user).copied().unwrap_or(row.user), ..row }, &mut out)?;
                }
                Ok(())
            })?;
            scan.claims.release(slice);
            scan.rows.release(slice);
        }
        out.finish()
    })?;
    scan.rows = resolved;
    Ok(())
}
