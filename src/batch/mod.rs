//! The batch path: any question, answered from the events themselves.
//!
//! A [`Source`] pushes events into a [`Scan`], which keeps what the question needs of each as a small row, in slices
//! of users that spill to disk. [`answer`] then moves anonymous rows to their owners, and takes each user's timeline
//! through the matcher. [`Service`] runs that over stored events, as jobs with a cache.

mod audience;
mod collector;
mod engine;
mod flat;
mod identity;
mod inspection;
mod journeys;
mod request;
mod scan;
mod service;
mod sieve;
mod slices;
mod stored;
mod timeline;
mod who;

pub use collector::Collector;
pub use engine::answer;
pub use flat::scan_parquet;
pub use inspection::{Archive, Inspection};
pub use journeys::{Direction, Journeys, Path, Paths};
pub use request::{Answer, Request};
pub use scan::{Limits, Progress, Scan, Source};
pub use service::{Error, Job, JobStatus, Known, Reply, Service, Settings, Setup};
pub use who::{Outcome, People, Person, Who};
