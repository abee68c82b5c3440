//! Loads the agent from the checkpoint that a request names.

use anyhow::{Context, Result};
use rljob_agent::{Agent, Backend};
use rljob_checkpoint::{Checkpoint, CheckpointManager, LoadedCheckpoint};
use rljob_config::{
    Settings,
    request::{Origin, PolicySource},
    settings::Precision,
};
use rljob_core::space::Spaces;

use crate::{files, program};

/// A checkpoint's agent, on the CPU.
pub struct TrainedAgent {
    pub agent: Agent,
    pub settings: Settings,
    pub spaces: Spaces,
    pub origin: Origin,
}

impl TrainedAgent {
    pub async fn load(subject: &PolicySource) -> Result<Self> {
        let checkpoints = CheckpointManager::open(&subject.location)?;
        let found = if subject.best { checkpoints.best().await? } else { checkpoints.newest().await? };
        let LoadedCheckpoint { checkpoint: Checkpoint { state, state_dict }, location, damaged } =
            found.with_context(|| {
                format!(
                    "there is no checkpoint in {}; name a run folder that has one, or a checkpoint",
                    subject.location
                )
            })?;
        program::enter_python(&state.settings, subject.python.as_deref())?;
        damaged.iter().for_each(|message| eprintln!("warning: {message}"));

        let mut settings = files::resolve_saved_encoder_path(state.settings)?;
        // The CPU computes in f32, even if the job trained in bf16 on a GPU.
        settings.training.precision = Precision::F32;
        let mut agent = Agent::uninitialized(&settings, &state.spaces, Backend::new(tch::Device::Cpu))?;
        agent.load_weights(&state_dict.weights).with_context(|| format!("{location} cannot be used"))?;
        agent.state_warnings().iter().for_each(|warning| eprintln!("warning: {}", warning.message));
        let origin = Origin {
            checkpoint: location,
            environment: settings.environment.id.clone(),
            updates: state.counters.updates,
            env_steps: state.counters.env_steps,
        };
        Ok(Self { agent, settings, spaces: state.spaces, origin })
    }
}
