use std::fmt::Debug;
use std::time::{Duration, Instant};

/// How long a wait lasts. Only a failing test waits this long, so it is sized for a badly overloaded machine.
pub const PATIENCE: Duration = Duration::from_secs(120);

const PAUSE: Duration = Duration::from_millis(50);

/// Probes until that succeeds, or returns the last failure once `patience` has run out.
pub(super) fn retry<T, E>(patience: Duration, mut probe: impl FnMut() -> Result<T, E>) -> Result<T, E> {
    let deadline = Instant::now() + patience;
    loop {
        match probe() {
            Err(_) if Instant::now() < deadline => std::thread::sleep(PAUSE),
            last => return last,
        }
    }
}

/// The first value that `probe` gives.
#[track_caller]
pub fn eventually<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let Ok(value) = retry(PATIENCE, || probe().ok_or(())) else { panic!("gave up waiting for {what}") };
    value
}

#[track_caller]
pub fn wait_for(what: &str, mut holds: impl FnMut() -> bool) {
    eventually(what, || holds().then_some(()));
}

/// Like [`wait_for`], but a failure shows both values.
#[track_caller]
pub fn wait_until_equal<T: PartialEq + Debug>(expected: &T, mut probe: impl FnMut() -> T) {
    if let Err(last) = retry(PATIENCE, || Some(probe()).filter(|seen| seen != expected).map_or(Ok(()), Err)) {
        panic!("gave up waiting\nexpected: {expected:?}\n     saw: {last:?}");
    }
}
