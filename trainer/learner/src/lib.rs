//! A learner: it serves actors, and trains with the job's other ranks.
//!
//! ```text
//!            main thread          serving thread              rank thread         child processes
//! actors ◄─► gRPC ── events ──►  credits, inference ─ Feed ─► first rank ─ Feed ─► further ranks
//!                                     ▲                           │
//!                                     └────────── weights ────────┘
//! ```

mod board;
mod children;
mod digest;
mod error;
mod feed;
mod keeper;
mod lead;
mod rank;
mod rpc;
mod serving;
mod shared_memory;

use std::{net::IpAddr, pin::pin, sync::Arc, thread, time::Duration};

use futures::{FutureExt, future::FusedFuture};
use rljob_checkpoint::Server;
use rljob_config::{
    outcome::Outcome,
    settings::{Settings, Task},
    worker::{Device, LearnerPlan},
};
use rljob_core::space::{Space, Spaces};
use rljob_proto::auth::Token;
use rljob_torch::GpuError;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::{
    process::Command,
    sync::{SetOnce, oneshot},
    time::timeout,
};

pub use crate::{
    board::{LearnerStatus, StatusSnapshot},
    children::Link,
    error::LearnerError,
};
use crate::{keeper::Keeper, lead::Lead, rank::Rank, serving::Event};

/// How long the end of a job waits for what its actors have yet to report.
const LAST_NEWS_PATIENCE: Duration = Duration::from_secs(1);

/// What every rank of one learner is told.
#[derive(Clone, Debug)]
pub struct Learner {
    /// The job's.
    pub uid: String,
    pub attempt: u32,
    pub plan: LearnerPlan,
    pub settings: Settings,
    /// Every learner's `host:port`.
    pub learners: Vec<String>,
    /// Where other learners reach this one.
    pub address: IpAddr,
    pub token: Token,
}

impl Learner {
    pub fn index(&self) -> u32 {
        self.plan.ranks[0].learner
    }

    pub fn storage_server(&self) -> Option<Server> {
        self.plan.storage_server.clone().map(|name| Server::new(name, self.token.clone()))
    }

    /// Readies the GPUs of the process of the rank at `place`. Call it before any thread starts.
    pub fn claim_devices(&self, place: usize) -> Result<(), GpuError> {
        let Some(gpus) = &self.settings.learners.gpus else { return Ok(()) };
        if gpus.rdma.is_some() {
            let most = getrlimit(Resource::Memlock).maximum;
            setrlimit(Resource::Memlock, Rlimit { current: most, maximum: most }).ok();
            if let Some(bytes) = most {
                tracing::warn!(bytes, "RDMA may fail: locked memory is limited; raise LimitMEMLOCK or run as root");
            }
        }
        rljob_torch::claim_gpus(gpus.count, &self.plan.ranks[place].gpu_memory, &self.settings.training)
    }

    /// Runs the learner's first process until the job ends or, once `leaving` is set, until its state is saved.
    /// `child` gives the command that calls
    /// [`run_child`](Self::run_child). The process must exit afterwards, since threads may still be running.
    pub async fn run(
        self,
        board: Arc<LearnerStatus>,
        leaving: &SetOnce<()>,
        child: impl Fn(&Link) -> Command,
    ) -> Result<Outcome, LearnerError> {
        let keeper = Keeper::start(&self, &board)?;
        let result = self.lead(board, keeper.clone(), leaving, child).await;
        if let Some(keeper) = keeper {
            let patience = Duration::from_secs(if result.is_ok() { 300 } else { 5 });
            if timeout(patience, keeper.settle()).await.is_err() {
                tracing::warn!("the best state since the last checkpoint could not be written");
            }
        }
        result
    }

