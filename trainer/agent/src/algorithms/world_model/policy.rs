//! The policy of an agent with a world model: it updates its latent state with each observation, and acts on that state.

use rljob_core::{
    BoxError,
    columns::Columns,
    error::WrongSize,
    frames::FrameStack,
    policy::{Policy, PolicyInput, PolicyOutput},
    unrolls::Schema,
};
use rljob_torch::device;
use tch::Tensor;

use super::{
    behavior::{Behavior, acting_networks},
    perception::{Latent, Perception},
};
use crate::{
    algorithms::off_policy::max_inference_rows,
    backend::Backend,
    error::Result,
    export::{self, TraceInputs, TraceOutputs, TracedPolicy},
    graphs::{Graphs, Work},
    host,
    interface::{ActionSelection, DevicePolicy, Job},
    nn::Row,
    parameters::ParameterGroup,
    snapshot::Snapshot,
};

pub struct WorldModelPolicy<B> {
    schema: Schema,
    perception: Perception,
    behavior: B,
    parameters: ParameterGroup,
    selection: ActionSelection,
    graphs: Graphs,
}

impl<B: Behavior> WorldModelPolicy<B> {
    pub fn new(settings: &B::Settings, job: Job<'_>, selection: ActionSelection, backend: Backend) -> Result<Self> {
        let (perception, behavior, schema, builder) = acting_networks(settings, job)?;
        let parameters = ParameterGroup::zeros("", builder.layout, backend)?;
        Ok(Self { schema, perception, behavior, parameters, selection, graphs: Graphs::new(job.settings, backend) })
    }

    /// Returns how many uniform numbers a step takes before those of its action: for `z`, and then for the behavior.
    fn uniform_count(&self) -> usize {
        self.perception.latents.variables + self.behavior.noise_size()
    }

    /// Returns the actions and the next state. In greedy selection every choice is the likeliest, and `noise` is not called.
    fn step(
        &self,
        inputs: &[Tensor],
        forbidden: Option<&Tensor>,
        state: &Tensor,
        noise: impl FnOnce() -> Result<Tensor>,
    ) -> Result<[Tensor; 2]> {
        let Self { perception, behavior, parameters, .. } = self;
        let sizes = [perception.latents.variables, behavior.noise_size(), self.schema.action_width];
        let noise = match self.selection {
            ActionSelection::Sample => noise()?.f_split_with_sizes(sizes.map(|size| size as i64), 1)?,
            ActionSelection::Greedy => Vec::new(),
        };
        let (latent, previous_action, own_state) = perception.unpack_state(state)?;
        let h = perception.advance(parameters, &latent, &previous_action)?;
        let posterior = perception.posterior(parameters, &h, &perception.encoder.forward(parameters, inputs)?)?;
        let latent = Latent { h, z: perception.latents.sample(&posterior, noise.first())? };
        let (outputs, own_state) = behavior.act(parameters, &latent.features()?, &own_state, noise.get(1))?;
        let actions = perception.actions.choose(&outputs, forbidden, noise.last())?;
        let mut state = vec![latent.h, perception.latents.pack(&latent.z)?, perception.actions.features(&actions)?];
        state.extend(own_state);
        Ok([actions, Tensor::f_cat(&state, 1)?])
    }

    fn actions(&self, rows: &[Row<'_>], input: PolicyInput<'_>, state: &mut [f32]) -> Result<Vec<f32>> {
        if input.rows() == 0 {
            return Ok(Vec::new());
        }
        let _guard = tch::no_grad_guard();
        let (perception, backend) = (&self.perception, self.parameters.backend);
        let matrix = |values: &[f32]| -> Result<Tensor> {
            Ok(host::vector(values, backend.device)?.f_view([input.rows() as i64, -1])?)
        };
        let mut noise = Vec::new();
        for mut rng in input.keys.iter().map(|key| key.rng()) {
            noise.extend((0..self.uniform_count()).map(|_| rng.uniform()));
            perception.actions.draw_noise(&mut rng, &mut noise);
        }
        let noise = matrix(&noise.iter().map(|&value| value as f32).collect::<Vec<_>>())?;
        let inputs = (perception.inputs.upload_rows(rows, &[], backend.device)?, (matrix(state)?, noise));
        let outputs = self.graphs.run(Work::pure("inference"), &inputs, |(observations, (state, noise))| {
            let inputs = perception.inputs.prepare(observations, backend)?;
            let outputs = self.step(&inputs, observations.forbidden.as_ref(), state, || Ok(noise.shallow_clone()))?;
            Ok(Tensor::f_cat(&outputs, 1)?)
        })?;

        let (width, size) = (self.schema.action_width, self.schema.state_size);
        let mut actions = Vec::with_capacity(input.rows() * width);
        for (row, state) in host::read(&outputs)?.chunks(width + size).zip(state.chunks_mut(size)) {
            actions.extend_from_slice(&row[..width]);
            state.copy_from_slice(&row[width..]);
        }
        Ok(actions)
    }

    fn copy_weights(&mut self, snapshot: &Snapshot) -> Result<()> {
        let weights = snapshot.parameters()?;
        WrongSize::check("weights", weights.numel(), self.parameters.size())?;
        Ok(device::copy(&mut self.parameters.flat, &weights)?)
    }

    pub fn export(mut self, job: Job<'_>, weights: &Snapshot) -> Result<TracedPolicy> {
        self.copy_weights(weights)?;
        self.parameters.freeze()?;
        let perception = &self.perception;
        export::trace(job.spaces, self.schema.state_size, None, |TraceInputs { leaves, state, .. }| {
            let state = state.expect("the policy has memory");
            let noise = || {
                let uniform = state.f_narrow(1, 0, self.uniform_count() as i64)?.f_rand_like()?;
                Ok(Tensor::f_cat(&[uniform, perception.actions.traced_noise(state)?], 1)?)
            };
            let (inputs, forbidden) =
                (perception.inputs.prepare_traced(leaves, &[])?, perception.inputs.forbidden_traced(leaves)?);
            let [actions, next_state] = self.step(&inputs, forbidden.as_ref(), state, noise)?;
            Ok(TraceOutputs { actions, next_state: Some(next_state) })
        })
    }
}

impl<B: Behavior> Policy for WorldModelPolicy<B> {
    fn schema(&self) -> &Schema {
        &self.schema
    }

    fn max_batch_size(&self) -> usize {
        max_inference_rows(self.parameters.backend.device)
    }

    fn load(&mut self, weights: &[f32]) -> Result<(), BoxError> {
        Ok(self.parameters.load_values(weights)?)
    }

    fn act(&mut self, input: PolicyInput<'_>, state: &mut [f32]) -> Result<PolicyOutput, BoxError> {
        self.act_on_stacks(&[], input, state)
    }

    fn act_on_stacks(
        &mut self,
        stacks: &[FrameStack],
        input: PolicyInput<'_>,
        state: &mut [f32],
    ) -> Result<PolicyOutput, BoxError> {
        let rows = Row::of_input(input, stacks, self.schema(), state)?;
        let actions = self.actions(&rows, input, state)?;
        Ok(PolicyOutput { actions, extras: Columns::zeros(&self.schema.extras, input.rows()) })
    }
}

impl<B: Behavior> DevicePolicy for WorldModelPolicy<B> {
    fn load_snapshot(&mut self, snapshot: &Snapshot) -> Result<(), BoxError> {
        Ok(self.copy_weights(snapshot)?)
    }
}
