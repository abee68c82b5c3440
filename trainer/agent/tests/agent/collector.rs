//! Small environments, and unrolls that the real policies collect from them.

use rljob_agent::{Agent, policy};
use rljob_config::settings::Settings;
use rljob_core::{
    context::StepContext,
    env::{Ending, Transitions},
    policy::{Policy, PolicyInput},
    seed::{Key, Rng},
    space::{Dtype, Space, Spaces},
    unrolls::{Schema, Unrolls},
};
use rljob_torch::SingleRank;
use tch::{Device, Kind, Tensor};

use crate::{jobs, replay::Replay};

#[derive(Clone, Copy)]
pub struct EnvState {
    /// A random bit, drawn at the start of each episode.
    pub cue: bool,
    pub time: usize,
}

type Observe = Box<dyn Fn(EnvState, &mut Rng) -> Vec<u8>>;
type Respond = Box<dyn Fn(EnvState, &[f32], &mut Rng) -> (f32, Ending)>;

pub struct Task {
    pub spaces: Spaces,
    pub observe: Observe,
    pub respond: Respond,
}

impl Task {
    /// Returns a task with random observations, rewards and endings of both kinds.
    pub fn noise(spaces: &Spaces) -> Self {
        let space = spaces.observation.clone();
        let respond = |_, action: &[f32], rng: &mut Rng| {
            let ending = match (rng.uniform() * 8.) as u8 {
                1 => Ending::Terminated,
                2 => Ending::Truncated,
                _ => Ending::Continues,
            };
            (2. * rng.normal() as f32 + action[0], ending)
        };
        Self {
            spaces: spaces.clone(),
            observe: Box::new(move |_, rng| random(&space, rng)),
            respond: Box::new(respond),
        }
    }
}

pub fn random(space: &Space, rng: &mut Rng) -> Vec<u8> {
    let mut bytes = Vec::new();
    for leaf in space.leaves() {
        let value = |index: usize| match leaf.space {
            Space::Discrete(size) => (rng.uniform() * *size as f64).floor(),
            Space::MultiDiscrete(sizes) => (rng.uniform() * sizes[index] as f64).floor(),
            Space::MultiBinary(_) => f64::from(rng.uniform() < 0.7),
            _ if leaf.dtype == Dtype::U8 => rng.uniform() * 255.,
            _ => 1. + rng.within(3.),
        };
        bytes.extend(pack(leaf.dtype, (0..leaf.elements()).map(value)));
    }
    bytes
}

pub fn pack(dtype: Dtype, values: impl IntoIterator<Item = f64>) -> Vec<u8> {
    let mut bytes = Vec::new();
    for value in values {
        match dtype {
            Dtype::F16 => {
                let mut half = [0; 2];
                Tensor::from(value).to_kind(Kind::Half).copy_data_u8(&mut half, 1);
                bytes.extend(half);
            }
            Dtype::F32 => bytes.extend((value as f32).to_le_bytes()),
            Dtype::F64 => bytes.extend(value.to_le_bytes()),
            _ => bytes.extend(&(value as i64).to_le_bytes()[..dtype.bytes()]),
        }
    }
    bytes
}

/// Steps one environment for each unroll of a batch. Their episodes and recurrent state continue from batch to batch.
pub struct Collector {
    task: Task,
    rng: Rng,
    envs: Vec<EnvState>,
    observations: Vec<Vec<u8>>,
    context: StepContext,
    state: Vec<f32>,
    policy: Box<dyn Policy>,
}

impl Collector {
    pub fn new(task: Task, settings: &Settings) -> Self {
        let policy = policy(settings, &task.spaces, Device::Cpu).unwrap();
        Self::with_policy(task, policy, settings.batch_items())
    }

    pub fn with_policy(task: Task, policy: Box<dyn Policy>, count: usize) -> Self {
        let mut rng = Key(11).rng();
        let envs: Vec<_> = (0..count).map(|_| EnvState { cue: rng.uniform() < 0.5, time: 0 }).collect();
        let observations = envs.iter().map(|&env| (task.observe)(env, &mut rng)).collect();
        let mut context = StepContext::after_reset(0..count as u64, policy.schema().action_width);
        context.unroll_ids = context.env_ids.iter().map(|id| id << 32).collect();
        Self { task, rng, envs, observations, context, state: vec![0.; count * policy.schema().state_size], policy }
    }

