//! Why a question got no answer.

use crate::model::Invalid;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Invalid(#[from] Invalid),
    #[error("{0} batch jobs are waiting already; try again shortly")]
    Busy(usize),
    #[error("{0:#}")]
    Failed(#[from] anyhow::Error),
}
