//! The entry points of a learner's processes, which start its threads and shut them down.

use std::{pin::pin, sync::Arc, thread, time::Duration};

use futures::{FutureExt, future::FusedFuture};
use rljob_config::outcome::Outcome;
use rustix::process::Resource;
use tokio::{
    process::Command,
    sync::{SetOnce, oneshot},
    time::{Instant, timeout, timeout_at},
};

use crate::{
    checkpointer::{Checkpointer, SAVE_ON_EXIT_TIMEOUT},
    child_ranks::{self, ParentLink},
    config::{LearnerConfig, raise_soft_limit},
    error::LearnerError,
    rank::Rank,
    rpc,
    serving::{Dispatcher, EVENT_QUEUE_CAPACITY, Event},
    status::LearnerStatus,
    training::BatchScatter,
};

/// How long a finished job waits for its actors' final reports.
const FINAL_REPORTS_TIMEOUT: Duration = Duration::from_secs(1);
/// How long actors have to receive the message that the job is over.
const SERVER_SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(1);

/// How long a rank that is asked to shut down has to save its state.
const SHUTDOWN_TIMEOUT: Duration = SAVE_ON_EXIT_TIMEOUT.saturating_add(Duration::from_secs(5));

/// Runs a learner's main process until the job ends or, once `shutdown` is set, until the state is saved.
///
/// `child_command` returns a command that calls [`run_child`]. The process must exit after this function returns,
/// because threads may still be running.
pub async fn run(
    learner: LearnerConfig,
    status: Arc<LearnerStatus>,
    shutdown: &SetOnce<()>,
    child_command: impl Fn(&ParentLink) -> Command,
) -> Result<Outcome, LearnerError> {
    let checkpointer = Checkpointer::start(&learner, &status)?;
    let result = serve_and_train(&learner, status, checkpointer.clone(), shutdown, child_command).await;
    if let Some(checkpointer) = checkpointer {
        let flush_timeout = Duration::from_secs(if result.is_ok() { 300 } else { 5 });
        if timeout(flush_timeout, checkpointer.flush()).await.is_err() {
            tracing::warn!("the best state since the last checkpoint could not be written");
        }
    }
    result
}

/// Runs one of the learner's other ranks, in a child process. Once `shutdown` is set, it saves any shard of replay.
pub async fn run_child(
    learner: LearnerConfig,
    link: ParentLink,
    status: Arc<LearnerStatus>,
    shutdown: &SetOnce<()>,
) -> Result<Outcome, LearnerError> {
    let source = link.attach()?;
    let rank = Rank::new(&learner, link.local_rank, status.clone(), None)?;
    let mut training = pin!(spawn_thread("rank", move || rank.run(source)));
    tokio::select! {
        result = &mut training => return result,
        _ = shutdown.wait() => status.request_departure(),
    }
    if learner.settings.replay.is_some() {
        timeout(SHUTDOWN_TIMEOUT, training).await.ok();
    }
    Err(LearnerError::Interrupted)
}

async fn serve_and_train(
    learner: &LearnerConfig,
    status: Arc<LearnerStatus>,
    checkpointer: Option<Arc<Checkpointer>>,
    shutdown: &SetOnce<()>,
    child_command: impl Fn(&ParentLink) -> Command,
) -> Result<Outcome, LearnerError> {
    // Each actor takes a socket, and the usual soft limit is 1,024.
    raise_soft_limit(Resource::Nofile);
    let (events, event_receiver) = flume::bounded(EVENT_QUEUE_CAPACITY);
    let (stop_server, stop_signal) = oneshot::channel();
    let mut server = rpc::serve(learner, status.clone(), events.clone(), stop_signal.map(drop).boxed())?;
    let (child_writers, mut children) = child_ranks::spawn(learner.plan.ranks.len() - 1, child_command)?;

    let (to_rank, from_serving) = flume::unbounded();
    let dispatcher = Dispatcher::new(learner, status.clone(), to_rank, events.clone());
    let mut serving = pin!(spawn_thread("serving", move || dispatcher.run(&event_receiver)));
    let source = BatchScatter::new(learner, from_serving, events.clone(), child_writers);
    let rank = Rank::new(learner, 0, status.clone(), checkpointer)?;
    let mut training = pin!(spawn_thread("rank", move || rank.run(source)).fuse());

    let result = tokio::select! {
        biased;
        Err(error) = &mut serving => Err(error),
        error = children.failure() => Err(error),
        result = &mut training => result,
        _ = shutdown.wait() => Err(LearnerError::Interrupted),
        Ok(result) = &mut server => Err(result.err().unwrap_or(LearnerError::ServingStopped)),
    };
    let outcome = match result {
        Ok(outcome) => outcome,
        Err(error) if training.is_terminated() => return Err(error),
        // The rank is still running, and saves its state before it stops. It may even reach a stop condition first.
        Err(error) => {
            if matches!(error, LearnerError::Interrupted) {
                status.request_departure()
            } else {
                status.request_shutdown()
            }
            let deadline = Instant::now() + SHUTDOWN_TIMEOUT;
            // Each child has a shard of replay of its own to hand over or save meanwhile.
            let children_saved = async {
                if learner.settings.replay.is_some() {
                    timeout_at(deadline, children.terminate()).await.ok();
                }
            };
            let (Ok(Ok(outcome)), ()) = tokio::join!(timeout_at(deadline, training), children_saved) else {
                return Err(error);
            };
            outcome
        }
    };
    tracing::info!(reason = outcome.reason, "{}", outcome.message);
    if !outcome.success {
        return Ok(outcome);
    }

    events.send_async(Event::Evaluate).await.ok();
    timeout(FINAL_REPORTS_TIMEOUT, status.await_final_actor_reports()).await.ok();
    await_final_evaluation(learner, &status, shutdown).await;

    // The runner stops any actor that misses this message.
    events.send_async(Event::Finish).await.ok();
    stop_server.send(()).ok();
    timeout(SERVER_SHUTDOWN_TIMEOUT, server).await.ok();
    children.wait().await;
    Ok(outcome)
}

async fn await_final_evaluation(learner: &LearnerConfig, status: &LearnerStatus, shutdown: &SetOnce<()>) {
    let Some(evaluation) = &learner.settings.evaluation else { return };
    let evaluation_timeout = Duration::from_secs_f64(evaluation.final_timeout_seconds);
    tokio::select! {
        _ = shutdown.wait() => {}
        evaluated = timeout(evaluation_timeout, status.await_final_evaluation()) => if evaluated.is_err() {
            let message = "the final weights were not evaluated in this time; raise it, or lower \
                           evaluation.maxSteps if an episode may never end";
            status.warn("evaluation.finalTimeoutSeconds", message);
        }
    }
}

/// Runs `work` on a new thread, and returns a future of its result.
fn spawn_thread<T: Send + 'static>(
    name: &'static str,
    work: impl FnOnce() -> Result<T, LearnerError> + Send + 'static,
) -> impl Future<Output = Result<T, LearnerError>> {
    let (sender, receiver) = oneshot::channel();
    // If the thread fails to start, the sender is dropped and the receiver reports the failure.
    thread::Builder::new().name(name.into()).spawn(move || sender.send(work()).is_ok()).ok();
    receiver.map(move |result| result.unwrap_or_else(|_| Err(LearnerError::system("run a thread", name))))
}
