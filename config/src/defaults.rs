//! Every tunable default. The CRD's help and rules quote the defaults, so run `rljob-generate` after changing one.

use crate::{
    choices::{AlgorithmKind, Location, ValueNetwork},
    settings::{Memory, Replay},
};

/// The version of the defaults, which rises with each change that affects learning. A run keeps the defaults that it
/// began with.
pub const VERSION: u32 = 2;

/// The defaults that depend on the algorithm.
#[derive(Clone, Copy, Debug)]
pub struct Defaults {
    pub kind: AlgorithmKind,
    /// The algorithm's key in the spec.
    pub algorithm: &'static str,
    pub discount: f64,
    pub value_cost: f64,
    pub entropy_cost: f64,
    /// Whether [`entropy_cost`] adapts the default entropy cost to the task.
    pub entropy_follows_task: bool,
    pub lambda: f64,
    pub max_policy_lag: u32,
    pub unroll_length: u32,
    /// The batch size before it is rounded up to whole unrolls.
    pub batch_size: u32,
    pub learning_rate: f64,
    pub max_grad_norm: f64,
    pub reward_scale: f64,
    pub normalize_returns: bool,
    pub value_network: ValueNetwork,
    pub inference_location: Location,
    /// Whether actors infer instead in a job without GPUs, which saves a round trip for each step.
    pub actors_infer_on_cpus: bool,
    pub envs_per_actor: u32,
    /// Whether actors of a classic native task get more environments, to fill [`NATIVE_BATCHES`].
    pub scales_native_envs: bool,
    pub memory: Memory,
    /// It is `None` for an on-policy agent.
    pub replay: Option<Replay>,
    /// Whether a batch is made of whole unrolls, as opposed to single steps.
    pub trains_on_unrolls: bool,
}

pub const IMPALA: Defaults = Defaults {
    kind: AlgorithmKind::Impala,
    algorithm: "impala",
    discount: 0.99,
    value_cost: 0.5,
    entropy_cost: 0.01,
    entropy_follows_task: false,
    lambda: 0.95,
    max_policy_lag: 16,
    unroll_length: 32,
    batch_size: 512,
    learning_rate: 1e-3,
    max_grad_norm: 40.0,
    reward_scale: 1.0,
    normalize_returns: true,
    value_network: ValueNetwork::Shared,
    inference_location: Location::Learner,
    actors_infer_on_cpus: true,
    envs_per_actor: 32,
    scales_native_envs: true,
    memory: Memory::None,
    replay: None,
    trains_on_unrolls: true,
};

/// IMPALA's defaults where learners have GPUs. A smaller batch leaves a GPU waiting for the host between updates.
pub const IMPALA_ON_GPUS: Defaults = Defaults { batch_size: 2048, ..IMPALA };

pub const PPO: Defaults = Defaults {
    kind: AlgorithmKind::Ppo,
    algorithm: "ppo",
    discount: 0.995,
    entropy_follows_task: true,
    max_policy_lag: 0,
    unroll_length: 64,
    batch_size: 2048,
    max_grad_norm: 0.5,
    value_network: ValueNetwork::Separate,
    envs_per_actor: 16,
    ..IMPALA
};

/// PPO's defaults in version 1. That version also normalizes observations only when the manifest asks for it.
const PPO_V1: Defaults = Defaults { discount: 0.99, entropy_cost: 0.0, entropy_follows_task: false, ..PPO };

/// A2C is synchronous by definition, so its lag is not a setting.
pub const A2C: Defaults = Defaults {
    kind: AlgorithmKind::A2c,
    algorithm: "a2c",
    max_policy_lag: 0,
    unroll_length: 8,
    batch_size: 256,
    max_grad_norm: 0.5,
    value_network: ValueNetwork::Separate,
    envs_per_actor: 16,
    ..IMPALA
};

/// Validation rejects `normalize_returns` for A3C.
pub const A3C: Defaults = Defaults {
    kind: AlgorithmKind::A3c,
    algorithm: "a3c",
    max_policy_lag: 4,
    unroll_length: 16,
    batch_size: 128,
    normalize_returns: false,
    inference_location: Location::Actor,
    scales_native_envs: false,
    ..A2C
};

pub const REPLAY_CAPACITY: u64 = 1_000_000;
const UNIFORM_REPLAY: Replay = Replay {
    capacity: REPLAY_CAPACITY,
    min_size: 1000,
    samples_per_insert: 256.,
    priority_exponent: 0.,
    importance_exponent: 0.6,
};

/// Validation rejects the settings of a value network and of returns for the agents with replay.
pub const DQN: Defaults = Defaults {
    kind: AlgorithmKind::Dqn,
    algorithm: "dqn",
    value_cost: 0.,
    entropy_cost: 0.,
    max_policy_lag: 256,
    batch_size: 128,
    learning_rate: 5e-4,
    max_grad_norm: 10.,
    normalize_returns: false,
    actors_infer_on_cpus: false,
    envs_per_actor: 4,
    scales_native_envs: false,
    replay: Some(Replay { samples_per_insert: 32., priority_exponent: 0.6, ..UNIFORM_REPLAY }),
    trains_on_unrolls: false,
    ..IMPALA
};

