//! Keeps the key tables of `docs/configuration.md` equal to the settings' types. `UPDATE=1 cargo test` rewrites them.

use std::fmt::Write;

use serde_json::{Value, json};
use utoipa::ToSchema;

use super::config::Config;
use crate::{api, batch, clickhouse, decode, history, kafka, node, publish, store};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/configuration.md");
const MARKER: &str = "<!-- Generated from the settings' types. -->\n";

fn section<T: ToSchema>(name: &str, page: &mut String) {
    let defaults = serde_json::to_value(Config::default()).unwrap();
    let mut named = Vec::new();
    T::schemas(&mut named);
    write!(page, "\n## `[{name}]`\n\n| Key | Default | Meaning |\n|---|---|---|\n").unwrap();
    rows("", &json!(T::schema()), &defaults[name], &json!(std::collections::BTreeMap::from_iter(named)), page);
}

fn rows(prefix: &str, schema: &Value, defaults: &Value, named: &Value, page: &mut String) {
    for (key, property) in schema["properties"].as_object().into_iter().flatten() {
        // An option or a list wraps the schema of what it holds.
        let wrapped = property["oneOf"].as_array().or(property["allOf"].as_array()).into_iter().flatten();
        let forms: Vec<&Value> = [property, &property["items"]].into_iter().chain(wrapped).collect();
        let meaning = forms.iter().find_map(|form| form["description"].as_str());
        let meaning = meaning.unwrap_or_else(|| panic!("{prefix}{key} has no doc comment")).replace('\n', " ");
        let default =
            Some(&defaults[key]).filter(|value| !(value.is_null() || value.is_object() || **value == json!([])));
        let default = default.map_or(String::new(), |value| format!("`{value}`"));
        writeln!(page, "| `{prefix}{key}` | {default} | {} |", meaning.replace('|', "\\|")).unwrap();
        for form in forms {
            let target =
                form["$ref"].as_str().and_then(|path| path.rsplit('/').next()).map_or(form, |name| &named[name]);
            rows(&format!("{prefix}{key}."), target, &defaults[key], named, page);
        }
    }
}

#[test]
fn the_reference_is_current() {
    let old = std::fs::read_to_string(PAGE).unwrap();
    let mut page = old.split_inclusive(MARKER).next().unwrap().to_owned();
    section::<kafka::Settings>("kafka", &mut page);
    section::<decode::Settings>("events", &mut page);
    section::<node::Settings>("live", &mut page);
    section::<store::Settings>("store", &mut page);
    section::<publish::Settings>("redis", &mut page);
    section::<api::Settings>("api", &mut page);
    section::<history::Settings>("history", &mut page);
    section::<batch::Settings>("batch", &mut page);
    section::<clickhouse::Settings>("clickhouse", &mut page);
    if std::env::var_os("UPDATE").is_some() {
        return std::fs::write(PAGE, page).unwrap();
    }
    assert!(old == page, "docs/configuration.md is out of date: run `UPDATE=1 cargo test --lib reference`");
}

#[test]
fn the_example_loads_with_every_line_switched_on() {
    let example = include_str!("../../config/funneld.toml");
    let config: Config = toml::from_str(&example.replace("\n#: ", "\n")).unwrap();
    assert_eq!(config.kafka.options["security.protocol"], "sasl_ssl");
    let misspelt = toml::from_str::<Config>(&example.replace("topic =", "topik =")).unwrap_err();
    assert!(misspelt.message().contains("unknown field `topik`"), "{misspelt}");
}
