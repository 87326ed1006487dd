//! The set of funnels at one moment. Pure.

use std::{collections::BTreeMap, sync::Arc};

use hashbrown::HashMap;

use super::quota::Quota;
use super::saved::{Origin, Saved, SavedText, SetAside};
use super::stored::DefinitionsDocument;
use crate::model::{Funnel, FunnelKey};

/// Every tenant's funnels. A funnel that an edit left alone keeps its `Arc`.
#[derive(Debug, Clone, Default)]
pub struct Definitions {
    revision: u64,
    funnels: BTreeMap<FunnelKey, Saved>,
    /// No key is both here and in `funnels`.
    set_aside: BTreeMap<FunnelKey, SetAside>,
    estimated_bytes: usize,
}

impl Definitions {
    /// The number of the stored document. It rises with each edit, and is the same on every pod.
    pub fn revision(&self) -> u64 {
        self.revision
    }

    /// The funnels that are counted.
    pub fn all(&self) -> impl Iterator<Item = &Arc<Funnel>> {
        self.funnels.values().map(|saved| &saved.funnel)
    }

    /// The funnels of the live path, each with its [`Saved::activated_at`].
    pub fn live(&self) -> impl Iterator<Item = (Arc<Funnel>, u64)> {
        let live = self.funnels.values().filter(|saved| saved.funnel.is_live());
        live.map(|saved| (Arc::clone(&saved.funnel), saved.activated_at))
    }

    pub fn get(&self, key: &FunnelKey) -> Option<&Arc<Funnel>> {
        self.saved(key).map(|saved| &saved.funnel)
    }

    pub fn saved(&self, key: &FunnelKey) -> Option<&Saved> {
        self.funnels.get(key)
    }

    /// One tenant's funnels, by id.
    pub fn of<'a>(&'a self, tenant: &'a str) -> impl Iterator<Item = &'a Saved> {
        let first = FunnelKey { tenant: tenant.to_owned(), funnel: String::new() };
        self.funnels.range(first..).take_while(move |(key, _)| key.tenant == tenant).map(|(_, saved)| saved)
    }

    pub fn set_aside(&self) -> &BTreeMap<FunnelKey, SetAside> {
        &self.set_aside
    }

    /// Of the funnels that are counted, and then of those set aside.
    pub fn keys(&self) -> impl Iterator<Item = &FunnelKey> {
        self.funnels.keys().chain(self.set_aside.keys())
    }

    /// What is saved under a key, be it counted or set aside.
    pub fn text(&self, key: &FunnelKey) -> Option<&SavedText> {
        self.saved(key).map(|saved| &saved.text).or_else(|| self.set_aside.get(key).map(|faulty| &faulty.text))
    }

    pub(super) fn estimated_bytes(&self) -> usize {
        self.estimated_bytes
    }

    pub(super) fn insert(&mut self, saved: Saved) {
        self.set_aside.remove(&saved.funnel.key);
        self.funnels.insert(saved.funnel.key.clone(), saved);
    }

    pub(super) fn remove(&mut self, key: &FunnelKey) {
        self.set_aside.remove(key);
        self.funnels.remove(key);
    }

    /// Makes these the only funnels that come from files. A file takes over a funnel that the API made.
    pub(super) fn replace_files(&mut self, funnels: &[Saved]) {
        self.funnels.retain(|_, saved| saved.text.origin != Origin::File);
        self.set_aside.retain(|_, faulty| faulty.text.origin != Origin::File);
        for saved in funnels {
            self.insert(saved.clone());
        }
    }

    /// In the order of the keys.
    pub(super) fn to_document(&self) -> DefinitionsDocument {
        let counted = self.funnels.iter().map(|(key, saved)| (key, saved.text.to_stored(saved.activated_at)));
        let set_aside = self.set_aside.iter().map(|(key, faulty)| (key, faulty.text.to_stored(0)));
        counted.chain(set_aside).collect::<BTreeMap<_, _>>().into_values().collect()
    }

    /// Whether the two hold the same definitions, with the same origins.
    pub(super) fn is_like(&self, other: &Self) -> bool {
        let [ours, theirs] = [self, other].map(Self::to_document);
        ours.len() == theirs.len() && ours.iter().zip(&theirs).all(|(ours, theirs)| ours.is_like(theirs))
    }

    /// Activates at this revision each funnel that does not go on from `previous`.
    pub(super) fn activate_after(&mut self, previous: &Self) {
        for (key, saved) in &mut self.funnels {
            let earlier = previous.saved(key).filter(|earlier| saved.funnel.counts_like(&earlier.funnel));
            saved.activated_at = earlier.map_or(self.revision, |earlier| earlier.activated_at);
        }
    }

    /// Loads a document, compiling only the funnels that differ from these. One that is faulty, or that does not fit
    /// beside those before it, is set aside.
    pub(super) fn followed_by(&self, revision: u64, document: DefinitionsDocument) -> Self {
        let compiled: HashMap<_, _> = self.funnels.values().map(|saved| (saved.text.json.get(), saved)).collect();
        let mut next = Self { revision, ..Self::default() };
        let mut quota = Quota::default();
        for stored in document {
            let activated_at = stored.activated_at;
            let mut text = SavedText::from(stored);
            let funnel = match compiled.get(text.json.get()) {
                Some(known) => {
                    text.json = Arc::clone(&known.text.json);
                    Ok(Arc::clone(&known.funnel))
                }
                None => text.compile().map(Arc::new),
            };
            let saved = funnel.map(|funnel| Saved { funnel, text: text.clone(), activated_at });
            match saved.and_then(|saved| quota.admit(&saved).map(|()| saved)) {
                Ok(saved) => next.insert(saved),
                Err(problem) => {
                    let key = text.key();
                    next.set_aside.insert(key.clone(), SetAside { key, text, problem });
                }
            }
        }
        next.estimated_bytes = quota.bytes();
        next
    }
}
