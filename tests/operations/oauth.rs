//! Signing in to Kafka with tokens.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use axum::http::{HeaderMap, StatusCode};
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::json;
use tokio::runtime::Runtime;

use crate::shop;
use crate::support::{Funneld, Kafka, Launch, PATIENCE, Topic, free_port, wait_for};

/// An OIDC token endpoint for the client `funneld`. Its tokens expire after a few seconds.
struct TokenServer {
    url: String,
    issued: Arc<AtomicUsize>,
    _runtime: Runtime,
}

impl TokenServer {
    fn start() -> Self {
        let issued = Arc::new(AtomicUsize::new(0));
        let counter = issued.clone();
        let issue = async move |headers: HeaderMap, form: String| {
            let login = format!("Basic {}", BASE64_STANDARD.encode("funneld:oidc-secret"));
            if headers["authorization"] != login || form != "grant_type=client_credentials&scope=kafka" {
                return Err((StatusCode::UNAUTHORIZED, r#"{"error": "invalid_client"}"#));
            }
            counter.fetch_add(1, SeqCst);
            let claims = json!({"sub": "funneld", "exp": jiff::Timestamp::now().as_second() + 8});
            let [header, claims] =
                [json!({"alg": "none"}), claims].map(|it| BASE64_URL_SAFE_NO_PAD.encode(it.to_string()));
            Ok(axum::Json(json!({"access_token": format!("{header}.{claims}.")})))
        };
        let address = format!("127.0.0.1:{}", free_port());
        let runtime = Runtime::new().unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind(&address)).unwrap();
        runtime.spawn(
            axum::serve(listener, axum::Router::new().route("/token", axum::routing::post(issue))).into_future(),
        );
        Self { url: format!("http://{address}/token"), issued, _runtime: runtime }
    }

    fn pod(&self, topic: &Topic, secret: &str) -> Launch {
        let endpoint = format!("-Xsasl.oauthbearer.token.endpoint.url={}", self.url);
        pod(topic)
            .args(["-Xsasl.mechanism=OAUTHBEARER", "-Xsasl.oauthbearer.method=oidc", &endpoint])
            .args(["-Xsasl.oauthbearer.client.id=funneld", "-Xsasl.oauthbearer.scope=kafka"])
            .envs([("FUNNELD_KAFKA_X_SASL_OAUTHBEARER_CLIENT_SECRET", secret), ("no_proxy", "127.0.0.1")])
    }
}

/// A pod that has no way to sign in yet.
fn pod(topic: &Topic) -> Launch {
    let source = ["--brokers", &Kafka::guarded().address, "--topic", &topic.name, "--group", &topic.name];
    Funneld::run().args(source).args(["-Xsecurity.protocol=sasl_plaintext"]).funnels(&shop::funnel())
}

fn msk_pod(topic: &Topic, key: &str) -> Launch {
    let nowhere = format!("http://127.0.0.1:{}", free_port());
    pod(topic)
        .envs([("AWS_ACCESS_KEY_ID", key), ("AWS_SECRET_ACCESS_KEY", "msk-secret")])
        .envs([("AWS_ENDPOINT", &nowhere), ("AWS_METADATA_ENDPOINT", &nowhere)])
}

/// Reads as a member and a fetcher, writes a dead letter as a producer, and asks for a topic's settings as an admin.
fn assert_every_client_signs_in(pod: impl Fn(&Topic) -> Launch, config: &str) -> (Topic, Funneld) {
    let compacted = Kafka::guarded().topic_with(1, &[("cleanup.policy", "compact")]);
    let mut refused = pod(&compacted).config(config).spawn();
    assert!(!refused.process.wait_for_exit(PATIENCE).success());
    assert!(refused.process.log().contains("is compacted"));

    let (topic, dead_letters) = (Kafka::guarded().topic(2), Kafka::guarded().topic(1));
    topic.send("nobody", "not an event");
    topic.produce(&shop::visits(0..10));
    let funneld = pod(&topic).config(&format!("{config}\nkafka.dead_letter_topic = {:?}", dead_letters.name)).start();
    funneld.wait_until_read(16);
    assert_eq!(shop::entries(&funneld.query(&shop::query())), [10, 5]);
    wait_for("the dead letter", || dead_letters.read().len() == 1);
    assert!(!funneld.process.log().contains("-secret"), "a secret is never logged");
    (topic, funneld)
}

#[test]
fn oidc_tokens_are_fetched_and_renewed() {
    let server = TokenServer::start();
    let (topic, funneld) = assert_every_client_signs_in(|topic| server.pod(topic, "oidc-secret"), "");

    let first_tokens = server.issued.load(SeqCst);
    wait_for("the first tokens had expired", || server.issued.load(SeqCst) >= 3 * first_tokens);
    topic.produce(&shop::visits(10..20));
    funneld.wait_until_read(31);
    assert_eq!(shop::entries(&funneld.query(&shop::query())), [20, 10]);
}

#[test]
fn msk_tokens_are_signed_with_the_aws_credentials() {
    assert_every_client_signs_in(|topic| msk_pod(topic, "funneld-key"), "kafka.msk_iam_region = 'eu-west-1'");
}

#[test]
fn the_log_says_why_signing_in_fails() {
    let (server, topic) = (TokenServer::start(), Kafka::guarded().topic(1));
    server.pod(&topic, "mistaken").spawn().process.wait_for_log("invalid_client");
    let unknown_key = msk_pod(&topic, "mistaken").config("kafka.msk_iam_region = 'eu-west-1'").spawn();
    unknown_key.process.wait_for_log("invalid_token");
}
