use serde_json::json;

use crate::support::{Reply, binary, output};
use crate::{FUNNELS, events, funnel, launch, launch_with};

/// The long flags in a command's help, in order.
fn flags_in_help(command: &str) -> Vec<String> {
    let help = output(binary().args([command, "-h"]));
    help.lines().filter_map(|line| Some(line.trim().strip_prefix("--")?.split(' ').next()?.to_owned())).collect()
}

#[test]
fn help_shows_a_commands_own_flags_and_the_usual_ones_first() {
    assert_eq!(flags_in_help("restore"), ["to", "empty", "dry-run", "config", "store", "state-dir"]);
    let run = flags_in_help("run");
    assert_eq!(run[..5], ["brokers", "topic", "events", "funnels", "redis"]);
    assert!(["start-over", "memory-budget", "preset"].iter().all(|flag| run.iter().any(|shown| shown == flag)));
    for command in ["check", "import", "inspect"] {
        let flags = flags_in_help(command);
        assert!(flags.contains(&"preset".to_owned()) && !flags.contains(&"listen".to_owned()), "{command}: {flags:?}");
    }
}

#[test]
fn status_prints_each_partition_and_says_what_it_needs() {
    let token = "secret-of-the-admin";
    let (launch, scratch) = launch(&events());
    let pod = launch.config(&format!("api.tokens = [{{ role = 'admin', token = '{token}' }}]")).start();
    pod.process.wait_for("the events were stored", || {
        let status = Reply::to(pod.request(reqwest::Method::GET, "/v1/status").bearer_auth(token)).json;
        status["records_stored"] == 48 && status["caught_up"] == true
    });
    let table = output(binary().args(["status", &pod.url("/"), "--token-file", &scratch.write("token", token)]));
    let lines: Vec<Vec<_>> = table.lines().map(|line| line.split_whitespace().collect()).collect();
    assert_eq!(lines[0].join(" "), "Caught up. Records read: 48. Stored: 48. Clock: 2024-04-06T10:01:11Z.");
    assert_eq!(lines[2][..5], ["partition", "owner", "epoch", "offset", "lag"]);
    assert_eq!(lines[3][..5], ["0", &format!("127.0.0.1:{}", pod.port), "1", "48", "0"]);

    let probes = format!("http://127.0.0.1:{}", pod.metrics_port);
    for (url, remedy) in [(pod.url(""), "FUNNELD_TOKEN"), (probes, "--listen")] {
        let refused = binary().args(["status", &url]).output().unwrap();
        assert!(!refused.status.success() && String::from_utf8_lossy(&refused.stderr).contains(remedy), "{refused:?}");
    }
}

#[test]
fn check_shows_what_a_file_would_change_in_a_running_store_and_strict_wants_every_step_to_match() {
    let (launch, scratch) =
        launch_with(&events(), &json!(["same", "renamed", "edited", "dropped"].map(|id| funnel("acme", id))));
    let pod = launch.start();
    let mut unmatched = funnel("acme", "theirs");
    unmatched["steps"][1]["event_type"] = "never".into();
    assert_eq!([pod.post(FUNNELS, &funnel("acme", "taken")).status, pod.post(FUNNELS, &unmatched).status], [201, 201]);

    let mut next = json!(["same", "renamed", "edited", "taken", "new"].map(|id| funnel("acme", id)));
    next[1]["name"] = "Renamed".into();
    next[2]["conversion_window"] = "2h".into();
    let check = |funnels: &serde_json::Value, flags: &[&str]| {
        let mut command = binary();
        command.args(["check", "--events", &scratch.path("events.ndjson"), "--state-dir", &pod.scratch.path("state")]);
        let done =
            command.args(["--funnels", &scratch.write("next.json", funnels.to_string())]).args(flags).output().unwrap();
        (done.status.success(), String::from_utf8(done.stdout).unwrap())
    };
    let (passed, said) = check(&next, &["--strict"]);
    let changes: Vec<_> = said.lines().filter(|line| line.contains("would")).collect();
    let expected = [
        "ok       funnels: would change acme/renamed, and keep its counts",
        "warning  funnels: would change acme/edited, and count it anew",
        "warning  funnels: would replace acme/taken, which was made through the API",
        "ok       funnels: would add acme/new",
        "warning  funnels: would delete acme/dropped, with its live counts and Redis keys",
        "ok       funnels: 1 would stay as they are",
    ];
    assert!(passed && changes == expected, "{said}");

    next[4]["steps"][1]["event_type"] = "by".into();
    let (passed, said) = check(&next, &["--strict"]);
    assert!(!passed && said.contains("FAILED   funnel acme/new") && check(&next, &[]).0, "{said}");
    assert_eq!(pod.get(&format!("{FUNNELS}/dropped")).status, 200);
}
