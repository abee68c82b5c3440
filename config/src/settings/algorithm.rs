//! The settings of each algorithm and of its loss.

use serde::{Deserialize, Serialize};

use super::{
    environment::Kwargs,
    training::Schedule,
    world_model::{Director, WorldModel},
};
use crate::{
    choices::{AlgorithmKind, ReplayItems},
    defaults,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Algorithm {
    Impala(Impala),
    Ppo(Ppo),
    A2c(ActorCritic),
    A3c(ActorCritic),
    Dqn(Dqn),
    R2d2(R2d2),
    Sac(Sac),
    Dreamer(WorldModel),
    Director(Director),
    Python(PythonAgent),
}

impl Algorithm {
    pub fn kind(&self) -> AlgorithmKind {
        match self {
            Self::Impala(_) => AlgorithmKind::Impala,
            Self::Ppo(_) => AlgorithmKind::Ppo,
            Self::A2c(_) => AlgorithmKind::A2c,
            Self::A3c(_) => AlgorithmKind::A3c,
            Self::Dqn(_) => AlgorithmKind::Dqn,
            Self::R2d2(_) => AlgorithmKind::R2d2,
            Self::Sac(_) => AlgorithmKind::Sac,
            Self::Dreamer(_) => AlgorithmKind::Dreamer,
            Self::Director(_) => AlgorithmKind::Director,
            Self::Python(_) => AlgorithmKind::Python,
        }
    }

    /// Returns the algorithm's key in the spec.
    pub fn name(&self) -> &'static str {
        self.kind().defaults().algorithm
    }

    /// Adapts the algorithm's defaults that depend on the task.
    pub(super) fn adapt_to(&mut self, task: Task) {
        if let Self::Ppo(ppo) = self {
            if ppo.epochs_follow_task && task.box_actions > 0 {
                ppo.epochs = defaults::PPO_EPOCHS_WITH_BOX_ACTIONS;
            }
            ppo.epochs_follow_task = false;
        }
        if let Self::Python(agent) = self {
            agent.replay_items.get_or_insert(if task.has_state { ReplayItems::Unrolls } else { ReplayItems::Steps });
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Impala {
    pub lambda: f64,
    pub rho_clip: f64,
    pub c_clip: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Ppo {
    /// GAE's lambda. With GAE off it is 1, which yields plain bootstrapped returns.
    pub lambda: f64,
    pub clip: f64,
    pub epochs: u32,
    /// Whether `epochs` is a default that [`Settings::for_task`](crate::Settings::for_task) has yet to adapt.
    #[serde(default)]
    pub epochs_follow_task: bool,
    pub minibatches: u32,
    pub normalize_advantages: bool,
    pub kl_penalty: Option<KlPenalty>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct KlPenalty {
    pub target: f64,
    pub initial_cost: f64,
}

/// The settings that A2C and A3C share.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ActorCritic {
    pub lambda: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Dqn {
    pub n_steps: u32,
    pub double_q: bool,
    pub dueling: bool,
    /// The number of updates between two copies to the target network.
    pub target_update_period: u32,
    /// The probability of a random action falls from 1 to `epsilon` over the first `epsilon_steps` steps.
    pub epsilon: f64,
    pub epsilon_steps: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct R2d2 {
    pub n_steps: u32,
    /// The number of steps that are replayed before an unroll, to refresh its recurrent state.
    pub burn_in: u32,
    pub target_update_period: u32,
    /// The environments' probabilities of a random action range from `epsilon` to `epsilon^(1 + epsilon_exponent)`.
    pub epsilon: f64,
    pub epsilon_exponent: f64,
    /// Whether the recurrent layer also reads the previous reward.
    pub previous_reward: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Sac {
    pub n_steps: u32,
    pub tau: f64,
    pub initial_temperature: f64,
    /// With `None`, it is minus the number of values in an action.
    pub target_entropy: Option<f64>,
}

/// An agent that the user has written in Python.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PythonAgent {
    /// `module:Class`.
    pub factory: String,
    pub kwargs: Kwargs,
    /// What a batch is made of. With replay it may be `None`, until [`Settings::for_task`](crate::Settings::for_task)
    /// is told whether the agent has recurrent state.
    pub replay_items: Option<ReplayItems>,
}

/// The discount, and the terms of an actor-critic's loss. Those that an agent does not have are 0.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Loss {
    pub discount: f64,
    pub value_cost: f64,
    pub entropy_cost: Schedule,
    /// Whether `entropy_cost` starts from a default that [`Settings::for_task`](crate::Settings::for_task) has yet to
    /// adapt.
    #[serde(default)]
    pub entropy_follows_task: bool,
}

impl Loss {
    /// Adapts the default entropy cost to the task.
    pub(super) fn adapt_to(&mut self, task: Task) {
        if self.entropy_follows_task {
            let start = &mut self.entropy_cost.start;
            *start = defaults::entropy_cost(*start, task.box_actions, task.takes_turns);
        }
        self.entropy_follows_task = false;
    }
}

/// The facts about an environment, and about an agent in Python, that some defaults depend on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Task {
    /// The total dimension of an action's Box spaces.
    pub box_actions: usize,
    pub takes_turns: bool,
    /// Whether an agent in Python has recurrent state.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_state: bool,
}
