use std::fs;
use std::process::Command;

use super::{Scratch, output};

/// A certificate for 127.0.0.1 from an authority of its own. The fields are paths of PEM files.
pub struct Certificate {
    pub authority: String,
    pub certificate: String,
    pub key: String,
    /// The key and the certificate in one file.
    pub bundle: String,
    _scratch: Scratch,
}

impl Certificate {
    pub fn new() -> Self {
        let scratch = Scratch::new();
        let issue = |options: &str| {
            let request = "req -x509 -newkey rsa:2048 -nodes -days 2";
            let words = request.split(' ').chain(options.split_whitespace());
            output(Command::new("openssl").args(words).current_dir(scratch.path("")));
        };
        issue("-subj /CN=authority -keyout authority.key -out authority.pem");
        issue(
            "-subj /CN=server -keyout server.key -out server.pem -CA authority.pem -CAkey authority.key \
             -addext subjectAltName=IP:127.0.0.1,DNS:localhost -addext basicConstraints=critical,CA:FALSE",
        );
        let (certificate, key) = (scratch.path("server.pem"), scratch.path("server.key"));
        let bundle = scratch.write("bundle.pem", [&key, &certificate].map(|path| fs::read(path).unwrap()).concat());
        Self { authority: scratch.path("authority.pem"), certificate, key, bundle, _scratch: scratch }
    }
}
