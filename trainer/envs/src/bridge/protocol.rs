//! What a worker is told when it starts, and what it can answer.

use std::{collections::BTreeMap, os::fd::RawFd};

use rljob_core::space::{Dtype, Space, Spaces};
use serde::Deserialize;
use serde_json::json;

use super::Recipe;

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
    "actions" "atari" "board" "faults" "film" "gym" "layers" "masks" "observations" "padding" "pixels" "pool" "recipe"
    "score" "seeding" "serve" "single" "spaces" "tallies" "vector" "zoo"
);

/// `descriptors` are those of the socket, the shared memory and the lifeline.
pub fn request(recipe: &Recipe, seeds: &[u32], descriptors: [RawFd; 3]) -> String {
    let absolute = recipe.paths.iter().map(|path| std::path::absolute(path).unwrap_or_else(|_| path.clone()));
    let request = json!({
        "sources": MODULES.iter().copied().collect::<BTreeMap<_, _>>(),
        "descriptors": descriptors,
        "seeds": seeds,
        "recipe": {
            "provider": recipe.provider,
            "id": recipe.id,
            "factory": recipe.factory,
            "kwargs": recipe.kwargs,
            "wrappers": recipe.wrappers,
            "atari_preprocessing": recipe.atari_preprocessing,
            "pixels": recipe.pixels,
            "info_keys": recipe.info_keys,
            "video": recipe.video,
            "paths": absolute.map(|path| path.to_string_lossy().into_owned()).collect::<Vec<_>>(),
        },
    });
    request.to_string()
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    /// The interpreter runs our code. None of the user's has run yet.
    Hello,
    /// The first observations are on the board.
    Ready(Ready),
    /// Sent as an empty message.
    Stepped,
    Fault(String),
    Unusable(String),
}

#[derive(Debug, Deserialize)]
pub struct Ready {
    agents: usize,
    frames: u32,
    alone: bool,
    observation: Described,
    action: Described,
}

/// What all copies of an environment must have in common.
#[derive(Clone, Debug, PartialEq)]
pub struct Signature {
    pub spaces: Spaces,
    pub agents: usize,
    pub frames_per_step: u32,
    pub members_play_alone: bool,
}

impl Ready {
    pub fn signature(self) -> Result<Signature, String> {
        let sound = |described: Described, role: &str| {
            let space = described.space().and_then(|space| space.check().map(|()| space));
            space.map_err(|why| format!("its {role} space is not supported: {why}"))
        };
        let spaces =
            Spaces { observation: sound(self.observation, "observation")?, action: sound(self.action, "action")? };
        if self.agents == 0 {
            return Err("it holds no environments or agents".into());
        }
        Ok(Signature { spaces, agents: self.agents, frames_per_step: self.frames, members_play_alone: self.alone })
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
