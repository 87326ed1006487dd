//! How far a partition has got.

use crate::model::Millis;

/// What a partition reads an input for.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum InputKind {
    #[default]
    Events,
    /// Messages from the partitions, itself included.
    Exchange,
    /// A topic that is no longer given. Its offset is kept in case it comes back.
    Retired,
}

/// Names a record for good: one that takes its offset after the log was cut back has another leader's epoch.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct RecordOffset {
    pub offset: i64,
    /// Only Kafka has one.
    pub leader_epoch: Option<i32>,
}

/// One partition of one topic.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct InputProgress {
    pub kind: InputKind,
    /// Empty for files.
    pub topic: String,
    /// Changes when the topic is re-created. Empty if the broker tells none.
    pub topic_id: String,
    pub partition: u32,
    /// The first offset not yet reflected in state.
    pub next_offset: i64,
    pub last_record: Option<RecordOffset>,
    /// The newest time of any of its events, each counted at no later than its receipt. For the exchange, the clock of
    /// the last record's sender.
    pub clock: Option<Millis>,
}

impl InputProgress {
    /// How messages name it.
    pub fn name(&self) -> String {
        format!("partition {} of topic {}", self.partition, self.topic)
    }

    /// The error for a log that lacks what was counted. `found` says what Kafka has in its place.
    pub fn cut_back(&self, found: &str) -> String {
        format!(
            "{} was counted up to offset {}, but Kafka now {found}: the log was cut back. Go back to an earlier \
             checkpoint with `funneld restore`, or count anew with `funneld restore --empty`",
            self.name(),
            self.next_offset
        )
    }
}

/// It is stored with the state that it describes.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Progress {
    /// An input keeps its position here for good, and is named by it.
    pub inputs: Vec<InputProgress>,
    /// Whatever else a source of files needs to resume.
    pub cursor: Vec<u8>,
    /// Records of events that are reflected in state, rejected ones too.
    pub records_read: u64,
    /// Whether the partition has ever sent a message or read one.
    pub uses_exchange: bool,
    /// The number of the last erasure that the counts reflect.
    pub erasures_applied: u64,
    /// The number of the last erasure of which the state's files hold no trace.
    pub erasures_purged: u64,
    /// Records up to this time were never read: a first start skipped them, or they were deleted too soon.
    pub gap_until: Option<Millis>,
    /// Events up to this time were counted while history was off.
    pub unstored_until: Option<Millis>,
    /// The oldest and the newest time of any event, read here or sent here.
    pub span: Option<(Millis, Millis)>,
    /// State at or below this has expired. It never moves back, not even if the retention is raised.
    pub watermark: Option<Millis>,
    /// The newest event time when the state was upgraded from format 1.
    pub format_1_until: Option<Millis>,
    pub(super) next_activation: u32,
    /// The horizon at the last full compaction.
    pub(super) compacted_to: Option<Millis>,
    /// The wall clock at the last purge.
    pub(super) purged_at: Option<Millis>,
    /// Every deadline before this has passed.
    pub(super) passed: Option<Millis>,
    /// In a store of one partition, messages need no topic, and this stands for its offset.
    pub(super) local_records: i64,
}

impl Progress {
    /// The newest time of any event that was read here.
    pub fn clock(&self) -> Option<Millis> {
        self.inputs.iter().filter(|input| input.kind != InputKind::Exchange).filter_map(|input| input.clock).max()
    }

    pub fn find_input(&self, topic: &str, partition: u32) -> Option<usize> {
        self.inputs.iter().position(|input| input.topic == topic && input.partition == partition)
    }

    pub fn newest(&self) -> Option<Millis> {
        self.span.map(|(_, newest)| newest)
    }

    /// The sum of the offsets of the inputs of events.
    pub fn event_offsets(&self) -> i64 {
        self.inputs.iter().filter(|input| input.kind != InputKind::Exchange).map(|input| input.next_offset).sum()
    }

    /// The sum of all offsets. It rises with everything that is read.
    pub fn all_offsets(&self) -> i64 {
        self.inputs.iter().map(|input| input.next_offset).sum()
    }

    #[inline]
    pub(super) fn see_time(&mut self, time: Millis) {
        let (oldest, newest) = self.span.unwrap_or((time, time));
        self.span = Some((oldest.min(time), newest.max(time)));
    }
}
