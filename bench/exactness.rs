//! Whether the live path still gives `analyze`'s answers when nearly all state has to come back from disk.

use serde_json::{Value, json};

use crate::feed::{EventFile, analyze, catch_up, produce};
use crate::report::{Report, timed};
use crate::support::{Funneld, Kafka};
use crate::traffic::Traffic;
use crate::{Options, usage};

pub fn run(options: &Options, report: &mut Report) {
    let traffic = Traffic::standard(options.seed, options.scaled(10_000_000));
    let (kafka, funnels, mut file) = (Kafka::start(), traffic.funnels(), EventFile::new());
    let topic = kafka.topic(8);
    produce(&topic, traffic.stream());
    file.append(traffic.stream());

    let flags = ["--no-history", "--memory-budget", "32MiB", "--checkpoint-interval", "5s"];
    let funneld = Funneld::run().topic(&topic).funnels(&funnels).args(flags).start();
    let (seconds, ()) = timed(|| catch_up(&funneld, traffic.events));
    report.figure("rate under a budget of 32 MiB", traffic.events as f64 / seconds, "events/s");
    report.figure("peak memory", usage::peak_memory_mib(&funneld.process), "MiB");

    let mut comparison = Comparison::default();
    for funnel in funnels.as_array().unwrap().iter().step_by(3) {
        let mut query = json!({
            "tenant_id": funnel["tenant_id"], "funnel_id": funnel["funnel_id"],
            "count_by": "users", "segment_by": "country", "cohort_by": "entry_date",
        });
        let batch = analyze(&[&file.path], &funnels, &query);
        query["source"] = "realtime".into();
        let live = funneld.query(&query);
        for part in ["steps", "time_to_convert", "cohorts", "segments"] {
            comparison.compare(&format!("{}/{part}", funnel["funnel_id"]), &live[part], &batch[part]);
        }
    }
    report.at_least("values compared", f64::from(comparison.values), "", 1.0);
    report.at_most("values that differ", f64::from(comparison.differences), "", 0.0);
}

#[derive(Default)]
struct Comparison {
    values: u32,
    differences: u32,
}

impl Comparison {
    fn compare(&mut self, path: &str, live: &Value, batch: &Value) {
        match (live, batch) {
            (Value::Object(_), Value::Object(members)) => {
                members.iter().for_each(|(key, batch)| self.compare(&format!("{path}/{key}"), &live[key], batch));
            }
            (Value::Array(live), Value::Array(batch)) if live.len() == batch.len() => {
                (0..live.len()).for_each(|at| self.compare(&format!("{path}/{at}"), &live[at], &batch[at]));
            }
            // Rollups keep no histograms by segment.
            (Value::Null, _)
                if path.contains("/segments/") && (path.ends_with("median_s") || path.ends_with("p90_s")) => {}
            _ => {
                self.values += 1;
                self.differences += u32::from(live != batch);
                if live != batch && self.differences <= 10 {
                    eprintln!("{path}: {:.80} live, {:.80} from analyze", live.to_string(), batch.to_string());
                }
            }
        }
    }
}
