//! Tells how a file's events are packed: in which envelope, by which vendor, and with JSON in which strings.

use super::names::{PARTS, parts_named};
use super::sample::{EventSample, FEW_EVENTS};
use crate::decode::{ConnectorEnvelope, Preset, Settings, json, structure};
use crate::model::OneOrMany;

/// Each vendor, with sets of fields that only its events have together.
const SIGNATURES: [(Preset, &[&str]); 14] = [
    (Preset::Ga4, &["user_pseudo_id", "event_timestamp"]),
    (Preset::Snowplow, &["collector_tstamp"]),
    (Preset::Mixpanel, &["event", "properties.distinct_id", "properties.time"]),
    (Preset::Amplitude, &["event_type", "amplitude_id"]),
    (Preset::Amplitude, &["event_type", "event_properties", "device_id"]),
    (Preset::Posthog, &["distinct_id", "data", "token"]),
    (Preset::Posthog, &["distinct_id", "event", "properties"]),
    (Preset::Posthog, &["distinct_id", "event", "uuid"]),
    (Preset::Posthog, &["api_key", "batch"]),
    (Preset::Jitsu, &["httpPayload"]),
    (Preset::Rudderstack, &["type", "rudderId"]),
    (Preset::Segment, &["type", "messageId"]),
    (Preset::Segment, &["type", "anonymousId"]),
    (Preset::Segment, &["batch"]),
];
const ENVELOPES: [(ConnectorEnvelope, &[&str]); 3] = [
    (ConnectorEnvelope::Debezium, &["payload.op", "payload.after", "payload.source"]),
    (ConnectorEnvelope::Debezium, &["op", "after", "source"]),
    (ConnectorEnvelope::Connect, &["schema", "payload"]),
];
const MAX_WRAPPERS_TRIED: usize = 8;

/// Completes `settings`, and unpacks the sample by them.
pub fn find_packing(sample: &mut EventSample, settings: &mut Settings) {
    if settings.envelope.is_none() && settings.events_field.is_none() && !reaches_into_envelope(settings) {
        let is_whole = parts_named(&sample.fields, settings) == 3;
        settings.envelope = first_signed(&ENVELOPES, sample).filter(|_| !is_whole);
        if settings.envelope.is_some() {
            *sample = sample.again(&settings.shape(), FEW_EVENTS);
        }
    }
    if settings.preset.is_some() {
        return;
    }
    let is_standard = sample.has("event_type") && (sample.has("timestamp") || sample.has("received_at"));
    settings.preset = first_signed(&SIGNATURES, sample).filter(|_| !is_standard);
    if settings.preset.is_some() {
        *sample = sample.again(&settings.shape(), FEW_EVENTS);
        return;
    }
    if settings.events_field.is_none() && parts_named(&sample.fields, settings) < 3 {
        find_wrapper(sample, settings);
    }
    let mut stringified = sample.keys_with(|value| value.starts_with("\"{") && structure(value).is_some());
    stringified.retain(|key| sample.is_table() || key == "properties");
    if settings.json_fields.is_none() && !stringified.is_empty() {
        settings.json_fields = Some(stringified);
        *sample = sample.again(&settings.shape(), FEW_EVENTS);
    }
}

fn first_signed<T: Copy>(signatures: &[(T, &[&str])], sample: &EventSample) -> Option<T> {
    signatures.iter().find(|(_, fields)| fields.iter().all(|name| sample.has(name))).map(|(kind, _)| *kind)
}

/// Whether the user has named a field such as `payload.after.user_id`, and so means the record as it is.
fn reaches_into_envelope(settings: &Settings) -> bool {
    let mut names = PARTS.iter().filter_map(|part| part.given(settings)).flatten();
    names.any(|name| name.contains("payload.") || name.contains("after."))
}

/// Looks for the key under which a record holds its event, or its list of events.
fn find_wrapper(sample: &mut EventSample, settings: &mut Settings) {
    let holds_object = |inside: &str| json::items(inside).next().unwrap_or(inside).starts_with('{');
    let keys = sample.keys_with(|value| structure(value).is_some_and(|inside| holds_object(&inside)));
    for key in keys.into_iter().filter(|key| key != "properties").take(MAX_WRAPPERS_TRIED) {
        let tried = Settings { events_field: Some(OneOrMany::One(key)), ..settings.clone() };
        let unwrapped = sample.again(&tried.shape(), FEW_EVENTS);
        if parts_named(&unwrapped.fields, &tried) == 3 {
            *sample = unwrapped;
            *settings = tried;
            return;
        }
    }
}
