//! An actor: groups of environments, each on a thread of its own, that step for whichever learner asks.
//!
//! ```text
//! learner 0 ─ session ─┐             ┌─ group 0
//! learner 1 ─ session ─┼─► orders ───┤
//! learner 2 ─ session ─┘             └─ group 1
//! ```
//!
//! An order is one grant. A group that is idle takes the oldest, and between orders it belongs to no learner.

mod episodes;
mod evaluation;
mod group;
mod local;
mod news;
mod orders;
mod origin;
mod session;
mod timesheet;

use std::{sync::Arc, thread, time::Duration};

use futures::{StreamExt, stream::FuturesUnordered};
use rljob_core::{
    BoxError,
    env::{Env, EnvError},
    seed::Key,
};
use rljob_proto::{
    MAX_MESSAGE_BYTES,
    auth::{ConnectError, Token},
    v1::{Hello, acting_client::ActingClient},
};
use tokio::sync::SetOnce;

pub use crate::{
    episodes::{Played, play},
    evaluation::Evaluator,
    local::Model,
    origin::origin,
    timesheet::Timesheet,
};
use crate::{group::Group, local::SharedModel, news::Newsroom, session::Session};

/// How long an actor that is told to stop has to fill its open grants.
const DRAIN: Duration = Duration::from_secs(15);
/// How long the other learners have to say that the job is over, once one has.
const FAREWELL: Duration = Duration::from_secs(5);

pub struct Actor {
    pub index: u32,
    /// Each learner's `host:port`.
    pub learners: Vec<String>,
    pub token: Token,
    pub unroll_length: usize,
    /// Each group, with the key from which its actions are sampled.
    pub groups: Vec<(Box<dyn Env>, Key)>,
    /// Given when inference runs on the actor.
    pub model: Option<Model>,
    /// Whether learners name the group for each grant.
    pub lockstep: bool,
    pub evaluator: Option<Evaluator>,
    pub timesheet: Arc<Timesheet>,
    /// The job's, when the environments were made.
    pub env_steps: u64,
    /// For the environments to close.
    pub close_timeout: Duration,
}

#[derive(Debug, thiserror::Error)]
pub enum ActorError {
    #[error(transparent)]
    Connect(#[from] ConnectError),
    #[error(
        "one step of a group can take {0} bytes, and a message holds {MAX_MESSAGE_BYTES}; \
         lower actors.envsPerActor or raise actors.groups"
    )]
    GroupTooLarge(usize),
    #[error("learner {learner} refused this actor: {cause}")]
    Refused { learner: String, cause: String },
    #[error(transparent)]
    Environment(#[from] EnvError),
    #[error("the model failed: {0}")]
    Model(BoxError),
}

impl Actor {
    /// Returns when a learner says that the job is over or, once `leaving` is set, when its grants are filled.
    /// Learners are waited for as long as it takes: the job's runner keeps the deadline.
    /// However it ends, its environments are closed first.
    pub async fn run(self, leaving: &SetOnce<()>) -> Result<(), ActorError> {
        let (news, patience) = (Arc::new(Newsroom::new(self.index, self.env_steps)), self.close_timeout);
        let (running, ended) = flume::bounded::<()>(0);
        let result = self.serve(&news, running, leaving).await;
        news.stopping.set(()).ok();
        if tokio::time::timeout(patience, ended.recv_async()).await.is_err() {
            tracing::warn!("some environments did not close in time");
        }
        result
    }

    /// Each thread holds a copy of `running` until it has closed its environments.
    async fn serve(
        self,
        news: &Arc<Newsroom>,
        running: flume::Sender<()>,
        leaving: &SetOnce<()>,
    ) -> Result<(), ActorError> {
        let hello = self.hello()?;
        let model = self.model.map(|model| Arc::new(SharedModel::new(model)));
        let (router, inboxes) = orders::channels(self.groups.len(), self.lockstep);
        let (failed, failure) = flume::bounded(self.groups.len() + 1);
        for (((env, key), inbox), index) in self.groups.into_iter().zip(inboxes).zip(0..) {
            let mut group = Group::new(index, env, key, self.unroll_length, news.clone(), self.timesheet.clock_in());
            let (model, failed, running) = (model.clone(), failed.clone(), running.clone());
            thread::spawn(move || {
                group.serve(inbox, model.as_deref()).unwrap_or_else(|error| _ = failed.send(error));
                drop((group, running));
            });
        }

        let connections = self.learners.iter().map(|learner| self.token.connect(learner));
        let client = |connection| ActingClient::new(connection).max_decoding_message_size(MAX_MESSAGE_BYTES);
        let clients = connections.map(|connection| connection.map(client)).collect::<Result<Vec<_>, _>>()?;
        let (alarm, woken) = flume::bounded(1);
        if let Some(mut evaluator) = self.evaluator {
            let (runtime, learner, news) = (tokio::runtime::Handle::current(), clients[0].clone(), news.clone());
            thread::spawn(move || {
                evaluator.run(&runtime, learner, &news, &woken).unwrap_or_else(|error| _ = failed.send(error));
                drop((evaluator, running));
            });
        }

        let sessions = self.learners.iter().zip(&clients).map(|(learner, client)| {
            Session { learner, hello: &hello, router: &router, model: model.as_deref(), alarm: &alarm, news, leaving }
                .keep(client.clone())
        });
        let mut sessions: FuturesUnordered<_> = sessions.collect();
        let patience = tokio::select! {
            biased;
            _ = leaving.wait() => DRAIN,
            // A learner that is a moment behind would take this actor's exit for a loss.
            Some(result) = sessions.next() => result.map(|()| FAREWELL)?,
            Ok(error) = failure.recv_async() => return Err(error),
            never = news.broadcast(&clients, &self.timesheet) => match never {},
        };
        tokio::time::timeout(patience, sessions.count()).await.ok();
        Ok(())
    }

    fn hello(&self) -> Result<Hello, ActorError> {
        let spaces = self.groups[0].0.spaces();
        let sizes = || self.groups.iter().map(|(env, _)| env.count());
        // At a time limit, a step carries two observations for each environment. The rest is under 64 bytes.
        let step_bytes = sizes().max().unwrap_or(0) * (2 * spaces.observation.bytes() + 64);
        if self.model.is_none() && step_bytes > MAX_MESSAGE_BYTES {
            return Err(ActorError::GroupTooLarge(step_bytes));
        }
        let slots = match self.model {
            // A gradient holds the model from its first step to its last, so a second grant could only grow stale.
            Some(Model::Gradients(_)) => 1,
            _ => self.groups.len().div_ceil(self.learners.len()),
        };
        let (group_size, agents) = (sizes().min().unwrap_or(0) as u32, self.groups[0].0.agents() as u32);
        let (actor, frames_per_step) = (self.index, self.groups[0].0.frames_per_step());
        let (spaces, agent_names) = (Some(spaces.into()), self.groups[0].0.agent_names().into());
        Ok(Hello { actor, spaces, slots: slots as u32, group_size, agents, frames_per_step, agent_names })
    }
}
