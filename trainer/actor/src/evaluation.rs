//! Evaluates the greedy policy during training, on separate environments whose steps are not trained on.

use std::time::{Duration, Instant};

use rljob_core::{
    BoxError,
    env::{Env, EnvError},
    episodes::Means,
    policy::Policy,
    seed::Key,
};
use rljob_proto::{
    chunks::Assembler,
    credentials::Connection,
    packing::unpack,
    v1::{GetWeightsRequest, Score, Weights, acting_client::ActingClient},
};
use tokio::{runtime::Handle, time::timeout};

use crate::{
    episodes::{self, PlayedEpisodes},
    error::ActorError,
    state::ActorState,
};

/// The delay between attempts to fetch weights that have not been evaluated yet.
const RETRY_DELAY: Duration = Duration::from_millis(250);
const FETCH_TIMEOUT: Duration = Duration::from_secs(5 * 60);

pub struct Evaluator {
    pub env: Box<dyn Env>,
    pub policy: Box<dyn Policy>,
    /// The number of episodes that each environment plays in one evaluation.
    pub episodes_per_env: u32,
    /// The number of steps at which an episode is truncated.
    pub max_steps: u64,
    /// The time from the start of one evaluation to the start of the next.
    pub interval: Duration,
    pub info_keys: Vec<String>,
    /// Whether the last evaluation left episodes in progress.
    pub is_mid_episode: bool,
}

impl Evaluator {
    /// Evaluates the leader's newest weights repeatedly, until the actor stops. A message on `wakeups` ends any wait.
    pub(crate) fn run(
        &mut self,
        runtime: &Handle,
        actor: &ActorState,
        wakeups: &flume::Receiver<()>,
    ) -> Result<(), ActorError> {
        let mut last_score = None;
        while !actor.is_stopping() {
            let started = Instant::now();
            let is_final = actor.training_is_over();
            // Failures are retried silently, because the sessions already log a learner that is unreachable.
            let fetched = runtime.block_on(async {
                let mut views = actor.learners.view.subscribe();
                let leader = views.borrow_and_update().leader()?;
                let mut learner = actor.learners.client(leader).ok()?;
                let fetch = timeout(FETCH_TIMEOUT, fetch_weights(&mut learner, last_score.clone()));
                tokio::select! {
                    fetched = fetch => fetched.ok()?.ok(),
                    _ = views.changed() => None,
                    _ = actor.stopping.wait() => None,
                }
            });
            let Some((updates, weights)) = fetched else {
                wakeups.recv_timeout(RETRY_DELAY).ok();
                continue;
            };
            self.policy.load(&weights).map_err(ActorError::Model)?;
            // The end of training cancels an evaluation of earlier weights, which would delay that of the final ones.
            let should_continue = || !actor.is_stopping() && is_final == actor.training_is_over();
            match self.evaluate(updates, actor, should_continue) {
                Ok(Some(score)) => {
                    let Score { mean_return, episodes, .. } = score;
                    tracing::info!(updates, mean_return, episodes, "evaluated the greedy policy");
                    actor.reporter.record_evaluation(score.clone());
                    last_score = Some(score);
                    wakeups.recv_deadline(started + self.interval).ok();
                }
                Ok(None) => {}
                Err(ActorError::Environment(EnvError::Restarted(cause))) => {
                    actor.reporter.record_restart(format!("evaluation: {cause}"))
                }
                Err(ActorError::Environment(EnvError::Unusable(cause))) => {
                    return Err(EnvError::Unusable(format!("evaluation: {cause}")).into());
                }
                Err(ActorError::Environment(error)) => {
                    return Err(EnvError::Failed(format!("evaluation: {error}")).into());
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Evaluates the loaded weights, whose version is `updates`. Returns `None` if `should_continue` cancelled that.
    fn evaluate(
        &mut self,
        updates: u64,
        actor: &ActorState,
        should_continue: impl Fn() -> bool,
    ) -> Result<Option<Score>, ActorError> {
        let env = self.env.as_mut();
        env.set_progress(actor.env_steps());
        // Episodes that began under other weights must not count.
        if std::mem::replace(&mut self.is_mid_episode, true) {
            env.truncate()?;
        }
        let quotas = vec![self.episodes_per_env; env.count() / env.agents()];
        let PlayedEpisodes { episodes, unfinished } =
            episodes::play(env, self.policy.as_mut(), &quotas, self.max_steps, Key(0), |_| should_continue())?;
        actor.reporter.record_warnings(env.take_warnings());
        if !should_continue() {
            return Ok(None);
        }
        self.is_mid_episode = env.members_are_independent();
        let Means { total, length, agent_returns, info } = Means::of(&episodes, env.agent_names(), &self.info_keys);
        Ok(Some(Score {
            mean_return: total.unwrap_or(f64::NAN),
            episodes: episodes.len() as u64,
            updates,
            episode_length: length,
            agent_returns,
            info,
            unfinished,
        }))
    }
}

/// Returns the version and the values of the learner's newest weights. Fails if `last_score` is already for that
/// version.
async fn fetch_weights(
    learner: &mut ActingClient<Connection>,
    last_score: Option<Score>,
) -> Result<(u64, Vec<f32>), BoxError> {
    let request = GetWeightsRequest { unless_version: last_score.as_ref().map(|score| score.updates), last_score };
    let mut chunks = learner.get_weights(request).await?.into_inner();
    let mut assembler = Assembler::default();
    loop {
        let chunk = chunks.message().await?.ok_or("there are no new weights, or their stream ended early")?;
        if let Some(Weights { version, values, .. }) = assembler.push(&chunk)? {
            return Ok((version, unpack(&values)?));
        }
    }
}
