use super::{Process, Scratch, classpath, free_port, java};

const KEY_ID: &str = "funneld";
const SECRET: &str = "s3-secret";

/// An S3 server (S3Proxy) with one bucket, `funneld`. It checks signatures and honours conditional writes.
pub struct S3 {
    pub process: Process,
    port: u16,
    _scratch: Scratch,
}

impl S3 {
    /// A value for `--store`.
    pub const URL: &str = "s3://funneld/store";

    pub fn start() -> Self {
        let (scratch, port) = (Scratch::new(), free_port());
        std::fs::create_dir_all(scratch.path("buckets/funneld")).unwrap();
        let properties = format!(
            "s3proxy.endpoint=http://127.0.0.1:{port}
             s3proxy.authorization=aws-v4
             s3proxy.identity={KEY_ID}
             s3proxy.credential={SECRET}
             jclouds.provider=filesystem
             jclouds.filesystem.basedir={}",
            scratch.path("buckets")
        );
        let logging = scratch.write("logback.xml", "<configuration><root level='OFF'/></configuration>");
        let mut server = java(&classpath("tests/support/jars/s3proxy.xml"));
        server.arg(format!("-Dlogback.configurationFile={logging}"));
        server.args(["org.gaul.s3proxy.Main", "--properties", &scratch.write("s3proxy.properties", properties)]);
        let process = Process::spawn(server);
        process.wait_for_port(port);
        Self { process, port, _scratch: scratch }
    }

    /// Starts the server again on its port and its data; `process.kill()` takes it down.
    pub fn restart(&mut self) {
        self.process.start();
        self.process.wait_for_port(self.port);
    }

    /// The environment that points a client at this server, and at nothing else.
    pub fn environment(&self) -> [(&'static str, String); 5] {
        [
            ("AWS_ENDPOINT", format!("http://127.0.0.1:{}", self.port)),
            ("AWS_ALLOW_HTTP", "true".into()),
            ("AWS_REGION", "us-east-1".into()),
            ("AWS_ACCESS_KEY_ID", KEY_ID.into()),
            ("AWS_SECRET_ACCESS_KEY", SECRET.into()),
        ]
    }
}
