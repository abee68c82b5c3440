//! Traces the epsilon-greedy policy. A trace gets no context, so a recurrent policy's state is followed by its previous
//! action, one-hot, and by a column for the previous reward if it reads that.

use tch::{Device, Kind, Tensor};

use super::{
    Variant,
    network::{QNetwork, greedy_actions},
};
use crate::{
    backend::Backend,
    error::Result,
    export::{self, TraceInputs, TraceOutputs, TracedPolicy, constant},
    interface::{ActionSelection, Job},
    nn::Sequences,
    snapshot::Snapshot,
};

pub fn export(
    variant: &impl Variant,
    job: Job<'_>,
    selection: ActionSelection,
    weights: &Snapshot,
) -> Result<TracedPolicy> {
    let shape = variant.network_shape(job.settings);
    let (mut network, mut parameters) = QNetwork::new(job, &shape, Backend::without_kernels(Device::Cpu))?;
    network.preprocessor.load_snapshot(&mut parameters, weights)?;
    parameters.freeze()?;
    let QNetwork { preprocessor, torso, schema, .. } = &network;
    let user_encoder =
        torso.user_encoder_call(&parameters, job.spaces, |leaves| preprocessor.prepare_traced(leaves))?;
    let epsilon = variant.own_epsilon(0).max(preprocessor.random_action_rate.into());
    let (memory_size, count) = (schema.state_size as i64, network.actions as i64);
    let training = &job.settings.training;

    let act = |TraceInputs { leaves, user_features, state }: TraceInputs<'_>| {
        let (mut features, _) =
            torso.forward_traced(&parameters, &preprocessor.prepare_traced(leaves)?, user_features, None)?;
        let mut memory = None;
        if let Some(state) = state {
            let mut context = state.f_narrow(1, memory_size, count)?;
            if network.previous_reward {
                let bound = training.reward_clip.unwrap_or(f32::MAX.into());
                let reward = state.f_narrow(1, memory_size + count, 1)?.f_clamp(-bound, bound)?;
                context = Tensor::f_cat(&[context, reward.f_mul_scalar(training.reward_scale)?], 1)?;
            }
            let sequences = Sequences::single_steps(state.f_narrow(1, 0, memory_size)?);
            let (outputs, next_memory) = network.recur(&parameters, &features, &context, &sequences)?;
            (features, memory) = (outputs, Some(next_memory));
        }
        let mut values = network.heads(&parameters, &features)?;
        if selection == ActionSelection::Sample {
            let explores = values.f_narrow(1, 0, 1)?.f_rand_like()?.f_lt(epsilon)?;
            values = values.f_rand_like()?.f_where_self(&explores, &values)?;
        }
        let forbidden = preprocessor.inputs.forbidden_traced(leaves)?;
        let actions = greedy_actions(&values, forbidden.as_ref())?.f_to_kind(Kind::Float)?;
        // No action equals the index of the reward's column, which therefore becomes 0.
        let columns = constant(&(0..network.context_width()).map(|index| index as f32).collect::<Vec<_>>())?;
        let with_context = |memory| Tensor::f_cat(&[memory, actions.f_eq_tensor(&columns)?.f_to_kind(Kind::Float)?], 1);
        Ok(TraceOutputs { next_state: memory.map(with_context).transpose()?, actions })
    };
    let state_size = if schema.state_size > 0 { schema.state_size + network.context_width() } else { 0 };
    Ok(TracedPolicy {
        reads_reward: network.previous_reward,
        ..export::trace(job.spaces, state_size, user_encoder, act)?
    })
}
