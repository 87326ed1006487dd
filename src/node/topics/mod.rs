//! The topics that partitions read. Partition `p` of a store of `n` reads each partition `q` of each topic of events
//! for which `q % n == p`, and partition `p` of the exchange.

mod exchange;
mod inputs;
mod locate;
mod probe;
mod routing;

pub use exchange::check_exchange;
pub use inputs::{KafkaTopics, describe_topics};
