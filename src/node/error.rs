//! Why a request got no answer.

use crate::batch;
use crate::model::{FunnelKey, Invalid};

/// By what the caller can do about it.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Invalid(#[from] Invalid),
    #[error("tenant {:?} has no funnel {:?}", .0.tenant, .0.funnel)]
    NoSuchFunnel(FunnelKey),
    /// Only the batch path could answer, and it was ruled out or has no events.
    #[error("{0}")]
    NeedsBatch(String),
    /// A partition's owner does not answer. Trying again may help.
    #[error("{0}")]
    Unavailable(String),
    #[error("the peer secret is wrong: the two processes do not share a store")]
    NotAPeer,
    #[error(transparent)]
    Batch(#[from] batch::Error),
    #[error("{0:#}")]
    Failed(#[from] anyhow::Error),
}
