//! The specs of the environment and of evaluation.

use rljob_config::settings::{Kwargs, MAX_INFO_KEYS, PIN_PAD, Pixels, SYNTHETIC, Wrapper, schemaless};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::bounds::{ABOVE_ZERO, MAX_STEPS};

/// The environments that are built in.
pub const NATIVE_ENVIRONMENTS: [&str; 6] =
    ["CartPole-v1", "Acrobot-v1", "Pendulum-v1", "CartPoleNoVelocity-v1", PIN_PAD, SYNTHETIC];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct EnvironmentSpec {
    /// The environment's name. `module:Name-v0` imports the module first. For PettingZoo it is a registry id or the task's module.
    #[schemars(length(max = 253))]
    pub id: Option<String>,
    /// In place of id: a Python function that makes the environment, as `module:function`.
    #[schemars(length(max = 253))]
    pub factory: Option<String>,
    /// What implements the environment. Native ones are built into the trainer, and the rest run in Python.
    pub provider: Option<Provider>,
    /// Keyword arguments for making the environment.
    #[serde(default)]
    #[schemars(schema_with = "schemaless")]
    pub kwargs: Option<Kwargs>,
    /// Wrappers around the environment, innermost first.
    #[schemars(length(max = 32))]
    pub wrappers: Option<Vec<Wrapper>>,
    /// Whether an Atari game gets the standard preprocessing: 84 by 84 grey frames, skipped and stacked by 4.
    pub atari_preprocessing: Option<bool>,
    /// Observes rendered frames of this size in place of the state.
    pub pixels: Option<Pixels>,
    /// Numeric keys of the environment's info, whose means are reported in progress.info.
    #[schemars(length(max = MAX_INFO_KEYS), inner(length(max = 63)))]
    pub info_keys: Option<Vec<String>>,
    /// The Python interpreter, by name or path. Left out, it is the one on PATH.
    #[schemars(length(max = 4096))]
    pub python: Option<String>,
    /// An environment that takes longer than this over a step or a reset is restarted.
    #[schemars(range(min = ABOVE_ZERO, max = 86_400))]
    pub step_timeout_seconds: Option<f64>,
    /// How long a Python worker may take to import and make its environments.
    #[schemars(range(min = ABOVE_ZERO, max = 86_400))]
    pub start_timeout_seconds: Option<f64>,
    /// How often one Python worker may be restarted within ten minutes. One more failure fails the job.
    #[schemars(range(max = 10_000))]
    pub max_restarts: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Provider {
    Native,
    Gymnasium,
    EnvPool,
    PettingZoo,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct EvaluationSpec {
    /// Environments that evaluate. They run on actor 0, apart from those that it trains on.
    #[schemars(range(min = 1, max = 1024))]
    pub environments: Option<u32>,
    /// Whole episodes that each of them plays in one evaluation, all with the same weights.
    #[schemars(range(min = 1, max = 1000))]
    pub episodes_per_environment: Option<u32>,
    /// An episode that goes on for longer is cut off, and counts with the return that it has then.
    #[schemars(range(min = 1, max = MAX_STEPS))]
    pub max_steps: Option<u64>,
    /// The least time from the start of one evaluation to the start of the next.
    #[schemars(range(min = 0, max = 1e6))]
    pub interval_seconds: Option<f64>,
    /// How long a job that has reached its limit waits for an evaluation of its final weights.
    #[schemars(range(min = 0, max = 86_400))]
    pub final_timeout_seconds: Option<f64>,
    /// Replaces these keys of environment.kwargs, as for held-out data. The spaces must stay the same.
    #[serde(default)]
    #[schemars(schema_with = "schemaless")]
    pub kwargs: Option<Kwargs>,
}
