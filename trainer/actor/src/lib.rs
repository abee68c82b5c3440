//! An actor: groups of environments, each on a separate thread, that collect unrolls for any learner that asks.
//!
//! ```text
//! learner 0 ─ session ─┐                   ┌─ group 0
//! learner 1 ─ session ─┼─► grant queue ────┤
//! learner 2 ─ session ─┘                   └─ group 1
//! ```
//!
//! A grant is a learner's request for some unrolls. An idle group takes the oldest grant, and between grants a group
//! belongs to no learner, unless its [`Routing`] says otherwise. The actions come from the learner (`learner_inference`) or from the actor's copy of the model
//! (`actor_inference`).

mod actor_inference;
mod backoff;
mod episodes;
mod error;
mod evaluation;
mod grants;
mod group;
mod learner_inference;
mod learners;
mod mutex;
mod origin;
mod report;
mod session;
mod stage_timer;
mod state;

use std::{collections::BTreeSet, pin::pin, sync::Arc, thread, time::Duration};

use futures::future::LocalBoxFuture;
use futures::{FutureExt, StreamExt, stream::FuturesUnordered};
use rljob_config::worker::Addresses;
use rljob_core::{actions::ActionUnits, env::Env, seed::Key};
use rljob_proto::{MAX_MESSAGE_BYTES, credentials::Credentials, v1::Hello};
use tokio::sync::SetOnce;

pub use crate::{
    actor_inference::Model,
    episodes::{PlayedEpisodes, play},
    error::ActorError,
    evaluation::Evaluator,
    grants::Routing,
    origin::fetch_origin,
    stage_timer::StageTimer,
};
use crate::{
    actor_inference::SharedModel,
    grants::{GrantQueue, GrantRouter},
    group::{FillError, Group},
    learner_inference::StepStreamer,
    learners::Learners,
    session::Session,
    stage_timer::Stage,
    state::ActorState,
};

/// How long an actor that is told to shut down has to fill its open grants.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(15);
/// How long the actor waits for the other learners to say that the job is over, once one learner has said so.
const FINISH_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Actor {
    pub index: u32,
    pub learners: Addresses,
    pub credentials: Credentials,
    pub unroll_length: usize,
    pub action_units: ActionUnits,
    /// Each group, with the key from which its actions are sampled.
    pub groups: Vec<(Box<dyn Env>, Key)>,
    /// The model, if inference runs on the actor.
    pub model: Option<Model>,
    pub routing: Routing,
    pub evaluator: Option<Evaluator>,
    pub timer: Arc<StageTimer>,
    /// The job's step count when the environments were created.
    pub env_steps: u64,
    /// How long the environments have to close.
    pub close_timeout: Duration,
}

