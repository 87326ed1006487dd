//! All the processes that share a store, as one of them sees them.

mod peers;
mod protocol;
mod replies;
mod settled;
mod status;
mod survey;

pub use peers::{Cluster, PEER_PATH};
pub use status::Status;
pub use survey::ClusterStatus;
