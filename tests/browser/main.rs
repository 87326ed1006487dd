//! The dashboard, in Chromium.

#[path = "../support/mod.rs"]
mod support;

mod drafts;
mod staleness;

use std::io::Write;

use reqwest::Method;
use serde_json::{Value, json};
use support::{Browser, END, ENTER, Funneld, Launch, Reply, Scratch, eventually};

const FUNNELS: &str = "/v1/tenants/default/funnels";
const NO_ERRORS: [Value; 0] = [];

/// An event on a day of April 2024.
fn event(user: &str, event_type: &str, day: usize, minute: usize, device: &str) -> Value {
    let timestamp = format!("2024-04-{day:02}T10:{minute:02}:00Z");
    json!({"user_id": user, "event_type": event_type, "timestamp": timestamp, "device": device})
}

fn funnel(id: &str, steps: [&str; 2]) -> Value {
    let name = steps.join(" then ");
    let steps = steps.map(|name| json!({"event_type": name}));
    json!({"funnel_id": id, "name": name, "steps": steps, "conversion_window": "1h", "segments": ["device"]})
}

fn launch(events: &[Value], funnels: &Value) -> (Launch, Scratch) {
    let scratch = Scratch::new();
    let path = scratch.write("events.ndjson", events.iter().map(|event| format!("{event}\n")).collect::<String>());
    (Funneld::run().args(["--events", &path, "--checkpoint-interval", "1s"]).funnels(funnels), scratch)
}

fn start(events: &[Value], funnels: &Value) -> (Funneld, Scratch) {
    let (launch, scratch) = launch(events, funnels);
    let pod = launch.start();
    pod.wait_until_stored(events.len() as u64);
    (pod, scratch)
}

/// Adds events to the file that the pod follows.
fn append(scratch: &Scratch, events: &[Value]) {
    let mut file = std::fs::File::options().append(true).open(scratch.path("events.ndjson")).unwrap();
    file.write_all(events.iter().map(|event| format!("{event}\n")).collect::<String>().as_bytes()).unwrap();
}

/// Creates or replaces a funnel through the API, as someone else would.
#[track_caller]
fn save(pod: &Funneld, definition: &Value) {
    let path = format!("{FUNNELS}/{}", definition["funnel_id"].as_str().unwrap());
    let mut reply = pod.post(FUNNELS, definition);
    if reply.status == 409 {
        reply = Reply::to(pod.request(Method::PUT, &path).header("If-Match", "*").json(definition));
    }
    assert!(reply.status < 300, "{}", reply.text);
}

#[track_caller]
fn delete(pod: &Funneld, id: &str) {
    assert_eq!(Reply::to(pod.request(Method::DELETE, &format!("{FUNNELS}/{id}")).header("If-Match", "*")).status, 204);
}

#[track_caller]
fn wait_until_true(browser: &Browser, expression: &str) {
    eventually(expression, || (browser.eval(expression) == true).then_some(()));
}

#[track_caller]
fn wait_for_none(browser: &Browser, selector: &str) {
    wait_until_true(browser, &format!("!document.querySelector({})", json!(selector)));
}

#[track_caller]
fn download(browser: &Browser, name: &str) -> String {
    eventually(name, || std::fs::read_to_string(browser.downloads.path(name)).ok().filter(|csv| !csv.is_empty()))
}

/// For 14 days, 20 users a day visit on each device and 16 of them buy; but on phones only 2, from the 6th to the 8th.
fn shop() -> Vec<Value> {
    let mut events = Vec::new();
    for (day, n) in (1..=14).flat_map(|day| (0..20).map(move |n| (day, n))) {
        for device in ["desktop", "phone"] {
            let user = format!("{device}-{day}-{n}");
            let buyers = if device == "phone" && (6..=8).contains(&day) { 2 } else { 16 };
            events.extend([
                event(&user, "visit", day, 0, device),
                event(&user, if n < buyers { "buy" } else { "help" }, day, 5, device),
            ]);
        }
    }
    events
}

#[track_caller]
fn wait_for_counts(browser: &Browser, within: &str, expected: &[i64]) {
    let selector = format!("{within} .bars .count");
    eventually(&format!("{within} to count {expected:?}"), || (browser.counts(&selector) == expected).then_some(()));
}

