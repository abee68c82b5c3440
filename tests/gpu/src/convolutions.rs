//! Compares the gradient of each convolutional encoder on the device with the gradient on a CPU in f64.

use anyhow::{Result, bail, ensure};
use rljob_agent::{Agent, Engine, Position};
use rljob_core::{
    arrays::Values,
    space::{Dtype, Space, Spaces},
};
use rljob_torch::SingleRank;
use serde_json::{Value, json};
use tch::{Device, Kind, Tensor};

use crate::jobs::{array, batch, settings};

/// Returns the largest error relative to the gradient's norm. Each micro-batch of frames is uploaded on the copy
/// stream.
pub fn measure(device: Device, precision: &str) -> Result<Value> {
    let cases = [
        ("natureCnn", array(Dtype::U8, &[4, 84, 84]), 80),
        ("impalaResnet", array(Dtype::U8, &[3, 32, 32]), 40),
        ("causalConv", array(Dtype::F32, &[40, 2]), 80),
    ];
    let mut largest = 0f64;
    for (encoder, observation, steps) in cases {
        let spaces = Spaces::new(observation, Space::Discrete(6));
        let reference =
            gradient(encoder, "f32", &spaces, steps, Engine { kind: Kind::Double, ..Engine::new(Device::Cpu) })?;
        let candidate = gradient(encoder, precision, &spaces, steps, Engine::new(device))?;
        let error = ((candidate - &reference).norm() / reference.norm()).double_value(&[]);
        ensure!(error.is_finite(), "{encoder} gave {error}");
        largest = largest.max(error);
    }
    Ok(json!({"error": largest}))
}

/// Returns Adam's first moment after one step, which is a multiple of the gradient. The change in the weights would
/// show only the gradient's signs.
fn gradient(encoder: &str, precision: &str, spaces: &Spaces, steps: u32, engine: Engine) -> Result<Tensor> {
    let training = json!({
        "unrollLength": 8, "batchSize": steps, "microBatchSize": 40, "precision": precision,
        "optimizer": {"adam": {}}, "maxGradNorm": 0,
    });
    let settings = settings(json!({"model": {"encoder": encoder}, "training": training}))?;
    let mut agent = Agent::with_engine(&settings, spaces, engine)?;
    agent.update(&batch(&agent, &settings, spaces, 1), 0, Position::default(), &mut SingleRank)?;
    match agent.state()?.read()?.optimizer.remove("optimizer.m").map(|array| array.values) {
        Some(Values::F32(values)) => Ok(Tensor::from_slice(&values).to_kind(Kind::Double)),
        Some(Values::F64(values)) => Ok(Tensor::from_slice(&values)),
        None => bail!("the optimizer has no first moment"),
    }
}
