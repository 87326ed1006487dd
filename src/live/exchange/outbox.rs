//! Messages that wait to be sent, batched into records.

use super::message::{Address, ExchangeRecord, Message, RecordHeader};
use crate::live::active::ActivePlan;
use crate::live::dictionary::Term;
use crate::live::encoding;

/// A record is closed at this size. A message takes over 16 bytes, so a record has fewer than 2^16 of them.
const RECORD_BYTES: usize = 256 << 10;

/// The messages of one record.
#[derive(Debug, Default)]
struct Draft {
    messages: Vec<u8>,
    /// By term: whether a message uses it.
    uses_term: Vec<bool>,
}

#[derive(Debug, Default)]
pub struct MessageOutbox {
    /// By the partition that they go to.
    open: Vec<Draft>,
    full: Vec<(u32, Draft)>,
}

impl MessageOutbox {
    #[inline]
    pub fn send(&mut self, to: Address, message: &Message<'_>) {
        if self.open.len() <= to.home as usize {
            self.open.resize_with(to.home as usize + 1, Draft::default);
        }
        let draft = &mut self.open[to.home as usize];
        encoding::put(&mut draft.messages, (to, message));
        for Term { number, .. } in Term::all(message.event().map_or(&[], |event| event.terms)) {
            if draft.uses_term.len() <= number as usize {
                draft.uses_term.resize(number as usize + 1, false);
            }
            draft.uses_term[number as usize] = true;
        }
        if draft.messages.len() >= RECORD_BYTES {
            self.full.push((to.home, std::mem::take(draft)));
        }
    }

    /// Empties the outbox into records, each with the partition that it goes to.
    pub fn seal(&mut self, header: RecordHeader, active: &ActivePlan) -> Vec<(u32, Vec<u8>)> {
        let open = (0..).zip(self.open.drain(..)).filter(|(_, draft)| !draft.messages.is_empty());
        let seal = |(home, draft): (u32, Draft)| {
            let used = (0..).zip(draft.uses_term).filter(|(_, is_used)| *is_used);
            let terms = used.map(|(number, _)| (number, active.dictionary.hash_of(number).to_le_bytes())).collect();
            let live_from = active.outcomes_live_from().to_vec();
            (home, ExchangeRecord { header, terms, live_from, messages: &draft.messages }.to_bytes())
        };
        self.full.drain(..).chain(open).map(seal).collect()
    }
}
