//! `rljob eval`: plays episodes with a checkpoint.

use anyhow::{Context, Result, anyhow, ensure};
use rljob_actor::PlayedEpisodes;
use rljob_config::{
    request::{Evaluate, Evaluated},
    settings::SYNTHETIC,
};
use rljob_core::{
    env::Env,
    episodes::Means,
    seed::{Key, Purpose},
};
use rljob_envs::bridge;
use tch::Device;

use super::{
    python::{override_interpreter, python_env_config},
    trained::TrainedAgent,
};
use crate::environments;

/// The most environments that play at once.
const MAX_ENVIRONMENTS: u32 = 8;

pub async fn evaluate(request: Evaluate) -> Result<Evaluated> {
    let TrainedAgent { agent, mut settings, spaces, origin } = TrainedAgent::load(&request.subject).await?;
    // As on an actor, the cores are left for the environments.
    tch::set_num_threads(1);
    let build_policy = if request.subject.sample { rljob_agent::policy } else { rljob_agent::greedy_policy };
    let mut policy = build_policy(&settings, &spaces, Device::Cpu)?;
    policy.load(&agent.weights()?).map_err(|error| anyhow!(error))?;

    // The last child key is one that evaluation during training never uses.
    let key = Key::new(request.seed, Purpose::Evaluation).child(u64::MAX);
    let mut play = |mut env: Box<dyn Env>, quotas: Vec<u32>| {
        let env_spaces = env.spaces().to_string();
        ensure!(
            env_spaces == spaces.to_string(),
            "{} has {env_spaces}, and the checkpoint has {spaces}",
            origin.environment
        );
        let sampling = Key::new(request.seed, Purpose::Sampling);
        let none_truncated = |played: &PlayedEpisodes| played.unfinished == 0;
        let played =
            rljob_actor::play(env.as_mut(), policy.as_mut(), &quotas, request.max_steps, sampling, none_truncated)?;
        let advice = "raise --max-steps, give the environment a time limit, or try --sample";
        ensure!(played.unfinished == 0, "an episode has not ended after {} steps; {advice}", request.max_steps);
        Ok((played.episodes, env.agent_names().to_vec()))
    };
    let kwargs = settings.evaluation.as_ref().map(|evaluation| evaluation.kwargs.clone()).unwrap_or_default();
    override_interpreter(&mut settings, request.subject.python.as_deref());

    if let Some(video) = &request.video {
        let mut env_config = python_env_config(&settings, origin.env_steps)
            .with_context(|| format!("{SYNTHETIC} does not render; leave out --video"))?;
        env_config.kwargs.extend(kwargs.clone());
        env_config.video = Some(video.to_string_lossy().into());
        env_config.python = request.subject.python.clone().or(env_config.python);
        play(bridge::start(&env_config, &[key.child(0)], 1)?, vec![1])?;
    }
    let count = request.episodes.min(MAX_ENVIRONMENTS);
    let keys: Vec<_> = (0..count).map(|index| key.child(index.into())).collect();
    let quotas = (0..count).map(|index| (request.episodes - index).div_ceil(count)).collect();
    let env = environments::make(&settings, kwargs, origin.env_steps, &keys, environments::cores()?)?;
    let (episodes, agents) = play(env, quotas)?;
    let Means { length, agent_returns, info, .. } = Means::of(&episodes, &agents, settings.environment.info_keys());
    let returns = episodes.iter().map(|episode| episode.total).collect();
    Ok(Evaluated { origin, returns, episode_length: length, agent_returns, info })
}
