//! `rljob eval`: plays episodes with a checkpoint.

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use rljob_core::{
    env::Env,
    seed::{Key, Purpose},
};
use rljob_crds::{
    RLJobSpec, Settings,
    errand::{Evaluate, Evaluated},
    settings::{Environment, Kwargs},
    spec::{EnvironmentSpec, Provider, SYNTHETIC},
};
use rljob_envs::bridge;
use tch::Device;

use super::Trained;
use crate::environments;

/// Environments that play side by side.
const MOST_ENVIRONMENTS: u32 = 8;

pub async fn evaluate(errand: Evaluate) -> Result<Evaluated> {
    let Trained { agent, settings, spaces, origin } = Trained::load(&errand.subject).await?;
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
        Ok(rljob_actor::play(env.as_mut(), policy.as_mut(), &quotas, sampling, errand.most_steps)?)
    };
    let kwargs = settings.evaluation.as_ref().map(|evaluation| evaluation.kwargs.clone()).unwrap_or_default();
    let with_interpreter = |mut environment: Environment| {
        if let Some(python) = &mut environment.python {
            python.interpreter = errand.subject.python.clone().or(python.interpreter.take());
        }
        environment
    };

    if let Some(video) = &errand.video {
        let environment = with_interpreter(in_python(&settings.environment)?);
        play(filmed(environment, kwargs.clone(), key.child(0), video)?, vec![1])?;
    }
    let count = errand.episodes.min(MOST_ENVIRONMENTS);
    let keys: Vec<_> = (0..count).map(|index| key.child(index.into())).collect();
    let quotas = (0..count).map(|index| (errand.episodes - index).div_ceil(count)).collect();
    let environment = with_interpreter(settings.environment.clone());
    let returns = play(environments::make(&environment, kwargs, &keys, environments::cores()?)?, quotas)?;
    Ok(Evaluated { origin, returns })
}

/// Native environments draw nothing, so Gymnasium's own, whose dynamics they share, stand in for them.
fn in_python(environment: &Environment) -> Result<Environment> {
    let (id, factory) = match environment.id.as_str() {
        _ if environment.python.is_some() => return Ok(environment.clone()),
        SYNTHETIC => bail!("{SYNTHETIC} does not render; leave out --video"),
        "CartPoleNoVelocity-v1" => (None, Some("_rljob_worker.film:cartpole_without_velocity".into())),
        id => (Some(id.into()), None),
    };
    let twin = EnvironmentSpec { id, factory, provider: Some(Provider::Gymnasium), ..EnvironmentSpec::default() };
    Ok(Settings::resolve(&RLJobSpec { environment: Some(twin), ..RLJobSpec::default() }).environment)
}

fn filmed(environment: Environment, kwargs: Kwargs, key: Key, video: &Path) -> Result<Box<dyn Env>> {
    let mut recipe = environments::recipe(&environment.id, environment.python.context("it does not run in Python")?);
    recipe.kwargs.extend(kwargs);
    recipe.video = Some(video.to_string_lossy().into());
    Ok(bridge::start(&recipe, &[key], 1)?)
}
