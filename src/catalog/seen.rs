//! The event types, fields and common values that each tenant's events have had, shared through the store.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{
        Arc, Weak,
        atomic::{
            AtomicBool, AtomicU32, AtomicU64,
            Ordering::{Acquire, Relaxed},
        },
    },
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Observer, POLL, snapshot::Snapshot};
use crate::{model::Vocabulary, store::Store};

const MAX_FIELDS_PER_TYPE: usize = 200;
const MAX_VALUES_PER_FIELD: usize = 50;
/// How many events of a poll are read beyond those that must be. A quiet stream is so read whole.
const SPARE_READS: u32 = 300;

/// What one tenant's events have had.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Suggestions {
    /// Each event type, with the fields seen on it.
    pub event_types: BTreeMap<String, BTreeSet<String>>,
    /// Each field, with some of its values. A value is listed only once several users have had it.
    pub fields: BTreeMap<String, BTreeSet<String>>,
}

/// A tenant's suggestions, within the bounds that its vocabulary sets on names.
#[derive(Default)]
pub(super) struct Known {
    pub(super) vocabulary: Vocabulary,
    suggestions: Suggestions,
}

/// Each method returns whether it added anything.
impl Known {
    pub(super) fn add_event_type(&mut self, name: &str) -> bool {
        self.vocabulary.add_event_type(name)
            && self.suggestions.event_types.insert(name.to_owned(), BTreeSet::new()).is_none()
    }

    fn add_field(&mut self, path: &str) -> bool {
        self.vocabulary.add_field(path) && self.suggestions.fields.insert(path.to_owned(), BTreeSet::new()).is_none()
    }

    pub(super) fn add_field_of(&mut self, event_type: &str, path: &str) -> bool {
        let (is_new, is_kept) = (self.add_field(path), self.vocabulary.fields.contains(path));
        let fields = self.suggestions.event_types.get_mut(event_type).filter(|_| is_kept);
        fields.is_some_and(|fields| add(fields, path, MAX_FIELDS_PER_TYPE)) || is_new
    }

    pub(super) fn wants_value(&self, path: &str, value: &str) -> bool {
        self.suggestions.fields.get(path).is_some_and(|values| fits(values, value, MAX_VALUES_PER_FIELD))
    }

    pub(super) fn add_value(&mut self, path: &str, value: &str) -> bool {
        self.suggestions.fields.get_mut(path).is_some_and(|values| add(values, value, MAX_VALUES_PER_FIELD))
    }

    fn merge(&mut self, other: &Suggestions) {
        for (path, values) in &other.fields {
            self.add_field(path);
            values.iter().for_each(|value| _ = self.add_value(path, value));
        }
        for (event_type, fields) in &other.event_types {
            self.add_event_type(event_type);
            fields.iter().for_each(|path| _ = self.add_field_of(event_type, path));
        }
    }
}

fn fits(texts: &BTreeSet<String>, text: &str, limit: usize) -> bool {
    texts.len() < limit && !texts.contains(text)
}

fn add(texts: &mut BTreeSet<String>, text: &str, limit: usize) -> bool {
    fits(texts, text, limit) && texts.insert(text.to_owned())
}

/// A cheap clone. It only grows, so pods merge what they know and never conflict.
#[derive(Clone)]
pub struct Seen(pub(super) Arc<Shared>);

pub(super) struct Shared {
    pub(super) tenants: Mutex<BTreeMap<String, Known>>,
    /// This process has seen something that the store may lack.
    pub(super) unsaved: AtomicBool,
    /// How often this process has learnt a name, and how many of those times the store is known to cover.
    pub(super) names_learnt: AtomicU64,
    names_saved: AtomicU64,
    pub(super) spare_reads: AtomicU32,
    stored: tokio::sync::Mutex<Snapshot<BTreeMap<String, Suggestions>>>,
}

impl Seen {
    /// Reads what the store holds, and keeps in step with it while any clone or observer lives.
    pub async fn open(store: &Store) -> anyhow::Result<Self> {
        let seen = Self(Arc::new(Shared {
            tenants: Mutex::default(),
            unsaved: AtomicBool::new(false),
            names_learnt: AtomicU64::new(0),
            names_saved: AtomicU64::new(0),
            spare_reads: AtomicU32::new(10 * SPARE_READS),
            stored: Snapshot::new(store, "seen").into(),
        }));
        seen.sync().await?;
        tokio::spawn(keep_in_step(Arc::downgrade(&seen.0)));
        Ok(seen)
    }

    /// One for each thread and decoder: an observer remembers the decoder's slots.
    pub fn observer(&self) -> Observer {
        Observer::new(self.clone())
    }

    pub fn tenants(&self) -> Vec<String> {
        self.0.tenants.lock().keys().cloned().collect()
    }

    pub fn vocabulary(&self, tenant: &str) -> Vocabulary {
        self.0.tenants.lock().get(tenant).map(|known| known.vocabulary.clone()).unwrap_or_default()
    }

    pub fn suggestions(&self, tenant: &str) -> Suggestions {
        self.0.tenants.lock().get(tenant).map(|known| known.suggestions.clone()).unwrap_or_default()
    }

    /// Stores the event types and fields seen so far. Events before a checkpoint are never read again, so a name that
    /// was lost with its process would be warned of as never seen.
    pub async fn save_names(&self) -> anyhow::Result<()> {
        let learnt = self.0.names_learnt.load(Acquire);
        if learnt > self.0.names_saved.load(Relaxed) {
            self.sync().await?;
            self.0.names_saved.fetch_max(learnt, Relaxed);
        }
        Ok(())
    }

    /// Takes in what other pods have seen, and stores what this one has. Runs by itself; call it before exiting.
    pub async fn sync(&self) -> anyhow::Result<()> {
        let mut stored = self.0.stored.lock().await;
        loop {
            let merge = |_, document| {
                self.merge(document);
                Ok(())
            };
            stored.read_newer(merge).await?;
            if !self.0.unsaved.swap(false, Relaxed) {
                return Ok(());
            }
            let written = stored.write(&self.document()).await;
            self.0.unsaved.fetch_or(!matches!(written, Ok(true)), Relaxed);
            if written? {
                return Ok(());
            }
        }
    }

    fn merge(&self, document: BTreeMap<String, Suggestions>) {
        for (tenant, suggestions) in document {
            self.0.tenants.lock().entry(tenant).or_default().merge(&suggestions);
        }
    }

    fn document(&self) -> BTreeMap<String, Suggestions> {
        self.0.tenants.lock().iter().map(|(tenant, known)| (tenant.clone(), known.suggestions.clone())).collect()
    }
}

async fn keep_in_step(shared: Weak<Shared>) {
    let mut took = Duration::ZERO;
    loop {
        // With very many tenants the document is large, and sharing it must not crowd out the counting.
        tokio::time::sleep((took * 20).clamp(POLL, 30 * POLL)).await;
        let started = Instant::now();
        let Some(seen) = shared.upgrade().map(Seen) else { return };
        seen.0.spare_reads.fetch_max(SPARE_READS, Relaxed);
        if let Err(error) = seen.sync().await {
            tracing::debug!("cannot share the event types and fields seen; will try again: {error:#}");
        }
        took = started.elapsed();
    }
}
