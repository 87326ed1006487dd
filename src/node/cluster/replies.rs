//! Answering for this process's own partitions.

use std::sync::Arc;

use anyhow::Result;

use super::protocol::{PartitionReply, PeerRequest, PeerResponse};
use crate::node::blocking::blocking;
use crate::node::pipeline::Pipeline;
use crate::node::process::Process;
use crate::node::task::Task;

/// Replies for those of `partitions` that this process counts.
pub(super) async fn reply(
    process: &Process,
    pipeline: &Arc<Pipeline>,
    request: PeerRequest,
    partitions: &[u32],
) -> Result<Vec<PartitionReply>> {
    if matches!(request, PeerRequest::HearErasures) {
        pipeline.history.erasure_log().refresh().await?;
    }
    let mut tasks = process.tasks();
    tasks.retain(|task| partitions.contains(&task.partition));
    let waits_for_state = matches!(request, PeerRequest::Rollups(_) | PeerRequest::Links(_));
    let was_frozen = process.was_frozen();
    let pipeline = pipeline.clone();
    let reply_all = move || {
        let mut replies = Vec::new();
        for task in tasks {
            let response = respond(&pipeline, &task, &request, was_frozen)?;
            replies.extend(response.map(|response| PartitionReply {
                partition: task.partition,
                epoch: task.epoch,
                response,
            }));
        }
        Ok(replies)
    };
    if waits_for_state { blocking(reply_all).await } else { reply_all() }
}

/// `None` if the task has been closed.
fn respond(pipeline: &Pipeline, task: &Task, request: &PeerRequest, was_frozen: bool) -> Result<Option<PeerResponse>> {
    Ok(match request {
        PeerRequest::Report => {
            let mut report = task.report();
            report.is_behind |= was_frozen;
            report.is_published = pipeline.publisher.shows(task.partition, report.offsets, report.whole_revision);
            Some(PeerResponse::Report(Box::new(report)))
        }
        PeerRequest::Rollups(query) => {
            task.state().map(|state| state.partition.answer(query)).transpose()?.map(PeerResponse::Rollups)
        }
        PeerRequest::Links(ids) => {
            task.state().map(|state| state.partition.links_of(ids)).transpose()?.map(PeerResponse::Links)
        }
        PeerRequest::Rejected => Some(PeerResponse::Rejected(pipeline.outbox.rejections.recent(task.partition))),
        PeerRequest::HearErasures => Some(PeerResponse::Done),
    })
}
