//! Evaluates the greedy policy beside training, on environments that nothing is trained on.

use std::time::{Duration, Instant};

use rljob_core::{
    BoxError,
    env::{Env, EnvError},
    episodes::Means,
    policy::Policy,
    seed::Key,
};
use rljob_proto::{
    auth::Connection,
    chunks::Assembler,
    packing::unpack,
    v1::{GetWeightsRequest, Score, Weights, acting_client::ActingClient},
};
use tokio::{runtime::Handle, time::timeout};

use crate::{
    ActorError,
    episodes::{self, Played},
    news::Newsroom,
};

/// Between attempts to get weights that have not been played yet.
const RETRY: Duration = Duration::from_millis(250);
const FETCH_DEADLINE: Duration = Duration::from_secs(5 * 60);

pub struct Evaluator {
    pub env: Box<dyn Env>,
    pub policy: Box<dyn Policy>,
    /// For each environment, in one evaluation.
    pub episodes: u32,
    /// In one episode.
    pub most_steps: u64,
    /// From one start to the next.
    pub interval: Duration,
    pub info_keys: Vec<String>,
    /// Whether the last evaluation has left episodes under way.
    pub is_mid_episode: bool,
}

impl Evaluator {
    /// Evaluates again and again, until the actor stops.
    pub(crate) fn run(
        &mut self,
        runtime: &Handle,
        mut learner: ActingClient<Connection>,
        news: &Newsroom,
        alarm: &flume::Receiver<()>,
    ) -> Result<(), ActorError> {
        let mut played = None;
        while !news.stopping.initialized() {
            let (started, is_final) = (Instant::now(), news.training_is_over());
            // The sessions notice a learner that stays out of reach.
            let fetched = runtime.block_on(async {
                tokio::select! {
                    fetched = timeout(FETCH_DEADLINE, fetch(&mut learner, played.clone())) => fetched.ok()?.ok(),
                    _ = news.stopping.wait() => None,
                }
            });
            let Some((updates, weights)) = fetched else {
                alarm.recv_timeout(RETRY).ok();
                continue;
            };
            self.policy.load(&weights).map_err(ActorError::Model)?;
            // Weights that are not the final ones must not keep those waiting.
            let is_wanted = || !news.stopping.initialized() && is_final == news.training_is_over();
            match self.play(updates, news, is_wanted) {
                Ok(Some(score)) => {
                    let Score { mean_return, episodes, .. } = score;
                    tracing::info!(updates, mean_return, episodes, "evaluated the greedy policy");
                    news.evaluation(played.insert(score).clone());
                    alarm.recv_deadline(started + self.interval).ok();
                }
                Ok(None) => {}
                Err(ActorError::Environment(EnvError::Restarted(cause))) => {
                    news.restart(format!("evaluation: {cause}"))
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

    /// `None` if it was given up.
    fn play(
        &mut self,
        updates: u64,
        news: &Newsroom,
        is_wanted: impl Fn() -> bool,
    ) -> Result<Option<Score>, ActorError> {
        let env = self.env.as_mut();
        env.set_progress(news.env_steps());
        // No episode may begin under other weights.
        if std::mem::replace(&mut self.is_mid_episode, true) {
            env.truncate()?;
        }
        let quotas = vec![self.episodes; env.count() / env.agents()];
        let Played { episodes, unfinished } =
            episodes::play(env, self.policy.as_mut(), (&quotas, self.most_steps), Key(0), |_| is_wanted())?;
        news.warn(env.take_warnings());
        if !is_wanted() {
            return Ok(None);
        }
        self.is_mid_episode = env.members_play_alone();
        let Means { total, length: episode_length, agent_returns, info } =
            Means::of(&episodes, env.agent_names(), &self.info_keys);
        let (mean_return, episodes) = (total.unwrap_or(f64::NAN), episodes.len() as u64);
        Ok(Some(Score { mean_return, episodes, updates, episode_length, agent_returns, info, unfinished }))
    }
}

async fn fetch(learner: &mut ActingClient<Connection>, last_score: Option<Score>) -> Result<(u64, Vec<f32>), BoxError> {
    let request = GetWeightsRequest { unless_version: last_score.as_ref().map(|score| score.updates), last_score };
    let mut chunks = learner.get_weights(request).await?.into_inner();
    let mut assembler = Assembler::default();
    loop {
        let chunk = chunks.message().await?.ok_or("there are no new weights, or they were cut short")?;
        if let Some(Weights { version, values, .. }) = assembler.push(&chunk)? {
            return Ok((version, unpack(&values)?));
        }
    }
}
