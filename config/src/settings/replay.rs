//! The settings of replay, and the memory that it needs.

use serde::{Deserialize, Serialize};

use super::{
    environment::{Environment, PIN_PAD, PythonProvider, SYNTHETIC},
    model::Memory,
    resolved::Settings,
};

/// The bytes of a step besides its observation: its action, reward and priority, and the indices of its frames.
const STEP_OVERHEAD: f64 = 96.;
/// The bytes of bookkeeping for each segment, which is the part of an unroll that lies in one episode.
const SEGMENT_OVERHEAD: f64 = 640.;
const ATARI_FRAME_BYTES: u64 = 84 * 84;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Replay {
    /// The number of steps that all shards together hold.
    pub capacity: u64,
    /// The number of steps that are collected before the first update.
    pub min_size: u64,
    /// The number of steps that are trained on for each further step that is collected.
    pub samples_per_insert: f64,
    /// An item is drawn in proportion to its priority to this power. 0 is uniform sampling.
    pub priority_exponent: f64,
    /// The power of the importance weights.
    pub importance_exponent: f64,
}

/// The bytes of an observation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ObservationSize {
    pub whole: u64,
    /// The bytes that each step adds. In a stack of frames, only one frame is new.
    pub new: u64,
}

impl ObservationSize {
    /// What is assumed of an environment that only Python can describe.
    pub const ASSUMED: Self = Self::plain(1000);

    pub const fn plain(bytes: u64) -> Self {
        Self { whole: bytes, new: bytes }
    }

    /// Adds bytes that are stored with every observation.
    pub const fn plus(self, bytes: u64) -> Self {
        Self { whole: self.whole + bytes, new: self.new + bytes }
    }
}

impl Environment {
    /// Returns the size of an observation if the settings alone determine it.
    pub fn observation_size(&self) -> Option<ObservationSize> {
        let Some(python) = &self.python else {
            if self.id == PIN_PAD {
                let has_pixels = self.kwargs.get("pixels").is_some_and(|pixels| pixels == true);
                return Some(ObservationSize::plain(if has_pixels { 64 * 64 * 3 } else { 31 * 4 }));
            }
            let shape = self.kwargs.get("observationShape").and_then(|shape| shape.as_array());
            let Some(shape) = shape.filter(|_| self.id == SYNTHETIC) else {
                // No classic task observes more than six floats.
                return Some(ObservationSize::plain(24));
            };
            let elements = shape.iter().filter_map(|side| side.as_u64()).fold(1, u64::saturating_mul);
            // Synthetic-v0 fills an image with one value, so the frames of a stack are equal.
            return Some(match &shape[..] {
                [frames, _, _] => {
                    let frames = frames.as_u64().filter(|frames| (1..=16).contains(frames)).unwrap_or(1);
                    ObservationSize { whole: elements, new: elements / frames }
                }
                _ => ObservationSize::plain(elements.saturating_mul(4)),
            });
        };
        if let Some(pixels) = python.pixels {
            return Some(ObservationSize::plain(u64::from(pixels.width) * u64::from(pixels.height) * 3));
        }
        let is_atari = python.expects_atari
            || self.id.contains("ALE/")
            || self.id.contains("NoFrameskip")
            || (python.provider == PythonProvider::EnvPool && self.id.ends_with("-v5") && !is_mujoco(&self.id));
        is_atari.then_some(match python.atari_preprocessing {
            true => ObservationSize { whole: 4 * ATARI_FRAME_BYTES, new: ATARI_FRAME_BYTES },
            false => ObservationSize::plain(210 * 160 * 3),
        })
    }
}

/// EnvPool's ids of Atari games and of MuJoCo's tasks have the same version.
fn is_mujoco(id: &str) -> bool {
    ["Ant-", "HalfCheetah-", "Hopper-", "Humanoid", "Inverted", "Pusher-", "Reacher-", "Swimmer-", "Walker2d-"]
        .iter()
        .any(|task| id.starts_with(task))
}

/// The memory that a full replay buffer needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ReplayMemory {
    pub bytes_per_step: u64,
    pub bytes_per_learner: u64,
    pub bytes: u64,
}

impl Settings {
    /// Returns whether each of an actor's groups serves one learner only. An environment's consecutive unrolls then
    /// reach the same shard of replay, where they are joined.
    pub fn pins_groups(&self) -> bool {
        let is_scheduled = self.training.lockstep_actors.is_some();
        self.replay.is_some() && !is_scheduled && self.actors.groups.is_multiple_of(self.learners.replicas)
    }

    /// Estimates the memory of a full replay buffer, for the observations that the settings determine or else for
    /// [assumed](ObservationSize::ASSUMED) ones. Returns `None` for an on-policy agent.
    pub fn planned_replay_memory(&self) -> Option<ReplayMemory> {
        self.replay_memory(self.planned_observation_size(), 0.)
    }

    /// Like [`Self::planned_replay_memory`], for the bytes in storage. There, unrolls share no frames with each other.
    pub fn planned_replay_storage(&self) -> Option<u64> {
        let unrolls = self.replay?.capacity / u64::from(self.training.unroll_length);
        let first_observations = unrolls.saturating_mul(self.planned_observation_size().whole);
        Some(self.planned_replay_memory()?.bytes.saturating_add(first_observations))
    }

    pub(super) fn planned_observation_size(&self) -> ObservationSize {
        self.environment.observation_size().unwrap_or(ObservationSize::ASSUMED)
    }

    /// `episodes_per_step` may be 0 if episodes are long or their length is not known.
    pub fn replay_memory(&self, observation: ObservationSize, episodes_per_step: f64) -> Option<ReplayMemory> {
        let capacity = self.replay?.capacity;
        let state_values = match (self.world_model(), self.model.memory) {
            (Some(model), _) => {
                let dimensions = model.size.dimensions();
                (dimensions.recurrent + dimensions.latents) as u32
            }
            (_, Memory::None) => 0,
            (_, Memory::Gru) => self.model.memory_size,
            (_, Memory::Lstm) => 2 * self.model.memory_size,
        };
        // A segment holds two recurrent states. An unroll shares its first observation with the one that it is joined to.
        let is_joined = self.learners.replicas == 1 || self.pins_groups();
        let first_observation = if is_joined { observation.new.min(1000) } else { observation.whole };
        let per_segment = SEGMENT_OVERHEAD + 8. * f64::from(state_values);
        let per_unroll = (per_segment + first_observation as f64) / f64::from(self.training.unroll_length);
        // The end of an episode begins another segment, with a new observation. 2% of the observations allow for some.
        let new = observation.new as f64;
        let per_step = new + STEP_OVERHEAD + per_unroll + (episodes_per_step * (per_segment + new)).max(0.02 * new);
        let bytes_per_step = per_step.ceil() as u64;
        let bytes = bytes_per_step.saturating_mul(capacity);
        Some(ReplayMemory { bytes_per_step, bytes_per_learner: bytes.div_ceil(self.learners.replicas.into()), bytes })
    }
}

/// Formats a number of bytes with a decimal unit, as in `7.3 GB`.
pub fn format_bytes(bytes: u64) -> String {
    let units = [(1e12, "TB"), (1e9, "GB"), (1e6, "MB"), (1e3, "kB")];
    match units.into_iter().find(|(unit, _)| bytes as f64 >= *unit) {
        Some((unit, name)) => format!("{:.1} {name}", bytes as f64 / unit),
        None => format!("{bytes} bytes"),
    }
}
