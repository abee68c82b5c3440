//! A small agent that uses only the public API: one-step Q-learning with a target network and reward centering
//! (Naik et al., 2024), for one discrete action. `docs/adding-an-agent.md` walks through this file.

use rljob_agent::{
    ActionSelection, Backend, DevicePolicy, DeviceStateDict, Job, Snapshot, Update,
    error::{AgentError, Result},
    export::{self, TraceOutputs, TracedPolicy},
    host,
    interface::{AgentBuilder, Algorithm, Shard},
    nn::{Heads, InputLayout, Linear, Mode, Torso, TorsoBuilder},
    optim::{LossTerm, Metric, TrainedGroup},
    parameters::{Init, Layout, ParameterGroup, Slot},
    state_dict::StateLoader,
};
use rljob_config::settings::{Optimizer, Settings, Training};
use rljob_core::{
    BoxError,
    arrays::Values,
    columns::{ColumnSpec, Columns},
    counters::Counters,
    env::Ending,
    policy::{Policy, PolicyInput, PolicyOutput},
    seed::Key,
    unrolls::Schema,
};
use rljob_torch::Collective;
use tch::{Device, Kind, Reduction, Tensor};

/// The column of extras: 1 if the action was random, and 0 if it was greedy.
pub const EXPLORED: &str = "explored";
const TD_LOSS: Metric = Metric::loss("losses/td_loss", "the TD loss", "rewards and observations");
const REWARD_LOSS: Metric = Metric::loss("losses/reward_loss", "the reward loss", "rewards");
const EXPLORATION: Metric = Metric::statistic("charts/exploration");
/// The target network moves this fraction of the way to the online network after each update.
const TAU: f64 = 0.2;

pub struct Builder;

impl AgentBuilder for Builder {
    fn algorithm(&self, job: Job<'_>, backend: Backend) -> Result<Box<dyn Algorithm>> {
        Ok(Box::new(QLearning::new(job, backend)?))
    }

    fn policy(&self, job: Job<'_>, selection: ActionSelection, device: Device) -> Result<Box<dyn DevicePolicy>> {
        let (network, parameters) = QNetwork::new(job, Backend::new(device))?;
        Ok(Box::new(EpsilonGreedy { network, parameters, selection }))
    }

    fn export(&self, job: Job<'_>, _: ActionSelection, weights: &Snapshot) -> Result<TracedPolicy> {
        let (network, mut parameters) = QNetwork::new(job, Backend::without_kernels(Device::Cpu))?;
        parameters.load_values(&weights.values()?)?;
        parameters.freeze()?;
        export::trace(job.spaces, 0, None, |inputs| {
            let inputs = network.inputs.prepare_traced(inputs.leaves, &[])?;
            let actions = network.forward(&parameters, &inputs, Mode::Evaluation)?.f_argmax(1, true)?;
            Ok(TraceOutputs { actions: actions.f_to_kind(Kind::Float)?, next_state: None })
        })
    }
}

struct QNetwork {
    schema: Schema,
    inputs: InputLayout,
    torso: Torso,
    head: Linear,
}

impl QNetwork {
    fn new(job: Job<'_>, backend: Backend) -> Result<(Self, ParameterGroup)> {
        let builder = TorsoBuilder::new(job.settings, job.spaces, backend.device)?;
        if builder.inputs.channels > 0 {
            return Err(AgentError::model_mismatch(job.spaces, "set training.normalizeObservations to false"));
        }
        let mut layout = Layout::default();
        let torso = builder.build(&mut layout, "torso")?;
        let head = Linear::new(&mut layout, "head", torso.features, Heads::new(&job.spaces.action).outputs(), 0.1);
        let schema = Schema {
            length: job.settings.training.unroll_length as usize,
            observation_bytes: builder.inputs.bytes,
            action_width: 1,
            state_size: 0,
            extras: [ColumnSpec::new::<u8>(EXPLORED, 1)].into(),
        };
        Ok((Self { schema, inputs: builder.inputs, torso, head }, ParameterGroup::zeros("q", layout, backend)?))
    }

