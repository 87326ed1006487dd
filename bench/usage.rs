//! What a process uses, as Linux reports it.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::support::Process;

const TICKS_PER_SECOND: f64 = 100.0;

/// User and system time of all threads. It can still be read when the process has just exited.
pub fn cpu_seconds(process: &Process) -> f64 {
    let stat = fs::read_to_string(format!("/proc/{}/stat", process.id())).unwrap();
    let after_name = stat.rsplit_once(") ").unwrap().1;
    after_name.split(' ').skip(11).take(2).map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>() / TICKS_PER_SECOND
}

/// Finer than [`cpu_seconds`], for short runs, but without threads that have ended.
pub fn running_threads_cpu_seconds(process: &Process) -> f64 {
    let threads = fs::read_dir(format!("/proc/{}/task", process.id())).unwrap();
    let stats = threads.filter_map(|thread| fs::read_to_string(thread.ok()?.path().join("schedstat")).ok());
    stats.map(|stat| first_number(&stat)).sum::<f64>() / 1e9
}

pub fn memory_mib(process: &Process) -> f64 {
    status_mib(process, "VmRSS:")
}

pub fn peak_memory_mib(process: &Process) -> f64 {
    status_mib(process, "VmHWM:")
}

fn status_mib(process: &Process, key: &str) -> f64 {
    let status = fs::read_to_string(format!("/proc/{}/status", process.id())).unwrap();
    first_number(status.split_once(key).unwrap().1) / 1024.0
}

pub fn open_files(process: &Process) -> f64 {
    fs::read_dir(format!("/proc/{}/fd", process.id())).unwrap().count() as f64
}

pub fn disk_mib(folder: &Path, du_options: &[&str]) -> f64 {
    // `du` fails when a file is deleted under it, but still prints the total.
    let printed = Command::new("du").arg("-sk").args(du_options).arg(folder).output().unwrap().stdout;
    first_number(&String::from_utf8_lossy(&printed)) / 1024.0
}

fn first_number(text: &str) -> f64 {
    text.split_whitespace().next().unwrap().parse().unwrap()
}
