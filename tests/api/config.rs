use crate::support::{Funneld, PATIENCE, Scratch};

/// What a pod says as it refuses to start with this configuration.
#[track_caller]
fn refusal(config: &str) -> String {
    let scratch = Scratch::new();
    let mut pod = Funneld::run().args(["--events", &scratch.write("events.ndjson", "")]).config(config).spawn();
    assert!(!pod.process.wait_for_exit(PATIENCE).success());
    pod.process.log()
}

#[test]
fn an_error_names_the_key_and_never_quotes_a_value() {
    let cases = [
        (r#"api.tokens = ["hunter2-and-then-some"]"#, "line 1: api.tokens[0]: invalid type"),
        ("\nredis = 'redis://ana:hunter2@127.0.0.1:1'", "line 2: redis: invalid type"),
        (r#"api.tokens = "hunter2\t\"quoted\"""#, "api.tokens"),
        (r#"api.tokens = [{ role = "hunter2" }]"#, "expected one of `read`, `write`, `admin`"),
        (r#"api.tokens = [{ role = "admin", token_file = "hunter2" }]"#, "api.tokens[0]: cannot read its token_file"),
        ("clickhouse.password = 20242024", "clickhouse.password: invalid type: integer"),
        ("api.timeout = 'hunter2'", "is not a duration"),
        ("api.max_body = 'hunter2'", "api.max_body"),
        ("api.listen = 'ana:hunter2@127.0.0.1:1'", "api.listen"),
        ("kafka.start = 'hunter2'", "kafka.start"),
        ("kafka.options = 'sasl.password=hunter2'", "kafka.options"),
        ("redis.url = 'redis://ana:hunter2@127.0.0.1:1\n", "line 1"),
        ("redis.url = 'redis:/ana:hunter2@127.0.0.1:1'", "error"),
        ("redis.url = 'http://ana:hunter2@127.0.0.1:1'", "Redis"),
        ("store.url = 'ftp://ana:hunter2@127.0.0.1:1/x'", "store"),
        ("events.registry.url = 'http://ana:hunter2@127.0.0.1:port'", "registry"),
    ];
    for (config, expected) in cases {
        let log = refusal(config);
        assert!(log.contains(expected) && !log.contains("hunter2") && !log.contains("20242024"), "{config}\n{log}");
    }
}

#[test]
fn settings_that_contradict_each_other_stop_the_start() {
    assert!(
        refusal("api.timeout = '5s'\nbatch.patience = '5s'").contains("api.timeout must be longer than batch.patience")
    );
    assert!(refusal("api.max_connections = 256").contains("must be over twice api.max_requests"));
}