#[test]
fn the_demo_shows_live_numbers_that_move() {
    let pod = Funneld::command("demo").args(["--past", "20m", "--visits-per-day", "30000"]).start();
    pod.process.wait_for_log(&pod.url("/"));
    let browser = Browser::open(&pod.url("/"));
    // Which numbers show depends on the moment. The tests on files check their values.
    let next_counts = |unlike: &[i64]| {
        eventually("the page to show new numbers", || {
            let shown = browser.counts("[data-funnel=browse-to-buy] .bars .count");
            Some(shown).filter(|shown| shown.first().is_some_and(|entered| *entered > 0) && shown != unlike)
        })
    };
    next_counts(&next_counts(&[]));
    browser.wait_for_text(".freshness.live", "Live");
    browser.wait_for_text(".legend", "Yesterday");

    browser.wait_for_text("[data-funnel=teams] .sub", "each account_id counts as one user");
    browser.click("#unit-entries");
    browser.wait_for_text(".notice", "Entries count attempts");
    browser.click("#to-operations");
    browser.wait_for_text("#partitions tbody th", "0");
    assert_eq!(browser.errors(), NO_ERRORS);
}

#[test]
fn a_funnel_is_created_edited_and_deleted() {
    let (pod, _scratch) = start(&shop(), &json!([]));
    let browser = Browser::open(&pod.url("/"));
    browser.click("#new-funnel");
    browser.fill("#name", "Café visits");
    browser.fill("#step-0-type-0", "visit");
    assert_eq!(
        browser.eval("[...document.activeElement.list.options].map((o) => o.value)"),
        json!(["buy", "help", "visit", "*"])
    );
    browser.fill("#step-1-type-0", "buy");
    wait_for_counts(&browser, "#preview", &[560, 406]);
    browser.fill("#window", "soon");
    browser.click("#save");
    browser.wait_for_text("form [role=alert]", "Time to finish: \"soon\" is not a duration");
    browser.fill("#window", "1h");
    browser.click("#save");
    wait_for_counts(&browser, "#steps", &[560, 406]);

    let path = "/v1/tenants/default/funnels/cafe-visits";
    browser.click("#edit");
    browser.click("#step-0-filter-add");
    browser.fill("#step-0-filter-0-field", "device");
    browser.fill("#step-0-filter-0-value", "phone");
    assert_eq!(
        browser.eval("[...document.activeElement.list.options].map((o) => o.value)"),
        json!(["desktop", "phone"])
    );
    browser.click("#save");
    wait_for_counts(&browser, "#steps", &[280, 182]);
    assert_eq!(
        pod.get(path).json["definition"]["steps"][0]["filters"],
        json!([{"field": "device", "op": "eq", "value": "phone"}])
    );

    // Someone else edits while the form is open: the save is refused, and their funnel can be taken up whole.
    browser.click("#edit");
    browser.wait_for_text("h1", "Edit Café visits");
    let mut theirs = pod.get(path).json["definition"].take();
    theirs["steps"][1]["filters"] = json!([{"field": "shop", "op": "neq", "value": 1_234_567_890_123_456_789_u64}]);
    Reply::to(pod.request(Method::PUT, path).header("If-Match", "*").json(&theirs));
    browser.click("#save");
    browser.wait_for_text("form [role=alert]", "Someone else saved this funnel");
    browser.click("#take-theirs");
    wait_until_true(&browser, "!!document.querySelector('#step-1-filter-0-value')");
    browser.click("#save");
    browser.click("#edit");
    assert_eq!(pod.get(path).json["definition"]["steps"][1]["filters"][0]["value"], "1234567890123456789");

    browser.click("#delete");
    browser.click("#confirm");
    browser.wait_for_text(".empty", "No funnels yet");
    assert_eq!(pod.get(path).status, 404);
    assert_eq!(browser.errors(), NO_ERRORS);
}

