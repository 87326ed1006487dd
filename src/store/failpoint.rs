//! Crashes on request at the durability boundaries, for the process tests. A release build holds none of this.

/// Kills the process if the file that `FUNNELD_FAILPOINT_FILE` names holds `name`.
#[inline]
pub(crate) fn failpoint(name: &str) {
    use rustix::process::{Signal, getpid, kill_process};
    if cfg!(debug_assertions)
        && let Some(file) = std::env::var_os("FUNNELD_FAILPOINT_FILE")
        && std::fs::read_to_string(file).is_ok_and(|armed| armed == name)
    {
        kill_process(getpid(), Signal::KILL).expect("a process may signal itself");
    }
}