    /// Returns `[n, actions]` values.
    fn forward(&self, parameters: &ParameterGroup, inputs: &[Tensor], mode: Mode) -> Result<Tensor> {
        self.head.forward(parameters, &self.torso.forward(parameters, inputs, None, mode)?.0)
    }

    fn values(&self, parameters: &ParameterGroup, observations: &[&[u8]], mode: Mode) -> Result<Tensor> {
        let uploaded = self.inputs.upload(observations, &[], parameters.backend.device)?;
        self.forward(parameters, &self.inputs.prepare(&uploaded, parameters.backend)?, mode)
    }
}

struct EpsilonGreedy {
    network: QNetwork,
    parameters: ParameterGroup,
    selection: ActionSelection,
}

impl Policy for EpsilonGreedy {
    fn schema(&self) -> &Schema {
        &self.network.schema
    }

    fn max_batch_size(&self) -> usize {
        1024
    }

    fn load(&mut self, weights: &[f32]) -> Result<(), BoxError> {
        Ok(self.parameters.load_values(weights)?)
    }

    fn act(&mut self, input: PolicyInput<'_>, state: &mut [f32]) -> Result<PolicyOutput, BoxError> {
        input.check(self.schema(), state)?;
        let observations: Vec<_> = input.observations.chunks(self.schema().observation_bytes).collect();
        let values = tch::no_grad(|| self.network.values(&self.parameters, &observations, Mode::Evaluation))?;
        let mut actions = host::read::<f32>(&values.f_argmax(1, false)?)?;
        let mut explored = vec![0u8; input.rows()];
        for (row, (key, env_id)) in input.keys.iter().zip(&input.context.env_ids).enumerate() {
            // Only the environments with an odd id explore.
            let epsilon = if self.selection == ActionSelection::Sample && env_id % 2 == 1 { 0.5 } else { 0. };
            let mut rng = key.rng();
            if rng.uniform() < epsilon {
                actions[row] = (rng.bits() % self.network.head.outputs as u64) as f32;
                explored[row] = 1;
            }
        }
        Ok(PolicyOutput { actions, extras: Columns::new(&self.schema().extras, vec![Values::from_slice(&explored)]) })
    }
}

impl DevicePolicy for EpsilonGreedy {}

struct QLearning {
    settings: Settings,
    network: QNetwork,
    online: TrainedGroup,
    target: ParameterGroup,
    /// A second group, with an optimizer of another kind, holds the estimate of the mean reward.
    centering: TrainedGroup,
    mean_reward: Slot,
}

impl QLearning {
    fn new(job: Job<'_>, backend: Backend) -> Result<Self> {
        let (network, parameters) = QNetwork::new(job, backend)?;
        let mut layout = Layout::default();
        let mean_reward = layout.add("mean_reward".into(), &[1], Init::Zeros);
        let optimizer = Optimizer::RmsProp { decay: 0.9, momentum: 0., epsilon: 1e-2 };
        let training = &Training { max_grad_norm: 0., ..job.settings.training.clone() };
        let rms_prop = &Training { optimizer, ..training.clone() };
        Ok(Self {
            settings: job.settings.clone(),
            network,
            target: parameters.new_target("target")?,
            online: TrainedGroup::new(parameters, &[TD_LOSS, EXPLORATION], training)?,
            centering: TrainedGroup::new(
                ParameterGroup::zeros("centering", layout, backend)?,
                &[REWARD_LOSS],
                rms_prop,
            )?,
            mean_reward,
        })
    }

