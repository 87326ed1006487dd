//! A look at some of each partition's records.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::{Delivery, Fetcher, Place, Settings, Start, Topic};
use crate::decode::Record;
use crate::model::Millis;

const PATIENCE: Duration = Duration::from_secs(10);

/// Shows up to `count` records of each partition, with their partition and offset: those from `from` on or, for
/// [`Start::Latest`], the last. It joins no group. Returns the number of partitions.
pub fn sample(
    settings: &Settings,
    from: Start,
    count: i64,
    mut visit: impl FnMut(u32, i64, Record<'_>),
) -> Result<u32> {
    let topic = Topic::new(settings)?;
    let partitions: Vec<u32> = (0..topic.describe()?.partitions).collect();
    let ends = topic.offsets(&partitions, Start::Latest)?;
    let starts = topic.offsets(&partitions, if from == Start::Latest { Start::Earliest } else { from })?;

    let mut fetcher = prompt_fetcher(settings)?;
    let mut stops = hashbrown::HashMap::new();
    for ((partition, start), end) in (0..).zip(starts).zip(ends).filter(|((_, start), end)| start < end) {
        let start = if from == Start::Latest { start.max(end - count) } else { start };
        fetcher.start(partition, start)?;
        stops.insert(partition, end.min(start + count));
    }
    let began = Instant::now();
    while !stops.is_empty() && began.elapsed() < PATIENCE {
        let mut done = Vec::new();
        fetcher.poll(Duration::from_millis(50), |partition, delivery| {
            let Some(&stop) = stops.get(&partition) else { return };
            if let Delivery::Record(Place { offset, .. }, record) = delivery {
                visit(partition, offset, record);
                if offset + 1 < stop {
                    return;
                }
            }
            stops.remove(&partition);
            done.push(partition);
        });
        done.into_iter().for_each(|partition| fetcher.stop(partition));
    }
    Ok(partitions.len() as u32)
}

/// The time of a partition's first record from `offset` on, if it has one.
pub fn record_time(settings: &Settings, partition: u32, offset: i64) -> Result<Option<Millis>> {
    let (mut fetcher, began, mut first) = (prompt_fetcher(settings)?, Instant::now(), None);
    fetcher.start(partition, offset)?;
    while first.is_none() && began.elapsed() < PATIENCE {
        fetcher.poll(Duration::from_millis(50), |_, delivery| {
            first.get_or_insert(if let Delivery::Record(_, record) = delivery { record.time } else { None });
        });
    }
    Ok(first.flatten())
}

fn prompt_fetcher(settings: &Settings) -> Result<Fetcher> {
    let (mut prompt, options) = (settings.clone(), [("fetch.min.bytes", "1"), ("max.partition.fetch.bytes", "65536")]);
    prompt.options.extend(options.map(|(key, value)| (key.to_owned(), value.to_owned())));
    Fetcher::new(&prompt, 32 << 20, true)
}
