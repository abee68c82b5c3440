//! What a worker is told when it starts, and what it can answer.

use std::{collections::BTreeMap, os::fd::RawFd};

use rljob_core::space::{Dtype, Space, Spaces};
use serde::Deserialize;
use serde_json::{Value, json};

use super::EnvConfig;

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
    "actions" "agents" "atari" "board" "copies" "engines" "episodes" "faults" "film" "folders" "gym" "interface"
    "layers" "masks" "normalizers" "notices" "observations" "padding" "pixels" "pool" "reaper" "recipe" "score"
    "screens" "seeding" "serve" "single" "spaces" "tallies" "vector" "vector_score" "zoo" "zoo_score"
);

/// `descriptors` are those of the socket, the shared memory and the lifeline.
pub fn request(recipe: &EnvConfig, seeds: &[u32], descriptors: [RawFd; 3]) -> String {
    let sources: BTreeMap<_, _> = MODULES.iter().copied().collect();
    let (env_steps, recipe) = (recipe.env_steps, recipe.to_json());
    json!({"sources": sources, "descriptors": descriptors, "seeds": seeds, "env_steps": env_steps, "recipe": recipe})
        .to_string()
}

impl EnvConfig {
    /// The fields of `EnvConfig` in `rljob/worker/recipe.py`.
    pub fn to_json(&self) -> Value {
        let absolute = self.paths.iter().map(|path| std::path::absolute(path).unwrap_or_else(|_| path.clone()));
        json!({
            "provider": self.provider,
            "id": self.id,
            "factory": self.factory,
            "kwargs": self.kwargs,
            "wrappers": self.wrappers,
            "atari_preprocessing": self.atari_preprocessing,
            "pixels": self.pixels,
            "info_keys": self.info_keys,
            "video": self.video,
            "paths": absolute.map(|path| path.to_string_lossy().into_owned()).collect::<Vec<_>>(),
            "expects_atari": self.expects_atari,
            "normalizes_observations": self.normalizes_observations,
            "normalizes_returns": self.normalizes_returns,
            "first_release": self.first_release,
        })
    }
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    /// The interpreter runs our code. None of the user's has run yet.
    Hello,
    /// The first observations are on the board.
    Ready(Box<Ready>),
    /// Sent as an empty message if there is nothing to report.
    Stepped(Stepped),
    BoxError(String),
    Unusable(String),
}

#[derive(Debug, Default, Deserialize)]
pub struct Stepped {
    pub episodes: Vec<Ended>,
    pub warnings: BTreeMap<String, String>,
}

/// An episode: its member, its return, its length, whether its environment was reset, and the tallies of its info.
pub type Ended = (usize, f64, u64, bool, Vec<(f64, u64)>);

#[derive(Debug, Deserialize)]
pub struct Ready {
    #[serde(flatten)]
    facts: Facts,
    observation: Described,
    action: Described,
    interface: Value,
    observation_bounds: Option<String>,
    pub warnings: BTreeMap<String, String>,
}

/// The methods of [`Env`](rljob_core::env::Env) say what each means.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default)]
pub struct Facts {
    pub agents: usize,
    pub agent_names: Vec<String>,
    pub frames: u32,
    pub alone: bool,
    pub takes_turns: bool,
    pub follows_progress: bool,
}

impl Default for Facts {
    fn default() -> Self {
        Self {
            agents: 1,
            agent_names: Vec::new(),
            frames: 1,
            alone: false,
            takes_turns: false,
            follows_progress: false,
        }
    }
}

/// What all copies of an environment must have in common.
#[derive(Clone, Debug, PartialEq)]
pub struct Signature {
    pub spaces: Spaces,
    pub facts: Facts,
}

impl Ready {
    pub fn signature(self) -> Result<Signature, String> {
        let sound = |described: Described, role: &str| {
            let space = described.space().and_then(|space| space.check().map(|()| space));
            space.map_err(|why| format!("its {role} space is not supported: {why}"))
        };
        let (observation, action) = (sound(self.observation, "observation")?, sound(self.action, "action")?);
        if self.facts.agents == 0 {
            return Err("it holds no environments or agents".into());
        }
        let spaces = Spaces {
            observation,
            action,
            interface: Some(self.interface.to_string()),
            observation_bounds: self.observation_bounds,
        };
        Ok(Signature { spaces, facts: self.facts })
    }
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Described {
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
    Tuple(Vec<Described>),
    Dict(Vec<(String, Described)>),
}

impl Described {
    fn space(self) -> Result<Space, String> {
        let bounds = |given: Vec<Option<f64>>, none| given.into_iter().map(|bound| bound.unwrap_or(none)).collect();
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
