//! Builds the settings and the random batches that the checks train on.

use anyhow::{Result, ensure};
use rljob_agent::Agent;
use rljob_config::Settings;
use rljob_core::{
    env::Ending,
    seed::Key,
    space::{Dtype, Space, Spaces},
    unrolls::Unrolls,
};
use serde_json::{Value, json};

pub fn settings(mut spec: Value) -> Result<Settings> {
    spec["environment"] = json!({"id": "Noise-v0"});
    spec["stop"] = json!({});
    Ok(serde_json::from_value::<rljob_crds::RLJobSpec>(spec)?.resolve())
}

/// Fails if the process has had to give up graphs or cuDNN.
pub fn require_optimizations(agent: &Agent) -> Result<()> {
    let warnings = agent.state_warnings();
    ensure!(warnings.is_empty(), "{warnings:?}");
    Ok(())
}

pub fn array(dtype: Dtype, shape: &[usize]) -> Space {
    Space::Box { dtype, shape: shape.into(), low: vec![0.], high: vec![255.] }
}

/// Returns a random batch with one terminated and one truncated episode. The observation must be one array of u8 or
/// f32. For an agent with replay, it is a batch of items as they are drawn.
pub fn batch(agent: &Agent, settings: &Settings, spaces: &Spaces, seed: u64) -> Unrolls {
    let (mut rng, schema) = (Key(seed).rng(), &agent.batch_schema());
    let mut batch = Unrolls::zeroed(schema, settings.batch_items());
    if let Space::Box { dtype: Dtype::U8, .. } = spaces.observation {
        batch.observations.fill_with(|| rng.bits() as u8);
    } else {
        batch.observations.as_chunks_mut().0.fill_with(|| (rng.normal() as f32).to_le_bytes());
    }
    batch.actions.fill_with(|| (rng.bits() % 2) as f32);
    batch.rewards.fill_with(|| rng.normal() as f32);
    if settings.world_model().is_some() {
        return batch;
    }
    if settings.replay.is_some() {
        batch.state.fill_with(|| rng.within(1.) as f32);
        batch.extras.get_mut::<f64>("discount").fill(settings.loss.discount);
        for weights in batch.extras.get_mut::<f32>("weight").chunks_mut(schema.length) {
            weights.fill(rng.uniform() as f32);
        }
        // The first item ends its episode. If it is a sequence, its last two steps are padding.
        let last = schema.length.saturating_sub(3);
        batch.endings[last..schema.length].fill(Ending::Absent);
        batch.endings[last] = Ending::Terminated;
        batch.extras.get_mut::<f64>("discount")[last] = 0.;
        return batch;
    }
    batch.extras.get_mut::<f32>("log_prob").fill(-1.5);
    let second_unroll = schema.length % batch.endings.len();
    for (step, ending) in [(1, Ending::Terminated), (second_unroll + 2, Ending::Truncated)] {
        batch.endings[step] = ending;
    }
    batch.final_observations = batch.observations[..schema.observation_bytes].into();
    batch
}
