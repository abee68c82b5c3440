//! What the trainer does with a checkpoint once training is over.

mod evaluate;
mod export;

use anyhow::{Context, Result};
use rljob_agent::{Agent, Engine};
use rljob_checkpoint::{Checkpoint, CheckpointManager, Found};
use rljob_config::settings::{Environment, PythonEnvironment, PythonProvider, SYNTHETIC};
use rljob_config::{
    Settings,
    request::{Origin, Subject},
};
use rljob_core::space::Spaces;
use rljob_envs::bridge::EnvConfig;

pub use self::{evaluate::evaluate, export::export};
use crate::{environments, files};

/// A checkpoint's model, on the CPU.
struct Trained {
    agent: Agent,
    settings: Settings,
    spaces: Spaces,
    origin: Origin,
}

impl Trained {
    async fn load(subject: &Subject) -> Result<Self> {
        let shelf = CheckpointManager::open(&subject.location)?;
        let found = if subject.best { shelf.best().await? } else { shelf.newest().await? };
        let Found { checkpoint: Checkpoint { state, learnt }, location, damaged } = found.with_context(|| {
            format!("there is no checkpoint in {}; name a run folder that has one, or a checkpoint", subject.location)
        })?;
        damaged.iter().for_each(|damage| eprintln!("warning: {damage}"));

        let mut settings = files::with_encoder_found_again(state.settings)?;
        // What a GPU rounded to bf16, a CPU computes in full.
        settings.training.precision = rljob_config::settings::Precision::F32;
        let mut agent = Agent::blank(&settings, &state.spaces, Engine::new(tch::Device::Cpu))?;
        agent.load_weights(&learnt.weights).with_context(|| format!("{location} cannot be used"))?;
        let (environment, counters) = (settings.environment.id.clone(), state.counters);
        let origin =
            Origin { checkpoint: location, environment, updates: counters.updates, env_steps: counters.env_steps };
        Ok(Self { agent, settings, spaces: state.spaces, origin })
    }
}

fn use_interpreter(settings: &mut Settings, interpreter: &str) {
    settings.environment.python.iter_mut().for_each(|python| python.interpreter = Some(interpreter.into()));
}

/// How to make the job's environment in Python. For a native one that is Gymnasium's own, whose dynamics it shares.
fn python_recipe(settings: &Settings, env_steps: u64) -> Option<EnvConfig> {
    let (id, factory) = match settings.environment.id.as_str() {
        _ if settings.environment.python.is_some() => return environments::recipe(settings, env_steps),
        SYNTHETIC => return None,
        "CartPoleNoVelocity-v1" => (".film:cartpole_without_velocity", true),
        id => (id, false),
    };
    let python = PythonEnvironment { factory, ..PythonEnvironment::new(PythonProvider::Gymnasium) };
    let environment = Environment { id: id.into(), kwargs: Default::default(), python: Some(python) };
    environments::recipe(&Settings { environment, ..settings.clone() }, env_steps)
}
