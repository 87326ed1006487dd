//! Records on their way to a topic, and waiting until they have arrived.

use std::collections::BTreeSet;
use std::sync::Arc;

use tokio::sync::watch;

/// Past this, records that failed are counted and not kept.
const MAX_UNDELIVERED_BYTES: usize = 16 << 20;

#[derive(Debug, Clone, Default)]
pub struct OutgoingRecord {
    /// Without one, the key decides.
    pub partition: Option<u32>,
    pub key: String,
    pub value: Vec<u8>,
    pub headers: Vec<(&'static str, String)>,
}

/// Writes records to one topic.
pub trait Transport: Send + Sync {
    /// May wait for room. The delivery is dropped once the record is written, and failed if it cannot be.
    fn send(&self, delivery: Delivery);
}

/// The records that could not be written.
#[derive(Debug, Default)]
pub struct Undelivered {
    pub records: Vec<Arc<OutgoingRecord>>,
    bytes: usize,
}

impl Undelivered {
    pub fn is_empty(&self) -> bool {
        self.bytes == 0
    }

    /// Whether `records` has them all.
    pub fn is_complete(&self) -> bool {
        self.bytes <= MAX_UNDELIVERED_BYTES
    }
}

#[derive(Debug, Default)]
struct Deliveries {
    /// The number of the next.
    next: u64,
    under_way: BTreeSet<u64>,
    undelivered: Undelivered,
}

impl Deliveries {
    fn have_ended_before(&self, mark: u64) -> bool {
        self.under_way.first().is_none_or(|&oldest| oldest >= mark)
    }
}

/// Follows one sender's records to one topic. A cheap clone.
#[derive(Debug, Clone, Default)]
pub struct DeliveryTracker(watch::Sender<Deliveries>);

impl DeliveryTracker {
    /// The record counts as under way from now on, even before it is handed to a [`Transport`].
    pub fn track(&self, record: Arc<OutgoingRecord>) -> Delivery {
        let mut number = 0;
        self.0.send_if_modified(|deliveries| {
            number = deliveries.next;
            deliveries.next += 1;
            deliveries.under_way.insert(number);
            // Nobody waits for a record to set out.
            false
        });
        Delivery { record, number, tracker: self.clone() }
    }

    /// Stands for the records tracked so far.
    pub fn mark(&self) -> u64 {
        self.0.borrow().next
    }

    pub fn under_way(&self) -> usize {
        self.0.borrow().under_way.len()
    }

    pub fn has_failed(&self) -> bool {
        !self.0.borrow().undelivered.is_empty()
    }

    /// Whether all records before `mark` are written.
    pub fn has_delivered(&self, mark: u64) -> bool {
        let deliveries = self.0.borrow();
        deliveries.have_ended_before(mark) && deliveries.undelivered.is_empty()
    }

    /// Waits until each record before `mark` is written or has failed.
    pub async fn wait_for(&self, mark: u64) {
        let _ = self.0.subscribe().wait_for(|deliveries| deliveries.have_ended_before(mark)).await;
    }

    pub fn take_undelivered(&self) -> Undelivered {
        let mut undelivered = Undelivered::default();
        self.0.send_modify(|deliveries| undelivered = std::mem::take(&mut deliveries.undelivered));
        undelivered
    }
}

/// A record that is under way.
#[derive(Debug)]
pub struct Delivery {
    pub record: Arc<OutgoingRecord>,
    number: u64,
    tracker: DeliveryTracker,
}

impl Delivery {
    pub fn fail(self) {
        self.tracker.0.send_modify(|Deliveries { undelivered, .. }| {
            undelivered.bytes += self.record.value.len() + size_of::<OutgoingRecord>();
            if undelivered.is_complete() {
                undelivered.records.push(self.record.clone());
            }
        });
    }

    /// Whether an earlier record of the same sender could not be written.
    pub(super) fn follows_a_failure(&self) -> bool {
        self.tracker.has_failed()
    }
}

impl Drop for Delivery {
    fn drop(&mut self) {
        self.tracker.0.send_modify(|deliveries| _ = deliveries.under_way.remove(&self.number));
    }
}
