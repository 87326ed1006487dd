//! A look at some of each partition's records.

use std::time::{Duration, Instant};

use anyhow::Result;
use hashbrown::HashMap;

use super::fetcher::{Fetched, Fetcher};
use super::settings::{Settings, Start};
use super::topics::Topics;
use crate::decode::Record;
use crate::model::Millis;

const TIMEOUT: Duration = Duration::from_secs(10);
const POLL_TIMEOUT: Duration = Duration::from_millis(50);

/// Shows the last `count` records of each partition of each topic, with their partition and offset. It joins no
/// group.
pub fn sample(settings: &Settings, count: i64, mut visit: impl FnMut(u32, i64, Record<'_>)) -> Result<()> {
    let topics = Topics::new(settings)?;
    let mut inputs = Vec::new();
    for topic in settings.topics() {
        inputs.extend((0..topics.partitions(topic)?).map(|partition| (topic.as_str(), partition)));
    }
    let starts = topics.offsets(&inputs, Start::Earliest)?;
    let ends = topics.offsets(&inputs, Start::Latest)?;

    let mut fetcher = prompt_fetcher(settings)?;
    let mut stops = HashMap::new();
    for (input @ (topic, partition), start, end) in itertools::izip!(inputs, starts, ends) {
        let (start, end) = (start?, end?);
        if start < end {
            fetcher.start(input, topic, partition, start.max(end - count))?;
            stops.insert(input, end);
        }
    }
    let began = Instant::now();
    while !stops.is_empty() && began.elapsed() < TIMEOUT {
        let mut done = Vec::new();
        fetcher.poll(POLL_TIMEOUT, |input @ (_, partition), fetched| {
            let Some(&stop) = stops.get(&input) else { return };
            if let Fetched::Record { offset, record, .. } = fetched {
                visit(partition, offset, record);
                if offset + 1 < stop {
                    return;
                }
            }
            stops.remove(&input);
            done.push(input);
        });
        for input in done {
            fetcher.stop(input);
        }
    }
    Ok(())
}

/// The time of a partition's first record from `offset` on, if it has one.
pub fn record_time(settings: &Settings, topic: &str, partition: u32, offset: i64) -> Result<Option<Millis>> {
    let mut fetcher = prompt_fetcher(settings)?;
    fetcher.start((), topic, partition, offset)?;
    let began = Instant::now();
    let mut first = None;
    while first.is_none() && began.elapsed() < TIMEOUT {
        fetcher.poll(POLL_TIMEOUT, |(), fetched| {
            first.get_or_insert(if let Fetched::Record { record, .. } = fetched { record.time } else { None });
        });
    }
    Ok(first.flatten())
}

fn prompt_fetcher<Tag: Copy + PartialEq>(settings: &Settings) -> Result<Fetcher<Tag>> {
    let mut prompt = settings.clone();
    let options = [("fetch.min.bytes", "1"), ("max.partition.fetch.bytes", "65536")];
    prompt.options.extend(options.map(|(key, value)| (key.to_owned(), value.to_owned())));
    Fetcher::new(&prompt, 32 << 20, true)
}
