//! Times the update of an agent with a world model, and the copy of its state that healing takes after each.

use std::time::Instant;

use anyhow::{Result, ensure};
use rljob_agent::{Agent, Backend};
use rljob_config::Settings;
use rljob_core::{
    counters::Counters,
    space::{Dtype, Space, Spaces},
};
use rljob_torch::SingleRank;
use serde_json::{Value, json};
use tch::{Device, Kind, Tensor};

use crate::jobs::{array, batch};

pub fn measure(device: Device, settings: &Settings, seconds: f64) -> Result<Value> {
    let spaces = Spaces::new(array(Dtype::U8, &[64, 64, 3]), Space::Discrete(5));
    let mut agent = Agent::new(settings, &spaces, Backend::new(device))?;
    let (batch, parameters) = (batch(&agent, settings, &spaces, 1), agent.parameter_count());
    // Reading a value waits for all earlier work on the stream.
    let now = || Tensor::f_zeros([], (Kind::Float, device))?.f_double_value(&[]).map(|_| Instant::now());
    let (mut updating, mut copying, mut updates, mut held) = (0., 0., 0, None);
    // The first update is a warm-up.
    while updates < 2 || updating < seconds {
        let start = now()?;
        let update = agent.update(&batch, 0, Counters { updates, ..Counters::default() }, &mut SingleRank)?;
        ensure!(update.skipped.is_none(), "{update:?}");
        let updated = now()?;
        held.replace(agent.state_dict()?);
        if updates > 0 {
            updating += (updated - start).as_secs_f64();
            copying += (now()? - updated).as_secs_f64();
        }
        updates += 1;
    }
    let steps = (updates - 1) as f64 * f64::from(settings.training.batch_size);
    Ok(json!({"stepsPerSecond": steps / updating, "healingCost": copying / updating, "parameters": parameters}))
}
