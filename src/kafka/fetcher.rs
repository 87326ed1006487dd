//! Reads given partitions from given offsets.
//!
//! It goes through librdkafka's queue callback, which only the raw bindings have. That takes a lock once for all that
//! was fetched, where `poll` takes several for each record.

use std::collections::BTreeSet;
use std::ffi::{CString, c_void};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use rdkafka::bindings::{self as sys, rd_kafka_resp_err_t as Code};
use rdkafka::consumer::{BaseConsumer, Consumer};

use super::Settings;
use super::client::{Errors, create};
use crate::decode::Record;

/// About what librdkafka holds for one fetched record of ordinary size.
const RECORD_BYTES: usize = 700;

#[derive(Debug, Clone, Copy)]
pub enum Delivery<'a> {
    Record(Place, Record<'a>),
    /// All that is committed has been delivered, and the next record will have this offset or a later one.
    End(i64),
    /// The log does not have the offset that was asked for.
    OutOfRange,
    /// The next records are damaged, and librdkafka may go on without them.
    Unreadable(&'a str),
}

/// Names a record for good: one that takes its offset after the log was cut back has another leader's epoch.
#[derive(Debug, Clone, Copy)]
pub struct Place {
    pub offset: i64,
    pub leader_epoch: i32,
}

pub struct Fetcher {
    topic: *mut sys::rd_kafka_topic_t,
    queue: *mut sys::rd_kafka_queue_t,
    started: BTreeSet<u32>,
    reads_schema_header: bool,
    client: Arc<BaseConsumer<Errors>>,
}

// SAFETY: librdkafka's handles may be used from any thread.
unsafe impl Send for Fetcher {}

impl Fetcher {
    /// Holds about `memory` bytes of fetched records. Headers cost time, so the schema's is read only if asked for.
    pub fn new(settings: &Settings, memory: usize, reads_schema_header: bool) -> Result<Self> {
        // A third each for the records being read, those in the queue, and a fetch that expands eightfold.
        let queued = (memory / 3 / RECORD_BYTES).clamp(1000, 30_000).to_string();
        let queued_kib = (memory / 3 / 1024).clamp(1024, 65_536).to_string();
        let fetched = (memory / 24).clamp(1 << 20, 4 << 20).to_string();
        let defaults = [
            ("queued.min.messages", queued.as_str()),
            ("queued.max.messages.kbytes", &queued_kib),
            ("fetch.max.bytes", &fetched),
            ("fetch.queue.backoff.ms", "5"),
            // A trickle comes in a few fetches a second, not in thousands.
            ("fetch.min.bytes", "65536"),
            ("fetch.wait.max.ms", "100"),
        ];
        let client: Arc<BaseConsumer<Errors>> = create(settings, &defaults, &[], Errors::default())?;
        let (name, native) = (CString::new(settings.topic())?, client.client().native_ptr());
        // SAFETY: the client outlives both handles, which `drop` frees.
        let topic = unsafe { sys::rd_kafka_topic_new(native, name.as_ptr(), std::ptr::null_mut()) };
        ensure!(!topic.is_null(), "{:?} is not a topic's name", settings.topic());
        let queue = unsafe { sys::rd_kafka_queue_new(native) };
        Ok(Self { topic, queue, started: BTreeSet::new(), reads_schema_header, client })
    }

    pub fn start(&mut self, partition: u32, offset: i64) -> Result<()> {
        self.stop(partition);
        // SAFETY: the handles are live, and the partition is not being fetched.
        let failed =
            unsafe { sys::rd_kafka_consume_start_queue(self.topic, partition as i32, offset, self.queue) } != 0;
        ensure!(!failed, "cannot fetch partition {partition} from offset {offset}");
        self.started.insert(partition);
        Ok(())
    }

    /// Records that were fetched and not delivered are dropped.
    pub fn stop(&mut self, partition: u32) {
        if self.started.remove(&partition) {
            // SAFETY: the handle is live, and the partition is being fetched.
            unsafe { sys::rd_kafka_consume_stop(self.topic, partition as i32) };
        }
    }

    /// Delivers all that has been fetched, each with its partition; waits for `timeout` if there is nothing.
    pub fn poll(&mut self, timeout: Duration, mut deliver: impl FnMut(u32, Delivery<'_>)) {
        let _ = self.client.poll(Duration::ZERO);
        let mut on_message = |message: &sys::rd_kafka_message_t| {
            // An error's payload is its text.
            let problem = || str::from_utf8(payload(message)).unwrap_or_default();
            let delivery = match message.err {
                Code::RD_KAFKA_RESP_ERR_NO_ERROR => self.record(message),
                Code::RD_KAFKA_RESP_ERR__PARTITION_EOF => Delivery::End(message.offset),
                Code::RD_KAFKA_RESP_ERR__AUTO_OFFSET_RESET => Delivery::OutOfRange,
                Code::RD_KAFKA_RESP_ERR__BAD_MSG
                | Code::RD_KAFKA_RESP_ERR__BAD_COMPRESSION
                | Code::RD_KAFKA_RESP_ERR__NOT_IMPLEMENTED => Delivery::Unreadable(problem()),
                // librdkafka tries again by itself.
                _ => return self.client.context().report(problem()),
            };
            deliver(message.partition as u32, delivery);
        };
        serve(self.queue, timeout, &mut on_message);
    }

    #[inline]
    fn record<'a>(&self, message: &'a sys::rd_kafka_message_t) -> Delivery<'a> {
        // SAFETY: the message is live, and owns its headers.
        let time = unsafe { sys::rd_kafka_message_timestamp(message, std::ptr::null_mut()) };
        let leader_epoch = unsafe { sys::rd_kafka_message_leader_epoch(message) };
        let schema_header = self.reads_schema_header.then(|| unsafe {
            let (mut headers, mut value, mut size) = (std::ptr::null_mut(), std::ptr::null(), 0);
            let found = sys::rd_kafka_message_headers(message, &mut headers) == Code::RD_KAFKA_RESP_ERR_NO_ERROR
                && sys::rd_kafka_header_get_last(headers, c"__value_schema_id".as_ptr(), &mut value, &mut size)
                    == Code::RD_KAFKA_RESP_ERR_NO_ERROR;
            (found && !value.is_null()).then(|| std::slice::from_raw_parts(value.cast(), size))
        });
        let (time, schema_header) = ((time > 0).then_some(time), schema_header.flatten());
        let record = Record { time, schema_header, ..Record::new(payload(message)) };
        Delivery::Record(Place { offset: message.offset, leader_epoch }, record)
    }
}

