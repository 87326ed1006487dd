use std::collections::BTreeMap;
use std::process::Command;

use redis::{Client, Connection, FromRedisValue};

use super::{Certificate, Process, Scratch, free_port};

/// A Redis server. It saves nothing unless told to with `SAVE`, so a restart wipes it or rolls it back.
pub struct Redis {
    /// What funneld is given: with TLS and the password, if the server has them.
    pub url: String,
    pub port: u16,
    pub process: Process,
    /// The test's own way in, over a Unix socket.
    client: Client,
    _scratch: Scratch,
}

impl Redis {
    /// The server under test: `$FUNNELD_TEST_REDIS`, such as `valkey-server`, or else `redis-server`.
    pub fn program() -> Command {
        Command::new(std::env::var_os("FUNNELD_TEST_REDIS").unwrap_or("redis-server".into()))
    }

    pub fn start() -> Self {
        Self::with_options(&[])
    }

    /// With more `redis-server` options, such as `["--cluster-enabled", "yes"]`.
    pub fn with_options(options: &[&str]) -> Self {
        let port = free_port();
        let options = [&["--port", &port.to_string()], options].concat().iter().map(ToString::to_string).collect();
        Self::launch(format!("redis://127.0.0.1:{port}"), port, options, "")
    }

    /// A server that wants TLS and a password. Clients must trust `certificate.authority`.
    pub fn secure(certificate: &Certificate) -> Self {
        let (port, password) = (free_port(), "redis-secret");
        let options = [
            ["--port", "0"],
            ["--tls-port", &port.to_string()],
            ["--tls-cert-file", &certificate.certificate],
            ["--tls-key-file", &certificate.key],
            ["--tls-auth-clients", "no"],
            ["--requirepass", password],
        ]
        .map(|pair| pair.map(String::from));
        let url = format!("rediss://:{password}@127.0.0.1:{port}");
        Self::launch(url, port, options.concat(), &format!("?pass={password}"))
    }

    fn launch(url: String, port: u16, options: Vec<String>, credentials: &str) -> Self {
        let scratch = Scratch::new();
        let socket = scratch.path("socket");
        let mut server = Self::program();
        server.args(["--bind", "127.0.0.1", "--save", "", "--dir", &scratch.path(""), "--unixsocket", &socket]);
        server.args(options);
        let client = Client::open(format!("unix://{socket}{credentials}")).unwrap();
        let redis = Self { url, port, process: Process::spawn(server), client, _scratch: scratch };
        redis.wait_until_up();
        redis
    }

    /// Starts the server again on its port; `process.kill()` takes it down.
    pub fn restart(&mut self) {
        self.process.start();
        self.wait_until_up();
    }

    fn wait_until_up(&self) {
        let ping = || redis::cmd("PING").exec(&mut self.client.get_connection()?);
        self.process.wait_for("Redis came up", || ping().is_ok());
    }

    pub fn connection(&self) -> Connection {
        self.client.get_connection().unwrap()
    }

    /// Runs one command, such as `["GET", key]`.
    #[track_caller]
    pub fn call<T: FromRedisValue>(&self, words: &[&str]) -> T {
        redis::Cmd::new().arg(words).query(&mut self.connection()).unwrap()
    }

    /// The public per-step, per-date keys under the default prefix, less the zeros.
    pub fn counts(&self) -> BTreeMap<String, u64> {
        let keys: Vec<String> = self.call(&["KEYS", "funnel:*:step:*:date:*"]);
        let mut counts = BTreeMap::new();
        for keys in keys.chunks(5000) {
            let values: Vec<Option<u64>> = redis::cmd("MGET").arg(keys).query(&mut self.connection()).unwrap();
            let present = keys.iter().zip(values).filter_map(|(key, value)| Some((key.clone(), value?)));
            counts.extend(present.filter(|&(_, count)| count > 0));
        }
        counts
    }
}
