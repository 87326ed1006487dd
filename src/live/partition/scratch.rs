//! The buffers that a thread steps its partitions with.

use anyhow::Result;

use crate::decode::{self, Decoder, FieldReader};
use crate::live::batch::EventBatch;
use crate::live::exchange::{Address, MessageOutbox};
use crate::live::log::LogUpdater;
use crate::matching::{Matched, Plan};
use crate::model::UserKey;

/// One serves all the partitions of a thread, one after the other: it holds a partition's events from its first
/// record until [`super::Input::EndOfBatch`], and is empty after that.
pub struct WorkerScratch {
    settings: decode::Settings,
    fields: Vec<String>,
    pub(super) decoder: Decoder,
    /// For stored events; made when the first comes.
    pub(super) body_reader: Option<FieldReader>,
    pub(super) work: BatchWork,
    pub(super) updater: LogUpdater,
}

/// What the records so far have left to do.
#[derive(Default)]
pub(super) struct BatchWork {
    pub batch: EventBatch,
    pub outbox: MessageOutbox,
    pub format_1_logs: Vec<Format1Log>,
    /// Events that came below the watermark.
    pub late: u64,
    pub matched: Matched,
    pub terms: Vec<u8>,
}

/// A log that format 1 may have left under the key `from`, and that now belongs to the subject at `to`.
pub(super) struct Format1Log {
    pub from: UserKey,
    pub to: Address,
    pub name: String,
}

impl WorkerScratch {
    pub fn new(settings: &decode::Settings, plan: &Plan) -> Result<Self> {
        Ok(Self {
            decoder: Decoder::new(settings, &plan.fields)?,
            body_reader: None,
            settings: settings.clone(),
            fields: plan.fields.clone(),
            work: BatchWork::default(),
            updater: LogUpdater::default(),
        })
    }

    /// Drops what a partition that failed has left behind.
    pub fn clear(&mut self) {
        self.work = BatchWork::default();
        self.updater = LogUpdater::default();
    }

    /// Makes the decoder extract the fields of `plan`.
    pub(super) fn follow(&mut self, plan: &Plan) -> Result<()> {
        if self.fields != plan.fields {
            self.decoder = Decoder::new(&self.settings, &plan.fields)?;
            self.body_reader = None;
            self.fields.clone_from(&plan.fields);
        }
        Ok(())
    }
}