pub const R2D2: Defaults = Defaults {
    kind: AlgorithmKind::R2d2,
    algorithm: "r2d2",
    discount: 0.997,
    max_policy_lag: 32,
    batch_size: 1024,
    learning_rate: 1e-3,
    max_grad_norm: 40.,
    envs_per_actor: 16,
    memory: Memory::Lstm,
    replay: Some(Replay { min_size: 5000, samples_per_insert: 16., priority_exponent: 0.9, ..UNIFORM_REPLAY }),
    trains_on_unrolls: true,
    ..DQN
};

pub const SAC: Defaults = Defaults {
    kind: AlgorithmKind::Sac,
    algorithm: "sac",
    unroll_length: 16,
    batch_size: 256,
    max_grad_norm: 0.,
    replay: Some(UNIFORM_REPLAY),
    ..DQN
};

/// The defaults of the size `tiny`. Validation rejects the settings of models and optimizers, except the learning rate.
pub const DREAMER: Defaults = Defaults {
    kind: AlgorithmKind::Dreamer,
    algorithm: "dreamer",
    discount: 0.997,
    value_cost: 0.,
    entropy_cost: 3e-4,
    normalize_returns: false,
    max_policy_lag: 32,
    unroll_length: 16,
    batch_size: 256,
    learning_rate: 3e-3,
    actors_infer_on_cpus: false,
    envs_per_actor: 4,
    scales_native_envs: false,
    replay: Some(Replay { samples_per_insert: 64., ..UNIFORM_REPLAY }),
    ..IMPALA
};

pub const DIRECTOR: Defaults = Defaults {
    kind: AlgorithmKind::Director,
    algorithm: "director",
    discount: 0.99,
    entropy_cost: 0.,
    envs_per_actor: 16,
    // Sparse rewards need many steps, and a random policy finds more of them than a manager that has not learnt yet.
    replay: Some(Replay { min_size: 50_000, samples_per_insert: 4., ..UNIFORM_REPLAY }),
    ..DREAMER
};

/// The defaults of the published sizes.
pub const LARGE_DREAMER: Defaults = Defaults { unroll_length: 64, batch_size: 1024, learning_rate: 4e-5, ..DREAMER };
pub const LARGE_DIRECTOR: Defaults = Defaults {
    unroll_length: 64,
    batch_size: 1024,
    learning_rate: 1e-4,
    replay: Some(Replay { samples_per_insert: 64., ..DIRECTOR.replay.unwrap() }),
    ..DIRECTOR
};

/// The defaults of an agent in Python that has no replay. Validation rejects the settings of models and optimizers.
pub const PYTHON: Defaults = Defaults {
    kind: AlgorithmKind::Python,
    algorithm: "python",
    max_policy_lag: PPO.max_policy_lag,
    unroll_length: PPO.unroll_length,
    batch_size: PPO.batch_size,
    actors_infer_on_cpus: false,
    envs_per_actor: PPO.envs_per_actor,
    ..IMPALA
};

/// The defaults of an agent in Python whose manifest has `replay`.
pub const PYTHON_WITH_REPLAY: Defaults = Defaults {
    max_policy_lag: DQN.max_policy_lag,
    batch_size: DQN.batch_size,
    envs_per_actor: DQN.envs_per_actor,
    scales_native_envs: false,
    replay: Some(Replay { samples_per_insert: 32., ..UNIFORM_REPLAY }),
    ..PYTHON
};

/// The defaults of every algorithm. The first entry is the default algorithm.
pub const ALGORITHMS: [Defaults; 10] = [IMPALA, PPO, A2C, A3C, DQN, R2D2, SAC, DREAMER, DIRECTOR, PYTHON];

impl AlgorithmKind {
    pub fn defaults(self) -> &'static Defaults {
        match self {
            Self::Impala => &IMPALA,
            Self::Ppo => &PPO,
            Self::A2c => &A2C,
            Self::A3c => &A3C,
            Self::Dqn => &DQN,
            Self::R2d2 => &R2D2,
            Self::Sac => &SAC,
            Self::Dreamer => &DREAMER,
            Self::Director => &DIRECTOR,
            Self::Python => &PYTHON,
        }
    }

    /// Returns the defaults of a run that began under version 1.
    pub fn defaults_v1(self) -> &'static Defaults {
        match self {
            Self::Ppo => &PPO_V1,
            _ => self.defaults(),
        }
    }
}

/// With a lower entropy cost, self-play keeps to a few lines of play and loses to an opponent that leaves them.
pub const TURN_BASED_ENTROPY_COST: f64 = 0.1;

