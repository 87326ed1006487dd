//! From a URL to a connection: standalone, Sentinel or Cluster, with or without TLS.

use std::{fs, path::PathBuf, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use redis::{
    AsyncConnectionConfig, Client, ClientTlsConfig, ConnectionInfo, IntoConnectionInfo, RedisResult, TlsCertificates,
    TlsMode,
    cluster::{ClusterClient, ClusterClientBuilder},
    sentinel::{SentinelClient, SentinelClientBuilder, SentinelServerType},
};

use super::connection::StrictConnection;
use super::keys::KeyNames;
use super::{RedisConnection, Settings, probe};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// Far above any script's time: a timeout means publishing everything again.
const REPLY_TIMEOUT: Duration = Duration::from_secs(10);

pub struct RedisServer {
    /// The URL less its credentials.
    pub name: String,
    client: TopologyClient,
    names: KeyNames,
}

enum TopologyClient {
    Standalone(Box<Client>),
    Sentinel(Box<SentinelClient>),
    Cluster(Box<ClusterClient>),
}

impl RedisServer {
    /// Sends no request.
    pub fn new(url: &str, settings: &Settings) -> Result<Self> {
        let (scheme, rest) = url.split_once("://").context("redis.url must look like redis://host:6379")?;
        let (credentials, place) = rest.split_at(rest.rfind('@').map_or(0, |at| at + 1));
        let name = format!("{scheme}://{}", place.split('?').next().unwrap_or_default());
        let client = TopologyClient::new(scheme, credentials, place, settings);
        let client = client.with_context(|| format!("cannot use Redis at {name}"))?;
        Ok(Self { name, client, names: KeyNames::new(&settings.prefix)? })
    }

    pub async fn connect(&mut self) -> RedisResult<Box<dyn RedisConnection>> {
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(CONNECT_TIMEOUT))
            .set_response_timeout(Some(REPLY_TIMEOUT));
        let connection = match &mut self.client {
            TopologyClient::Standalone(client) => client.get_multiplexed_async_connection_with_config(&config).await?,
            TopologyClient::Sentinel(client) => client.get_async_connection_with_config(&config).await?,
            TopologyClient::Cluster(client) => return Ok(Box::new(client.get_async_connection().await?)),
        };
        if probe::allows_any_key(&connection, &self.names).await? {
            Ok(Box::new(connection))
        } else {
            Ok(Box::new(StrictConnection(connection)))
        }
    }

    /// Connects, and tries the kinds of script that publishing would run.
    pub async fn check(&mut self) -> RedisResult<()> {
        probe::check_access(self.connect().await?.as_ref(), &self.names).await
    }
}

impl TopologyClient {
    fn new(scheme: &str, credentials: &str, place: &str, settings: &Settings) -> Result<Self> {
        let (transport, topology) = scheme.split_once('+').unwrap_or((scheme, ""));
        let certificates = certificates(settings)?;
        ensure!(certificates.is_none() || transport == "rediss", "certificates need a rediss:// URL");
        let (hosts, path) = place.split_once('/').unwrap_or((place, ""));
        let nodes = |path: &str| -> RedisResult<Vec<ConnectionInfo>> {
            hosts
                .split(',')
                .map(|host| format!("{transport}://{credentials}{host}/{path}").into_connection_info())
                .collect()
        };
        Ok(match topology {
            "" | "unix" => {
                let url = format!("{scheme}://{credentials}{place}");
                Self::Standalone(Box::new(match certificates {
                    Some(certificates) => Client::build_with_tls(url, certificates)?,
                    None => Client::open(url)?,
                }))
            }
            "cluster" => {
                let mut builder = ClusterClientBuilder::new(nodes(path)?)
                    .connection_timeout(CONNECT_TIMEOUT)
                    .response_timeout(REPLY_TIMEOUT)
                    .retries(2);
                if let Some(certificates) = certificates {
                    builder = builder.certs(certificates);
                }
                Self::Cluster(Box::new(builder.build()?))
            }
            "sentinel" => {
                let (master, database) = path.split_once('/').unwrap_or((path, ""));
                ensure!(!master.is_empty(), "name the master after the sentinels: {scheme}://host:26379/mymaster");
                let tls = transport == "rediss";
                Self::Sentinel(Box::new(sentinel(&nodes(database)?, master, tls, certificates, settings)?))
            }
            other => bail!("{other:?} is neither \"sentinel\" nor \"cluster\""),
        })
    }
}

/// The URL's credentials and database are the master's.
fn sentinel(
    nodes: &[ConnectionInfo],
    master: &str,
    tls: bool,
    certificates: Option<TlsCertificates>,
    settings: &Settings,
) -> RedisResult<SentinelClient> {
    let addresses = nodes.iter().map(|node| node.addr().clone());
    let login = nodes[0].redis_settings();
    let mut builder =
        SentinelClientBuilder::new(addresses, master, SentinelServerType::Master)?.set_client_to_redis_db(login.db());
    if tls {
        builder = builder.set_client_to_redis_tls_mode(TlsMode::Secure);
    }
    if let Some(certificates) = certificates {
        builder = builder.set_client_to_redis_certificates(certificates.clone());
        builder = builder.set_client_to_sentinel_certificates(certificates);
    }
    if let Some(username) = login.username() {
        builder = builder.set_client_to_redis_username(username);
    }
    if let Some(password) = login.password() {
        builder = builder.set_client_to_redis_password(password);
    }
    if let Some(username) = &settings.sentinel_username {
        builder = builder.set_client_to_sentinel_username(username);
    }
    if let Some(password) = &settings.sentinel_password {
        builder = builder.set_client_to_sentinel_password(password);
    }
    builder.build()
}

fn certificates(settings: &Settings) -> Result<Option<TlsCertificates>> {
    let read = |path: &Option<PathBuf>| {
        path.as_ref().map(|path| fs::read(path).with_context(|| format!("cannot read {}", path.display()))).transpose()
    };
    let client_tls = match (read(&settings.cert_file)?, read(&settings.key_file)?) {
        (Some(client_cert), Some(client_key)) => Some(ClientTlsConfig { client_cert, client_key }),
        (None, None) => None,
        _ => bail!("redis.cert_file and redis.key_file go together"),
    };
    let root_cert = read(&settings.ca_file)?;
    Ok((client_tls.is_some() || root_cert.is_some()).then_some(TlsCertificates { client_tls, root_cert }))
}
