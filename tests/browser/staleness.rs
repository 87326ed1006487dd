//! The page never shows old things as current.

use std::io::{Read, Write, copy};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::thread;

use serde_json::{Value, json};

use crate::support::{Browser, ENTER, Funneld, Kafka, free_port};
use crate::{
    NO_ERRORS, append, delete, download, event, funnel, launch, save, shop, start, wait_for_counts, wait_for_none,
    wait_until_true,
};

/// A reverse proxy that answers 502 while nothing listens behind it. Returns its port.
fn gateway(server_port: u16) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let relay = |from: &TcpStream, to: &TcpStream| {
        let [mut from, mut to] = [from, to].map(|socket| socket.try_clone().unwrap());
        thread::spawn(move || {
            let _ = copy(&mut from, &mut to);
            to.shutdown(Shutdown::Both)
        });
    };
    thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            if let Ok(server) = TcpStream::connect(("127.0.0.1", server_port)) {
                relay(&client, &server);
                relay(&server, &client);
            } else {
                let refusal = b"HTTP/1.1 502 Bad Gateway\r\nConnection: close\r\nContent-Length: 4\r\n\r\ngone";
                thread::spawn(move || client.read(&mut [0; 8192]).and_then(|_| client.write_all(refusal)));
            }
        }
    });
    port
}

#[test]
fn a_stopped_or_frozen_server_is_noticed_and_the_page_recovers_by_itself() {
    let (mut pod, _scratch) = start(&shop(), &funnel("shop", ["visit", "buy"]));
    let browser = Browser::open(&format!("http://127.0.0.1:{}/", gateway(pod.port)));
    // The page's clock is stopped just after the newest event, which makes that a live one.
    browser.eval("Date.now = () => Date.parse('2024-04-14T10:05:01Z')");
    browser.wait_for_text(".freshness.live", "Live · newest event 1s ago");
    let assert_noticed = || {
        browser.wait_for_text("#banner", "has not answered since");
        browser.wait_for_text(".freshness:not(.live)", "Not current");
    };

    pod.process.freeze();
    assert_noticed();
    pod.process.thaw();
    browser.wait_for_text(".freshness.live", "Live");
    wait_for_none(&browser, "#banner p");

    pod.process.kill();
    assert_noticed();
    browser.wait_for_text(".today .error", "gave status 502");
    browser.click(".today h2 a");
    browser.wait_for_text(".empty", "It opens as soon as it can");
    pod.restart();
    wait_for_counts(&browser, "#steps", &[560, 406]);
}

#[test]
fn a_silent_tenant_does_not_read_as_live_from_anothers_events() {
    let mut others = event("ben", "visit", 14, 0, "phone");
    others["tenant_id"] = "busy".into();
    let mut theirs = funnel("shop", ["visit", "buy"]);
    theirs["tenant_id"] = "busy".into();
    let (pod, _scratch) =
        start(&[event("ana", "visit", 11, 0, "phone"), others], &json!([theirs, funnel("shop", ["visit", "buy"])]));
    let browser = Browser::open(&pod.url("/#today?tenant=busy"));
    browser.eval("Date.now = () => Date.parse('2024-04-14T10:00:01Z')");
    browser.wait_for_text(".freshness.live", "Live");
    for view in ["today?tenant=default", "funnel?tenant=default&id=shop"] {
        browser.visit(&pod.url(&format!("/#{view}")));
        browser.wait_for_text("#view .freshness:not(.live)", "Quiet · last entry on 11 Apr 2024");
    }
}

#[test]
fn the_page_opens_while_kafka_is_down_at_the_start() {
    let nowhere = format!("127.0.0.1:{}", free_port());
    let pod = Funneld::run().args(["--brokers", &nowhere, "--topic", "events"]).start();
    let browser = Browser::open(&pod.url("/"));
    browser.wait_for_text("#banner", "It may be starting, and waiting for Kafka");
}

#[test]
fn operations_shows_what_it_cannot_know_as_unknown() {
    let kafka = Kafka::start();
    let topic = kafka.topic(1);
    let pod = Funneld::run().topic(&topic).funnels(&json!([])).start();
    let browser = Browser::open(&pod.url("/#operations"));
    browser.wait_for_text(".stat", "Lag0");
    browser.wait_for_text(".stat", "no events yet");
    browser.wait_for_text("#rejections", "None since the pods started");
    drop((topic, kafka));
    // A pod that has been frozen no longer trusts what it knew of the log's end, and now cannot ask.
    pod.process.freeze();
    browser.wait_for_text("#banner", "has not answered");
    pod.process.thaw();
    browser.wait_for_text(".stat", "LagUnknown");
    browser.wait_for_text(".stat", "the newest event is unknown");
}

#[test]
fn open_pages_follow_new_edited_and_deleted_funnels() {
    let (pod, _scratch) = start(&shop(), &json!([]));
    let browser = Browser::open(&pod.url("/"));
    browser.wait_for_text(".empty", "No funnels yet");
    save(&pod, &funnel("shop", ["visit", "buy"]));
    wait_for_counts(&browser, ".cards", &[40, 32]);
    save(&pod, &funnel("shop", ["visit", "help"]));
    wait_for_counts(&browser, ".cards", &[40, 8]);
    assert_eq!(browser.texts(".today h2"), ["visit then help"]);

    browser.click(".today h2 a");
    wait_for_counts(&browser, "#steps", &[560, 154]);
    save(&pod, &funnel("shop", ["visit", "buy"]));
    wait_for_counts(&browser, "#steps", &[560, 406]);
    assert_eq!(browser.texts("h1, #who option:last-child"), ["visit then buy", "Who reached buy"]);
    delete(&pod, "shop");
    browser.wait_for_text(".empty", "There is no funnel \"shop\"");
    browser.click("#home");
    browser.wait_for_text(".empty", "No funnels yet");
    assert_eq!(browser.errors(), NO_ERRORS);
}

