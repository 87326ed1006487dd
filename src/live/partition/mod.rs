//! A partition's state, and all that changes it. `step.rs` is the way in; each other file serves one kind of input.

mod backfill;
mod count;
mod effects;
mod erase;
mod flush;
mod messages;
mod read;
mod records;
mod scratch;
mod sinks;
mod state;
mod step;
mod timers;
mod upgrade;

pub use backfill::BackfillPass;
pub use effects::Effects;
pub use scratch::WorkerScratch;
pub use state::{Hold, Partition, PartitionConfig};
pub use step::{Input, Tick};
