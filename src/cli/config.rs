//! The configuration: a TOML file, under flags and environment variables.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use bytesize::ByteSize;
use serde::{Deserialize, Serialize};

use super::logging::LogFormat;
use super::mapping::MappingArgs;
use super::toml_file::parse_toml;
use crate::kafka::Start;
use crate::model::Duration;
use crate::{api, batch, clickhouse, decode, history, kafka, model::OneOrMany, node, publish, store};

const KAFKA_OPTION_PREFIX: &str = "FUNNELD_KAFKA_X_";

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub kafka: kafka::Settings,
    pub events: decode::Settings,
    pub live: node::Settings,
    pub store: store::Settings,
    pub redis: publish::Settings,
    pub api: api::Settings,
    pub history: history::Settings,
    pub batch: batch::Settings,
    pub clickhouse: clickhouse::Settings,
}

impl Config {
    fn read(path: &Path) -> Result<Self> {
        parse_toml(&crate::files::read_text(path)?).map_err(|fault| anyhow!("{}, {fault}", path.display()))
    }
}

#[derive(Debug, Default, clap::Args)]
pub struct ConfigArgs {
    /// A TOML file of settings. Flags and environment variables override it.
    #[arg(long, value_name = "FILE", env = "FUNNELD_CONFIG")]
    pub config: Option<PathBuf>,
    /// Kafka's bootstrap servers.
    #[arg(long, value_name = "HOSTS", env = "FUNNELD_BROKERS")]
    pub brokers: Option<String>,
    /// A topic of events. Repeat it for several.
    #[arg(long, value_name = "NAME", env = "FUNNELD_TOPIC")]
    pub topic: Vec<String>,
    /// Processes with the same group and store share the topic [default: funneld].
    #[arg(long, value_name = "NAME", env = "FUNNELD_GROUP")]
    pub group: Option<String>,
    /// A name that this process keeps across restarts, such as its pod's.
    #[arg(long, value_name = "NAME", env = "FUNNELD_INSTANCE_ID")]
    pub instance_id: Option<String>,
    /// Where the very first start begins: earliest, latest or a time [default: earliest].
    #[arg(long, value_name = "WHERE", env = "FUNNELD_START")]
    pub start: Option<Start>,
    /// A librdkafka property.
    #[arg(short = 'X', value_name = "KEY=VALUE")]
    pub kafka_options: Vec<String>,
    /// Files of events to read and follow, in place of Kafka.
    #[arg(long, value_name = "PATH", num_args = 1.., conflicts_with = "brokers")]
    pub events: Vec<String>,
    /// A file or folder of funnel definitions. It is watched for changes.
    #[arg(long, value_name = "PATH", env = "FUNNELD_FUNNELS")]
    pub funnels: Option<PathBuf>,
    /// Where to publish per-step, per-date counts.
    #[arg(long, value_name = "URL", env = "FUNNELD_REDIS", hide_env_values = true)]
    pub redis: Option<String>,
    /// This process's own folder [default: funneld-state].
    #[arg(long, value_name = "DIR", env = "FUNNELD_STATE_DIR")]
    pub state_dir: Option<PathBuf>,
    /// The shared store: file://, s3://, gs:// or az:// [default: a folder in the state directory].
    #[arg(long, value_name = "URL", env = "FUNNELD_STORE")]
    pub store: Option<String>,
    /// Do not store events, and so do without the batch path.
    #[arg(long, env = "FUNNELD_NO_HISTORY")]
    pub no_history: bool,
    /// The address of the API and the dashboard [default: 127.0.0.1:8080].
    #[arg(long, value_name = "ADDR", env = "FUNNELD_LISTEN")]
    pub listen: Option<SocketAddr>,
    /// The address of /metrics, /healthz and /readyz [default: 127.0.0.1:9090].
    #[arg(long, value_name = "ADDR", env = "FUNNELD_METRICS_LISTEN")]
    pub metrics_listen: Option<SocketAddr>,
    /// Where other processes reach this one's API [default: the --listen address].
    #[arg(long, value_name = "HOST:PORT", env = "FUNNELD_ADVERTISE")]
    pub advertise: Option<String>,
    /// How often each partition commits a checkpoint [default: 30s].
    #[arg(long, value_name = "DURATION", env = "FUNNELD_CHECKPOINT_INTERVAL")]
    pub checkpoint_interval: Option<Duration>,
    /// How far back the live path reaches [default: 35d].
    #[arg(long, value_name = "DURATION", env = "FUNNELD_RETENTION")]
    pub retention: Option<Duration>,
    /// Memory for caches, RocksDB and fetched records together [default: 1GiB].
    #[arg(long, value_name = "SIZE", env = "FUNNELD_MEMORY_BUDGET")]
    pub memory_budget: Option<ByteSize>,
    /// How log lines look. RUST_LOG sets how many there are.
    #[arg(long, value_name = "FORMAT", env = "FUNNELD_LOG_FORMAT", default_value = "text")]
    pub log_format: LogFormat,
    #[command(flatten)]
    pub mapping: MappingArgs,
}

impl ConfigArgs {
    pub fn load(self) -> Result<Config> {
        let mut config = match &self.config {
            None => Config::default(),
            Some(path) => Config::read(path)?,
        };
        // A source given here replaces the file's, of whichever kind.
        if !self.events.is_empty() {
            config.live.files = self.events;
            config.kafka.brokers = None;
        } else if self.brokers.is_some() {
            config.live.files.clear();
        }
        self.mapping.apply(&mut config.events);
        let Config { kafka, live, store, redis, api, history, .. } = &mut config;
        set(&mut kafka.brokers, self.brokers);
        set(&mut kafka.topic, Some(self.topic).filter(|topics| !topics.is_empty()).map(OneOrMany::Many));
        set(&mut kafka.group, self.group);
        set(&mut kafka.instance_id, self.instance_id);
        set(&mut kafka.start, self.start);
        set(&mut live.funnels, self.funnels);
        set(&mut live.state_dir, self.state_dir);
        set(&mut live.advertise, self.advertise);
        set(&mut live.checkpoint_interval, self.checkpoint_interval);
        set(&mut live.retention, self.retention);
        set(&mut live.memory_budget, self.memory_budget);
        set(&mut store.url, self.store);
        set(&mut redis.url, self.redis);
        set(&mut api.listen, self.listen);
        set(&mut api.metrics_listen, self.metrics_listen);
        history.enabled &= !self.no_history;

        kafka.options.extend(std::env::vars_os().filter_map(|(name, value)| {
            let key = name.to_str()?.strip_prefix(KAFKA_OPTION_PREFIX)?.to_lowercase().replace('_', ".");
            Some((key, value.into_string().ok()?))
        }));
        for option in &self.kafka_options {
            let (key, value) =
                option.split_once('=').context("-X takes key=value, such as -X security.protocol=ssl")?;
            kafka.options.insert(key.to_owned(), value.to_owned());
        }
        config.live.check()?;
        config.api.check()?;
        ensure!(config.api.timeout > config.batch.patience, "api.timeout must be longer than batch.patience");
        Ok(config)
    }
}

fn set<T>(setting: &mut T, given: Option<impl Into<T>>) {
    if let Some(given) = given {
        *setting = given.into();
    }
}
