//! The size of RocksDB under steady traffic, with the default retention.

use crate::Options;
use crate::feed::{EventFile, catch_up, wait_for_checkpoint};
use crate::report::Report;
use crate::traffic::Traffic;

const RETENTION_DAYS: u64 = 35;

pub fn run(options: &Options, report: &mut Report) {
    let per_day = options.scaled(100_000);
    let traffic = Traffic::steady(options.seed, per_day, 3 * RETENTION_DAYS.cast_signed());
    let (mut events, mut file) = (traffic.stream(), EventFile::new());
    let funneld = file.follower().funnels(&traffic.funnels()).args(["--checkpoint-interval", "1s"]).start();

    let [one, two, three] = [(); 3].map(|()| {
        // Week by week, so that state is written and expired by many checkpoints, as in service.
        for _ in 0..RETENTION_DAYS / 7 {
            file.append(events.by_ref().take(7 * per_day as usize));
            catch_up(&funneld, file.events);
            wait_for_checkpoint(&funneld);
        }
        funneld.metrics().sum("funneld_state_bytes")
    });
    report.figure("after one retention", one / f64::from(1 << 20), "MiB");
    report.figure("  for each event held", one / (RETENTION_DAYS * per_day) as f64, "bytes");
    report.figure("after two retentions, over one", two / one, "x");
    report.at_most("after three retentions, over one", three / one, "x", 1.3);
}