impl Drop for Fetcher {
    fn drop(&mut self) {
        self.started.clone().into_iter().for_each(|partition| self.stop(partition));
        // SAFETY: nothing is being fetched, and the client is dropped after this.
        unsafe {
            sys::rd_kafka_queue_destroy(self.queue);
            sys::rd_kafka_topic_destroy(self.topic);
        }
    }
}

fn serve<F: FnMut(&sys::rd_kafka_message_t)>(queue: *mut sys::rd_kafka_queue_t, timeout: Duration, on_message: &mut F) {
    unsafe extern "C" fn call<F: FnMut(&sys::rd_kafka_message_t)>(
        message: *mut sys::rd_kafka_message_t,
        closure: *mut c_void,
    ) {
        // SAFETY: librdkafka passes a live message and the pointer given below, before that call returns.
        unsafe { (*closure.cast::<F>())(&*message) }
    }
    let closure = std::ptr::from_mut(on_message).cast();
    // SAFETY: the queue is live.
    unsafe { sys::rd_kafka_consume_callback_queue(queue, timeout.as_millis() as i32, Some(call::<F>), closure) };
}

#[inline]
fn payload(message: &sys::rd_kafka_message_t) -> &[u8] {
    // SAFETY: a payload that is not null has `len` bytes, and lives as long as its message.
    if message.payload.is_null() {
        &[]
    } else {
        unsafe { std::slice::from_raw_parts(message.payload.cast(), message.len) }
    }
}