    /// Collects a batch with the agent's current weights.
    pub fn collect(&mut self, agent: &Agent) -> Unrolls {
        self.collect_with(&agent.weights().unwrap())
    }

    pub fn collect_with(&mut self, weights: &[f32]) -> Unrolls {
        self.policy.load(weights).unwrap();
        let schema = self.policy.schema().clone();
        let Schema { length, action_width, state_size, .. } = schema;
        let begin = |index: usize| Unrolls {
            observations: self.observations[index].clone(),
            state: self.state[index * state_size..][..state_size].to_vec(),
            context: self.context.slice(index..index + 1),
            ..Unrolls::empty(&schema)
        };
        let mut unrolls: Vec<_> = (0..self.envs.len()).map(begin).collect();
        for _ in 0..length {
            let keys: Vec<_> = unrolls.iter().map(|_| Key(self.rng.bits())).collect();
            let input = PolicyInput { observations: &self.observations.concat(), context: &self.context, keys: &keys };
            let output = self.policy.act(input, &mut self.state).unwrap();
            for (index, unroll) in unrolls.iter_mut().enumerate() {
                unroll.extras.extend(&output.extras, index..index + 1);
                self.step(index, &output.actions[index * action_width..][..action_width], unroll);
            }
        }
        self.context.unroll_ids.iter_mut().for_each(|id| *id += 1);
        let mut batch = Unrolls::empty(&schema);
        unrolls.iter().for_each(|unroll| batch.extend(unroll, 0..1));
        batch
    }

    fn step(&mut self, index: usize, action: &[f32], unroll: &mut Unrolls) {
        let env = &mut self.envs[index];
        let (reward, ending) = (self.task.respond)(*env, action, &mut self.rng);
        env.time += 1;
        if ending == Ending::Truncated {
            unroll.final_observations.extend((self.task.observe)(*env, &mut self.rng));
        }
        if ending.ends() {
            *env = EnvState { cue: self.rng.uniform() < 0.5, time: 0 };
            self.state[index * unroll.schema.state_size..][..unroll.schema.state_size].fill(0.);
            unroll.episodes.push(rljob_core::episodes::Episode { total: reward.into(), ..Default::default() });
        }
        self.context.advance(
            index,
            action,
            &Transitions { rewards: vec![reward], endings: vec![ending], ..Default::default() },
        );
        self.observations[index] = (self.task.observe)(*env, &mut self.rng);
        unroll.observations.extend(&self.observations[index]);
        unroll.actions.extend(action);
        unroll.rewards.push(reward);
        unroll.endings.push(ending);
        unroll.versions.push(0);
    }
}

/// Returns batches of [noise](Task::noise) to train on, all under the first weights. With replay they hold drawn items.
pub fn batches(settings: &Settings, spaces: &Spaces, count: usize) -> Vec<Unrolls> {
    if settings.replay.is_none() {
        return collected(settings, spaces, count);
    }
    let mut replay = Replay::new(settings, spaces, &jobs::agent(settings, spaces));
    collected(settings, spaces, 3).iter().for_each(|unrolls| replay.insert(unrolls));
    (0..count).map(|_| replay.draw_weighted()).collect()
}

/// Returns an agent that has made some updates on [`batches`]. With replay, it has first observed some unrolls.
pub fn trained(settings: &Settings, spaces: &Spaces, updates: usize) -> Agent {
    let mut agent = jobs::agent(settings, spaces);
    agent.observe(&collected(settings, spaces, 1)[0], &mut SingleRank).unwrap();
    for (update, batch) in batches(settings, spaces, updates).iter().enumerate() {
        assert_eq!(agent.update(batch, 0, jobs::counters(settings, update), &mut SingleRank).unwrap().skipped, None);
    }
    agent
}

/// Returns consecutive unrolls of [noise](Task::noise), all under the first weights.
pub fn collected(settings: &Settings, spaces: &Spaces, count: usize) -> Vec<Unrolls> {
    let (agent, mut collector) = (jobs::agent(settings, spaces), Collector::new(Task::noise(spaces), settings));
    (0..count).map(|_| collector.collect(&agent)).collect()
}