    /// Adds the gradients of this rank's steps to both groups.
    fn backward(&mut self, Shard { unrolls, .. }: Shard<'_>) -> Result<()> {
        let Backend { device, kind, .. } = self.target.backend;
        let Schema { length, observation_bytes, .. } = unrolls.schema;
        let observation = |index: usize| &unrolls.observations[index * observation_bytes..][..observation_bytes];
        let mut final_observations = unrolls.final_observations.chunks(observation_bytes);
        let (mut observations, mut next_observations, mut discounts) = (Vec::new(), Vec::new(), Vec::new());
        for (step, &ending) in unrolls.endings.iter().enumerate() {
            let index = step + step / length;
            let last = if ending == Ending::Truncated { final_observations.next() } else { None };
            observations.push(observation(index));
            next_observations.push(last.unwrap_or(observation(index + 1)));
            discounts.push(if ending == Ending::Terminated { 0. } else { self.settings.loss.discount });
        }
        let rewards = host::vector(&unrolls.rewards, device)?.f_to_kind(kind)?;
        let actions = host::vector(&unrolls.actions, device)?.f_to_kind(Kind::Int64)?.f_unsqueeze(1)?;

        let centered = rewards.f_sub(&self.centering.parameters[self.mean_reward])?;
        let next_values = self.network.values(&self.target, &next_observations, Mode::Evaluation)?.f_amax(1, false)?;
        let targets =
            centered.f_detach()?.f_addcmul(&host::vector(&discounts, device)?.f_to_kind(kind)?, &next_values)?;
        let values = self.network.values(&self.online.parameters, &observations, Mode::Training)?;
        let td_loss = values.f_gather(1, &actions, false)?.f_view([-1])?.f_mse_loss(&targets, Reduction::Sum)?;
        let explored = host::vector(unrolls.extras.get::<u8>(EXPLORED), device)?.f_sum(kind)?;

        let terms = [
            LossTerm { metric: TD_LOSS, sum: td_loss, coefficient: 1. },
            LossTerm { metric: EXPLORATION, sum: explored, coefficient: 0. },
        ];
        self.online.backward(&terms)?;
        let reward_loss = LossTerm { metric: REWARD_LOSS, sum: centered.f_dot(&centered)?, coefficient: 1. };
        self.centering.backward(&[reward_loss])
    }
}

impl Algorithm for QLearning {
    fn schema(&self) -> &Schema {
        &self.network.schema
    }

    fn parameter_groups(&self) -> Vec<&ParameterGroup> {
        vec![&self.online.parameters, &self.centering.parameters]
    }

    fn initialize(&mut self, key: Key) -> Result<()> {
        self.online.parameters.initialize(key)?;
        self.target.move_towards(&self.online.parameters, 1.)
    }

    fn update(&mut self, shard: Shard<'_>, counters: Counters, ranks: &mut dyn Collective) -> Result<Update> {
        let training = &self.settings.training;
        let learning_rate = training.learning_rate.at(counters.env_steps, counters.step_limit);
        for group in [&mut self.online, &mut self.centering] {
            group.begin(training.batch_size as usize)?;
        }
        let steps = shard.unrolls.steps();
        if steps > 0 {
            self.backward(shard)?;
        }
        let (step, _) = self.online.step(steps, learning_rate, Vec::new(), ranks)?;
        let mut metrics = vec![step.sums.report(TD_LOSS), step.sums.report(EXPLORATION)];
        if step.skipped.is_none() {
            let (centering, _) = self.centering.step(steps, learning_rate, Vec::new(), ranks)?;
            metrics.push(centering.sums.report(REWARD_LOSS));
            self.target.move_towards(&self.online.parameters, TAU)?;
        }
        Ok(Update { skipped: step.skipped, metrics, errors: Vec::new() })
    }

    fn policy_weights(&self) -> Result<Snapshot> {
        Snapshot::new(&self.online.parameters.flat, Vec::new())
    }

    fn state_dict(&self) -> Result<DeviceStateDict> {
        let mut weights = self.target.state_dict()?;
        let mut optimizer = Vec::new();
        for group in [&self.online, &self.centering] {
            weights.extend(group.parameters.state_dict()?);
            optimizer.extend(group.optimizer.state_dict()?);
        }
        DeviceStateDict::new(weights, optimizer, self.target.backend.device)
    }

    fn load_weights(&mut self, weights: &mut StateLoader<'_>) -> Result<()> {
        let groups = [&mut self.target, &mut self.online.parameters, &mut self.centering.parameters];
        groups.into_iter().try_for_each(|group| group.load_state_dict(weights))
    }

    fn load_optimizer(&mut self, state: &mut StateLoader<'_>) -> Result<()> {
        self.online.optimizer.load_state_dict(state)?;
        self.centering.optimizer.load_state_dict(state)
    }
}
