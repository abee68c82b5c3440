//! An update on zeros, which finds out whether a real update will fit in memory.

use rljob_config::Settings;
use rljob_core::{counters::Counters, space::Spaces, unrolls::Unrolls};
use rljob_torch::SingleRank;
use tch::Device;

use crate::{agent::Agent, algorithms::builder, backend::Backend, error::Result};

/// Trains a temporary agent on `unrolls` unrolls, in micro-batches of `micro_batch_unrolls`. Call it before the real
/// agent is built.
pub fn trial_update(
    settings: &Settings,
    spaces: &Spaces,
    device: Device,
    unrolls: usize,
    micro_batch_unrolls: usize,
) -> Result<()> {
    let mut trial = settings.clone();
    trial.training.batch_size = unrolls as u32 * settings.item_length();
    trial.training.micro_batch_size = Some(micro_batch_unrolls as u32 * settings.item_length());
    builder(settings).adapt_to_trial(&mut trial);
    let mut agent = Agent::uninitialized(&trial, spaces, Backend { graphs: false, ..Backend::new(device) })?;
    let batch = Unrolls::zeroed(&agent.batch_schema(), unrolls);
    // During a real update, inference holds the previous weights, and healing or a checkpoint the previous state.
    let _held = (agent.snapshot()?, agent.state_dict()?);
    agent.update(&batch, 0, Counters::default(), &mut SingleRank)?;
    drop((agent.snapshot()?, agent.state_dict()?));
    Ok(())
}
