//! Small environments, and unrolls of them made by the real policies.

use rljob_agent::{Agent, policy};
use rljob_config::settings::Settings;
use rljob_core::{
    actions::ActionLayout,
    env::Ending,
    policy::{Decisions, Policy},
    seed::{Key, Rng},
    space::{Dtype, Space, Spaces},
    unrolls::{Shape, Unrolls},
};
use tch::{Device, Kind, Tensor};

use crate::jobs;

/// Where an environment is.
#[derive(Clone, Copy)]
pub struct Moment {
    /// Drawn at the start of each episode.
    pub cue: bool,
    pub time: usize,
}

type Observe = Box<dyn Fn(Moment, &mut Rng) -> Vec<u8>>;
type Respond = Box<dyn Fn(Moment, &[f32], &mut Rng) -> (f32, Ending)>;

pub struct Task {
    pub spaces: Spaces,
    pub observe: Observe,
    pub respond: Respond,
}

impl Task {
    /// Random observations, rewards and endings of both kinds.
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

/// One environment for each unroll of a batch. They and their recurrent state carry on from batch to batch.
pub struct World {
    task: Task,
    shape: Shape,
    rng: Rng,
    moments: Vec<Moment>,
    observations: Vec<Vec<u8>>,
    state: Vec<f32>,
    policy: Box<dyn Policy>,
}

impl World {
    pub fn new(task: Task, settings: &Settings) -> Self {
        let policy = policy(settings, &task.spaces, Device::Cpu).unwrap();
        let shape = Shape {
            length: settings.training.unroll_length as usize,
            observation_bytes: task.spaces.observation.bytes(),
            action_width: ActionLayout::new(&task.spaces.action).width(),
            state_size: policy.state_size(),
        };
        let (count, mut rng) = (settings.training.unrolls(), Key(11).rng());
        let moments: Vec<_> = (0..count).map(|_| Moment { cue: rng.uniform() < 0.5, time: 0 }).collect();
        let observations = moments.iter().map(|&moment| (task.observe)(moment, &mut rng)).collect();
        Self { task, shape, rng, moments, observations, state: vec![0.; count * shape.state_size], policy }
    }

    /// A batch under `agent`'s present weights.
    pub fn collect(&mut self, agent: &Agent) -> Unrolls {
        self.policy.load(&agent.weights().unwrap()).unwrap();
        let Shape { length, action_width, state_size, .. } = self.shape;
        let begin = |env: usize| Unrolls {
            observations: self.observations[env].clone(),
            state: self.state[env * state_size..][..state_size].to_vec(),
            ..Unrolls::empty(self.shape)
        };
        let mut unrolls: Vec<_> = (0..self.moments.len()).map(begin).collect();
        for _ in 0..length {
            let keys: Vec<_> = unrolls.iter().map(|_| Key(self.rng.bits())).collect();
            let mut decisions = Decisions::default();
            self.policy.act(&self.observations.concat(), &keys, &mut self.state, &mut decisions).unwrap();
            for (env, unroll) in unrolls.iter_mut().enumerate() {
                unroll.log_probs.push(decisions.log_probs[env]);
                self.step(env, &decisions.actions[env * action_width..][..action_width], unroll);
            }
        }
        let mut batch = Unrolls::empty(self.shape);
        unrolls.iter().for_each(|unroll| batch.extend(unroll, 0..1));
        batch
    }

    fn step(&mut self, env: usize, action: &[f32], unroll: &mut Unrolls) {
        let moment = &mut self.moments[env];
        let (reward, ending) = (self.task.respond)(*moment, action, &mut self.rng);
        moment.time += 1;
        if ending == Ending::Truncated {
            unroll.final_observations.extend((self.task.observe)(*moment, &mut self.rng));
        }
        if ending.ends() {
            *moment = Moment { cue: self.rng.uniform() < 0.5, time: 0 };
            self.state[env * self.shape.state_size..][..self.shape.state_size].fill(0.);
            unroll.episodes.push(rljob_core::episodes::Episode { total: reward.into(), ..Default::default() });
        }
        self.observations[env] = (self.task.observe)(*moment, &mut self.rng);
        unroll.observations.extend(&self.observations[env]);
        unroll.actions.extend(action);
        unroll.rewards.push(reward);
        unroll.endings.push(ending);
        unroll.versions.push(0);
    }
}

/// Batches of [noise](Task::noise), all under the first weights.
pub fn batches(settings: &Settings, spaces: &Spaces, count: usize) -> Vec<Unrolls> {
    let (agent, mut world) = (jobs::agent(settings, spaces), World::new(Task::noise(spaces), settings));
    (0..count).map(|_| world.collect(&agent)).collect()
}