#[test]
fn every_part_of_a_funnel_moves_on_to_the_next_day_and_shows_its_age() {
    let (launch, scratch) = launch(&shop(), &funnel("shop", ["visit", "buy"]));
    let pod = launch.start();
    pod.wait_until_stored(shop().len() as u64);
    let browser = Browser::open(&pod.url("/#funnel?id=shop&range=1d"));
    wait_for_counts(&browser, "#steps", &[40, 32]);
    browser.wait_for_text("#people .pager", "of 8 users. Stored events · newest event on 14 Apr 2024");

    let next_day = [event("ana", "visit", 15, 0, "phone"), event("ana", "search", 15, 1, "phone")];
    append(&scratch, &next_day);
    wait_for_counts(&browser, "#steps", &[1, 0]);
    assert_eq!(browser.eval("document.getElementById('to').value"), "2024-04-15");
    browser.wait_for_text("#people .pager", "of 1 user. Stored events · newest event on 15 Apr 2024");
    browser.wait_for_text("#journeys .freshness", "15 Apr 2024");
}

#[test]
fn a_download_holds_the_question_on_the_page_and_is_named_for_it() {
    let (pod, _scratch) = start(&shop(), &funnel("shop", ["visit", "buy"]));
    let view = |filter: Value| pod.url(&format!("/#funnel?id=shop&range=7d&filters=[{filter}]"));
    let browser = Browser::open(&view(json!({"field": "device", "op": "eq", "value": "phone"})));
    browser.click("#people-csv");
    let list = download(&browser, "shop_dropped-step-1_2024-04-08_to_2024-04-14_where-device-is-phone.csv");
    assert_eq!(list.lines().count(), 1 + 18 + 6 * 4);

    browser.visit(&view(json!({"field": "device", "op": "regex", "value": "("})));
    browser.wait_for_text("[role=alert]", "regex parse error");
    assert_eq!(browser.eval("[csv.disabled, people.checkVisibility()]"), json!([true, false]));
}

#[test]
fn a_withdrawn_token_brings_the_sign_in_form_and_keeps_the_draft() {
    let config = |token| format!(r#"api.tokens = [{{ role = "write", tenant = "default", token = "{token}" }}]"#);
    let (launch, _scratch) = launch(&shop(), &json!([]));
    let mut pod = launch.config(&config("the-first-of-two-tokens")).start();
    let browser = Browser::open(&pod.url("/#today?tenant=another"));
    browser.fill("#token", &format!("the-first-of-two-tokens{ENTER}"));
    browser.wait_for_text(".empty", "for the tenant \"default\" only");
    browser.click("#home");
    browser.click("#new-funnel");
    browser.fill("#name", "Half done");

    pod.scratch.write("funneld.toml", config("the-second-of-two-tokens"));
    pod.restart();
    browser.fill("#token", &format!("the-second-of-two-tokens{ENTER}"));
    wait_until_true(&browser, "document.getElementById('name')?.value === 'Half done'");
}

#[test]
fn the_first_page_shows_the_pipelines_warnings_and_funnels_that_are_set_aside() {
    let (mut pod, _scratch) = start(&shop(), &json!([]));
    let mut faulty = funnel("deep", ["visit", "buy"]);
    faulty["segments"] = json!(["x.".repeat(1000)]);
    pod.restart_with_stored_funnels(&json!([{"origin": "api", "definition": faulty}]));
    let browser = Browser::open(&pod.url("/"));
    browser.wait_for_text("#pipeline", "Stored funnels that cannot be loaded");
    browser.wait_for_text("#set-aside", "visit then buy is set aside");
    browser.click("#set-aside a");
    browser.fill("#segment-0", "device");
    browser.click("#save");
    wait_for_counts(&browser, "#steps", &[560, 406]);
}

#[test]
fn operations_and_the_first_page_tell_of_inputs_the_exchange_and_rejected_records() {
    let [first, second] = [2, 2].map(|partitions| Kafka::shared().topic(partitions));
    for n in 0..1000 {
        first.send(n.to_string(), "no event");
    }
    first.flush();
    let mut signed_in = event("ana", "visit", 6, 0, "phone");
    signed_in["anonymous_id"] = "her-phone".into();
    second.produce(&[signed_in]);
    let pod =
        Funneld::run().topic(&first).args(["--topic", &second.name]).funnels(&funnel("shop", ["visit", "buy"])).start();
    let browser = Browser::open(&pod.url("/"));
    browser.wait_for_text("#pipeline", "rejected");
    browser.click("#to-operations");
    browser.wait_for_text("#partitions th", &format!("{}/1", second.name));
    browser.wait_for_text("#partitions th", "Exchange lag");
    assert_eq!(browser.errors(), NO_ERRORS);
}
