//! What a process keeps an eye on.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::time::sleep;

use super::context::{Compiled, Context, blocking};
use super::log::Log;
use super::metrics;
use crate::kafka::Start;
use crate::live::UserSample;
use crate::model::{Funnel, Millis, Version};
use crate::store::{Refusal, Stream};

/// A process that has not run for this long was frozen, and others may have moved on without it.
pub const FROZEN: Duration = Duration::from_secs(4);

/// Runs until the process stops.
pub async fn run(context: Arc<Context>) {
    let chores = async { tokio::join!(tick(&context), compile(&context), watch_log(&context), watch_users(&context)) };
    tokio::select! {
        _ = chores => {}
        refusal = context.publisher.refused() => context.fail(refusal.into()),
        () = context.stopping.cancelled() => {}
    }
}

async fn tick(context: &Arc<Context>) {
    loop {
        if let Err(error) = context.outbox.check() {
            return context.fail(error);
        }
        let tasks = context.tasks();
        if context.awake_at.lock().elapsed() > FROZEN {
            tasks.iter().for_each(|task| task.distrust());
        }
        *context.awake_at.lock() = Instant::now();
        tasks.iter().for_each(|task| metrics::show(&task.standing()));
        if context.outbox.takes_outcomes() {
            let survey = tokio::time::timeout(Duration::from_secs(1), context.survey()).await;
            context
                .clock
                .store(survey.ok().and_then(|survey| survey.as_of()).unwrap_or(Millis::MIN), Ordering::Relaxed);
        }
        sleep(Duration::from_millis(500)).await;
    }
}

/// Keeps the plan in step with the definitions.
async fn compile(context: &Context) {
    let (mut changes, mut announced) = (context.catalog.watch(), hashbrown::HashSet::<(String, Version)>::new());
    loop {
        let definitions = changes.borrow_and_update().clone();
        for funnel in definitions.all().filter(|funnel| funnel.is_live()) {
            if let Some(fault) =
                shortcoming(context, funnel).filter(|_| announced.insert((funnel.key.to_string(), funnel.version)))
            {
                tracing::warn!("funnel {}: {fault}", funnel.key);
            }
        }
        if definitions.revision() != context.compiled.read().revision
            && let Ok(compiled) = blocking(move || Ok(Compiled::new(&definitions))).await
        {
            *context.compiled.write() = Arc::new(compiled);
        }
        if changes.changed().await.is_err() {
            return;
        }
    }
}

fn shortcoming(context: &Context, funnel: &Funnel) -> Option<&'static str> {
    if funnel.has_outcomes() && !context.outbox.takes_outcomes() {
        Some("it has outcomes, but kafka.outcomes_topic is not set, so none are sent")
    } else if funnel.window > context.settings.retention.0 {
        Some("its window is longer than the retention, so no live day ever closes and no attempt is reported dropped")
    } else {
        None
    }
}

/// Asks Kafka where the partitions end, since a fetch that hears nothing cannot tell a quiet log from a lost one.
async fn watch_log(context: &Arc<Context>) {
    let Some(log) = &context.log else { return };
    for round in 0.. {
        sleep(Duration::from_secs(1)).await;
        let (probing, log) = (context.clone(), log.clone());
        match blocking(move || probe(&probing, &log, round % 5 == 0)).await {
            Err(error) if Refusal::is_cause_of(&error) => return context.fail(error),
            Err(error) => tracing::debug!("{error:#}"),
            Ok(()) => {}
        }
    }
}

fn probe(context: &Context, log: &Log, is_thorough: bool) -> Result<()> {
    if is_thorough {
        let (was, is) = (context.store.stream(), log.topic.describe()?);
        if let Some(conflict) = was.conflict(&Stream { topic_id: is.id, partitions: is.partitions, ..was.clone() }) {
            anyhow::bail!(Refusal(format!(
                "cannot go on with this store: {conflict}, or count anew with --start-over"
            )));
        }
    }
    let (tasks, asked_at) = (context.tasks(), Instant::now());
    let partitions: Vec<u32> = tasks.iter().map(|task| task.partition).collect();
    if tasks.is_empty() {
        return Ok(());
    }
    for (task, end) in tasks.iter().zip(log.topic.each_offset(&partitions, Start::Latest)?) {
        // A partition that has no leader says nothing of the others.
        end.into_iter().for_each(|end| task.saw_end(end, asked_at));
    }
    if is_thorough {
        for (task, start) in tasks.iter().zip(log.topic.offsets(&partitions, Start::Earliest)?) {
            let margin = task.standing().checkpoint.next_offset - start;
            (!task.closed.is_cancelled())
                .then(|| metrics::LOG_MARGIN.with_label_values(&[&task.partition.to_string()]).set(margin));
        }
    }
    Ok(())
}

/// Compares the partitions' samples of users, and marks those that share one.
async fn watch_users(context: &Arc<Context>) {
    for round in (1..).take_while(|_| context.store.partitions() > 1) {
        sleep(Duration::from_secs(5)).await;
        let samples = context.user_samples().await;
        let shared = UserSample::overlap(samples.iter().map(Vec::as_slice));
        let (tasks, rotates) = (context.tasks(), round % 120 == 0);
        let _ = blocking(move || {
            for task in tasks {
                let Some(mut state) = task.state() else { continue };
                if shared.is_some_and(|(a, b)| [a, b].contains(&(task.partition as usize)))
                    && !state.partition.progress.splits_users
                {
                    tracing::error!(partition = task.partition, "{}", super::status::SPLIT_USERS);
                    state.partition.progress.splits_users = true;
                    task.report(&state.partition);
                }
                if rotates {
                    state.partition.sample.rotate();
                }
            }
            Ok(())
        })
        .await;
    }
}
