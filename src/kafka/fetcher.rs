//! Reads given partitions from given offsets.
//!
//! It goes through librdkafka's queue callback, which only the raw bindings have. That takes a lock once for all that
//! was fetched, where `poll` takes several for each record.

use std::ffi::{CString, c_void};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use hashbrown::HashMap;
use rdkafka::bindings::{self as sys, rd_kafka_resp_err_t as Code};
use rdkafka::consumer::{BaseConsumer, Consumer};

use super::client::{Errors, create};
use super::settings::Settings;
use crate::decode::Record;

/// About what librdkafka holds for one fetched record of ordinary size.
const RECORD_BYTES: usize = 700;

#[derive(Debug, Clone, Copy)]
pub enum Fetched<'a> {
    Record {
        offset: i64,
        leader_epoch: i32,
        record: Record<'a>,
    },
    /// All that is committed has been delivered, and the next record will have this offset or a later one.
    End(i64),
    /// The log does not have the offset that was asked for.
    OutOfRange,
    /// The next records are damaged, and librdkafka may go on without them.
    Unreadable(&'a str),
}

type TopicHandle = *mut sys::rd_kafka_topic_t;
type TopicPartition = (TopicHandle, i32);

/// The caller names each partition of a topic with a `Tag` of its own.
pub struct Fetcher<Tag> {
    topics: HashMap<String, TopicHandle>,
    queue: *mut sys::rd_kafka_queue_t,
    /// By topic and partition, each with its topic's name.
    started: HashMap<TopicPartition, (Tag, String)>,
    reads_schema_header: bool,
    client: Arc<BaseConsumer<Errors>>,
}

// SAFETY: librdkafka's handles may be used from any thread.
unsafe impl<Tag: Send> Send for Fetcher<Tag> {}

impl<Tag: Copy + PartialEq> Fetcher<Tag> {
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
        // SAFETY: the client outlives the queue, which `drop` frees.
        let queue = unsafe { sys::rd_kafka_queue_new(client.client().native_ptr()) };
        Ok(Self { topics: HashMap::new(), queue, started: HashMap::new(), reads_schema_header, client })
    }

    pub fn start(&mut self, tag: Tag, topic: &str, partition: u32, offset: i64) -> Result<()> {
        self.stop(tag);
        if !self.topics.contains_key(topic) {
            let name = CString::new(topic)?;
            // SAFETY: the client outlives the handle, which `drop` frees.
            let handle = unsafe {
                sys::rd_kafka_topic_new(self.client.client().native_ptr(), name.as_ptr(), std::ptr::null_mut())
            };
            ensure!(!handle.is_null(), "{topic:?} is not a topic's name");
            self.topics.insert(topic.to_owned(), handle);
        }
        let handle = self.topics[topic];
        // SAFETY: the handles are live, and the partition is not being fetched.
        let failed = unsafe { sys::rd_kafka_consume_start_queue(handle, partition as i32, offset, self.queue) } != 0;
        ensure!(!failed, "cannot fetch partition {partition} of topic {topic} from offset {offset}");
        self.started.insert((handle, partition as i32), (tag, topic.to_owned()));
        Ok(())
    }

    /// Records that were fetched and not delivered are dropped.
    pub fn stop(&mut self, tag: Tag) {
        for ((topic, partition), _) in self.started.extract_if(|_, (started, _)| *started == tag) {
            // SAFETY: the handle is live, and the partition is being fetched.
            unsafe { sys::rd_kafka_consume_stop(topic, partition) };
        }
    }

    /// Delivers all that has been fetched; waits for `timeout` if there is nothing.
    pub fn poll(&mut self, timeout: Duration, mut deliver: impl FnMut(Tag, Fetched<'_>)) {
        let _ = self.client.poll(Duration::ZERO);
        // Records come in long runs of one partition.
        let mut last: Option<(&TopicPartition, &(Tag, String))> = None;
        let mut on_message = |message: &sys::rd_kafka_message_t| {
            // An error's payload is its text.
            let problem = || str::from_utf8(payload(message)).unwrap_or_default();
            let source = (message.rkt, message.partition);
            if last.is_none_or(|(known, _)| *known != source) {
                last = self.started.get_key_value(&source);
            }
            let Some((_, (tag, topic))) = last else { return };
            let fetched = match message.err {
                Code::RD_KAFKA_RESP_ERR_NO_ERROR => self.record(topic, message),
                Code::RD_KAFKA_RESP_ERR__PARTITION_EOF => Fetched::End(message.offset),
                Code::RD_KAFKA_RESP_ERR__AUTO_OFFSET_RESET => Fetched::OutOfRange,
                Code::RD_KAFKA_RESP_ERR__BAD_MSG
                | Code::RD_KAFKA_RESP_ERR__BAD_COMPRESSION
                | Code::RD_KAFKA_RESP_ERR__NOT_IMPLEMENTED => Fetched::Unreadable(problem()),
                // librdkafka tries again by itself.
                _ => return self.client.context().report(problem()),
            };
            deliver(*tag, fetched);
        };
        serve(self.queue, timeout, &mut on_message);
    }

    #[inline]
    fn record<'a>(&self, topic: &'a str, message: &'a sys::rd_kafka_message_t) -> Fetched<'a> {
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
        let time = (time > 0).then_some(time);
        let record = Record { topic, time, schema_header: schema_header.flatten(), ..Record::new(payload(message)) };
        Fetched::Record { offset: message.offset, leader_epoch, record }
    }
}

impl<Tag> Drop for Fetcher<Tag> {
    fn drop(&mut self) {
        // SAFETY: each handle is live until it is freed here, once nothing is being fetched. The client goes last.
        unsafe {
            for &(topic, partition) in self.started.keys() {
                sys::rd_kafka_consume_stop(topic, partition);
            }
            sys::rd_kafka_queue_destroy(self.queue);
            for &topic in self.topics.values() {
                sys::rd_kafka_topic_destroy(topic);
            }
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
