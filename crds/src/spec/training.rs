//! The model and training settings that all algorithms share.

use rljob_config::settings::{Activation, Encoder, Memory, Precision, ValueNetwork};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::bounds::{ABOVE_ZERO, BELOW_ONE, MAX_GPUS, MAX_STEPS};

const MAX_BATCH_SIZE: u32 = 1 << 24;
/// The largest whole number that a double holds exactly.
const MAX_SEED: u64 = (1 << 53) - 1;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ModelSpec {
    /// What reads observations. auto picks from the observation space, per key for a dictionary.
    pub encoder: Option<Encoder>,
    /// In place of encoder: your own PyTorch module, as written by `rljob.save_encoder`. A relative path is looked
    /// up as spec.files describes.
    #[schemars(length(max = 4096))]
    pub encoder_file: Option<String>,
    /// Starts from the weights and normalizers of another job's newest checkpoint, unless this job has one of its
    /// own. It is that job's name in the same storage, or the folder or URI of a run or of one checkpoint.
    #[schemars(length(max = 1024))]
    pub init_from: Option<String>,
    /// The widths of the layers after the encoder. Left out, they follow the encoder and the algorithm.
    #[schemars(length(max = 16), inner(range(min = 1, max = 16_384)))]
    pub hidden: Option<Vec<u32>>,
    /// The non-linearity of the hidden layers. Left out, it follows the encoder and the algorithm.
    pub activation: Option<Activation>,
    /// A recurrent layer, with state kept per environment.
    pub memory: Option<Memory>,
    /// The width of the recurrent layer.
    #[schemars(range(min = 1, max = 8192))]
    pub memory_size: Option<u32>,
    /// Whether the value function shares the policy's network or has its own.
    pub value_network: Option<ValueNetwork>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TrainingSpec {
    /// Consecutive steps of one environment that are collected together. They are trained on together, unless single steps
    /// are drawn from replay.
    #[schemars(range(min = 1, max = 16_384))]
    pub unroll_length: Option<u32>,
    /// The steps of one update, over all ranks. It is a multiple of unrollLength, unless single steps are drawn from replay.
    #[schemars(range(min = 1, max = MAX_BATCH_SIZE))]
    pub batch_size: Option<u32>,
    /// The most steps in one backward pass: a multiple of unrollLength where batchSize is. It bounds memory and does not change the
    /// result. Left out, a rank takes its whole share at once. It is lowered at start-up if it does not fit.
    #[schemars(range(min = 1, max = MAX_BATCH_SIZE))]
    pub micro_batch_size: Option<u32>,
    /// The optimizer's step size.
    #[schemars(range(min = ABOVE_ZERO, max = 1e6))]
    pub learning_rate: Option<f64>,
    /// How learningRate changes over the run: exactly one of linear and points.
    pub learning_rate_schedule: Option<ScheduleSpec>,
    /// Exactly one of adam and rmsProp, as in `rmsProp: {}`.
    pub optimizer: Option<OptimizerSpec>,
    /// The cap on the norm of the whole batch's gradient. 0 turns clipping off.
    #[schemars(range(min = 0, max = 1e9))]
    pub max_grad_norm: Option<f64>,
    /// Clips rewards to plus or minus this for training. Reported returns stay unclipped.
    #[schemars(range(min = ABOVE_ZERO, max = 1e9))]
    pub reward_clip: Option<f64>,
    /// Multiplies rewards for training, after clipping. Reported returns stay unscaled.
    #[schemars(range(min = ABOVE_ZERO, max = 1e9))]
    pub reward_scale: Option<f64>,
    /// Whether to standardise every Box of an observation with running statistics, merged across ranks. Left out, it
    /// applies to all but images of bytes and the inputs of model.encoderFile, and dqn only scales large values down.
    pub normalize_observations: Option<bool>,
    /// Whether to normalize returns with running statistics, merged across ranks.
    pub normalize_returns: Option<bool>,
    /// The standard deviation with which a new policy draws Box actions, where -1 to 1 spans their bounds. Left out, it is
    /// 3 divided by the count of their numbers, but from 0.3 to 1.
    #[schemars(range(min = 0.01, max = 100))]
    pub initial_action_std: Option<f64>,
    /// Seeds the first weights, the environments and action sampling.
    #[schemars(range(max = MAX_SEED))]
    pub seed: Option<u64>,
    /// Runs in lockstep, so that the same manifest gives the same weights. Policy lag is then 0, and
    /// actors.replicas cannot be edited.
    pub deterministic: Option<bool>,
    /// tf32 lets a GPU round the inputs of products to 10 bits. bf16 also runs encoders and hidden layers in
    /// bfloat16. Weights, losses and the optimizer stay in f32.
    pub precision: Option<Precision>,
    /// Which of a learner's GPUs train, numbered from 0 as the learner sees them. Left out, those that do not infer.
    #[schemars(length(min = 1, max = MAX_GPUS), inner(range(max = MAX_GPUS)))]
    pub gpu_indices: Option<Vec<u32>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ScheduleSpec {
    /// Moves in a straight line to a final value, and stays there.
    pub linear: Option<LinearSpec>,
    /// Moves in straight lines through these points, in increasing order of envSteps, and stays at the last.
    #[schemars(length(min = 1, max = 64))]
    pub points: Option<Vec<PointSpec>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LinearSpec {
    /// The final value.
    #[schemars(range(min = 0, max = 1e6))]
    pub to: f64,
    /// When the final value is reached. Left out, this is stop.envSteps, and follows any change of that.
    #[schemars(range(min = 1, max = MAX_STEPS))]
    pub env_steps: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PointSpec {
    /// When the value is reached.
    #[schemars(range(max = MAX_STEPS))]
    pub env_steps: u64,
    /// The value at that step.
    #[schemars(range(min = 0, max = 1e6))]
    pub value: f64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct OptimizerSpec {
    /// Adam, with bias correction.
    pub adam: Option<AdamSpec>,
    /// RMSProp, with optional momentum.
    pub rms_prop: Option<RmsPropSpec>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AdamSpec {
    /// The decay of the mean gradient.
    #[schemars(range(min = 0, max = BELOW_ONE))]
    pub beta1: Option<f64>,
    /// The decay of the mean squared gradient.
    #[schemars(range(min = 0, max = BELOW_ONE))]
    pub beta2: Option<f64>,
    /// Added to the denominator of each step.
    #[schemars(range(min = ABOVE_ZERO, max = 1e6))]
    pub epsilon: Option<f64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RmsPropSpec {
    /// The decay of the mean squared gradient.
    #[schemars(range(min = 0, max = BELOW_ONE))]
    pub decay: Option<f64>,
    /// The decay of the running step. 0 is no momentum.
    #[schemars(range(min = 0, max = BELOW_ONE))]
    pub momentum: Option<f64>,
    /// Added to the denominator of each step.
    #[schemars(range(min = ABOVE_ZERO, max = 1e6))]
    pub epsilon: Option<f64>,
}
