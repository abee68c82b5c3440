//! SAC's policy: a Gaussian that tanh squashes into the action's bounds.

use rljob_core::{
    BoxError,
    columns::Columns,
    frames::FrameStack,
    policy::{Policy, PolicyInput, PolicyOutput},
    seed::Rng,
    unrolls::Schema,
};
use tch::Tensor;

use super::networks::{self, Actor, squash};
use crate::{
    algorithms::off_policy::{Preprocessor, max_inference_rows},
    backend::Backend,
    error::Result,
    export::{self, TraceInputs, TraceOutputs, TracedPolicy},
    graphs::Work,
    host,
    interface::{ActionSelection, DevicePolicy, Job},
    nn::{Mode, Row, TorsoBuilder},
    parameters::ParameterGroup,
    snapshot::Snapshot,
};

pub struct SquashedGaussian {
    schema: Schema,
    preprocessor: Preprocessor,
    actor: Actor,
    parameters: ParameterGroup,
    selection: ActionSelection,
}

impl SquashedGaussian {
    pub fn new(job: Job<'_>, selection: ActionSelection, backend: Backend) -> Result<Self> {
        let schema = networks::schema(job)?;
        let builder = TorsoBuilder::new(job.settings, job.spaces, backend.device)?;
        let (actor, parameters) = Actor::new(job, &builder, schema.action_width, backend)?;
        Ok(Self { schema, preprocessor: Preprocessor::new(builder, backend), actor, parameters, selection })
    }

    /// Returns the actions for this `noise` or, in greedy selection, the squashed means.
    fn select(&self, distribution: &[Tensor; 2], noise: impl FnOnce() -> Result<Tensor>) -> Result<Tensor> {
        match self.selection {
            ActionSelection::Sample => squash(distribution, &noise()?),
            ActionSelection::Greedy => Ok(distribution[0].f_tanh()?),
        }
    }

    fn actions(&self, rows: &[Row<'_>], input: PolicyInput<'_>) -> Result<Vec<f32>> {
        let width = self.schema.action_width;
        let draws = |draw: fn(&mut Rng) -> f64| -> Vec<f32> {
            let rngs = input.keys.iter().map(|key| key.rng());
            rngs.flat_map(|mut rng| (0..width).map(move |_| draw(&mut rng) as f32)).collect()
        };
        if input.rows() == 0 {
            return Ok(Vec::new());
        }
        let _guard = tch::no_grad_guard();
        let Self { preprocessor, actor, parameters, .. } = self;
        let noise = preprocessor.tensor(&draws(|rng| rng.normal()))?.f_view([-1, width as i64])?;
        let inputs = (preprocessor.upload_rows(rows)?, noise);
        // The network runs even before the first update, since start-up measures its time and its memory.
        let actions =
            host::read(&preprocessor.graphs.run(Work::pure("inference"), &inputs, |(observations, noise)| {
                let distribution = actor.forward(parameters, &preprocessor.prepare(observations)?, Mode::Evaluation)?;
                self.select(&distribution, || Ok(noise.shallow_clone()))
            })?)?;
        let is_random = self.selection == ActionSelection::Sample && self.preprocessor.random_action_rate == 1.;
        Ok(if is_random { draws(|rng| rng.within(1.)) } else { actions })
    }

    pub fn export(mut self, job: Job<'_>, weights: &Snapshot) -> Result<TracedPolicy> {
        self.preprocessor.load_snapshot(&mut self.parameters, weights)?;
        self.parameters.freeze()?;
        let Self { preprocessor, actor, parameters, .. } = &self;
        let prepare = |leaves: &[Tensor]| preprocessor.prepare_traced(leaves);
        let user_encoder = actor.encoder.user_encoder_call(parameters, job.spaces, prepare)?;
        export::trace(job.spaces, 0, user_encoder, |TraceInputs { leaves, user_features, .. }| {
            let (features, _) = actor.encoder.forward_traced(parameters, &prepare(leaves)?, user_features, None)?;
            let distribution = actor.head(parameters, &features)?;
            let actions = self.select(&distribution, || Ok(distribution[0].f_randn_like()?))?;
            Ok(TraceOutputs { actions, next_state: None })
        })
    }
}

impl Policy for SquashedGaussian {
    fn schema(&self) -> &Schema {
        &self.schema
    }

    fn max_batch_size(&self) -> usize {
        max_inference_rows(self.parameters.backend.device)
    }

    fn load(&mut self, weights: &[f32]) -> Result<(), BoxError> {
        Ok(self.preprocessor.load_values(&mut self.parameters, weights)?)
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
        Ok(PolicyOutput {
            actions: self.actions(&rows, input)?,
            extras: Columns::zeros(&self.schema.extras, input.rows()),
        })
    }
}

impl DevicePolicy for SquashedGaussian {
    fn load_snapshot(&mut self, snapshot: &Snapshot) -> Result<(), BoxError> {
        Ok(self.preprocessor.load_snapshot(&mut self.parameters, snapshot)?)
    }
}
