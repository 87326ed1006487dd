//! The real services that tests and benchmarks run against: child processes on loopback that die with their owner.
//!
//! Everything here blocks, and panics with the service's log when something goes wrong.

#![allow(dead_code, unused_imports, reason = "each test binary uses its own part")]

mod browser;
mod certificate;
mod funneld;
mod kafka;
mod metrics;
mod process;
mod redis;
mod s3;
mod topic;
mod wait;

pub use self::browser::{Browser, END, ENTER};
pub use self::certificate::Certificate;
pub use self::funneld::{Funneld, Launch, Reply, binary};
pub use self::kafka::Kafka;
pub use self::metrics::Metrics;
pub use self::process::{Process, Scratch, classpath, free_port, java, output, repository};
pub use self::redis::Redis;
pub use self::s3::S3;
pub use self::topic::{Received, Topic};
pub use self::wait::{PATIENCE, eventually, wait_for, wait_until_equal};
