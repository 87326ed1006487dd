use crate::support::{Reply, binary, output};
use crate::{events, launch};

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
