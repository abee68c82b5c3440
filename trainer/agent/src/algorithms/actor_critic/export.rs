//! Traces the actor-critic policy. The value function is left out, along with its recurrent state.

use tch::{Device, Tensor};

use super::model::Model;
use crate::{
    backend::Backend,
    error::Result,
    export::{self, TraceInputs, TraceOutputs, TracedPolicy},
    interface::{ActionSelection, Job},
    nn::{Linear, Sequences},
    snapshot::Snapshot,
};

pub fn export(job: Job<'_>, selection: ActionSelection, weights: &Snapshot) -> Result<TracedPolicy> {
    let mut model = Model::new(job, Backend::without_kernels(Device::Cpu))?;
    model.load_snapshot(weights)?;
    model.parameters.freeze()?;
    let Model { network, parameters, normalizer, .. } = &model;
    let prepare = |leaves: &[Tensor]| network.inputs.prepare_traced(leaves, &normalizer.scales);
    let user_encoder = network.torso.user_encoder_call(parameters, job.spaces, prepare)?;

    export::trace(
        job.spaces,
        network.torso.state_size(),
        user_encoder,
        |TraceInputs { leaves, user_features, state }| {
            let sequences = state.map(|state| Sequences::single_steps(state.shallow_clone()));
            let (features, next_state) =
                network.torso.forward_traced(parameters, &prepare(leaves)?, user_features, sequences.as_ref())?;
            let outputs = Linear::forward_heads(&[network.policy_head], parameters, &features)?;
            let distribution =
                model.distribution_parameters(outputs, network.inputs.forbidden_traced(leaves)?.as_ref())?;
            let actions = distribution.select_actions(&network.heads, selection == ActionSelection::Greedy)?;
            Ok(TraceOutputs { actions, next_state })
        },
    )
}
