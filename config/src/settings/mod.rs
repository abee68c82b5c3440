//! A job's settings with every default filled in. They are pinned when the job starts.

mod differences;
mod earlier;
mod storage;
mod workers;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::{differences::Difference, earlier::FirstDefaults, storage::*, workers::*};

/// The only built-in environment that takes keyword arguments.
pub const SYNTHETIC: &str = "Synthetic-v0";
/// The most entries in `environment.infoKeys`.
pub const MAX_INFO_KEYS: usize = 16;

/// Keyword arguments of a Python call.
pub type Kwargs = serde_json::Map<String, serde_json::Value>;

/// Everything about a job that cannot change while it runs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Settings {
    pub environment: Environment,
    pub algorithm: Algorithm,
    pub loss: Loss,
    pub model: Model,
    pub training: Training,
    pub learners: Learners,
    pub inference: Inference,
    pub actors: Actors,
    pub evaluation: Option<Evaluation>,
    pub files: Option<Files>,
    pub storage: Storage,
    /// The [version](crate::defaults::VERSION) of the defaults that these settings were resolved with.
    #[serde(default = "earlier::first_version")]
    pub defaults_version: u32,
    /// The loss settings that the manifest resolves to under version 1 of the defaults. They are kept until
    /// [`Self::with_defaults_of`] is told which version the run began with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub first_defaults: Option<FirstDefaults>,
    /// The task that the defaults were adapted to, once the environment is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub task: Option<Task>,
}

/// The facts about an environment that some defaults depend on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Task {
    /// The total dimension of an action's Box spaces.
    pub box_actions: usize,
    pub takes_turns: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Environment {
    /// The environment's id, or else the name of its factory.
    pub id: String,
    /// The keyword arguments of a native environment.
    #[serde(default, skip_serializing_if = "Kwargs::is_empty")]
    pub kwargs: Kwargs,
    /// `None` for a native environment.
    pub python: Option<PythonEnvironment>,
}

