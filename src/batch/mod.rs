//! The batch path: any question, answered from the events themselves.
//!
//! A [`ScanSource`] pushes events into a [`Scan`], which keeps what the question needs of each as a small row, in slices
//! of users that spill to disk. [`answer`] then moves rows to the users that own their ids, and takes each user's
//! timeline through the matcher. [`Service`] runs that over stored events, as jobs with a cache.

mod audience;
mod collector;
mod engine;
mod flat;
mod identity;
mod inspection;
mod interners;
mod journeys;
mod labelling;
mod limits;
mod reports;
mod request;
mod resolved_scan;
mod scan;
mod scan_plan;
mod service;
mod shape;
mod slices;
mod stored;
mod subject_hash;
mod timeline;
mod who;

pub use collector::Collector;
pub use engine::answer;
pub use flat::scan_parquet;
pub use inspection::{Archive, Inspection};
pub use journeys::{Direction, Journeys, Path, Paths};
pub use limits::Limits;
pub use request::{Answer, Request};
pub use scan::{Scan, ScanSource};
pub use service::{Error, Job, JobStatus, Known, NightlySchedule, Reply, Service, ServiceSetup, Settings};
pub use who::{Outcome, People, Person, Who};
