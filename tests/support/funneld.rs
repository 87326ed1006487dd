use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use reqwest::Method;
use reqwest::blocking::{Client, RequestBuilder};
use reqwest::header::HeaderMap;
use serde_json::Value;

use super::{Metrics, PATIENCE, Process, Redis, Scratch, Topic, eventually, free_port};

static HTTP: LazyLock<Client> = LazyLock::new(|| {
    let builder = Client::builder().no_proxy().timeout(PATIENCE);
    // A kept connection would outlive a restart and fail the next request.
    builder.pool_max_idle_per_host(0).tls_certs_only([]).build().unwrap()
});

/// The binary under test: `$FUNNELD_BINARY`, or else the one that Cargo built.
pub fn binary() -> Command {
    let path = std::env::var_os("FUNNELD_BINARY").or(option_env!("CARGO_BIN_EXE_funneld").map(Into::into));
    Command::new(path.expect("FUNNELD_BINARY is not set"))
}

/// A `funneld run` that is not yet started. It has its own ports and state folder.
pub struct Launch {
    command: Command,
    scratch: Scratch,
    ports: [u16; 2],
}

impl Launch {
    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.command.args(args);
        self
    }

    pub fn envs(mut self, pairs: impl IntoIterator<Item = (impl AsRef<OsStr>, impl AsRef<OsStr>)>) -> Self {
        self.command.envs(pairs);
        self
    }

    /// Runs it under the shell's `ulimit` with these options, such as `-n 256`.
    pub fn ulimit(mut self, options: &str) -> Self {
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!(r#"ulimit {options} && exec "$@""#), "sh"]);
        shell.arg(self.command.get_program()).args(self.command.get_args());
        shell.envs(self.command.get_envs().filter_map(|(name, value)| Some((name, value?))));
        self.command = shell;
        self
    }

    pub fn topic(self, topic: &Topic) -> Self {
        self.args(&topic.flags)
    }

    pub fn redis(self, redis: &Redis) -> Self {
        self.args(["--redis", &redis.url])
    }

    /// Passes one funnel or a list of them, in a file at `scratch.path("funnels.json")`.
    pub fn funnels(self, funnels: &Value) -> Self {
        let path = self.scratch.write("funnels.json", funnels.to_string());
        self.args(["--funnels", &path])
    }

    pub fn config(self, toml: &str) -> Self {
        let path = self.scratch.write("funneld.toml", toml);
        self.args(["--config", &path])
    }

    /// Moves a folder into the place of its state folder.
    pub fn with_state(self, folder: &str) -> Self {
        std::fs::rename(folder, self.scratch.path("state")).unwrap();
        self
    }

    /// Starts it, and waits until both its ports are open.
    #[track_caller]
    pub fn start(self) -> Funneld {
        let funneld = self.spawn();
        funneld.wait_until_listening();
        funneld
    }

    /// Starts it and waits for nothing, for a run that is expected to fail.
    pub fn spawn(self) -> Funneld {
        let [port, metrics_port] = self.ports;
        Funneld { process: Process::spawn(self.command), port, metrics_port, scratch: self.scratch }
    }
}

/// A running funneld, and a client of its API.
pub struct Funneld {
    pub process: Process,
    pub port: u16,
    pub metrics_port: u16,
    pub scratch: Scratch,
}

#[derive(Debug)]
pub struct Reply {
    /// 0 if there was no answer.
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
    /// `null` if the body is not JSON.
    pub json: Value,
}

impl Reply {
    pub fn to(request: RequestBuilder) -> Self {
        let answer =
            request.send().and_then(|reply| Ok((reply.status().as_u16(), reply.headers().clone(), reply.text()?)));
        let (status, headers, text) = answer.unwrap_or_else(|error| (0, HeaderMap::new(), format!("{error:?}")));
        Self { status, headers, json: serde_json::from_str(&text).unwrap_or_default(), text }
    }

    pub fn get(url: &str) -> Self {
        Self::to(HTTP.get(url))
    }
}

impl Funneld {
    /// `funneld run`, still without a source.
    pub fn run() -> Launch {
        Self::command("run")
    }

    /// Another command that serves, such as `demo`.
    pub fn command(name: &str) -> Launch {
        let (scratch, ports) = (Scratch::new(), [free_port(), free_port()]);
        let [listen, metrics] = ports.map(|port| format!("127.0.0.1:{port}"));
        let mut command = binary();
        command.args([name, "--listen", &listen, "--metrics-listen", &metrics, "--state-dir", &scratch.path("state")]);
        Launch { command, scratch, ports }
    }

    pub fn state_dir(&self) -> PathBuf {
        self.scratch.path("state").into()
    }

    /// Starts it again as it was started, after a `kill -9` if it still runs.
    #[track_caller]
    pub fn restart(&mut self) {
        self.process.start();
        self.wait_until_listening();
    }

    /// Restarts it after writing the next `definitions` document, in format 1, into the store in its state folder.
    #[track_caller]
    pub fn restart_with_stored_funnels(&mut self, body: &Value) {
        assert!(self.process.stop().success());
        let folder = self.state_dir().join("store/documents/definitions");
        std::fs::create_dir_all(&folder).unwrap();
        let number = folder.read_dir().unwrap().count() + 1;
        let checksum = format!("{:016x}", xxhash_rust::xxh3::xxh3_64(body.to_string().as_bytes()));
        let document = serde_json::json!({"format": 1, "nonce": "0", "checksum": checksum, "body": body});
        std::fs::write(folder.join(format!("{number:012}.json")), document.to_string()).unwrap();
        self.restart();
    }

    #[track_caller]
    fn wait_until_listening(&self) {
        self.process.wait_for_port(self.port);
        self.process.wait_for_port(self.metrics_port);
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://127.0.0.1:{}{path}", self.port)
    }

    /// A request to finish and give to [`Reply::to`].
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        HTTP.request(method, self.url(path))
    }

    pub fn get(&self, path: &str) -> Reply {
        Reply::get(&self.url(path))
    }

    pub fn post(&self, path: &str, body: &Value) -> Reply {
        Reply::to(self.request(Method::POST, path).json(body))
    }

    /// `/metrics`, `/healthz` or `/readyz`.
    pub fn probe(&self, path: &str) -> Reply {
        Reply::get(&format!("http://127.0.0.1:{}{path}", self.metrics_port))
    }

    pub fn metrics(&self) -> Metrics {
        Metrics(self.probe("/metrics").text)
    }

    pub fn status(&self) -> Value {
        self.get("/v1/status").json
    }

    pub fn has_read(&self, records: u64) -> bool {
        let status = self.status();
        status["caught_up"] == true && status["records_read"] == records
    }

    /// Waits until the live path and Redis show exactly this many records.
    #[track_caller]
    pub fn wait_until_read(&self, records: u64) {
        self.process.wait_for(&format!("{records} records were read"), || self.has_read(records));
    }

    /// Waits until checkpoints have handed this many records to the batch path.
    #[track_caller]
    pub fn wait_until_stored(&self, records: u64) {
        self.process.wait_for(&format!("{records} records were stored"), || self.status()["records_stored"] == records);
    }

    /// The answer to a query that must succeed, after waiting for its job if it gets one.
    #[track_caller]
    pub fn query(&self, request: &Value) -> Value {
        let reply =
            eventually("a batch job", || Some(self.post("/v1/funnels/query", request)).filter(|it| it.status != 202));
        assert_eq!(reply.status, 200, "{request} was refused: {}", reply.text);
        reply.json
    }
}
