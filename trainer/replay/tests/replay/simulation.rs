//! Environments whose every step has a unique number, from which its observation, action, reward and state follow.

use std::collections::HashMap;

use rljob_config::Settings;
use rljob_core::{
    columns::ColumnSpec,
    env::Ending,
    seed::{Key, Rng},
    space::{Dtype, Space, Spaces},
    unrolls::{Schema, Unrolls},
};
use rljob_replay::{Allocation, Draw, ItemKind, ReplayLayout, ReplayShard, STATE};
use serde_json::json;

pub const LENGTH: usize = 6;
pub const DISCOUNT: f64 = 0.5;
pub const FRAME_BYTES: usize = 256;
const FRAMES: usize = 4;
const BYTES: usize = 4 + FRAMES * FRAME_BYTES;

/// Rewards are clipped to 5, and then doubled.
pub fn shaped_reward(number: u32) -> f64 {
    2. * f64::from(number % 7).min(5.)
}

/// An observation is its number, and a stack of frames.
pub fn observation_space() -> Space {
    let array = |dtype, shape: &[usize]| Space::Box { dtype, shape: shape.into(), low: vec![0.], high: vec![255.] };
    Space::Tuple(vec![array(Dtype::U32, &[1]), array(Dtype::U8, &[FRAMES, 16, 16])])
}

pub fn layout(kind: ItemKind) -> ReplayLayout {
    let constant = json!({"start": 0, "points": []});
    let settings = json!({
        "environment": {"id": "Test-v0"},
        "algorithm": {"a2c": {"lambda": 1}},
        "loss": {"discount": DISCOUNT, "valueCost": 0, "entropyCost": constant},
        "model": {"encoder": "auto", "memory": "none", "memorySize": 1, "separateValue": false},
        "training": {
            "unrollLength": LENGTH, "batchSize": 1, "maxPolicyLag": 0, "learningRate": constant, "maxGradNorm": 0,
            "optimizer": {"adam": {"beta1": 0, "beta2": 0, "epsilon": 1}}, "rewardClip": 5, "rewardScale": 2,
            "normalizeReturns": false, "seed": 1, "precision": "f32",
        },
        "learners": {"replicas": 1, "cpuRanks": 1, "hostNetwork": false},
        "inference": {"location": "learner", "gpus": []},
        "actors": {"envsPerActor": 1, "groups": 1},
        "storage": {"checkpointSeconds": 1, "keepLast": 1},
    });
    let settings: Settings = serde_json::from_value(settings).unwrap();
    ReplayLayout::new(&settings, &Spaces::new(observation_space(), Space::Discrete(2)), &schema(), kind)
}

fn schema() -> Schema {
    let extras = [ColumnSpec::new::<f32>(STATE, 1)].into();
    Schema { length: LENGTH, observation_bytes: BYTES, action_width: 1, state_size: 1, extras }
}

/// Returns the number of an observation.
pub fn number_of(observation: &[u8]) -> u32 {
    u32::from_le_bytes(observation[..4].try_into().unwrap())
}

/// Draws enough points to reach every item of a small shard with equal priorities.
pub fn draw_all(shard: &ReplayShard) -> Draw {
    let summary = shard.summary();
    shard.draw(&Allocation::new(&[summary], 0, 2 * summary.steps as usize, Key(0)).positions)
}

/// What happened at the observation with some number.
#[derive(Clone, Debug, Default)]
pub struct Truth {
    pub observation: Vec<u8>,
    /// The numbers of the neighbouring observations of the same episode.
    pub previous: Option<u32>,
    pub next: Option<u32>,
    /// Whether the step from this observation was delivered, and reached a terminal state.
    pub is_delivered: bool,
    pub is_terminal: bool,
}

pub struct Simulation {
    rng: Rng,
    /// Each environment's current observation and the id of its last unroll.
    envs: Vec<(u32, u64)>,
    /// The probability that a step ends its episode. Lost unrolls, restarts and padding are as likely.
    disorder: f64,
    pub truth: HashMap<u32, Truth>,
}

impl Simulation {
    pub fn new(seed: u64, envs: usize, disorder: f64) -> Self {
        let mut simulation = Self { rng: Key(seed).rng(), envs: Vec::new(), disorder, truth: HashMap::new() };
        simulation.envs = (0..envs).map(|_| (simulation.observe(None), simulation.rng.bits())).collect();
        simulation
    }

    fn happens(&mut self) -> bool {
        self.rng.uniform() < self.disorder
    }

    /// Makes the observation that follows `previous`, or the first of an episode, and returns its number.
    fn observe(&mut self, previous: Option<u32>) -> u32 {
        let number = self.truth.len() as u32 + 1;
        let frame = number.to_le_bytes().repeat(FRAME_BYTES / 4);
        let older =
            previous.map_or(frame.repeat(FRAMES - 1), |it| self.truth[&it].observation[4 + FRAME_BYTES..].into());
        let observation = [&number.to_le_bytes()[..], &older, &frame].concat();
        self.truth.insert(number, Truth { observation, previous, ..Truth::default() });
        previous.into_iter().for_each(|previous| self.truth.get_mut(&previous).unwrap().next = Some(number));
        number
    }

    /// Returns one unroll of each environment, apart from any that are lost.
    pub fn collect(&mut self) -> Unrolls {
        let mut all = Unrolls::empty(&schema());
        for env in 0..self.envs.len() {
            if self.happens() {
                self.envs[env].0 = self.observe(None);
            }
            let is_delivered = !self.happens();
            all.extend(&self.unroll(env, is_delivered), 0..is_delivered.into());
        }
        all
    }

    /// Returns the policy's state before an observation. As in a real policy, it is 0 at the start of an episode.
    pub fn state(&self, number: u32) -> f32 {
        self.truth[&number].previous.map_or(0., |_| -(number as f32))
    }

    fn unroll(&mut self, env: usize, is_delivered: bool) -> Unrolls {
        let mut unroll = Unrolls::zeroed(&schema(), 1);
        let (mut number, id) = (self.envs[env].0, self.envs[env].1.wrapping_add(1));
        let previous = self.truth[&number].previous;
        unroll.state[0] = self.state(number);
        unroll.context.unroll_ids[0] = id;
        unroll.context.is_first[0] = previous.is_none();
        unroll.context.previous_actions[0] = previous.unwrap_or(0) as f32;
        unroll.context.previous_rewards[0] = (previous.unwrap_or(0) % 7) as f32;
        // An unroll of a turn-based game ends in padding, though its episode goes on.
        let steps = if self.happens() { self.rng.bits() as usize % LENGTH } else { LENGTH };
        unroll.endings.fill(Ending::Absent);
        for step in 0..=steps {
            unroll.observations[step * BYTES..][..BYTES].copy_from_slice(&self.truth[&number].observation);
            if step == steps {
                break;
            }
            let ends = self.happens().then(|| [Ending::Terminated, Ending::Truncated][self.rng.bits() as usize % 2]);
            unroll.endings[step] = ends.unwrap_or(Ending::Continues);
            unroll.actions[step] = number as f32;
            unroll.rewards[step] = (number % 7) as f32;
            unroll.extras.get_mut::<f32>(STATE)[step] = self.state(number);
            let truth = self.truth.get_mut(&number).unwrap();
            (truth.is_delivered, truth.is_terminal) = (is_delivered, ends == Some(Ending::Terminated));
            number = self.observe(Some(number));
            if ends == Some(Ending::Truncated) {
                unroll.final_observations.extend(&self.truth[&number].observation);
            }
            if ends.is_some() {
                number = self.observe(None);
            }
        }
        self.envs[env] = (number, id);
        unroll
    }
}
