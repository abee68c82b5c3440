//! Times a rank's work for each batch, from frames on the host to published weights.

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

use crate::jobs::{array, batch, settings};

const UNROLL: u32 = 32;

pub fn measure(device: Device, encoder: &str, precision: &str, size: u32, seconds: f64) -> Result<Value> {
    // With several micro-batches, one is copied while another trains.
    let micro = (size / 4).next_multiple_of(UNROLL);
    let training = json!({"unrollLength": UNROLL, "batchSize": size, "microBatchSize": micro, "precision": precision});
    let settings = settings(json!({"model": {"encoder": encoder}, "training": training}))?;
    let spaces = Spaces::new(array(Dtype::U8, &[4, 84, 84]), Space::Discrete(6));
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
    run_for(seconds / 2.)?;
    Ok(json!({"stepsPerSecond": run_for(seconds)?, "parameters": parameters}))
}
