//! What starting with the `--funnels` files would do to the funnels in the store.

use std::{collections::BTreeSet, sync::Arc};

use super::findings::Findings;
use crate::catalog::{Definitions, Origin};
use crate::model::Funnel;

const SUBJECT: &str = "funnels";

/// An edit that loses counts, or someone else's funnel, is a warning.
pub fn report_changes(stored: &Definitions, files: &[Arc<Funnel>], findings: &Findings) {
    let mut unchanged = 0;
    for funnel in files {
        let key = &funnel.key;
        let Some(text) = stored.text(key) else {
            findings.ok(SUBJECT, format!("would add {key}"));
            continue;
        };
        match stored.get(key) {
            _ if text.origin == Origin::Api => {
                findings.warn(SUBJECT, format!("would replace {key}, which was made through the API"));
            }
            Some(old) if old.definition == funnel.definition => unchanged += 1,
            Some(old) if old.counts_like(funnel) => {
                findings.ok(SUBJECT, format!("would change {key}, and keep its counts"))
            }
            _ => findings.warn(SUBJECT, format!("would change {key}, and count it anew")),
        }
    }
    let kept: BTreeSet<_> = files.iter().map(|funnel| &funnel.key).collect();
    for key in stored.keys().filter(|key| !kept.contains(key)) {
        if stored.text(key).is_some_and(|text| text.origin == Origin::File) {
            findings.warn(SUBJECT, format!("would delete {key}, with its live counts and Redis keys"));
        }
    }
    if unchanged > 0 {
        findings.ok(SUBJECT, format!("{unchanged} would stay as they are"));
    }
}
