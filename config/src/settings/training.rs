//! The settings of batches, the optimizer and schedules, which apply to every algorithm.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Training {
    pub unroll_length: u32,
    /// The steps of one update over all ranks: a multiple of [`Settings::item_length`](crate::Settings::item_length).
    pub batch_size: u32,
    /// The most steps in one backward pass: also such a multiple. With `None`, a rank takes its whole share of the
    /// batch in one pass.
    pub micro_batch_size: Option<u32>,
    /// The bound on mean policy lag, in updates. 0 is synchronous: one batch per policy version.
    pub max_policy_lag: u32,
    pub learning_rate: Schedule,
    pub optimizer: Optimizer,
    /// The limit on the gradient's norm. 0 turns clipping off.
    pub max_grad_norm: f64,
    /// Rewards are clipped to plus or minus this value, and then scaled.
    pub reward_clip: Option<f64>,
    pub reward_scale: f64,
    /// Whether to normalize observations. With `None`, this is decided for each part of an observation.
    pub normalize_observations: Option<bool>,
    pub normalize_returns: bool,
    /// The first standard deviation of Box actions. With `None`, it is chosen for the action space.
    pub initial_action_std: Option<f64>,
    pub seed: u64,
    /// In deterministic mode, the fixed number of actors.
    pub lockstep_actors: Option<u32>,
    pub precision: Precision,
}

impl Training {
    /// Returns the number of unrolls in one batch, for an agent that trains on whole unrolls.
    pub fn unrolls(&self) -> usize {
        (self.batch_size / self.unroll_length) as usize
    }

    /// Clips and scales a reward for training.
    pub fn shape_reward(&self, reward: f32) -> f64 {
        let bound = self.reward_clip.unwrap_or(f64::INFINITY);
        f64::from(reward).clamp(-bound, bound) * self.reward_scale
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Precision {
    F32,
    Tf32,
    Bf16,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Optimizer {
    Adam { beta1: f64, beta2: f64, epsilon: f64 },
    RmsProp { decay: f64, momentum: f64, epsilon: f64 },
}

/// A value that is interpolated linearly between `(environment steps, value)` points, and is constant after the last.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Schedule {
    /// The value at step 0.
    pub start: f64,
    /// The points in increasing order of steps.
    pub points: Vec<(u64, f64)>,
    /// Whether the schedule's only point lies at `stop.envSteps`, and moves when that limit is edited.
    #[serde(default)]
    pub ends_at_limit: bool,
}

impl Schedule {
    /// Returns the value after `env_steps` steps. `limit` is the current `stop.envSteps`, if it is known.
    pub fn at(&self, env_steps: u64, limit: Option<u64>) -> f64 {
        let (mut from_step, mut from) = (0, self.start);
        for &(step, value) in &self.points {
            let step = limit.filter(|_| self.ends_at_limit).unwrap_or(step);
            if env_steps < step {
                return from + (value - from) * (env_steps - from_step) as f64 / (step - from_step) as f64;
            }
            (from_step, from) = (step, value);
        }
        from
    }
}
