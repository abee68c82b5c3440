//! Times `Agent::update` and `Agent::weights` on one CPU thread, for the two benchmark workloads.

use std::time::{Duration, Instant};

use rljob_agent::{Agent, Position};
use rljob_core::{
    Fault,
    seed::Key,
    space::{Dtype, Space, Spaces},
    unrolls::{Shape, Unrolls},
};
use rljob_crds::Settings;
use rljob_torch::Alone;
use serde_json::json;

fn measure(name: &str, spaces: Spaces, batch_size: usize) -> Result<(), Fault> {
    let settings = Settings::resolve(&serde_json::from_value(json!({
        "environment": {"id": name},
        "model": {"valueNetwork": "shared"},
        "training": {"unrollLength": 32, "batchSize": batch_size},
        "stop": {"seconds": 1},
    }))?);
    let mut agent = Agent::new(&settings, &spaces, tch::Device::Cpu)?;
    let shape = Shape { length: 32, observation_bytes: spaces.observation.bytes(), action_width: 1, state_size: 0 };
    let (mut unrolls, mut rng) = (Unrolls::zeroed(shape, batch_size / 32), Key(1).rng());
    for word in unrolls.observations.as_chunks_mut().0 {
        *word = (rng.within(1.) as f32).to_le_bytes();
    }
    unrolls.actions.fill_with(|| rng.uniform().round() as f32);
    unrolls.rewards.fill_with(|| rng.normal() as f32);
    unrolls.log_probs.fill(-0.7);

    let (start, mut times) = (Instant::now(), Vec::new());
    while start.elapsed() < Duration::from_secs(4) {
        let before = Instant::now();
        agent.update(&unrolls, 0, Position::default(), &mut Alone)?;
        agent.weights()?;
        times.push(before.elapsed());
    }
    times.sort();
    let [best, median] = [0, times.len() / 2].map(|rank| batch_size as f64 / times[rank].as_secs_f64());
    println!("{name}: {} parameters, {median:.0} steps/s (median), {best:.0} (best)", agent.parameters());
    Ok(())
}

fn main() -> Result<(), Fault> {
    tch::set_num_threads(1);
    measure("CartPole", Spaces { observation: Space::symmetric(&[1.; 4]), action: Space::Discrete(2) }, 2048)?;
    let frames = Space::Box { dtype: Dtype::U8, shape: vec![4, 84, 84], low: vec![0.], high: vec![255.] };
    measure("Pong", Spaces { observation: frames, action: Space::Discrete(6) }, 512)
}
