//! The request that a worker receives when it starts, and the replies that it can send.

use std::{collections::BTreeMap, os::fd::RawFd};

use rljob_core::space::{Dtype, Space, Spaces};
use serde::Deserialize;
use serde_json::{Value, json};

use super::config::EnvConfig;

macro_rules! source {
    ($name:literal) => {
        include_str!(concat!("../../../python/rljob/worker/", $name, ".py"))
    };
}

macro_rules! modules {
    ($($name:literal)*) => {
        &[$(($name, source!($name))),*]
    };
}

pub const BOOT: &str = source!("boot");
const MODULES: &[(&str, &str)] = modules!(
    "actions" "atari" "config" "env_set" "envpool_provider" "episodes" "faults" "gymnasium_provider" "info_stats"
    "interface" "layers" "masks" "multi_agent" "native" "normalizers" "observations" "padding" "pettingzoo_provider"
    "pettingzoo_returns" "pixels" "reaper" "results" "returns" "screens" "seeding" "serve" "shared_buffer" "single"
    "spaces" "user_warnings" "vector" "vector_patches" "vector_returns" "video" "workdir"
);

/// Returns the start request as JSON. `descriptors` are the socket, the shared memory and the liveness pipe.
pub fn request(config: &EnvConfig, seeds: &[u32], descriptors: [RawFd; 3]) -> String {
    let sources: BTreeMap<_, _> = MODULES.iter().copied().collect();
    json!({
        "sources": sources,
        "descriptors": descriptors,
        "package": config.agent_package.as_deref().map(std::path::Path::to_string_lossy),
        "seeds": seeds,
        "env_steps": config.env_steps,
        "config": config.to_json(),
    })
    .to_string()
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    /// The interpreter is running the worker's code. None of the user's code has run yet.
    Hello,
    /// The first observations are in the shared buffer.
    Ready(Box<Ready>),
    /// A step is done. The worker sends an empty message if there is nothing to report.
    Stepped(Stepped),
    /// The worker has failed, and a restart may help.
    Fault(String),
    /// The environment cannot work as it is configured.
    Unusable(String),
}

#[derive(Debug, Default, Deserialize)]
pub struct Stepped {
    pub episodes: Vec<FinishedEpisode>,
    pub warnings: BTreeMap<String, String>,
}

/// A finished episode: its member, return and length, whether its environment was reset, and a sum and count for each
/// info key.
pub type FinishedEpisode = (usize, f64, u64, bool, Vec<(f64, u64)>);

#[derive(Debug, Deserialize)]
pub struct Ready {
    #[serde(flatten)]
    properties: EnvProperties,
    observation: SpaceDescription,
    action: SpaceDescription,
    interface: Value,
    observation_bounds: Option<String>,
    pub warnings: BTreeMap<String, String>,
}

/// The properties of an environment, which the methods of [`Env`](rljob_core::env::Env) explain. A worker leaves out
/// any that have their default.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default)]
pub struct EnvProperties {
    pub agents: usize,
    pub agent_names: Vec<String>,
    pub frames: u32,
    pub independent_members: bool,
    pub takes_turns: bool,
    pub uses_progress: bool,
}

impl Default for EnvProperties {
    fn default() -> Self {
        Self {
            agents: 1,
            agent_names: Vec::new(),
            frames: 1,
            independent_members: false,
            takes_turns: false,
            uses_progress: false,
        }
    }
}

/// What all copies of an environment must have in common.
#[derive(Clone, Debug, PartialEq)]
pub struct Signature {
    pub spaces: Spaces,
    pub properties: EnvProperties,
}

impl Ready {
    pub fn signature(self) -> Result<Signature, String> {
        let validate = |description: SpaceDescription, role: &str| {
            let space = description.space().and_then(|space| space.check().map(|()| space));
            space.map_err(|why| format!("its {role} space is not supported: {why}"))
        };
        let (observation, action) = (validate(self.observation, "observation")?, validate(self.action, "action")?);
        if self.properties.agents == 0 {
            return Err("it holds no environments or agents".into());
        }
        let spaces = Spaces {
            observation,
            action,
            interface: Some(self.interface.to_string()),
            observation_bounds: self.observation_bounds,
        };
        Ok(Signature { spaces, properties: self.properties })
    }
}

/// A space as `describe` in `rljob/worker/spaces.py` writes it.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
enum SpaceDescription {
    /// A bound of `None` is infinite.
    Box {
        dtype: String,
        shape: Vec<usize>,
        low: Vec<Option<f64>>,
        high: Vec<Option<f64>>,
    },
    Discrete(usize),
    MultiDiscrete(Vec<usize>),
    MultiBinary(usize),
    Tuple(Vec<SpaceDescription>),
    Dict(Vec<(String, SpaceDescription)>),
}

impl SpaceDescription {
    fn space(self) -> Result<Space, String> {
        let bounds =
            |given: Vec<Option<f64>>, infinite| given.into_iter().map(|bound| bound.unwrap_or(infinite)).collect();
        Ok(match self {
            Self::Box { dtype, shape, low, high } => Space::Box {
                dtype: Dtype::named(&dtype).ok_or_else(|| format!("a Box of {dtype}; use float32 or float64"))?,
                shape,
                low: bounds(low, f64::NEG_INFINITY),
                high: bounds(high, f64::INFINITY),
            },
            Self::Discrete(size) => Space::Discrete(size),
            Self::MultiDiscrete(sizes) => Space::MultiDiscrete(sizes),
            Self::MultiBinary(count) => Space::MultiBinary(count),
            Self::Tuple(parts) => Space::Tuple(parts.into_iter().map(Self::space).collect::<Result<_, _>>()?),
            Self::Dict(entries) => {
                let entries = entries.into_iter().map(|(key, part)| Ok((key, part.space()?)));
                Space::Dict(entries.collect::<Result<_, String>>()?)
            }
        })
    }
}
