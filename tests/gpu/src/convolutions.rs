//! Compares the gradient of each convolutional encoder on the device with the gradient on a CPU in f64.

use anyhow::{Context, Result, ensure};
use rljob_agent::{Agent, Backend};
use rljob_core::{
    counters::Counters,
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
            gradient(encoder, "f32", &spaces, steps, Backend { kind: Kind::Double, ..Backend::new(Device::Cpu) })?;
        let candidate = gradient(encoder, precision, &spaces, steps, Backend::new(device))?;
        let error = ((candidate - &reference).norm() / reference.norm()).double_value(&[]);
        ensure!(error.is_finite(), "{encoder} gave {error}");
        largest = largest.max(error);
    }
    Ok(json!({"error": largest}))
}

/// Returns Adam's first moment after one step, which is a multiple of the gradient. The change in the weights would
/// show only the gradient's signs.
fn gradient(encoder: &str, precision: &str, spaces: &Spaces, steps: u32, backend: Backend) -> Result<Tensor> {
    let training = json!({
        "unrollLength": 8, "batchSize": steps, "microBatchSize": 40, "precision": precision,
        "optimizer": {"adam": {}}, "maxGradNorm": 0,
    });
    let settings = settings(json!({"model": {"encoder": encoder}, "training": training}))?;
    let mut agent = Agent::new(&settings, spaces, backend)?;
    agent.update(&batch(&agent, &settings, spaces, 1), 0, Counters::default(), &mut SingleRank)?;
    let moment =
        agent.state_dict()?.read()?.optimizer.remove("optimizer.m").context("the optimizer has no first moment")?;
    Ok(Tensor::from_data_size(moment.values.bytes(), &[moment.values.count() as i64], backend.kind)
        .to_kind(Kind::Double))
}
