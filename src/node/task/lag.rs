//! How far a partition is behind its inputs. It is kept apart from the state, so that reading it never waits.

use std::time::{Duration, Instant};

use super::report::{InputReport, PartitionReport};
use crate::kafka::DeliveryTracker;
use crate::live::{InputKind, InputProgress};
use crate::model::Millis;

const BEHIND: Duration = Duration::from_secs(60);

#[derive(Debug)]
struct InputLag {
    report: InputReport,
    is_exchange: bool,
    clock: Option<Millis>,
    /// An end that the log had at some moment, and that reading has yet to reach.
    target: Option<(i64, Instant)>,
    /// All that the log held at this moment has been read.
    read_up_to: Option<Instant>,
    /// When it was found, if the partition was running by then. It has a minute before it counts as behind.
    found_at: Option<Instant>,
}

impl InputLag {
    fn is_behind(&self) -> bool {
        self.read_up_to.or(self.found_at).is_none_or(|at| at.elapsed() > BEHIND)
    }

    fn check_target(&mut self) {
        if let Some((_, at)) = self.target.take_if(|(end, _)| *end <= self.report.next_offset) {
            self.read_up_to = self.read_up_to.max(Some(at));
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct LagTracker {
    inputs: Vec<InputLag>,
    /// The partition had no other inputs at this moment.
    inputs_known_at: Option<Instant>,
    /// A moment up to which all inputs are read, and the mark of the messages that had been sent by then.
    awaiting_sends: Option<(Instant, u64)>,
    drained_at: Option<Instant>,
}

impl LagTracker {
    /// Takes an input's progress in. `found_at` is for one that is new to a running partition.
    pub fn follow(&mut self, progress: &InputProgress, found_at: Option<Instant>) {
        if self.find(&progress.topic, progress.partition).is_none() {
            self.inputs.push(InputLag {
                report: InputReport {
                    topic: progress.topic.clone(),
                    partition: progress.partition,
                    ..Default::default()
                },
                is_exchange: progress.kind == InputKind::Exchange,
                clock: None,
                target: None,
                read_up_to: None,
                found_at,
            });
        }
        let input = self.find(&progress.topic, progress.partition).expect("it was added above");
        input.report.next_offset = progress.next_offset;
        input.clock = progress.clock;
        input.check_target();
    }

    /// Notes an input's end. If it is sure to have been the end `at` some moment, reading that far shows how fresh the
    /// partition is.
    pub fn set_end(&mut self, topic: &str, partition: u32, end: i64, at: Option<Instant>) {
        if let Some(input) = self.find(topic, partition) {
            input.report.end = end;
            input.target = input.target.or(at.map(|at| (end, at)));
            input.check_target();
        }
    }

    pub fn confirm_inputs(&mut self, at: Instant) {
        self.inputs_known_at = Some(at);
    }

    /// Counts as behind until it has been seen to reach each input's end again.
    pub fn distrust(&mut self) {
        for input in &mut self.inputs {
            input.target = None;
            input.read_up_to = None;
            input.found_at = None;
        }
    }

    pub fn fill(&mut self, report: &mut PartitionReport, messages: &DeliveryTracker) {
        for input in &self.inputs {
            if input.is_exchange {
                report.exchange = Some(input.report.clone());
            } else {
                report.inputs.push(input.report.clone());
            }
        }
        report.is_behind = self.inputs.iter().any(InputLag::is_behind);
        let unread = self.inputs.iter().filter(|input| input.is_behind() && input.report.lag() > 0);
        // The exchange tells no time until a record of it is read.
        let slowest = unread.filter(|input| !input.is_exchange || input.clock.is_some()).map(|input| input.clock).min();
        report.clock = slowest.unwrap_or(report.clock);
        report.unsent = messages.under_way() + usize::from(messages.has_failed());
        report.drained_ago = self.drained_at(messages).map(|at| at.elapsed().as_millis() as u64 + 1);
    }

    fn drained_at(&mut self, messages: &DeliveryTracker) -> Option<Instant> {
        let read_up_to = self.inputs.iter().map(|input| input.read_up_to).chain([self.inputs_known_at]).min().flatten();
        // Twice, so that a moment whose sends are all acknowledged shows at once.
        for _ in 0..2 {
            self.awaiting_sends = self.awaiting_sends.or(read_up_to.map(|at| (at, messages.mark())));
            if let Some((at, _)) = self.awaiting_sends.take_if(|(_, mark)| messages.has_delivered(*mark)) {
                self.drained_at = Some(at);
            }
        }
        self.drained_at
    }

    fn find(&mut self, topic: &str, partition: u32) -> Option<&mut InputLag> {
        self.inputs.iter_mut().find(|input| input.report.partition == partition && input.report.topic == topic)
    }
}
