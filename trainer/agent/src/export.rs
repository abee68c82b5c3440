//! Records a policy's tensor operations as a TorchScript graph, so that export needs no second definition of a network.
//!
//! A trace holds sizes that Rust has read as constants. Code that is traced must write the batch's size as -1,
//! and make tensors from host values with [`constant`].

use std::{
    path::{Path, PathBuf},
    thread,
};

use rljob_core::{
    actions::{ActionLayout, Bounds},
    space::Spaces,
};
use tch::{CModule, Device, Kind, Tensor};

use crate::error::{AgentError, Result};

/// The inputs of a traced policy, for `n` environments. All are f32.
pub struct TraceInputs<'a> {
    /// `[n, elements]` for each leaf of the observation.
    pub leaves: &'a [Tensor],
    /// `[n, features]` from the user's encoder, if the job has one.
    pub user_features: Option<&'a Tensor>,
    /// `[n, state_size]`, if the policy has memory.
    pub state: Option<&'a Tensor>,
}

pub struct TraceOutputs {
    /// `[n, action_width]`, as [`Policy::act`](rljob_core::policy::Policy::act) would return them.
    pub actions: Tensor,
    /// `[n, state_size]`, if the policy has memory.
    pub next_state: Option<Tensor>,
}

/// What the exporter needs in order to call a user's encoder. The encoder's code is TorchScript already. Tracing through
/// it would fix the batch's size, so the exporter calls it between two traced graphs.
pub struct UserEncoderCall {
    /// A graph from the observation's leaves to the encoder's inputs, side by side in one matrix.
    pub inputs: CModule,
    /// The widths of those inputs.
    pub widths: Vec<usize>,
    /// The parameters and buffers, which the encoder's code takes before its inputs.
    pub tensors: Vec<Tensor>,
    pub features: usize,
}

pub struct TracedPolicy {
    /// Takes the [`TraceInputs`] in order. Returns the environment's actions and the next state, side by side.
    pub graph: CModule,
    pub state_size: usize,
    /// Whether the caller must write the previous reward to the state's last column before each step.
    pub reads_reward: bool,
    pub user_encoder: Option<UserEncoderCall>,
}

impl TracedPolicy {
    /// Writes the files that `rljob/export/graph.py` reads.
    pub fn save(&self, folder: &Path) -> Result<()> {
        let path = |name: &str| -> PathBuf { folder.join(name) };
        self.graph.save(path("graph.pt"))?;
        if let Some(UserEncoderCall { inputs, tensors, .. }) = &self.user_encoder {
            inputs.save(path("encoder_inputs.pt"))?;
            let named: Vec<_> = tensors.iter().enumerate().map(|(index, it)| (format!("tensor_{index}"), it)).collect();
            Tensor::save_multi(&named, path("encoder_tensors.pt"))?;
        }
        Ok(())
    }
}