impl Actor {
    /// Runs until a learner says that the job is over or, once `shutdown` is set, until the open grants are filled.
    ///
    /// The actor waits for learners indefinitely, because the job's runner enforces the deadline. The environments are
    /// closed before this returns, whatever the result.
    ///
    /// The future is boxed so that it is compiled in this crate, which is fully optimized.
    pub fn run(self, shutdown: &SetOnce<()>) -> LocalBoxFuture<'_, Result<(), ActorError>> {
        Box::pin(async move {
            let learners = Learners::new(self.learners.clone(), self.credentials.clone());
            let state = Arc::new(ActorState::new(self.index, self.env_steps, learners));
            let close_timeout = self.close_timeout;
            let (thread_guard, threads_ended) = flume::bounded::<()>(0);
            let result = self.serve(&state, thread_guard, shutdown).await;
            state.stopping.set(()).ok();
            if tokio::time::timeout(close_timeout, threads_ended.recv_async()).await.is_err() {
                tracing::warn!("some environments did not close in time");
            }
            result
        })
    }

    /// Starts a thread for each group and for the evaluator, and runs a session with each learner, as those come and go.
    ///
    /// Each thread holds a clone of `thread_guard` until it has closed its environments.
    async fn serve(
        self,
        state: &Arc<ActorState>,
        thread_guard: flume::Sender<()>,
        shutdown: &SetOnce<()>,
    ) -> Result<(), ActorError> {
        let hello = self.hello()?;
        let model = self.model.map(|model| Arc::new(SharedModel::new(model)));
        let router = GrantRouter::new(self.index, self.groups.len(), self.routing);
        let (error_sender, errors) = flume::bounded(self.groups.len() + 1);
        // All actors have the same number of members.
        let members: usize = self.groups.iter().map(|(env, _)| env.count()).sum();
        let mut next_env_id = u64::from(self.index) * members as u64;
        for ((env, key), index) in self.groups.into_iter().zip(0..) {
            let queue = router.queue(index as usize);
            let streamer = StepStreamer::new(&env.spaces().observation, index);
            let first_env_id = next_env_id;
            next_env_id += env.count() as u64;
            let (length, units, timer) = (self.unroll_length, self.action_units, self.timer.add_group());
            let mut group = Group::new(env, first_env_id, key, length, units, state.clone(), timer);
            let (model, error_sender, thread_guard) = (model.clone(), error_sender.clone(), thread_guard.clone());
            thread::spawn(move || {
                if let Err(error) = fill_grants(&mut group, queue, streamer, model.as_deref()) {
                    error_sender.send(error).ok();
                }
                drop(group);
                drop(thread_guard);
            });
        }

        let (wake_evaluator, wakeups) = flume::bounded(1);
        if let Some(mut evaluator) = self.evaluator {
            let (runtime, state) = (tokio::runtime::Handle::current(), state.clone());
            thread::spawn(move || {
                if let Err(error) = evaluator.run(&runtime, &state, &wakeups) {
                    error_sender.send(error).ok();
                }
                drop(evaluator);
                drop(thread_guard);
            });
        }

        let session = |learner_index| {
            let (hello, router, model, wake_evaluator) = (&hello, &router, model.as_deref(), &wake_evaluator);
            let session = Session { learner_index, hello, router, model, wake_evaluator, state, shutdown };
            session.run().map(move |result| result.map(|()| learner_index))
        };
        let mut sessions = FuturesUnordered::new();
        let mut views = state.learners.view.subscribe();
        let mut reports = pin!(state.reporter.run(&state.learners, &self.timer, || state.training_is_over()));
        let (grace_period, finished) = loop {
            let wanted = views.borrow_and_update().addressed_learners();
            sessions.extend((sessions.len() as u32..wanted).map(session));
            tokio::select! {
                biased;
                _ = shutdown.wait() => break (DRAIN_TIMEOUT, None),
                // If the actor exited at once, a learner that is a moment behind would count it as lost.
                Some(result) = sessions.next() => break (FINISH_TIMEOUT, Some(result?)),
                Ok(error) = errors.recv_async() => return Err(error),
                _ = views.changed() => {}
                never = &mut reports => match never {},
            }
        };
        // The sessions of learners that are left out have no grants, and are not told that the job is over.
        let mut awaited: BTreeSet<_> = views.borrow().members().filter(|&member| Some(member) != finished).collect();
        let drain = async {
            while !awaited.is_empty()
                && let Some(Ok(learner)) = sessions.next().await
            {
                awaited.remove(&learner);
            }
        };
        tokio::time::timeout(grace_period, drain).await.ok();
        Ok(())
    }

    /// Returns the message that opens each session, or an error if one step of a group would not fit in a message.
    fn hello(&self) -> Result<Hello, ActorError> {
        let first_group = &self.groups[0].0;
        let spaces = first_group.spaces();
        let group_sizes = || self.groups.iter().map(|(env, _)| env.count());
        // At a time limit, a step carries two observations for each environment. The rest is under 64 bytes.
        let step_bytes = group_sizes().max().unwrap_or(0) * (2 * spaces.observation.bytes() + 64);
        if self.model.is_none() && step_bytes > MAX_MESSAGE_BYTES {
            return Err(ActorError::GroupTooLarge(step_bytes));
        }
        let slots = match self.model {
            // The model stays locked from a gradient's first step to its last, so a second grant could only grow stale.
            Some(Model::Gradients(_)) => 1,
            _ => self.groups.len(),
        };
        Ok(Hello {
            actor: self.index,
            spaces: Some(spaces.into()),
            slots: slots as u32,
            group_size: group_sizes().min().unwrap_or(0) as u32,
            agents: first_group.agents() as u32,
            frames_per_step: first_group.frames_per_step(),
            agent_names: first_group.agent_names().into(),
        })
    }
}

/// Runs a group's thread: fills one grant at a time until the queue closes. Grants of closed sessions are skipped.
fn fill_grants(
    group: &mut Group,
    queue: GrantQueue,
    mut streamer: StepStreamer,
    model: Option<&SharedModel>,
) -> Result<(), ActorError> {
    for open in queue.filter(|open| !open.actions.is_disconnected()) {
        group.begin_grant(open.grant.env_steps, if model.is_some() { Stage::Inference } else { Stage::Transport });
        let result = match model {
            Some(model) => model.fill(&open, group),
            None => streamer.fill(&open, group),
        };
        group.end_grant();
        if let Err(FillError::Fatal(error)) = result {
            return Err(error);
        }
    }
    Ok(())
}