#[test]
fn a_fault_is_found_without_knowing_its_dates_and_the_url_holds_the_view() {
    let (launch, _scratch) = launch(&shop(), &funnel("shop", ["visit", "buy"]));
    // Every question of stored events becomes a job that the page must follow.
    let pod = launch.config("batch.patience = '0s'").start();
    pod.wait_until_stored(shop().len() as u64);
    let browser = Browser::open(&pod.url("/"));
    browser.wait_for_text(".today .notice", "14 Apr 2024");
    browser.press(".today h2 a", ENTER);
    browser.wait_for_text("#dips", "visit → buy fell to 10.0% from 6 Apr to 8 Apr where device is phone");
    assert_eq!(browser.texts("#dips li").len(), 1);
    browser.click("#dip-0");

    browser.reload();
    browser.wait_for_text("#segments .lower", "65.0%");
    browser.wait_for_text("#trend .legend", "Unusually low");
    browser.press("#trend .plot", END);
    browser.wait_for_text("#trend .tip", "14 Apr 2024 (still open)");
    browser.wait_for_text("#people .pager", "1 to 8 of 154 users");
    browser.click("#people-next");
    browser.wait_for_text("#people .pager", "9 to 16 of 154 users");
    browser.wait_for_text("#journeys .flow .name", "help");
    browser.click("#within [value='30m']");
    browser.wait_for_text(".freshness", "Stored events");
    browser.click("#edit");
    browser.wait_for_text(".notice", "read-only");
    assert_eq!(browser.errors(), NO_ERRORS);
}

#[test]
fn markup_and_formulas_in_events_stay_text() {
    let event_type = "<img src=x onerror=alert(1)>";
    let device = "=<b id=bold>\"1\"</b>";
    let user = "<script>alert(2)</script>";
    let events =
        [event(user, event_type, 6, 0, device), event(user, "<svg id=drawn>", 6, 1, device), json!("<i id=rejected>")];
    let (pod, _scratch) = start(&events, &funnel("odd", [event_type, "buy"]));
    let browser = Browser::open(&pod.url("/"));
    let assert_text = |selector: &str, text: &str| {
        browser.wait_for_text(selector, text);
        assert_eq!(browser.texts("main img, main script, #bold, #drawn, #rejected"), [""; 0]);
    };
    assert_text(".today h2", event_type);
    assert_text(".bars .name", event_type);
    browser.visit(&pod.url("/#funnel?id=odd&by=device"));
    assert_text("#segments tbody th", device);
    assert_text("#trend .legend", device);
    assert_text("#people code", user);
    assert_text("#journeys .name", "<svg id=drawn>");

    browser.click("#csv");
    let csv = download(&browser, "odd_users_2024-03-24_to_2024-04-06_by-device.csv");
    assert!(csv.contains(r#""'=<b id=bold>""1""</b>","2024-04-06",0,"<img src=x onerror=alert(1)>",1,1,"#), "{csv}");
    browser.click("#edit");
    assert_text("#preview .name", event_type);
    browser.click("#to-operations");
    assert_text("#rejections code", "<i id=rejected>");
    assert_eq!(browser.errors(), NO_ERRORS);
}

#[test]
fn a_read_token_signs_in_and_finds_one_funnel_in_a_thousand() {
    let funnels: Value = (0..1000).map(|n| funnel(&format!("f{n}"), ["visit", "buy"])).collect();
    let (launch, _scratch) = launch(&[event("ana", "visit", 6, 0, "phone")], &funnels);
    let pod =
        launch.config(r#"api.tokens = [{ role = "read", tenant = "default", token = "the-analysts-token" }]"#).start();
    let browser = Browser::open(&pod.url("/"));
    browser.fill("#token", &format!("a-wrong-token{ENTER}"));
    browser.wait_for_text("[role=alert]", "not known");
    browser.fill("#token", &format!("the-analysts-token{ENTER}"));
    browser.wait_for_text("#more", "988 left");
    assert_eq!(browser.texts("#new-funnel, #to-operations"), [""; 0]);
    browser.fill("#search", "f777");
    wait_for_counts(&browser, ".cards", &[1, 0]);
    browser.click("#sign-out");
    browser.wait_for_text("h1", "Sign in");
    assert_eq!(browser.errors(), NO_ERRORS);
}
