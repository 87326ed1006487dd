//! funneld as an operator meets it: deployed, watched, restarted, and wired to other topics.

mod chart;
mod compose;
mod compression;
mod dead_letters;
mod kubernetes;
mod monitoring;
mod oauth;
mod openapi;
mod outcomes;
mod rights;
mod rolling_restart;
mod secure;
mod shop;
#[path = "../support/mod.rs"]
mod support;
mod topics;
