//! Erasing users.
//!
//! An erasure cuts each input at the later of two offsets: its end at the request, and where the partition is when it
//! hears of it. An input that gets there first waits for the others. All that the partition has of those users is then
//! from before the cut, and goes; stored events are stamped at the same moment, so the two paths agree.

use std::ops::ControlFlow;

use anyhow::Result;
use hashbrown::{HashMap, HashSet};

use super::effects::Effects;
use super::records::UNIT_KEYS;
use super::scratch::WorkerScratch;
use super::state::{Hold, Partition};
use crate::history::Erasure;
use crate::live::exchange::{Address, IdLinks, Message};
use crate::live::log::{CopyOrigin, LogEdit, UserFunnelState};
use crate::live::progress::InputKind;
use crate::live::storage::{FullCompaction, Key};
use crate::model::{Millis, UserKey};

/// A purge rewrites and uploads the whole state, so purges are spaced by its size: a minute for each MiB, up to a limit.
/// All erasures in between share one.
const PURGE_BYTES_PER_MINUTE: u64 = 1 << 20;

impl Partition {
    /// The record at `offset` of an input is past the next erasure's cut. Returns a hold if it must wait for that.
    #[cold]
    pub(super) fn reach_erasure(
        &mut self,
        input: usize,
        offset: i64,
        scratch: &mut WorkerScratch,
        effects: &mut impl Effects,
    ) -> Result<Option<Hold>> {
        self.progress.inputs[input].next_offset = offset;
        self.finish_batch(scratch, effects)?;
        self.apply_due_erasures(scratch, effects)?;
        let next = self.erasures.after(self.progress.erasures_applied).first();
        Ok(next.filter(|_| offset >= self.inputs[input].erasure_at).map(|erasure| Hold::Erasure(erasure.number)))
    }

    /// No events may be waiting in the batch.
    pub(super) fn apply_due_erasures(&mut self, scratch: &mut WorkerScratch, effects: &mut impl Effects) -> Result<()> {
        let erasures = self.erasures.clone();
        let pending = erasures.after(self.progress.erasures_applied);
        let (due, waiting) = pending.split_at(pending.iter().take_while(|erasure| self.has_reached(erasure)).count());
        if let Some(last) = due.last() {
            self.progress.erasures_applied = last.number;
            effects.erased_through(last.number);
            let users: Vec<_> = due.iter().flat_map(|erasure| &erasure.users).copied().collect();
            if !users.is_empty() {
                self.erase(&users, scratch)?;
            }
            self.finish_batch(scratch, effects)?;
        }
        for (state, input) in self.inputs.iter_mut().zip(&self.progress.inputs) {
            let end = |next: &Erasure| next.end_of(&input.topic, input.partition).unwrap_or(0);
            state.erasure_at = waiting.first().map_or(i64::MAX, |next| end(next));
        }
        Ok(())
    }

    fn has_reached(&self, erasure: &Erasure) -> bool {
        let partitions = self.config.homes.partitions();
        let mut ours = erasure.ends.iter().filter(|end| end.partition % partitions == self.number);
        ours.all(|end| match self.progress.find_input(&end.topic, end.partition).map(|at| &self.progress.inputs[at]) {
            Some(input) if input.kind == InputKind::Events => input.next_offset >= end.offset,
            // It will be opened soon, unless its topic is no longer given.
            _ => !self.config.topics.contains(&end.topic),
        })
    }

