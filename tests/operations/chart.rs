use std::fs;
use std::process::Command;

use reqwest::Method;
use serde_json::{Value, json};

use crate::kubernetes::Kubernetes;
use crate::shop;
use crate::support::{Funneld, Kafka, Process, Redis, Reply, S3, Scratch, binary, free_port, output, repository};

const TOKEN: &str = "a-token-of-some-length";

fn chart() -> String {
    repository("config/helm").display().to_string()
}

/// What the chart renders from the example's values and one more, or why it does not.
fn render(setting: &str) -> Result<String, String> {
    let example = format!("{}/values.example.yaml", chart());
    let done =
        Command::new("helm").args(["template", &chart(), "--values", &example, "--set", setting]).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if done.status.success() { Ok(text(done.stdout)) } else { Err(text(done.stderr)) }
}

#[test]
#[ignore = "run by scripts/test-deployment"]
fn renders_only_with_a_store_outside_the_pods_and_with_a_token() {
    for store in ["store=", "store=file:///var/lib/funneld/store", "store=/data", "store=file:///data,storeClaim=nfs"] {
        assert!(render(store).unwrap_err().contains("store must outlive the pods"), "{store}");
    }
    assert!(render("store=file:///mnt/store,storeClaim=nfs").unwrap().contains(r#"claimName: "nfs""#));
    assert!(render("secrets.files.existing=").unwrap_err().contains("the API needs a token"));
}

#[test]
#[ignore = "run by scripts/test-deployment"]
fn derives_the_memory_budget_from_the_limit() {
    for (limit, budget) in [("5Gi", 2048), ("1.25Gi", 512), ("1000Mi", 400), ("2G", 762)] {
        let rendered = render(&format!("resources.limits.memory={limit}")).unwrap();
        assert!(rendered.contains(&format!("--memory-budget={budget}MiB")), "{limit}");
    }
    assert!(render("resources.limits=null").unwrap_err().contains("resources.limits.memory must be set"));
}

#[test]
#[ignore = "run by scripts/test-deployment"]
fn gives_the_pods_labels_as_strings() {
    let rendered = render(r"podLabels.azure\.workload\.identity/use=true").unwrap();
    assert_eq!(rendered.matches("\n        \"azure.workload.identity/use\": \"true\"\n").count(), 1, "{rendered}");
}

#[test]
#[ignore = "run by scripts/test-deployment"]
fn takes_one_topic_or_a_list() {
    let topics = |setting| {
        let rendered = render(setting).unwrap();
        Vec::from_iter(rendered.lines().filter_map(|line| Some(line.split_once("--topic=")?.1.replace('"', ""))))
    };
    assert_eq!(topics("kafka.topic=web"), ["web"]);
    assert_eq!(topics("kafka.topic={web,orders}"), ["web", "orders"]);
    assert!(render("kafka.topic=").unwrap_err().contains("kafka.topic is required"));
}

#[test]
#[ignore = "run by scripts/test-deployment"]
fn installs_under_the_restricted_policy_and_its_pod_counts() {
    let (kafka, redis, s3, scratch) = (Kafka::shared(), Redis::start(), S3::start(), Scratch::new());
    let topic = kafka.topic(2);
    topic.produce(&shop::visits(0..10));
    let environment = Vec::from_iter(s3.environment().into_iter().chain([("FUNNELD_REDIS", redis.url.clone())]));
    let values = json!({
        "image": {"repository": "funneld"},
        "kafka": {"brokers": kafka.address, "topic": topic.name},
        "store": S3::URL,
        "funnels": [shop::funnel()],
        "config": "[api]\nmax_requests = 64",
        "secrets": {"files": {"values": {"admin-token": TOKEN}}, "env": {"values": Value::from_iter(environment)}},
        "monitoring": {"serviceMonitor": true, "rules": true, "dashboard": true},
    });

    let cluster = Kubernetes::start();
    cluster.run("kubectl", &["label", "namespace/default", "pod-security.kubernetes.io/enforce=restricted"]);
    cluster.define_monitoring_kind("ServiceMonitor");
    cluster.define_monitoring_kind("PrometheusRule");
    cluster
        .run("helm", &["install", "funneld", &chart(), "--values", &scratch.write("values.json", values.to_string())]);

    let rules = cluster.get("prometheusrule/funneld")["spec"].to_string();
    assert!(rules.contains(r#"job=\"default/funneld\""#), "{rules}");
    output(Command::new("promtool").args(["check", "rules", &scratch.write("rules.json", rules)]));

    // The StatefulSet's controller would add the claim.
    let mut pod = cluster.get("statefulset/funneld")["spec"]["template"]["spec"].clone();
    pod["volumes"]
        .as_array_mut()
        .unwrap()
        .push(json!({"name": "state", "persistentVolumeClaim": {"claimName": "state"}}));
    cluster.create(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "funneld-0"}, "spec": pod}));

    let funneld = run_container(&cluster, &pod["containers"][0], scratch);
    for probe in ["startupProbe", "livenessProbe", "readinessProbe"] {
        let path = pod["containers"][0][probe]["httpGet"]["path"].as_str().unwrap();
        funneld.process.wait_for(probe, || funneld.probe(path).status == 200);
    }
    let ask =
        |token| Reply::to(funneld.request(Method::POST, "/v1/funnels/query").bearer_auth(token).json(&shop::query()));
    funneld.process.wait_for("it counted", || {
        Some(ask(TOKEN)).is_some_and(|it| it.status == 200 && shop::entries(&it.json) == [10, 5])
    });
    funneld.process.wait_for("it published", || shop::entries_in(&redis) == [10, 5]);
    assert_eq!(ask("another-token-as-long").status, 401);
    for line in funneld.process.log().lines() {
        assert!(serde_json::from_str::<Value>(line).is_ok_and(|entry| entry["level"].is_string()), "not JSON: {line}");
    }
}

/// Does a kubelet's work for the pod `funneld-0`, with its mounts in `scratch` and its addresses on loopback.
fn run_container(cluster: &Kubernetes, container: &Value, scratch: Scratch) -> Funneld {
    let [port, metrics_port] = [free_port(), free_port()];
    let localize = |text: &Value| {
        let text = text.as_str().unwrap().replace("$(POD_NAME)", "funneld-0");
        let text = text.replace("funneld-0.funneld-peers.default.svc", "0.0.0.0");
        let text = text.replace("0.0.0.0:8080", &format!("127.0.0.1:{port}"));
        let text = text.replace("0.0.0.0:9090", &format!("127.0.0.1:{metrics_port}"));
        text.replace("/etc/funneld/", &scratch.path("")).replace("/var/lib/funneld/", &scratch.path(""))
    };
    let secret = |name: &str| {
        let template = r#"--output=go-template={{range $key, $_ := .data}}{{$key}}={{base64decode .}}{{"\n"}}{{end}}"#;
        let lines = cluster.run("kubectl", &["get", "secret", name, template]);
        Vec::from_iter(
            lines
                .lines()
                .filter_map(|line| line.split_once('='))
                .map(|(key, value)| (key.to_owned(), value.to_owned())),
        )
    };
    for folder in ["config", "secrets"] {
        fs::create_dir(scratch.path(folder)).unwrap();
    }
    for (name, text) in cluster.get("configmap/funneld")["data"].as_object().unwrap() {
        scratch.write(&format!("config/{name}"), localize(text));
    }
    for (name, text) in secret("funneld-files") {
        scratch.write(&format!("secrets/{name}"), text);
    }
    let mut command = binary();
    command.args(container["args"].as_array().unwrap().iter().map(localize));
    command.envs(secret(container["envFrom"][0]["secretRef"]["name"].as_str().unwrap()));
    Funneld { process: Process::spawn(command), port, metrics_port, scratch }
}
