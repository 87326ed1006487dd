//! What can happen to the store and to the disk.

use std::{fs, path::Path, process::Command};

use rustix::process::{Pid, Resource, Rlimit, prlimit};
use serde_json::Value;

use crate::rig::{Rig, assert_refused};
use crate::support::{Funneld, Process, Redis, Scratch, binary, free_port};

/// A pod of one partition that has made two checkpoints, at offsets 300 and 600, and has stopped.
fn stopped_after_two_checkpoints() -> (Rig, Funneld) {
    let mut rig = Rig::new(1);
    let mut pod = rig.static_pod().args(["--checkpoint-interval", "1h"]).spawn();
    for _ in 0..2 {
        rig.produce(300);
        pod.restart();
        rig.assert_live(&pod);
        assert!(pod.process.stop().success());
    }
    (rig, pod)
}

/// The manifests of partition 0, and the generation.
fn manifests(rig: &Rig) -> (Vec<Value>, String) {
    let listed: Value = serde_json::from_slice(&rig.command(&["checkpoints", "--format", "json"]).stdout).unwrap();
    let manifests = listed["checkpoints"].as_array().unwrap().iter().map(|row| row["manifest"].clone());
    (manifests.collect(), listed["generation"].as_str().unwrap().to_owned())
}

fn newest_manifest_path(rig: &Rig) -> String {
    let (manifests, generation) = manifests(rig);
    let number = manifests.last().unwrap()["number"].as_u64().unwrap();
    format!("{}/generations/{generation}/manifests/p0/{number:012}.json", rig.store)
}

fn replace_in(path: &str, old: &str, new: &str) {
    let text = fs::read_to_string(path).unwrap();
    assert!(text.contains(old));
    fs::write(path, text.replace(old, new)).unwrap();
}

/// Flips a bit of each table file that `manifest` has and `spared` has not.
fn damage_tables(rig: &Rig, manifest: &Value, spared: &Value) {
    for name in manifest["state"].as_array().unwrap().iter().map(|file| file["name"].as_str().unwrap()) {
        if name.ends_with(".sst") && !spared.to_string().contains(name) {
            let path = Path::new(&rig.store).join(name);
            let mut bytes = fs::read(&path).unwrap();
            bytes[0] = bytes[0].wrapping_add(1);
            fs::write(path, bytes).unwrap();
        }
    }
}

#[track_caller]
fn assert_falls_back_to_300(rig: &Rig, pod: &mut Funneld) {
    pod.restart();
    rig.assert_live(pod);
    assert_eq!(pod.metrics().sum("funneld_store_damaged_checkpoints_total"), 1.0);
    assert_eq!(pod.metrics().sum("funneld_records_total"), 300.0);
    assert!(pod.process.stop().success());
    pod.restart();
    rig.assert_exact(pod);
}

#[test]
fn a_damaged_file_falls_back_to_the_checkpoint_before() {
    let (rig, mut pod) = stopped_after_two_checkpoints();
    let [.., before, newest] = &manifests(&rig).0[..] else { panic!("too few checkpoints") };
    damage_tables(&rig, newest, before);
    assert_falls_back_to_300(&rig, &mut pod);
}

