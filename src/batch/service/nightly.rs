//! The nightly run, which one process of a group does for all.

use std::{sync::Arc, time::Duration};

use super::Service;
use crate::chores;
use crate::model::{DAY, HOUR, Millis, Query, TimeRange};

/// Long enough for a result to last from one nightly run to the next.
const KEEP_JOBS: Millis = DAY + 2 * HOUR;

impl Service {
    /// Returns at the next nightly run that this process is the first to claim for `chore`.
    pub async fn next_night(&self, chore: &str) {
        let mut done = self.night();
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            if self.night() > done {
                match self.claim_night(chore).await {
                    Ok(true) => return,
                    Ok(false) => done = self.night(),
                    Err(error) => tracing::warn!("the nightly run could not be claimed: {error:#}"),
                }
            }
        }
    }

    pub(super) fn start_chores(&self) {
        let last_night = Arc::new(std::sync::atomic::AtomicI64::new(self.night()));
        chores::repeat(&self.0, "warming saved funnels", move |shared| {
            let (service, last_night) = (Self(shared), Arc::clone(&last_night));
            async move {
                let night = service.night();
                if night > last_night.load(std::sync::atomic::Ordering::Relaxed)
                    && service.has_events()
                    && service.claim_night("warming").await?
                {
                    service.warm().await;
                }
                last_night.store(night, std::sync::atomic::Ordering::Relaxed);
                Ok(())
            }
        });
        let last_round = Arc::new(std::sync::atomic::AtomicI64::new(0));
        chores::repeat(&self.0, "removing old jobs", move |shared| {
            let last_round = Arc::clone(&last_round);
            async move {
                shared.jobs.trim(&shared.setup.history.erasures().borrow());
                let round = chores::round();
                if last_round.swap(round, std::sync::atomic::Ordering::Relaxed) != round
                    && chores::claim(shared.setup.history.store(), &format!("jobs-{round}")).await?
                {
                    shared.job_store.remove_older_than(crate::now() - KEEP_JOBS).await?;
                }
                Ok(())
            }
        });
    }

    /// The number of the last nightly run that is due.
    fn night(&self) -> i64 {
        let at = self.0.setup.settings.nightly_at.duration_since(jiff::civil::Time::midnight());
        (crate::now() - at.as_millis() as Millis).div_euclid(DAY)
    }

    async fn claim_night(&self, chore: &str) -> anyhow::Result<bool> {
        chores::claim(self.0.setup.history.store(), &format!("night-{}-{chore}", self.night())).await
    }

    /// One job at a time, which leaves turns for those who ask.
    async fn warm(&self) {
        for funnel in (self.0.setup.funnels)() {
            for range in &self.0.setup.settings.warm_ranges {
                let query = Query {
                    funnel_id: Some(funnel.key.funnel.clone()),
                    time_range: Some(TimeRange::Shorthand(range.clone())),
                    complete_only: true,
                    ..Query::default()
                };
                if let Err(error) = self.compute(Arc::clone(&funnel), query).await {
                    tracing::warn!(funnel = %funnel.key, "the nightly run failed: {error}");
                }
            }
        }
    }
}
