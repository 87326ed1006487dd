//! What the batch path does unasked. Where one process is enough, the first to claim the chore does it.

use std::{sync::Arc, time::Duration};

use anyhow::Result;

use super::Service;
use crate::model::{DAY, DEFAULT_TENANT, HOUR, Millis, Query, TimeRange};

const TICK: Duration = Duration::from_secs(1);
/// A claim holds for this long, so a chore whose process died is taken up again.
const ROUND: Millis = 10 * 60_000;
/// Long enough for a result to last from one nightly run to the next.
const KEEP_JOBS: Millis = DAY + 2 * HOUR;

pub fn start(service: &Service) {
    repeat(service, "following erasures", (), |service, ()| async move {
        let known = service.erasures().borrow().number();
        let erasures = service.0.erasures.refresh().await?;
        if erasures.number() > known {
            service.0.jobs.trim(&erasures);
        }
        Ok(())
    });
    repeat(service, "following imports", (), |service, ()| async move { service.imports().await.map(drop) });
    repeat(service, "settling erasures", (), |service, ()| async move {
        service.settle_erasures(crate::now() / ROUND).await
    });
    repeat(service, "tidying the store", (0, 0), |service, done| async move {
        let due = (crate::now() / ROUND, service.erasures().borrow().settled());
        if due != done && service.0.board.claim(&format!("tidy-{}-{}", due.0, due.1)).await? {
            service.tidy().await?;
        }
        Ok(due)
    });
    repeat(service, "warming saved funnels", service.night(), |service, done| async move {
        let night = service.night();
        if night > done && service.has_events() && service.claim_night("warming").await? {
            service.warm().await;
        }
        Ok(night)
    });
}

/// Runs a chore every second, each time with what its last success returned.
fn repeat<S, F>(service: &Service, name: &'static str, mut state: S, chore: impl Fn(Service, S) -> F + Send + 'static)
where
    S: Copy + Send + 'static,
    F: Future<Output = Result<S>> + Send,
{
    let service = Arc::downgrade(&service.0);
    tokio::spawn(async move {
        while let Some(service) = service.upgrade() {
            let outcome = chore(Service(service), state).await;
            let pause = outcome.map(|next| state = next).map_or_else(
                |error| {
                    tracing::warn!("{name} failed, and will be tried again: {error:#}");
                    TICK * 10
                },
                |()| TICK,
            );
            tokio::time::sleep(pause).await;
        }
    });
}

impl Service {
    /// Returns at the next nightly run that this process is the first to claim for `chore`.
    pub async fn next_night(&self, chore: &str) {
        let mut done = self.night();
        loop {
            tokio::time::sleep(TICK).await;
            if self.night() > done {
                match self.claim_night(chore).await {
                    Ok(true) => return,
                    Ok(false) => done = self.night(),
                    Err(error) => tracing::warn!("the nightly run could not be claimed: {error:#}"),
                }
            }
        }
    }

    /// The number of the last nightly run that is due.
    fn night(&self) -> i64 {
        let at = self.0.setup.settings.nightly_at.duration_since(jiff::civil::Time::midnight());
        (crate::now() - at.as_millis() as Millis).div_euclid(DAY)
    }

    async fn claim_night(&self, chore: &str) -> Result<bool> {
        self.0.board.claim(&format!("night-{}-{chore}", self.night())).await
    }

    /// One job at a time, which leaves turns for those who ask.
    async fn warm(&self) {
        for funnel in (self.0.setup.funnels)() {
            for range in &self.0.setup.settings.warm_ranges {
                let (funnel_id, time_range) =
                    (Some(funnel.key.funnel.clone()), Some(TimeRange::Shorthand(range.clone())));
                let query = Query { funnel_id, time_range, complete_only: true, ..Query::default() };
                if let Err(error) = self.compute(Arc::clone(&funnel), query).await {
                    tracing::warn!(funnel = %funnel.key, "the nightly run failed: {error}");
                }
            }
        }
    }

    async fn tidy(&self) -> Result<()> {
        let setup = &self.0.setup;
        self.0.board.remove_older_than(crate::now() - KEEP_JOBS).await?;
        let imports = Arc::unwrap_or_clone(self.imports().await?);
        if imports.is_empty() {
            return Ok(());
        }
        let snapshot = self.snapshot(DEFAULT_TENANT).await?;
        imports.keep_up(self.0.shelf.objects(), &setup.history, snapshot.erasures, snapshot.clock, &setup.dir).await
    }
}
