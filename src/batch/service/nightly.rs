//! When the nightly run is due, and which process of a group does each of its chores.

use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use jiff::civil::Time;

use crate::chores;
use crate::model::{DAY, Millis};
use crate::store::Store;

/// Nights are numbered from that of 1 January 1970.
pub struct NightlySchedule {
    store: Store,
    /// From midnight, in UTC.
    at: Millis,
}

impl NightlySchedule {
    pub(super) fn new(store: Store, at: Time) -> Self {
        Self { store, at: at.duration_since(Time::midnight()).as_millis() as Millis }
    }

    /// Sleeps until the next night is due, and gives its number.
    pub async fn next_night(&self) -> i64 {
        let (night, wait) = next_after(crate::now(), self.at);
        tokio::time::sleep(wait).await;
        night
    }

    /// True for the first process to claim the chore for that night.
    pub async fn claim(&self, night: i64, chore: &str) -> bool {
        let name = format!("night-{night}-{chore}");
        let for_an_hour = ConstantBuilder::new().with_delay(Duration::from_secs(10)).with_max_times(360);
        let claim = (|| chores::claim(&self.store, &name)).retry(for_an_hour);
        claim
            .notify(|error, _| tracing::warn!("the nightly run could not be claimed: {error:#}"))
            .await
            .unwrap_or(false)
    }
}

/// The next night's number, and how long it is until then.
fn next_after(now: Millis, at: Millis) -> (i64, Duration) {
    let night = (now - at).div_euclid(DAY) + 1;
    (night, Duration::from_millis((night * DAY + at - now) as u64))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::HOUR;

    #[test]
    fn a_night_is_due_once_a_day_at_its_time() {
        let three = 3 * HOUR;
        assert_eq!(next_after(10 * DAY + three - 1, three), (10, Duration::from_millis(1)));
        assert_eq!(next_after(10 * DAY + three, three), (11, Duration::from_secs(86_400)));
    }
}
