//! The dashboard's files, embedded in the binary. They hold no data, and so need no token.

use axum::{Router, http::header, response::Html, routing::get};

use super::{error::Code, extract::UrlPath};

macro_rules! embed {
    ($($name:literal,)*) => { [$(($name, include_str!(concat!("page/", $name)))),*] };
}

const FILES: &[(&str, &str)] = &embed![
    "base.css",
    "charts.css",
    "charts/bars.js",
    "charts/flow.js",
    "charts/lines.js",
    "icon.svg",
    "layout.css",
    "lib/api.js",
    "lib/csv.js",
    "lib/days.js",
    "lib/dom.js",
    "lib/format.js",
    "lib/server.js",
    "lib/stats.js",
    "lib/url.js",
    "main.js",
    "views.css",
    "views/editor.js",
    "views/funnel/dips.js",
    "views/funnel/index.js",
    "views/funnel/journeys.js",
    "views/funnel/people.js",
    "views/funnel/segments.js",
    "views/funnel/toolbar.js",
    "views/funnel/trend.js",
    "views/operations.js",
    "views/sign-in.js",
    "views/today-card.js",
    "views/today.js",
    "widgets/controls.js",
    "widgets/definition.js",
    "widgets/faults.js",
    "widgets/filters.js",
    "widgets/freshness.js",
    "widgets/loader.js",
    "widgets/panel.js",
    "widgets/text-list.js",
];

pub fn router<S: Clone + Send + Sync + 'static>() -> Router<S> {
    let file = async |UrlPath(name): UrlPath<String>| match FILES.iter().find(|(known, _)| *known == name) {
        Some((_, text)) => Ok(([(header::CONTENT_TYPE, media_type(&name))], *text)),
        None => Err(Code::NotFound.with("The dashboard has no such file.")),
    };
    Router::new().route("/", get(Html(include_str!("page/index.html")))).route("/page/{*name}", get(file))
}

fn media_type(name: &str) -> &'static str {
    match name.rsplit('.').next() {
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    }
}
