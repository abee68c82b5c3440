//! An update on made-up data, to find out whether a real one will fit in memory.

use rljob_config::settings::{Algorithm, Memory, Settings};
use rljob_core::{space::Spaces, unrolls::Unrolls};
use rljob_torch::SingleRank;
use tch::Device;

use crate::{Agent, Engine, Position, error::Result};

/// Trains a throwaway model on a share of `unrolls`, `at_once` at a time. Call it before the real one is made.
pub fn trial_update(
    settings: &Settings,
    spaces: &Spaces,
    device: Device,
    unrolls: usize,
    at_once: usize,
) -> Result<()> {
    let (mut settings, length) = (settings.clone(), settings.training.unroll_length);
    settings.training.batch_size = unrolls as u32 * length;
    settings.training.micro_batch_size = Some(at_once as u32 * length);
    if let Algorithm::Ppo(ppo) = &mut settings.algorithm {
        let runs = if settings.model.memory == Memory::None { settings.training.batch_size } else { unrolls as u32 };
        (ppo.epochs, ppo.minibatches) = (1, ppo.minibatches.min(runs));
    }
    let mut agent = Agent::blank(&settings, spaces, Engine::new(device))?;
    let batch = Unrolls::zeroed(agent.shape(&settings.training), unrolls);
    // Inference holds the last weights while the next are made, and healing or a checkpoint the last state.
    let _held = (agent.snapshot()?, agent.state()?);
    agent.update(&batch, 0, Position::default(), &mut SingleRank)?;
    drop((agent.snapshot()?, agent.state()?));
    Ok(())
}
