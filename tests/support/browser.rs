//! Headless Chromium, by WebDriver calls to chromedriver.

use std::process::Command;

use reqwest::{Method, blocking::Client};
use serde_json::{Value, json};

use super::{Process, Reply, Scratch, eventually, free_port};

pub const ENTER: &str = "\u{e007}";
pub const END: &str = "\u{e010}";
const SELECT_ALL: &str = "\u{e009}a\u{e000}";
const ELEMENT: &str = "element-6066-11e4-a52e-4f735466cecf";

pub struct Browser {
    session: String,
    http: Client,
    pub downloads: Scratch,
    _driver: Process,
}

impl Browser {
    pub fn open(url: &str) -> Self {
        let (port, downloads) = (free_port(), Scratch::new());
        let mut command = Command::new("chromedriver");
        command.arg(format!("--port={port}"));
        let driver = Process::spawn(command);
        driver.wait_for_port(port);

        // Over a pipe, Chromium ends with chromedriver, however that ends.
        let mut args = vec![
            "--headless",
            "--remote-debugging-pipe",
            "--window-size=1300,1000",
            "--disable-gpu",
            "--disable-dev-shm-usage",
        ];
        args.extend([
            "--disable-quic",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
        ]);
        args.push("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1");
        // Chromium's sandbox does not start for root.
        args.extend(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
        let options = json!({"args": args, "prefs": {"download.default_directory": downloads.path("")}});
        let capabilities = json!({"goog:chromeOptions": options, "goog:loggingPrefs": {"browser": "SEVERE"}});

        let http = Client::builder().no_proxy().timeout(None).tls_certs_only([]).build().unwrap();
        let mut browser =
            Self { session: format!("http://127.0.0.1:{port}/session"), http, downloads, _driver: driver };
        let session = browser.call("", json!({"capabilities": {"alwaysMatch": capabilities}})).unwrap();
        browser.session += &format!("/{}", session["sessionId"].as_str().unwrap());
        browser.visit(url);
        browser
    }

    fn call(&self, path: &str, body: Value) -> Result<Value, String> {
        let mut reply = Reply::to(self.http.post(format!("{}{path}", self.session)).json(&body));
        if reply.status == 200 { Ok(reply.json["value"].take()) } else { Err(reply.text) }
    }

    pub fn visit(&self, url: &str) {
        self.call("/url", json!({"url": url})).unwrap();
    }

    pub fn reload(&self) {
        self.call("/refresh", json!({})).unwrap();
    }

    pub fn eval(&self, expression: &str) -> Value {
        self.call("/execute/sync", json!({"script": format!("return {expression}"), "args": []})).unwrap()
    }

    /// The text of each element that matches.
    pub fn texts(&self, selector: &str) -> Vec<String> {
        let script = format!(
            "[...document.querySelectorAll({})].map((found) => found.textContent.replaceAll('\\u00a0', ' '))",
            json!(selector)
        );
        serde_json::from_value(self.eval(&script)).unwrap()
    }

    /// The same, as numbers.
    pub fn counts(&self, selector: &str) -> Vec<i64> {
        self.texts(selector).iter().map(|text| text.replace(',', "").parse().unwrap()).collect()
    }

    #[track_caller]
    pub fn wait_for_text(&self, selector: &str, text: &str) {
        let shown = || self.texts(selector).iter().any(|found| found.contains(text)).then_some(());
        eventually(&format!("{selector} to show {text:?}"), shown);
    }

    #[track_caller]
    pub fn click(&self, selector: &str) {
        self.act(selector, "click", &json!({}));
    }

    #[track_caller]
    pub fn press(&self, selector: &str, keys: &str) {
        self.act(selector, "value", &json!({"text": keys}));
    }

    /// Touches the middle of an element with a finger.
    #[track_caller]
    pub fn tap(&self, selector: &str) {
        self.eval(&format!("document.querySelector({}).scrollIntoView({{block: 'center'}})", json!(selector)));
        let element = self.call("/element", json!({"using": "css selector", "value": selector})).unwrap();
        let moves = json!([
            {"type": "pointerMove", "origin": element, "x": 0, "y": 0},
            {"type": "pointerDown", "button": 0}, {"type": "pointerUp", "button": 0},
        ]);
        let finger =
            json!({"type": "pointer", "id": "finger", "parameters": {"pointerType": "touch"}, "actions": moves});
        self.call("/actions", json!({"actions": [finger]})).unwrap();
    }

    /// Waits for the browser's own question, and answers `accept` or `dismiss`.
    #[track_caller]
    pub fn answer_dialog(&self, answer: &str) {
        eventually("a dialog", || self.call(&format!("/alert/{answer}"), json!({})).ok());
    }

    /// Types over what a field holds.
    #[track_caller]
    pub fn fill(&self, selector: &str, text: &str) {
        self.press(selector, &format!("{SELECT_ALL}{text}"));
    }

    /// Tries until the element is there and is not redrawn under our hands.
    #[track_caller]
    fn act(&self, selector: &str, action: &str, body: &Value) {
        eventually(&format!("{selector} to take a {action}"), || {
            let found = self.call("/element", json!({"using": "css selector", "value": selector})).ok()?;
            self.call(&format!("/element/{}/{action}", found[ELEMENT].as_str()?), body.clone()).ok()
        });
    }

    /// Uncaught exceptions, missing files, and whatever the content security policy blocked.
    pub fn errors(&self) -> Vec<Value> {
        let log = self.call("/se/log", json!({"type": "browser"})).unwrap();
        let is_refusal = |entry: &Value| entry["source"] == "network" && entry.to_string().contains("/v1/");
        log.as_array().unwrap().iter().filter(|entry| !is_refusal(entry)).cloned().collect()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let page = json!({"script": "return `${location.hash}\n${document.body.innerText}`", "args": []});
            eprintln!("{:?}\n{:?}", self.call("/execute/sync", page), self.call("/se/log", json!({"type": "browser"})));
        }
        Reply::to(self.http.request(Method::DELETE, &self.session));
    }
}
