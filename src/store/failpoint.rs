//! Crashes on request at the durability boundaries, for the process tests. A release build holds none of this.

/// Kills the process if `FUNNELD_FAILPOINT` is `name`.
#[inline]
pub(crate) fn failpoint(name: &str) {
    use rustix::process::{Signal, getpid, kill_process};
    if cfg!(debug_assertions) && std::env::var("FUNNELD_FAILPOINT").is_ok_and(|wanted| wanted == name) {
        kill_process(getpid(), Signal::KILL).expect("a process may signal itself");
    }
}
