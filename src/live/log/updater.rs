//! Editing one subject's log.

use super::cache::CachedLog;
use super::copies::{admit, reconcile};
use super::folds::Folds;
use super::long::LongLog;
use super::short::{FingerprintFilter, WholeLogFolder, is_short};
use super::sink::AttemptSink;
use super::state::{Change, EventCopy, UserFunnelState, Watcher, compact_log, write_watchers};
use crate::live::active::ActivePlan;
use crate::model::Millis;

/// Every change to the events that a log counts.
pub enum LogEdit<'a, Copies = std::iter::Empty<EventCopy<'a>>> {
    /// Copies in time order: of new events or of known ones, the subject's own or those of an id that it owns.
    Add(Copies),
    /// The id has gained an owner, so that its own events count there, or has lost it.
    SetOwned(bool),
    /// Removes the copies for which this holds.
    Erase(&'a dyn Fn(&EventCopy<'_>) -> bool),
}

impl<'a> LogEdit<'a> {
    /// [`Self::SetOwned`], for a caller that has no type of copies to name.
    pub fn set_owned(is_owned: bool) -> Self {
        Self::SetOwned(is_owned)
    }

    /// [`Self::Erase`], likewise.
    pub fn erase(is_erased: &'a dyn Fn(&EventCopy<'_>) -> bool) -> Self {
        Self::Erase(is_erased)
    }
}

/// What storage must do to follow an edit.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Write<'a> {
    Nothing,
    Append(&'a [u8]),
    Replace(&'a [u8]),
}

/// Scratch space for edits. One serves all the partitions of a thread.
#[derive(Debug, Default)]
pub struct LogUpdater {
    /// The short log that is open.
    short: UserFunnelState,
    folder: WholeLogFolder,
    folds: Folds,
    body: Vec<u8>,
    written: Vec<u8>,
}

impl LogUpdater {
    /// Decodes a log for one edit, which will bring about `arriving` copies.
    #[inline]
    pub fn open<'a>(&'a mut self, cached: &'a mut CachedLog, active: &'a ActivePlan, arriving: usize) -> OpenLog<'a> {
        self.written.clear();
        match cached {
            CachedLog::Short(stored) => {
                self.short.load(stored, active.horizon());
                if !is_short(self.short.len(), arriving) {
                    *cached = CachedLog::Long(Box::new(LongLog::new(std::mem::take(&mut self.short), active)));
                }
            }
            CachedLog::Long(long) => long.refresh(active),
        }
        OpenLog { updater: self, cached, active, needs_rewrite: false }
    }
}

/// A log that is being edited. It takes one [`LogEdit`] at most.
pub struct OpenLog<'a> {
    updater: &'a mut LogUpdater,
    cached: &'a mut CachedLog,
    active: &'a ActivePlan,
    /// Something was taken out, so appending to the stored log will not do.
    needs_rewrite: bool,
}

impl<'a> OpenLog<'a> {
    #[inline]
    pub fn state(&self) -> &UserFunnelState {
        match &*self.cached {
            CachedLog::Short(_) => &self.updater.short,
            CachedLog::Long(long) => &long.log,
        }
    }

    /// Makes the edit, and tells `sink` what that does to the attempts.
    #[inline]
    pub fn apply<'c>(&mut self, edit: LogEdit<'_, impl Iterator<Item = EventCopy<'c>>>, sink: &mut impl AttemptSink) {
        match edit {
            LogEdit::Add(copies) => self.add(copies, sink),
            LogEdit::SetOwned(is_owned) if is_owned == self.state().is_owned => {}
            LogEdit::SetOwned(is_owned) => {
                self.parts().0.is_owned = is_owned;
                self.rework(&|_| false, sink);
            }
            LogEdit::Erase(is_erased) => self.rework(is_erased, sink),
        }
    }

    pub fn set_links(&mut self, links: Vec<u8>, expires: Millis) {
        let (log, written) = self.parts();
        log.links = links;
        log.links_expire = expires;
        log.write_links(expires, written);
    }

    pub fn add_watcher(&mut self, watcher: Watcher) {
        let (log, written) = self.parts();
        log.watchers.push(watcher);
        write_watchers(&[watcher], written);
    }

    pub fn take_watchers(&mut self) -> Vec<Watcher> {
        self.needs_rewrite = true;
        std::mem::take(&mut self.parts().0.watchers)
    }

    /// Leaves the edited log in the cache.
    #[inline]
    pub fn close(self) -> Write<'a> {
        if self.needs_rewrite {
            self.updater.written = self.state().to_stored();
        }
        let written = &self.updater.written[..];
        match self.cached {
            _ if written.is_empty() && !self.needs_rewrite => Write::Nothing,
            CachedLog::Long(_) if !self.needs_rewrite => Write::Append(written),
            CachedLog::Short(stored) if !self.needs_rewrite && !stored.is_empty() => {
                let compacted = compact_log(stored, self.active.horizon());
                *stored = [compacted.as_deref().unwrap_or(stored), written].concat().into();
                Write::Append(written)
            }
            // A long log gets a new index when it is next opened.
            cached => {
                *cached = CachedLog::Short(written.into());
                Write::Replace(written)
            }
        }
    }

    #[inline]
    fn add<'c>(&mut self, copies: impl Iterator<Item = EventCopy<'c>>, sink: &mut impl AttemptSink) {
        let counted = self.state().events.len();
        let uncounted = self.state().uncounted.len();
        let LogUpdater { short, folder, folds, body, written } = &mut *self.updater;
        let (has_conflict, log) = match &mut *self.cached {
            CachedLog::Short(_) => {
                (admit(short, &mut FingerprintFilter::of(short), copies, self.active, sink), &*short)
            }
            CachedLog::Long(long) => (admit(&mut long.log, &mut long.copies, copies, self.active, sink), &long.log),
        };
        if has_conflict {
            return self.rework(&|_| false, sink);
        }
        if log.uncounted.len() > uncounted {
            log.write_uncounted(&log.uncounted[uncounted..], body, written);
        }
        if log.events.len() > counted {
            log.write_counted(&log.events[counted..], body, written);
            match &mut *self.cached {
                CachedLog::Short(_) => folder.refold(short, folds, self.active, sink),
                CachedLog::Long(long) => long.refold_added(counted, folds, self.active, sink),
            }
        }
    }

    /// Any edit but a plain addition. These are rare, so even a long log is read whole.
    fn rework(&mut self, is_erased: &dyn Fn(&EventCopy<'_>) -> bool, sink: &mut impl AttemptSink) {
        let LogUpdater { short, folder, folds, .. } = &mut *self.updater;
        let log = match &mut *self.cached {
            CachedLog::Short(_) => short,
            CachedLog::Long(long) => &mut long.log,
        };
        reconcile(log, self.active, |copy| !is_erased(copy));
        if log.events.iter().any(|event| event.change != Change::Kept) {
            folder.refold(log, folds, self.active, sink);
        }
        self.needs_rewrite = true;
    }

    /// The log, and the frames that will be appended to it.
    fn parts(&mut self) -> (&mut UserFunnelState, &mut Vec<u8>) {
        let log = match &mut *self.cached {
            CachedLog::Short(_) => &mut self.updater.short,
            CachedLog::Long(long) => &mut long.log,
        };
        (log, &mut self.updater.written)
    }
}
