use std::fmt::Debug;
use std::time::{Duration, Instant};

use backon::{BlockingRetryable, ConstantBuilder};

/// How long a wait lasts. Only a failing test waits this long, so it is sized for a badly overloaded machine.
pub const PATIENCE: Duration = Duration::from_secs(120);

const PAUSE: Duration = Duration::from_millis(50);

/// Probes until that succeeds, or returns the last failure once `patience` has run out.
pub(super) fn retry<T, E>(patience: Duration, probe: impl FnMut() -> Result<T, E>) -> Result<T, E> {
    let deadline = Instant::now() + patience;
    let pauses = ConstantBuilder::new().with_delay(PAUSE).without_max_times();
    probe.retry(pauses).when(|_| Instant::now() < deadline).call()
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
    let compare = || match probe() {
        seen if seen == *expected => Ok(()),
        seen => Err(seen),
    };
    if let Err(last) = retry(PATIENCE, compare) {
        panic!("gave up waiting\nexpected: {expected:?}\n     saw: {last:?}");
    }
}
