//! One partition as a state machine: [`Partition::step`] takes an [`Input`], and tells its [`Effects`] what must be
//! stored or sent. Nothing here starts a thread, sleeps or reads a clock.

mod active;
mod batch;
mod budget;
mod cells;
mod dictionary;
mod distinct;
mod encoding;
mod exchange;
mod facts;
mod log;
mod outcomes;
mod partition;
mod progress;
mod query;
mod storage;
mod stored;

pub use budget::Budget;
pub use cells::StepTotals;
pub use exchange::{Homes, Partitioner, PartitionerFit};
pub use outcomes::{OutcomeEvent, Verdict};
pub use partition::{BackfillPass, Effects, Hold, Input, Partition, PartitionConfig, Tick, WorkerScratch};
pub use progress::{InputKind, InputProgress, Progress, RecordOffset};
pub use query::{IdNeighbours, Inexactness, RollupAnswer, RollupQuery};
pub use storage::{NewerFormat, Storage};
