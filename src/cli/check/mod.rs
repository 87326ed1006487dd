//! `funneld check`: takes the flags of `run`, and says what a run would meet. It changes nothing.

mod changes;
mod findings;
mod mapping;
mod sample;

use std::{collections::BTreeSet, sync::Arc};

use anyhow::{Result, anyhow, ensure};
use findings::Findings;
use sample::RecordSample;
use tokio::runtime::Runtime;

use super::config::{Config, ConfigArgs};
use crate::catalog::{Catalog, Definitions, Origin, read_funnels};
use crate::decode::{Decoder, registry};
use crate::model::{Funnel, FunnelKey};
use crate::store::{Objects, Store, Stream};
use crate::{clickhouse, kafka, node, publish};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Fail unless every step matches some sampled event. With --funnels, this goes for those files' funnels.
    #[arg(long)]
    strict: bool,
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

    let files = config.live.funnels.as_deref().and_then(|path| findings.of("funnels", read_funnels(path)));
    if let Some(files) = &files {
        findings.ok("funnels", format!("{} valid", files.len()));
    }
    let mut stream = Stream { partitions: 1, mapping: config.events.fingerprint(), ..Stream::default() };
    let mut is_reachable = !config.live.files.is_empty();
    if config.kafka.brokers.is_some() {
        if let Some(first) = check_topics(&config.kafka, &mut findings) {
            stream.group = config.kafka.group.clone();
            stream.topic = config.kafka.topic().to_owned();
            stream.topic_id = first.id;
            stream.partitions = first.partitions;
            is_reachable = true;
        }
    } else if !is_reachable {
        findings.warn("events", "none to sample: give --brokers and --topic, or --events");
    }
    let stored = runtime.block_on(check_store(&config, is_reachable.then_some(&mut stream), &findings));
    let stored = findings.of("store", stored);
    let funnels = check_funnels(stored.as_deref(), files.as_deref(), &findings);
    let mut must_match: BTreeSet<FunnelKey> = BTreeSet::new();
    if args.strict {
        must_match.extend(files.as_ref().unwrap_or(&funnels).iter().map(|funnel| funnel.key.clone()));
    }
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
    if is_reachable && let Some(sample) = findings.of("events", RecordSample::take(&config, funnels, stream.partitions))
    {
        if stream.partitions > 1 {
            check_exchange(&config, stream.partitions, sample.needs_exchange(), &mut findings);
        }
        must_match = &must_match - &sample.report(&mut findings);
    }
    for key in must_match {
        findings.report(
            &format!("funnel {key}"),
            Err(anyhow!("not every step was seen to match, which --strict asks for")),
        );
    }
    ensure!(findings.failures == 0, "{} of the checks failed", findings.failures);
    Ok(())
}

/// Describes the first topic, if all can be read.
fn check_topics(settings: &kafka::Settings, findings: &mut Findings) -> Option<kafka::TopicDescription> {
    let client = findings.of("kafka", settings.check_topics().and_then(|()| kafka::Topics::new(settings)))?;
    let mut all = Vec::new();
    for topic in settings.topics() {
        let described = findings.of("kafka", client.describe(topic))?;
        findings.ok("kafka", format!("topic {topic} has {} partitions", described.partitions));
        match kafka::TopicConfig::fetch(settings, topic) {
            Ok(config) => _ = findings.of("kafka", config.refuse_compacted()),
            Err(error) => findings.warn("kafka", format!("{error:#}")),
        }
        all.push(described);
    }
    all.into_iter().next()
}

fn check_exchange(config: &Config, partitions: u32, needed_because: Option<&str>, findings: &mut Findings) {
    let Some(reason) = needed_because else {
        return findings
            .ok("exchange", "not needed: each sampled event is in its user's partition, and none links ids");
    };
    let found = node::check_exchange(&config.kafka, partitions, config.store.keep_checkpoints.0);
    findings.report("exchange", found.map(|found| format!("needed, since {reason}; {found}")));
}

/// The funnels that a run would have: those of the files, and those in the store that the files leave alone.
fn check_funnels(stored: Option<&Definitions>, files: Option<&[Arc<Funnel>]>, findings: &Findings) -> Vec<Arc<Funnel>> {
    let mut funnels = files.unwrap_or_default().to_vec();
    let Some(stored) = stored else { return funnels };
    if let Some(files) = files {
        changes::report_changes(stored, files, findings);
    }
    let replaced: BTreeSet<_> = files.into_iter().flatten().map(|funnel| &funnel.key).collect();
    let stays = |key: &FunnelKey| {
        files.is_none() || (!replaced.contains(key) && stored.text(key).is_some_and(|text| text.origin == Origin::Api))
    };
    for faulty in stored.set_aside().values().filter(|faulty| stays(&faulty.key)) {
        findings.warn("funnels", faulty);
    }
    funnels.extend(stored.all().filter(|funnel| stays(&funnel.key)).cloned());
    funnels
}

/// Returns the funnels that are saved in the store, and gives `stream` the store's number of partitions.
async fn check_store(config: &Config, stream: Option<&mut Stream>, findings: &Findings) -> Result<Arc<Definitions>> {
    if config.store.url.is_none() && !config.live.state_dir.exists() {
        findings.ok("store", format!("will be made in {}", config.live.state_dir.display()));
        return Ok(Arc::default());
    }
    let objects = Objects::connect(&config.store, &config.live.state_dir)?;
    objects.check_conditional_writes().await?;
    let name = objects.to_string();
    let Some(store) = Store::find(objects).await? else {
        findings.ok("store", format!("{name} is writable, and new"));
        return Ok(Arc::default());
    };
    if let Some(stream) = stream {
        if let Some(conflict) = store.stream().conflict(stream) {
            anyhow::bail!("{name}: {conflict}");
        }
        stream.partitions = store.partitions();
    }
    let saved = Catalog::open(&store, None).await?.current();
    findings.ok("store", format!("{name} is writable, and holds the state of {}", store.stream()));
    Ok(saved)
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
