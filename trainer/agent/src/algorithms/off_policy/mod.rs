//! The parts that the agents with replay share.

mod preprocessor;
mod transitions;

use std::borrow::Cow;

pub use preprocessor::Preprocessor;
use rljob_config::Settings;
use rljob_core::unrolls::Unrolls;
use tch::Device;
pub use transitions::Transitions;

use crate::optim::StepResult;

/// Splits a shard into the parts that each take one backward pass. An empty shard has none.
pub fn micro_batches<'a>(
    settings: &Settings,
    unrolls: &'a Unrolls,
) -> impl Iterator<Item = Cow<'a, Unrolls>> + use<'a> {
    let count = unrolls.count();
    let limit = settings.training.micro_batch_size.map_or(count, |steps| (steps / settings.item_length()) as usize);
    (0..count).step_by(limit.max(1)).map(move |start| match limit >= count {
        true => Cow::Borrowed(unrolls),
        false => Cow::Owned(unrolls.slice(start..count.min(start + limit))),
    })
}

/// Returns the largest batch for inference. A CPU gains nothing from batches that outgrow its cache.
pub fn max_inference_rows(device: Device) -> usize {
    if device == Device::Cpu { 128 } else { 1024 }
}

/// Returns the metrics of an optimizer step that every agent reports.
pub fn step_metrics(step: &StepResult, learning_rate: f64) -> [(String, f64); 2] {
    [
        ("charts/learning_rate".into(), learning_rate),
        ("losses/grad_norm".into(), step.gradient_norm.unwrap_or(f64::NAN)),
    ]
}
