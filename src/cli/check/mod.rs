//! `funneld check`: takes the flags of `run`, and says what a run would meet. It changes nothing.

mod findings;
mod mapping;
mod sample;

use std::sync::Arc;

use anyhow::{Result, ensure};
use findings::Findings;
use sample::RecordSample;
use tokio::runtime::Runtime;

use super::config::{Config, ConfigArgs};
use crate::catalog::{Catalog, read_funnels};
use crate::decode::{Decoder, registry};
use crate::model::Funnel;
use crate::store::{Objects, Store, Stream};
use crate::{clickhouse, kafka, publish};

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    config: ConfigArgs,
}

pub fn run(args: Args) -> Result<()> {
    let config = args.config.load()?;
    Decoder::new(&config.events, &[])?;
    config.clickhouse.check()?;
    let runtime = Runtime::new()?;
    let mut findings = Findings::default();
    findings.ok("configuration", "valid");

    let mut funnels = Vec::new();
    if let Some(read) = config.live.funnels.as_deref().and_then(|path| findings.of("funnels", read_funnels(path))) {
        findings.ok("funnels", format!("{} valid", read.len()));
        funnels = read;
    }
    let mut stream = Stream { partitions: 1, mapping: config.events.fingerprint(), ..Stream::default() };
    let mut is_reachable = !config.live.files.is_empty();
    if config.kafka.brokers.is_some() {
        let described = kafka::Topic::new(&config.kafka).and_then(|topic| topic.describe());
        if let Some(kafka::Description { id, partitions }) = findings.of("kafka", described) {
            findings.ok("kafka", format!("topic {} has {partitions} partitions", config.kafka.topic()));
            match kafka::TopicConfig::fetch(&config.kafka, config.kafka.topic()) {
                Ok(topic) => _ = findings.of("kafka", topic.refuse_compacted()),
                Err(error) => findings.warn("kafka", format!("{error:#}")),
            }
            (stream.group, stream.topic) = (config.kafka.group.clone(), config.kafka.topic().to_owned());
            (stream.topic_id, stream.partitions, is_reachable) = (id, partitions, true);
        }
    } else if !is_reachable {
        findings.warn("events", "none to sample: give --brokers and --topic, or --events");
    }
    let store = runtime.block_on(check_store(&config, is_reachable.then_some(&stream), &mut funnels));
    findings.report("store", store);
    if let Some(outcome) = runtime.block_on(publish::check(&config.redis)).transpose() {
        findings.report("redis", outcome.map(|server| format!("{server} answers")));
    }
    if config.events.registry.url.is_some() {
        let client = registry::RegistryClient::new(&config.events.registry);
        findings.report("registry", client.and_then(|it| it.check().map(|()| format!("{} answers", it.name()))));
    }
    if config.clickhouse.url.is_some() {
        check_clickhouse(&config, &mut findings);
    }

    for funnel in funnels.iter().filter(|funnel| funnel.is_live() && funnel.window > config.live.retention.0) {
        findings.warn("funnels", format!("{}'s window exceeds the retention, so no live day closes", funnel.key));
    }
    if is_reachable && let Some(sample) = findings.of("events", RecordSample::take(&config, funnels)) {
        sample.report(&mut findings);
    }
    ensure!(findings.failures == 0, "{} of the checks failed", findings.failures);
    Ok(())
}

/// Adds the funnels that are saved in the store.
async fn check_store(config: &Config, stream: Option<&Stream>, funnels: &mut Vec<Arc<Funnel>>) -> Result<String> {
    if config.store.url.is_none() && !config.live.state_dir.exists() {
        return Ok(format!("will be made in {}", config.live.state_dir.display()));
    }
    let objects = Objects::connect(&config.store, &config.live.state_dir)?;
    objects.check_conditional_writes().await?;
    let name = objects.to_string();
    let Some(store) = Store::find(objects).await? else { return Ok(format!("{name} is writable, and new")) };
    if let Some(conflict) = stream.and_then(|stream| store.stream().conflict(stream)) {
        anyhow::bail!("{name}: {conflict}");
    }
    let saved = Catalog::open(&store, None).await?.current();
    let others: Vec<_> = saved.all().filter(|one| funnels.iter().all(|known| known.key != one.key)).cloned().collect();
    funnels.extend(others);
    Ok(format!("{name} is writable, and holds the state of {}", store.stream()))
}

fn check_clickhouse(config: &Config, findings: &mut Findings) {
    let client = clickhouse::Client::new(&config.clickhouse);
    let answer = client.and_then(|client| Ok(format!("{} answers, in version {}", client.name(), client.version()?)));
    let Some(answer) = findings.of("clickhouse", answer) else { return };
    findings.ok("clickhouse", answer);
    let events = clickhouse::Events::new(&config.clickhouse, &config.events);
    match findings.of("clickhouse", events.and_then(|events| events.map(|events| events.check()).transpose())) {
        Some(Some(true)) => findings.ok("clickhouse", "the table of events can be read"),
        Some(Some(false)) => findings.warn(
            "clickhouse",
            "every query will read the whole table: keep times as DateTime, and ids and types in columns of their own",
        ),
        _ => {}
    }
}
