//! The spec of replay, and of each algorithm that trains from it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::bounds::{ABOVE_ZERO, MAX_STEPS};

const MAX_CAPACITY: u64 = 100_000_000_000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ReplaySpec {
    /// The most steps that replay holds, over all ranks. The oldest are dropped first. `rljob plan` prints their memory.
    #[schemars(range(min = 1, max = MAX_CAPACITY))]
    pub capacity: Option<u64>,
    /// The steps that are collected before the first update. dqn, r2d2 and sac choose their actions at random.
    #[schemars(range(min = 1, max = MAX_CAPACITY))]
    pub min_size: Option<u64>,
    /// The steps trained on for each step collected after minSize. Actors or learners wait as needed to hold it.
    #[schemars(range(min = 1e-6, max = 1e6))]
    pub samples_per_insert: Option<f64>,
    /// An item is drawn in proportion to its TD error to this power (alpha). 0 draws uniformly.
    #[schemars(range(min = 0, max = 1))]
    pub priority_exponent: Option<f64>,
    /// How far importance weights undo the bias of priorities (beta). 1 undoes all of it.
    #[schemars(range(min = 0, max = 1))]
    pub importance_exponent: Option<f64>,
}

/// The settings that every algorithm with replay has.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct OffPolicySpec {
    /// The weight of a reward one step later (gamma).
    #[schemars(range(min = 0, max = 1))]
    pub discount: Option<f64>,
    /// The rewards in a target before it bootstraps from the target network.
    #[schemars(range(min = 1, max = 100))]
    pub n_steps: Option<u32>,
    /// The bound on the mean number of updates between choosing an action and inserting it into replay. It limits how
    /// many environments can step at once. With 0, collecting and training take turns.
    #[schemars(range(max = 1_000_000))]
    pub max_policy_lag: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DqnSpec {
    #[serde(flatten)]
    pub shared: OffPolicySpec,
    /// Whether the online network chooses the action whose value the target network gives.
    pub double_q: Option<bool>,
    /// Whether action values are the sum of a state's value and centred advantages.
    pub dueling: Option<bool>,
    /// The updates between two copies of the weights to the target network.
    #[schemars(range(min = 1, max = 1_000_000))]
    pub target_update_period: Option<u32>,
    /// The final probability of a random action.
    #[schemars(range(min = 0, max = 1))]
    pub epsilon: Option<f64>,
    /// The steps over which the probability of a random action falls from 1 to epsilon.
    #[schemars(range(max = MAX_STEPS))]
    pub epsilon_steps: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct R2d2Spec {
    #[serde(flatten)]
    pub shared: OffPolicySpec,
    /// The earlier steps that are replayed without a loss, to refresh the stored recurrent state before an unroll.
    #[schemars(range(max = 16_384))]
    pub burn_in: Option<u32>,
    /// The updates between two copies of the weights to the target network.
    #[schemars(range(min = 1, max = 1_000_000))]
    pub target_update_period: Option<u32>,
    /// The probability of a random action in the environment that explores most.
    #[schemars(range(min = 0, max = 1))]
    pub epsilon: Option<f64>,
    /// Each environment of the job keeps its own probability, from epsilon down to epsilon to the power of 1 plus this.
    #[schemars(range(min = 0, max = 100))]
    pub epsilon_exponent: Option<f64>,
    /// Whether the recurrent layer reads the previous reward beside the previous action. An exported policy must then
    /// be given each reward.
    pub previous_reward: Option<bool>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SacSpec {
    #[serde(flatten)]
    pub shared: OffPolicySpec,
    /// The fraction of the way that the target critics move towards the critics in each update.
    #[schemars(range(min = ABOVE_ZERO, max = 1))]
    pub tau: Option<f64>,
    /// The first weight of the entropy bonus. It is then learnt.
    #[schemars(range(min = 1e-9, max = 1e6))]
    pub initial_temperature: Option<f64>,
    /// The entropy that the temperature steers the policy towards. Left out, it is minus the count of numbers in an
    /// action.
    #[schemars(range(min = -1e6, max = 1e6))]
    pub target_entropy: Option<f64>,
}
