//! The choice of an algorithm, and the specs of the on-policy ones and of an agent in Python.

use rljob_config::settings::{Kwargs, ReplayItems, schemaless};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    bounds::ABOVE_ZERO,
    off_policy::{DqnSpec, R2d2Spec, SacSpec},
    training::ScheduleSpec,
    world_model::{DirectorSpec, DreamerSpec},
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AlgorithmSpec {
    /// Asynchronous actor-critic with V-trace corrections.
    pub impala: Option<ImpalaSpec>,
    /// Proximal policy optimization, synchronous or asynchronous.
    pub ppo: Option<PpoSpec>,
    /// Synchronous advantage actor-critic.
    pub a2c: Option<A2cSpec>,
    /// Actors compute gradients, and one rank applies them as they arrive.
    pub a3c: Option<A3cSpec>,
    /// Deep Q-learning from replay, for one discrete action.
    pub dqn: Option<DqnSpec>,
    /// Recurrent Q-learning from replayed sequences, for one discrete action.
    pub r2d2: Option<R2d2Spec>,
    /// Soft actor-critic from replay, for bounded Box actions.
    pub sac: Option<SacSpec>,
    /// DreamerV3, which learns a model of the environment from replay, and trains its policy in that model.
    pub dreamer: Option<DreamerSpec>,
    /// Director, in which a manager sets goals for a worker within DreamerV3's model. It is meant for sparse rewards.
    pub director: Option<DirectorSpec>,
    /// Your own agent, written in PyTorch as an `rljob.Agent`. It trains from replay if spec.replay is given.
    pub python: Option<PythonSpec>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PythonSpec {
    /// The agent's class, or a function that returns the agent, as `module:Class`. It is required. The module is looked
    /// up as spec.files describes.
    #[schemars(length(max = 253))]
    pub factory: Option<String>,
    /// Keyword arguments for the factory, which follow the observation space and the action space.
    #[serde(default)]
    #[schemars(schema_with = "schemaless")]
    pub kwargs: Option<Kwargs>,
    /// The bound on the mean number of updates between choosing an action and training on it, or with replay inserting
    /// it. With 0, collecting and training take turns.
    #[schemars(range(max = 1_000_000))]
    pub max_policy_lag: Option<u32>,
    /// What is drawn from replay: single steps, or unrolls that are cut at the ends of episodes. Left out, it is unrolls
    /// for an agent with recurrent state, and otherwise steps.
    pub replay_items: Option<ReplayItems>,
}

/// The terms that every on-policy algorithm's loss has.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LossSpec {
    /// The weight of a reward one step later (gamma).
    #[schemars(range(min = 0, max = 1))]
    pub discount: Option<f64>,
    /// The weight of the value loss.
    #[schemars(range(min = 0, max = 1e6))]
    pub value_cost: Option<f64>,
    /// The weight of the entropy bonus.
    #[schemars(range(min = 0, max = 1e6))]
    pub entropy_cost: Option<f64>,
    /// How entropyCost changes over the run: exactly one of linear and points.
    pub entropy_cost_schedule: Option<ScheduleSpec>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ImpalaSpec {
    #[serde(flatten)]
    pub loss: LossSpec,
    /// The decay of the V-trace trace. Lower values lean more on the value function.
    #[schemars(range(min = 0, max = 1))]
    pub lambda: Option<f64>,
    /// The cap on importance weights in value targets and the policy gradient.
    #[schemars(range(min = ABOVE_ZERO, max = 1e6))]
    pub rho_clip: Option<f64>,
    /// The cap on importance weights in the trace.
    #[schemars(range(min = ABOVE_ZERO, max = 1e6))]
    pub c_clip: Option<f64>,
    /// The bound on the mean number of updates between choosing an action and training on it. 0 is synchronous.
    #[schemars(range(max = 1024))]
    pub max_policy_lag: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PpoSpec {
    #[serde(flatten)]
    pub loss: LossSpec,
    /// How far the probability ratio may move from 1 before the objective is clipped.
    #[schemars(range(min = ABOVE_ZERO, max = 1e6))]
    pub clip: Option<f64>,
    /// Whether to use generalised advantage estimation. Without it, advantages come from bootstrapped returns.
    pub gae: Option<bool>,
    /// The lambda of generalised advantage estimation.
    #[schemars(range(min = 0, max = 1))]
    pub lambda: Option<f64>,
    /// Passes over each batch.
    #[schemars(range(min = 1, max = 1024))]
    pub epochs: Option<u32>,
    /// Optimizer steps per pass. Minibatches are drawn as single steps, or as whole unrolls for a model with memory.
    #[schemars(range(min = 1, max = 65_536))]
    pub minibatches: Option<u32>,
    /// Whether to standardise advantages over the whole batch.
    pub normalize_advantages: Option<bool>,
    /// Adds a penalty on divergence from the acting policy, whose weight adapts. `{}` turns it on.
    pub kl_penalty: Option<KlPenaltySpec>,
    /// The bound on the mean number of updates between choosing an action and training on it. 0 is synchronous
    /// PPO, and more is asynchronous (APPO).
    #[schemars(range(max = 1024))]
    pub max_policy_lag: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct KlPenaltySpec {
    /// The KL divergence per update that the weight steers towards.
    #[schemars(range(min = ABOVE_ZERO, max = 1e6))]
    pub target: Option<f64>,
    /// The penalty's first weight.
    #[schemars(range(min = ABOVE_ZERO, max = 1e6))]
    pub initial_cost: Option<f64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct A2cSpec {
    #[serde(flatten)]
    pub loss: LossSpec,
    /// The lambda of generalised advantage estimation. 1 gives n-step returns.
    #[schemars(range(min = 0, max = 1))]
    pub lambda: Option<f64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct A3cSpec {
    #[serde(flatten)]
    pub shared: A2cSpec,
    /// The bound on the mean number of updates between taking the weights and applying their gradient.
    #[schemars(range(max = 1024))]
    pub max_policy_lag: Option<u32>,
}
