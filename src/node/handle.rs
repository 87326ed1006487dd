//! What the API and the command line hold.

use std::sync::Arc;

use subtle::ConstantTimeEq;

use super::cluster::{Cluster, Status};
use super::error::Error;
use super::pipeline::Pipeline;
use super::process::Process;
use super::task::Rejected;
use crate::batch;
use crate::catalog::{Catalog, FieldCatalog};
use crate::erasure::Eraser;
use crate::history::History;

/// A cheap clone.
#[derive(Clone)]
pub struct Node {
    pub(super) process: Arc<Process>,
    pub(super) pipeline: Arc<Pipeline>,
    pub(super) cluster: Arc<Cluster>,
    pub(super) batch: batch::Service,
    pub(super) eraser: Eraser,
}

impl Node {
    pub fn catalog(&self) -> &Catalog {
        &self.pipeline.catalog
    }

    pub fn field_catalog(&self) -> &FieldCatalog {
        &self.pipeline.field_catalog
    }

    pub fn history(&self) -> &History {
        &self.pipeline.history
    }

    pub fn batch(&self) -> &batch::Service {
        &self.batch
    }

    pub fn eraser(&self) -> &Eraser {
        &self.eraser
    }

    pub fn is_ready(&self) -> bool {
        self.process.is_ready()
    }

    pub async fn status(&self) -> Status {
        self.cluster.status().await
    }

    /// The newest rejected records of all partitions, newest first.
    pub async fn rejections(&self) -> Vec<Rejected> {
        self.cluster.rejections().await
    }

    /// Whether a caller shares this process's store.
    pub fn is_peer(&self, secret: &str) -> bool {
        secret.as_bytes().ct_eq(self.pipeline.store.peer_secret().as_bytes()).into()
    }

    /// Serves another process that shares the store.
    pub async fn answer_peer(&self, secret: &str, body: &[u8]) -> Result<Vec<u8>, Error> {
        if !self.is_peer(secret) {
            return Err(Error::NotAPeer);
        }
        Ok(self.cluster.answer_peer(body).await?)
    }
}
