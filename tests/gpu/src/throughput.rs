//! Times a rank's work for each batch, from observations on the host to published weights.

use std::time::Instant;

use anyhow::{Result, ensure};
use rljob_agent::{Agent, Backend};
use rljob_core::{
    counters::Counters,
    space::{Dtype, Space, Spaces},
};
use rljob_torch::SingleRank;
use serde_json::{Value, json};
use tch::Device;

use crate::jobs::{array, batch, require_optimizations, settings};

const UNROLL: u32 = 32;

/// `workload` is an encoder for Atari's frames, or `lstm` or `ppo` for a vector of 8 values. Only the last trains with PPO.
pub fn measure(device: Device, workload: &str, precision: &str, size: u32, seconds: f64) -> Result<Value> {
    let (mut spec, mut observation) = (json!({}), array(Dtype::F32, &[8]));
    spec["training"] = json!({"unrollLength": UNROLL, "batchSize": size, "precision": precision});
    match workload {
        "ppo" => spec["algorithm"] = json!({"ppo": {"epochs": 4, "minibatches": 8}}),
        "lstm" => spec["model"] = json!({"memory": "lstm", "memorySize": 256}),
        encoder => {
            (spec["model"], observation) = (json!({"encoder": encoder}), array(Dtype::U8, &[4, 84, 84]));
            // With several micro-batches, one is copied while another trains.
            spec["training"]["microBatchSize"] = json!((size / 4).next_multiple_of(UNROLL));
        }
    }
    let (settings, spaces) = (settings(spec)?, Spaces::new(observation, Space::Discrete(6)));
    let mut agent = Agent::new(&settings, &spaces, Backend::new(device))?;
    let (batch, parameters) = (batch(&agent, &settings, &spaces, 1), agent.parameter_count());
    let mut run_for = |seconds: f64| {
        let (start, mut updates) = (Instant::now(), 0);
        while updates == 0 || start.elapsed().as_secs_f64() < seconds {
            let update = agent.update(&batch, 0, Counters::default(), &mut SingleRank)?;
            ensure!(update.skipped.is_none(), "{update:?}");
            agent.snapshot()?;
            updates += 1;
        }
        Ok(f64::from(updates * size) / start.elapsed().as_secs_f64())
    };
    // The second update captures the graphs.
    run_for(0.)?;
    run_for(seconds / 2.)?;
    let rate = run_for(seconds)?;
    require_optimizations(&agent)?;
    Ok(json!({"stepsPerSecond": rate, "parameters": parameters, "graphs": rljob_agent::captured_graphs()}))
}