    fn erase(&mut self, users: &[UserKey], scratch: &mut WorkerScratch) -> Result<()> {
        let WorkerScratch { work, updater, .. } = scratch;
        let names = self.names_in_timers(users)?;
        let reported = self.outcomes.ready.len();
        self.sent_claims.clear();
        self.load_logs(users.iter().copied())?;
        for &user in users {
            let owner = Address::new(user, self.number);
            let erasure = self.erasures.last_naming(user, self.progress.erasures_applied);
            if !self.read_log(user, UserFunnelState::is_empty)? {
                let name = names.get(&user).map_or("", String::as_str);
                self.edit_log(updater, user, name, 0, |log, sinks| {
                    log.apply(LogEdit::erase(&|copy| !copy.is_withdrawal()), sinks);
                    // The links themselves change only through the exchange, so that the change has a version.
                    for watcher in log.take_watchers() {
                        work.outbox.send(watcher.id, &Message::Unclaim { owner, erasure });
                    }
                });
            }
            // Even with no log: an owner of this partition that is still running may have one, and this stops it from
            // sharing that under any later version.
            if self.progress.uses_exchange {
                work.outbox.send(owner, &Message::Reshare);
            }
        }
        // Nothing more is said of an erased user.
        self.outcomes.ready.truncate(reported);
        self.erase_from_units(users, scratch)
    }

    /// The id of each of `users` that has a timer. Logs do not have it.
    fn names_in_timers(&self, users: &[UserKey]) -> Result<HashMap<UserKey, String>> {
        let users: HashSet<_> = users.iter().collect();
        let mut names = HashMap::new();
        self.each_timer(Millis::MAX, |funnel, timer| {
            let user = UserKey::new(&funnel.key.tenant, &timer.user);
            names.extend(
                [user, user.namesake()].into_iter().filter(|id| users.contains(id)).map(|id| (id, timer.user.clone())),
            );
        })?;
        Ok(names)
    }

    /// Nothing records which units a user has been in, so this reads the logs of all units.
    fn erase_from_units(&mut self, users: &[UserKey], scratch: &mut WorkerScratch) -> Result<()> {
        let members: HashSet<u64> = users.iter().map(|&user| CopyOrigin::member(user).id).collect();
        let is_member = |origin: &CopyOrigin| origin.version == 0 && members.contains(&origin.id);
        let has_member = |log: &UserFunnelState| log.origins().iter().any(is_member);
        let horizon = self.active.horizon();
        let cached = self.cache.subjects().filter(|subject| subject.0 < UNIT_KEYS);
        let mut units: Vec<_> =
            cached.filter(|&unit| self.cache.read(unit, horizon, has_member) == Some(true)).collect();
        self.storage.scan(&(Key::log(UserKey(0, 0))..Key::log(UserKey(UNIT_KEYS, 0))), |key, stored| {
            if self.cache.lacks(key.subject()) && has_member(&UserFunnelState::from_stored(stored, horizon)) {
                units.push(key.subject());
            }
            ControlFlow::Continue(())
        })?;
        units.sort_unstable();
        self.load_logs(units.iter().copied())?;
        for unit in units {
            self.edit_log(&mut scratch.updater, unit, "", 0, |log, sinks| {
                sinks.name = IdLinks::read(log.state().links()).id.into();
                log.apply(LogEdit::erase(&|copy| is_member(&copy.origin)), sinks);
            });
        }
        Ok(())
    }

    /// A message has removed something of the erasure with this number, if that is not 0, perhaps after its purge.
    pub(super) fn purge_again(&mut self, erasure: u64) {
        if let Some(before) = erasure.checked_sub(1) {
            self.progress.erasures_purged = self.progress.erasures_purged.min(before);
        }
    }

    /// Has the next flush rewrite the state's files without what was erased, if it is time for that.
    pub(super) fn plan_purge(&mut self, now: Millis) {
        if self.progress.erasures_purged == self.progress.erasures_applied {
            return;
        }
        let minutes = (self.storage.bytes_on_disk() / PURGE_BYTES_PER_MINUTE) as Millis;
        let interval = (minutes * 60_000).min(self.config.longest_purge_interval);
        let is_planned = self.unflushed.compaction == Some(FullCompaction::Purge);
        if is_planned || self.progress.purged_at.is_none_or(|last| now - last >= interval) {
            self.unflushed.compaction = Some(FullCompaction::Purge);
            self.progress.erasures_purged = self.progress.erasures_applied;
            self.progress.purged_at = Some(now);
        }
    }
}