/// Returns the default entropy cost for a task. The entropy of Box actions has no upper limit and grows with their
/// dimension, so the cost is divided by that dimension.
pub fn entropy_cost(base: f64, box_actions: usize, takes_turns: bool) -> f64 {
    match box_actions {
        0 if takes_turns => TURN_BASED_ENTROPY_COST,
        count => base / count.max(1) as f64,
    }
}

pub const RHO_CLIP: f64 = 1.0;
pub const C_CLIP: f64 = 1.0;

pub const PPO_CLIP: f64 = 0.2;
pub const PPO_EPOCHS: u32 = 4;
/// With fewer epochs, a Gaussian policy is slow to leave an early optimum such as standing still.
pub const PPO_EPOCHS_WITH_BOX_ACTIONS: u32 = 8;
/// The default is lower if the batch has fewer samples or unrolls than this.
pub const PPO_MINIBATCHES: u32 = 8;
pub const PPO_NORMALIZE_ADVANTAGES: bool = true;
pub const KL_TARGET: f64 = 0.01;
pub const KL_INITIAL_COST: f64 = 0.2;

pub const DQN_N_STEPS: u32 = 5;
pub const DQN_TARGET_UPDATE_PERIOD: u32 = 100;
pub const DQN_EPSILON: f64 = 0.05;
pub const DQN_EPSILON_STEPS: u64 = 20_000;

pub const R2D2_N_STEPS: u32 = 5;
/// The default is lower if an unroll is shorter than this.
pub const R2D2_BURN_IN: u32 = 16;
pub const R2D2_TARGET_UPDATE_PERIOD: u32 = 100;
pub const R2D2_EPSILON: f64 = 0.4;
pub const R2D2_EPSILON_EXPONENT: f64 = 7.;

pub const SAC_N_STEPS: u32 = 1;
pub const SAC_TAU: f64 = 0.005;
pub const SAC_INITIAL_TEMPERATURE: f64 = 1.;

/// These three hold for the size `tiny`. The published sizes have the papers' 1 for each.
pub const TINY_VECTOR_WEIGHT: f64 = 20.;
pub const TINY_IMAGINE_EVERY: u32 = 4;
pub const TINY_MANAGER_RATE_FACTOR: f64 = 0.033;
pub const DREAMER_HORIZON: u32 = 15;
pub const DIRECTOR_HORIZON: u32 = 16;
pub const DIRECTOR_GOAL_STEPS: u32 = 8;
pub const DIRECTOR_EXPLORATION_WEIGHT: f64 = 0.1;
pub const DIRECTOR_ENTROPY_TARGET: f64 = 0.5;

pub const ADAM_BETA1: f64 = 0.9;
pub const ADAM_BETA2: f64 = 0.999;
pub const ADAM_EPSILON: f64 = 1e-5;
pub const RMS_PROP_DECAY: f64 = 0.99;
pub const RMS_PROP_MOMENTUM: f64 = 0.0;
pub const RMS_PROP_EPSILON: f64 = 1e-5;

/// The size of a job's own volume, unless its replay needs more.
pub const STORAGE_GIB: u64 = 10;
pub const STEP_TIMEOUT_SECONDS: f64 = 60.;
pub const START_TIMEOUT_SECONDS: f64 = 300.;
pub const MAX_RESTARTS: u32 = 5;

pub const EVALUATION_ENVIRONMENTS: u32 = 8;
pub const EVALUATION_EPISODES: u32 = 1;
pub const EVALUATION_MAX_STEPS: u64 = 100_000;
pub const EVALUATION_INTERVAL_SECONDS: f64 = 30.;
pub const EVALUATION_FINAL_TIMEOUT_SECONDS: f64 = 120.;

pub const GPU_RESOURCE: &str = "nvidia.com/gpu";
/// The remaining memory is for CUDA's contexts and NCCL's buffers, which libtorch's allocator does not count.
pub const GPU_MEMORY_FRACTION: f64 = 0.9;

pub const CHECKPOINT_SECONDS: f64 = 300.;
pub const KEEP_LAST: u32 = 3;

pub const BACKOFF_LIMIT: u32 = 6;
/// The deadline is twice [`START_TIMEOUT_SECONDS`].
pub const PROGRESS_DEADLINE_SECONDS: u32 = 600;

pub const MEMORY_SIZE: u32 = 64;
pub const SEED: u64 = 1;

/// The one default that the CRD stores, because `/scale` needs the field to exist.
pub const ACTORS: u32 = 2;
/// The number of batches that the environments of a classic native task should fill at once, over all actors. It does
/// not apply to a synchronous job.
pub const NATIVE_BATCHES: u32 = 8;
/// The most environments that one actor gets in order to fill [`NATIVE_BATCHES`].
pub const NATIVE_ENVS_PER_ACTOR: u32 = 2048;
/// The default is lower if an actor has fewer environments than this. With replay, it is at least one for each learner.
pub const GROUPS: u32 = 2;