    async fn lead(
        self,
        board: Arc<LearnerStatus>,
        keeper: Option<Arc<Keeper>>,
        leaving: &SetOnce<()>,
        child: impl Fn(&Link) -> Command,
    ) -> Result<Outcome, LearnerError> {
        // Each actor takes a socket, and the usual soft limit is 1,024.
        let most = getrlimit(Resource::Nofile).maximum;
        setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most }).ok();
        let (events, inbox) = flume::bounded(serving::EVENT_QUEUE);
        let (close, closed) = oneshot::channel();
        let mut server = tokio::spawn(rpc::serve(&self, board.clone(), events.clone(), closed.map(drop))?);
        let (feeds, mut children) = children::spawn(self.plan.ranks.len() - 1, child)?;

        let (batches, supply) = flume::unbounded();
        let serving = serving::Dispatcher::new(&self, board.clone(), batches, events.clone());
        let mut serving = pin!(on_thread("serving", move || serving.run(&inbox)));
        let lead = Lead::new(&self, supply, events.clone(), feeds);
        let rank = Rank::new(&self, 0, board.clone(), keeper)?;
        let mut training = pin!(on_thread("rank", move || rank.train(lead)).fuse());

        let trained = tokio::select! {
            biased;
            Err(error) = &mut serving => Err(error),
            error = children.failure() => Err(error),
            result = &mut training => result,
            _ = leaving.wait() => Err(LearnerError::Interrupted),
            Ok(result) = &mut server => Err(result.err().unwrap_or(LearnerError::ServingStopped)),
        };
        let finished = match trained {
            Ok(finished) => finished,
            Err(error) if training.is_terminated() => return Err(error),
            // The rank saves its state on the way out. It may even reach a limit first.
            Err(error) => {
                board.leave();
                let patience = keeper::LEAVING_PATIENCE + Duration::from_secs(5);
                timeout(patience, training).await.ok().and_then(Result::ok).ok_or(error)?
            }
        };
        tracing::info!(reason = finished.reason, "{}", finished.message);

        if !finished.success {
            return Ok(finished);
        }
        events.send_async(Event::Evaluate).await.ok();
        timeout(LAST_NEWS_PATIENCE, board.await_last_news()).await.ok();
        if let Some(evaluation) = &self.settings.evaluation {
            let patience = Duration::from_secs_f64(evaluation.final_timeout_seconds);
            tokio::select! {
                _ = leaving.wait() => {}
                evaluated = timeout(patience, board.await_evaluation()) => if evaluated.is_err() {
                    let message = "the final weights were not evaluated in this time; raise it, or lower \
                                   evaluation.maxSteps if an episode may never end";
                    board.notes().digest.warn("evaluation.finalTimeoutSeconds".into(), message.into());
                }
            }
        }

        // Actors that miss this are stopped by the runner.
        events.send_async(Event::Finish).await.ok();
        close.send(()).ok();
        timeout(rpc::FAREWELL, server).await.ok();
        children.wait().await;
        Ok(finished)
    }

    /// Runs one of the learner's further ranks, in a process of its own.
    pub async fn run_child(self, link: Link) -> Result<Outcome, LearnerError> {
        let supply = link.attach()?;
        let rank = Rank::new(&self, link.place, Arc::new(LearnerStatus::new(self.index(), self.plan.limits)), None)?;
        on_thread("rank", move || rank.train(supply)).await
    }
}

fn on_thread<T: Send + 'static>(
    name: &'static str,
    work: impl FnOnce() -> Result<T, LearnerError> + Send + 'static,
) -> impl Future<Output = Result<T, LearnerError>> {
    let (sender, receiver) = oneshot::channel();
    // If the thread does not start, the sender is dropped with it.
    thread::Builder::new().name(name.into()).spawn(move || sender.send(work()).is_ok()).ok();
    receiver.map(move |result| result.unwrap_or_else(|_| Err(LearnerError::system("run a thread", name))))
}

/// The settings, with the defaults that follow these spaces.
fn for_task(settings: &Settings, spaces: &Spaces) -> Settings {
    let boxes = spaces.action.leaves().into_iter().filter(|leaf| matches!(leaf.space, Space::Box { .. }));
    let interface = spaces.interface.as_ref().and_then(|text| serde_json::from_str::<serde_json::Value>(text).ok());
    let takes_turns = interface.is_some_and(|it| it["takesTurns"] == true);
    settings.clone().for_task(Task { box_actions: boxes.map(|leaf| leaf.elements()).sum(), takes_turns })
}

pub fn torch_device(device: Device) -> tch::Device {
    match device {
        Device::Cpu => tch::Device::Cpu,
        Device::Cuda(index) => tch::Device::Cuda(index as usize),
    }
}
