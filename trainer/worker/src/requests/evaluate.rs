//! `rljob eval`: plays episodes with a checkpoint.

use anyhow::{Context, Result, anyhow, ensure};
use rljob_config::request::{Evaluate, Evaluated};
use rljob_config::settings::SYNTHETIC;
use rljob_core::{
    env::Env,
    episodes::Means,
    seed::{Key, Purpose},
};
use rljob_envs::bridge;
use tch::Device;

use super::{Trained, python_recipe, use_interpreter};
use crate::environments;

/// Environments that play side by side.
const MOST_ENVIRONMENTS: u32 = 8;

pub async fn evaluate(errand: Evaluate) -> Result<Evaluated> {
    let Trained { agent, mut settings, spaces, origin } = Trained::load(&errand.subject).await?;
    // As on an actor: the cores are for the environments.
    tch::set_num_threads(1);
    let make = if errand.subject.sample { rljob_agent::policy } else { rljob_agent::greedy_policy };
    let mut policy = make(&settings, &spaces, Device::Cpu)?;
    policy.load(&agent.weights()?).map_err(|fault| anyhow!(fault))?;

    // Apart from the streams that a job's own evaluation draws.
    let key = Key::new(errand.seed, Purpose::Evaluation).child(u64::MAX);
    let mut play = |mut env: Box<dyn Env>, quotas: Vec<u32>| {
        let found = env.spaces().to_string();
        ensure!(found == spaces.to_string(), "{} has {found}, and the checkpoint has {spaces}", origin.environment);
        let sampling = Key::new(errand.seed, Purpose::Sampling);
        let limits = (&quotas[..], errand.most_steps);
        let played = rljob_actor::play(env.as_mut(), policy.as_mut(), limits, sampling, |it| it.unfinished == 0)?;
        let advice = "raise --max-steps, give the environment a time limit, or try --sample";
        ensure!(played.unfinished == 0, "an episode has not ended after {} steps; {advice}", errand.most_steps);
        Ok((played.episodes, env.agent_names().to_vec()))
    };
    let kwargs = settings.evaluation.as_ref().map(|evaluation| evaluation.kwargs.clone()).unwrap_or_default();
    errand.subject.python.iter().for_each(|python| use_interpreter(&mut settings, python));

    if let Some(video) = &errand.video {
        let mut recipe = python_recipe(&settings, origin.env_steps)
            .with_context(|| format!("{SYNTHETIC} does not render; leave out --video"))?;
        recipe.kwargs.extend(kwargs.clone());
        (recipe.video, recipe.python) =
            (Some(video.to_string_lossy().into()), errand.subject.python.clone().or(recipe.python));
        play(bridge::start(&recipe, &[key.child(0)], 1)?, vec![1])?;
    }
    let count = errand.episodes.min(MOST_ENVIRONMENTS);
    let keys: Vec<_> = (0..count).map(|index| key.child(index.into())).collect();
    let quotas = (0..count).map(|index| (errand.episodes - index).div_ceil(count)).collect();
    let env = environments::make(&settings, kwargs, origin.env_steps, &keys, environments::cores()?)?;
    let (episodes, agents) = play(env, quotas)?;
    let Means { length, agent_returns, info, .. } = Means::of(&episodes, &agents, settings.environment.info_keys());
    let returns = episodes.iter().map(|episode| episode.total).collect();
    Ok(Evaluated { origin, returns, episode_length: length, agent_returns, info })
}