/// Traces `act` on the CPU. Its parameters must be [frozen](crate::parameters::ParameterGroup::freeze), and its backend
/// must use no kernels.
pub fn trace(
    spaces: &Spaces,
    state_size: usize,
    user_encoder: Option<UserEncoderCall>,
    act: impl Fn(TraceInputs<'_>) -> Result<TraceOutputs>,
) -> Result<TracedPolicy> {
    let mut widths = leaf_widths(spaces);
    let leaf_count = widths.len();
    widths.extend(user_encoder.as_ref().map(|call| call.features));
    widths.extend((state_size > 0).then_some(state_size));
    let layout = ActionLayout::new(&spaces.action);
    let graph = trace_function(&widths, |inputs| {
        let TraceOutputs { actions, next_state } = act(TraceInputs {
            leaves: &inputs[..leaf_count],
            user_features: user_encoder.as_ref().map(|_| &inputs[leaf_count]),
            state: inputs.last().filter(|_| state_size > 0),
        })?;
        let outputs: Vec<_> = [scale_to_bounds(&layout, &actions)?].into_iter().chain(next_state).collect();
        Ok(Tensor::f_cat(&outputs, 1)?)
    })?;
    Ok(TracedPolicy { graph, state_size, reads_reward: false, user_encoder })
}

/// Returns the number of values in each leaf of an observation.
pub(crate) fn leaf_widths(spaces: &Spaces) -> Vec<usize> {
    spaces.observation.leaves().iter().map(|leaf| leaf.elements()).collect()
}

/// Traces a function of f32 matrices of these widths.
pub(crate) fn trace_function(widths: &[usize], function: impl Fn(&[Tensor]) -> Result<Tensor>) -> Result<CModule> {
    let _guard = tch::no_grad_guard();
    let example = |&width: &usize| Tensor::f_zeros([2, width as i64], (Kind::Float, Device::Cpu));
    let examples = widths.iter().map(example).collect::<Result<Vec<_>, _>>()?;
    // The tracer has no way to fail part of the way through, so any error must show before it starts.
    drop(function(&examples)?);
    let mut run = |inputs: &[Tensor]| vec![function(inputs).expect("the same call has just succeeded")];
    let graph = CModule::create_by_tracing("Policy", "forward", &examples, &mut run)?;
    check_trace(&graph, widths, function)?;
    Ok(graph)
}

/// Fails unless `graph` computes `function` on inputs of another size and other values than it was traced with.
fn check_trace(graph: &CModule, widths: &[usize], function: impl Fn(&[Tensor]) -> Result<Tensor>) -> Result<()> {
    let input = |&width: &usize| {
        let values: Vec<_> = (0..3 * width).map(|index| f32::from(index % 4 != 1)).collect();
        Tensor::f_from_slice(&values)?.f_view([3, width as i64])
    };
    let inputs = widths.iter().map(input).collect::<Result<Vec<_>, _>>()?;
    // A policy that samples must draw the same numbers in both calls.
    tch::manual_seed(0);
    let expected = function(&inputs)?;
    tch::manual_seed(0);
    let agrees = |found: Tensor| found.size() == expected.size() && found.allclose(&expected, 1e-5, 1e-5, true);
    if graph.forward_ts(&inputs).is_ok_and(agrees) {
        return Ok(());
    }
    let advice = "traced code must write the batch's size as -1, and make tensors with export::constant";
    Err(AgentError::Model(format!("the traced policy differs from the policy; {advice}")))
}

/// Returns a constant of the graph.
pub fn constant<T: tch::kind::Element + Sync>(values: &[T]) -> Result<Tensor> {
    // The tracer would record `from_slice` as a tensor of zeros. It records only its own thread.
    let tensor = thread::scope(|scope| scope.spawn(|| Tensor::f_from_slice(values)).join());
    Ok(tensor.expect("copying a slice does not panic")?)
}

/// [`ActionLayout::scale_to_bounds`] in tensor operations.
fn scale_to_bounds(layout: &ActionLayout, actions: &Tensor) -> Result<Tensor> {
    let row = |field: fn(&Bounds) -> f32| constant(&layout.bounds().iter().map(field).collect::<Vec<_>>());
    let values = actions.f_mul(&row(|bounds| bounds.radius)?)?.f_add(&row(|bounds| bounds.center)?)?;
    // Halves round away from zero, as `f32::round` does.
    let rounded = values.f_abs()?.f_add_scalar(0.5)?.f_floor()?.f_mul(&values.f_sign()?)?;
    let is_integer = row(|bounds| bounds.is_integer.into())?.f_gt(0.5)?;
    let values = rounded.f_where_self(&is_integer, &values)?;
    Ok(values.f_maximum(&row(|bounds| bounds.low)?)?.f_minimum(&row(|bounds| bounds.high)?)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_trace_that_loses_values_or_fixes_the_batch_size_is_an_error() {
        let right = trace_function(&[2], |inputs| Ok(inputs[0].f_add(&constant(&[3f32, 4.])?)?)).unwrap();
        let sum = right.forward_ts(&[Tensor::from_slice(&[1f32, 2.]).view([1, 2])]).unwrap();
        assert_eq!(Vec::<f32>::try_from(sum.view([-1])).unwrap(), [4., 6.]);

        let loses_values = trace_function(&[2], |inputs| Ok(&inputs[0] + Tensor::from_slice(&[3f32, 4.])));
        let fixes_size = trace_function(&[2], |inputs| Ok(inputs[0].view([inputs[0].size()[0], -1])));
        for result in [loses_values, fixes_size] {
            assert!(result.is_err_and(|error| error.to_string().contains("export::constant")));
        }
    }
}