impl Environment {
    pub fn info_keys(&self) -> &[String] {
        self.python.as_ref().map_or(&[], |python| &python.info_keys)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PythonEnvironment {
    pub provider: PythonProvider,
    /// Whether [`Environment::id`] names a function.
    pub factory: bool,
    pub kwargs: Kwargs,
    pub wrappers: Vec<Wrapper>,
    pub atari_preprocessing: bool,
    /// Whether the manifest sets `atariPreprocessing: true` explicitly.
    #[serde(default)]
    pub expects_atari: bool,
    pub pixels: Option<Pixels>,
    pub info_keys: Vec<String>,
    /// The Python interpreter. `None` selects the one on `PATH`.
    pub interpreter: Option<String>,
    pub step_timeout_seconds: f64,
    pub start_timeout_seconds: f64,
    pub max_restarts: u32,
}

impl PythonEnvironment {
    /// Returns the default settings for an environment of `provider`.
    pub fn new(provider: PythonProvider) -> Self {
        Self {
            provider,
            factory: false,
            kwargs: Kwargs::new(),
            wrappers: Vec::new(),
            atari_preprocessing: true,
            expects_atari: false,
            pixels: None,
            info_keys: Vec::new(),
            interpreter: None,
            step_timeout_seconds: crate::defaults::STEP_TIMEOUT_SECONDS,
            start_timeout_seconds: crate::defaults::START_TIMEOUT_SECONDS,
            max_restarts: crate::defaults::MAX_RESTARTS,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PythonProvider {
    Gymnasium,
    EnvPool,
    PettingZoo,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Wrapper {
    /// A class in gymnasium.wrappers, or any callable as `module:Name`. Its first argument is the environment.
    #[schemars(length(max = 253))]
    pub name: String,
    /// The wrapper's other arguments.
    #[serde(default)]
    #[schemars(schema_with = "schemaless")]
    pub kwargs: Option<Kwargs>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Pixels {
    /// The width of a frame.
    #[schemars(range(min = 1, max = 2048))]
    pub width: u32,
    /// The height of a frame.
    #[schemars(range(min = 1, max = 2048))]
    pub height: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Evaluation {
    pub environments: u32,
    pub episodes_per_environment: u32,
    #[serde(default = "default_max_steps")]
    pub max_steps: u64,
    pub interval_seconds: f64,
    pub final_timeout_seconds: f64,
    /// Keyword arguments that override the environment's.
    pub kwargs: Kwargs,
}

fn default_max_steps() -> u64 {
    crate::defaults::EVALUATION_MAX_STEPS
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Files {
    /// A ConfigMap in the job's namespace. Every worker has its keys as files, on the Python path.
    #[schemars(length(max = 253))]
    pub config_map: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Algorithm {
    Impala(Impala),
    Ppo(Ppo),
    A2c(ActorCritic),
    A3c(ActorCritic),
}

impl Algorithm {
    /// Returns the algorithm's key in the spec.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Impala(_) => crate::defaults::IMPALA.algorithm,
            Self::Ppo(_) => crate::defaults::PPO.algorithm,
            Self::A2c(_) => crate::defaults::A2C.algorithm,
            Self::A3c(_) => crate::defaults::A3C.algorithm,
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

/// The terms that every algorithm's loss has.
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

impl Settings {
    /// Returns these settings with the defaults version and the task of `trained`, the settings of a checkpoint.
    pub fn settled_as(self, trained: &Self) -> Self {
        self.with_defaults_of(trained.defaults_version).for_task(trained.task.unwrap_or_default())
    }

    /// Adapts the defaults that depend on the environment.
    pub fn for_task(mut self, task: Task) -> Self {
        let Task { box_actions, takes_turns } = *self.task.insert(task);
        if std::mem::take(&mut self.loss.entropy_follows_task) {
            let start = &mut self.loss.entropy_cost.start;
            *start = crate::defaults::entropy_cost(*start, box_actions, takes_turns);
        }
        if let Algorithm::Ppo(ppo) = &mut self.algorithm
            && std::mem::take(&mut ppo.epochs_follow_task)
            && box_actions > 0
        {
            ppo.epochs = crate::defaults::PPO_EPOCHS_WITH_BOX_ACTIONS;
        }
        self
    }

    pub fn schedules(&self) -> [&Schedule; 2] {
        [&self.training.learning_rate, &self.loss.entropy_cost]
    }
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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Model {
    pub encoder: Encoder,
    /// The file of a user-supplied encoder, which replaces `encoder`.
    pub encoder_file: Option<String>,
    /// The widths of the layers after the encoder. With `None`, they are chosen for the encoder once the spaces are
    /// known.
    pub hidden: Option<Vec<u32>>,
    /// The activation of the hidden layers. With `None`, it is chosen for the encoder.
    pub activation: Option<Activation>,
    pub memory: Memory,
    pub memory_size: u32,
    /// Whether the value function has a network of its own.
    pub separate_value: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Encoder {
    Auto,
    Mlp,
    NatureCnn,
    ImpalaResnet,
    CausalConv,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Activation {
    Tanh,
    Relu,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Memory {
    None,
    Lstm,
    Gru,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Training {
    pub unroll_length: u32,
    /// Environment steps per update over all ranks: a multiple of `unroll_length`.
    pub batch_size: u32,
    /// The most steps in one backward pass: a multiple of `unroll_length`. With `None`, a rank takes its whole share of
    /// the batch in one pass.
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Precision {
    F32,
    Tf32,
    Bf16,
}

impl Training {
    /// Returns the number of unrolls in one batch.
    pub fn unrolls(&self) -> usize {
        (self.batch_size / self.unroll_length) as usize
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Optimizer {
    Adam { beta1: f64, beta2: f64, epsilon: f64 },
    RmsProp { decay: f64, momentum: f64, epsilon: f64 },
}

/// Returns a schema that accepts any mapping. For a pod template, the full schema would make the CRD too large for
/// `kubectl apply`.
pub fn schemaless(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
    schemars::json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum ValueNetwork {
    Shared,
    Separate,
}
