//! What every request can reach.

use std::sync::Arc;

use tokio::runtime::Handle;

use super::{access::Access, openapi::QueryParameters, settings::Settings, slots::RequestSlots};
use crate::node::Node;

pub type Api = Arc<ApiState>;

pub struct ApiState {
    pub node: Node,
    pub settings: Settings,
    pub access: Access,
    pub slots: RequestSlots,
    pub query_parameters: QueryParameters,
    /// The runtime that routes run on. However long they compute, checkpoints, peers and probes go on.
    pub handlers: Handle,
}