#[test]
fn a_damaged_manifest_falls_back_to_the_checkpoint_before() {
    let (rig, mut pod) = stopped_after_two_checkpoints();
    replace_in(&newest_manifest_path(&rig), r#""next_offset":600"#, r#""next_offset":500"#);
    assert_falls_back_to_300(&rig, &mut pod);
}

#[test]
fn state_that_cannot_be_had_is_never_an_empty_start() {
    let (rig, mut pod) = stopped_after_two_checkpoints();
    manifests(&rig).0.iter().for_each(|manifest| damage_tables(&rig, manifest, &Value::Null));
    pod.process.start();
    assert_refused(&mut pod, &["partition 0 has no good checkpoint", "funneld restore --empty"]);
}

#[test]
fn a_newer_format_is_refused_by_name() {
    let (rig, mut pod) = stopped_after_two_checkpoints();
    replace_in(&newest_manifest_path(&rig), r#"{"format":2,"#, r#"{"format":3,"#);
    pod.process.start();
    assert_refused(&mut pod, &["is in format 3, but this funneld reads up to format 2"]);
}

#[test]
fn restore_rolls_a_running_process_back_to_a_time() {
    let (rig, _) = stopped_after_two_checkpoints();
    let at_300 = manifests(&rig).0.into_iter().rfind(|it| it["progress"]["next_offset"] == 300).unwrap();
    let time = funneld::model::rfc3339(at_300["written_at"].as_i64().unwrap());
    assert!(String::from_utf8_lossy(&rig.command(&["checkpoints"]).stdout).contains(&time));
    let too_old = rig.command(&["restore", "--to", "30d"]);
    assert!(String::from_utf8_lossy(&too_old.stderr).contains("no checkpoint that old"));

    let pod = rig.static_pod().args(["--checkpoint-interval", "1h"]).start();
    rig.assert_live(&pod);
    assert!(rig.command(&["restore", "--to", &time, "--dry-run"]).status.success());
    assert_eq!(manifests(&rig).0.last().unwrap()["progress"]["next_offset"], 600);
    assert!(rig.command(&["restore", "--to", &time]).status.success());
    // Its last checkpoint must not undo the rollback.
    assert!({ pod }.process.stop().success());

    let pod = rig.static_pod().start();
    rig.assert_exact(&pod);
    assert_eq!(pod.metrics().sum("funneld_records_total"), 300.0);
}

#[test]
fn pods_that_share_a_group_or_a_store_must_share_both() {
    let mut rig = Rig::new(2);
    let pod = rig.pod().start();
    rig.produce(100);
    pod.wait_until_stored(100);
    let (brokers, topic) = (&rig.topic.flags[..4], &rig.topic.name);
    let mut other_group = Funneld::run().args(brokers).args(["--group", "other", "--store", &rig.store]).spawn();
    assert_refused(&mut other_group, &[&format!("belongs to group {topic}"), "not to group other"]);
    let mut other_store = Funneld::run().topic(&rig.topic).spawn();
    assert_refused(&mut other_store, &[&format!("consumer group {topic}"), "--store"]);
    rig.assert_exact(&pod);
}

#[test]
fn a_changed_mapping_is_refused() {
    let (rig, _) = stopped_after_two_checkpoints();
    let mut pod = rig.static_pod().config("[events]\ntimezone = 'Asia/Tokyo'").spawn();
    assert_refused(&mut pod, &["another field mapping", "--start-over"]);
}

#[test]
fn a_lost_store_is_refused_until_start_over() {
    let (mut rig, mut pod) = stopped_after_two_checkpoints();
    fs::remove_dir_all(&rig.store).unwrap();
    pod.process.start();
    assert_refused(&mut pod, &["Redis at", "the store was lost", "--start-over"]);
    let old_redis = std::mem::replace(&mut rig.redis, Redis::start());
    assert_refused(&mut rig.static_pod().spawn(), &["consumer group", "the store was lost", "--start-over"]);

    rig.redis = old_redis;
    let mut pod = rig.static_pod().args(["--start-over"]).start();
    rig.assert_live(&pod);
    assert!(pod.process.stop().success());
    pod.restart();
    rig.assert_live(&pod);
    assert_eq!(pod.metrics().sum("funneld_records_total"), 0.0, "the flag does no harm when it is left on");
    assert!(pod.process.stop().success());
    rig.assert_exact(&rig.static_pod().start());
}

/// A limit on the size of files stands in for a full disk, which only root could make.
#[test]
fn a_disk_that_takes_no_writes_loses_nothing() {
    let (mut rig, scratch, port, metrics_port) = (Rig::new(1), Scratch::new(), free_port(), free_port());
    let mut command = Command::new("bash");
    command.args(["-c", r#"trap '' XFSZ; exec "$@" 2> >(cat)"#, "bash"]).arg(binary().get_program()).arg("run");
    command.args(rig.flags()).args(["--checkpoint-interval", "500ms", "--state-dir", &scratch.path("state")]);
    command.args([format!("--listen=127.0.0.1:{port}"), format!("--metrics-listen=127.0.0.1:{metrics_port}")]);
    let pod = Funneld { process: Process::spawn(command), port, metrics_port, scratch };
    let limit = |current| {
        let pid = Pid::from_raw(pod.process.id().cast_signed());
        prlimit(pid, Resource::Fsize, Rlimit { current, maximum: None }).unwrap();
    };
    rig.produce(300);
    pod.wait_until_stored(300);

    limit(Some(0));
    rig.produce(300);
    pod.process.wait_for("the failure showed", || {
        let metrics = pod.metrics();
        metrics.sum("funneld_disk_failures_total") + metrics.sum("funneld_store_failures_total") > 0.0
    });
    assert_eq!(pod.probe("/healthz").status, 200);
    limit(None);
    rig.produce(300);
    rig.assert_exact(&pod);
}
