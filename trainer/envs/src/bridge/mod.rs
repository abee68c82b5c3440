//! Python environments, in worker processes.
//!
//! ```text
//!  Pool ── Worker ── Process ◄─ socket: "step these", "done", or a fault ─► python (trainer/python/rljob/worker)
//!    │        └───── Board   ◄─ shared memory: actions, outcomes, observations ─┘
//!    └──── Worker …
//! ```
//!
//! Nothing that a worker writes is passed on until it has been copied out and checked. A worker that faults in any
//! way is replaced, with all its environments.

mod board;
mod checks;
mod launch;
mod output;
mod pool;
mod process;
mod protocol;
mod worker;

use std::{path::PathBuf, time::Duration};

use rljob_core::{
    env::{Env, EnvError},
    seed::Key,
};
use serde::Serialize;
use serde_json::{Map, Value};

/// How long a worker has to close its environments.
pub const CLOSE_TIMEOUT: Duration = Duration::from_secs(30);

/// How to make an environment. Exactly one of `id` and `factory` is set.
#[derive(Clone, Debug)]
pub struct EnvConfig {
    /// The interpreter. `None` means `python3`, or else `python`, on `PATH`.
    pub python: Option<String>,
    pub provider: Provider,
    pub id: Option<String>,
    /// `module:function`.
    pub factory: Option<String>,
    pub kwargs: Map<String, Value>,
    /// Innermost first.
    pub wrappers: Vec<Wrapper>,
    /// Applies only if the environment is an Atari game.
    pub atari_preprocessing: bool,
    /// Whether to warn if it does not apply.
    pub expects_atari: bool,
    /// Whether the trainer's normalisers are there to stand in for wrappers that learn statistics.
    pub normalizes_observations: bool,
    pub normalizes_returns: bool,
    /// Presents the environment as the first release did, to a model that was trained so.
    pub first_release: bool,
    /// The job's count, for environments that ask for it.
    pub env_steps: u64,
    /// Observe rendered frames of this size.
    pub pixels: Option<Pixels>,
    pub info_keys: Vec<String>,
    /// The file for a video of the first episode. Only for a group of one environment.
    pub video: Option<String>,
    /// Put first on the Python path. The first in which the environment finds its files is its current folder.
    pub paths: Vec<PathBuf>,
    /// For one step of all a worker's environments, with any resets.
    pub step_timeout: Duration,
    /// For a worker to start, make its environments and reset them.
    pub start_timeout: Duration,
    /// Of one worker within ten minutes. The next fault is [`EnvError::Failed`].
    pub max_restarts: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Provider {
    Gymnasium,
    EnvPool,
    PettingZoo,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Wrapper {
    /// `module:Class`, or a bare name in `gymnasium.wrappers`.
    pub name: String,
    pub kwargs: Map<String, Value>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Pixels {
    pub width: u32,
    pub height: u32,
}

impl EnvConfig {
    fn name(&self) -> &str {
        self.id.as_deref().or(self.factory.as_deref()).unwrap_or("the environment")
    }

    /// One line for status, however long or strange the cause.
    fn line(&self, cause: &str) -> String {
        const MAX_CHARACTERS: usize = 600;
        let whole = format!("{}: {cause}", self.name());
        let words: Vec<_> =
            whole.split(|c: char| c.is_whitespace() || c.is_control()).filter(|w| !w.is_empty()).collect();
        words.join(" ").chars().take(MAX_CHARACTERS).collect()
    }
}

/// One environment for each key, spread over at most `workers` processes that step in parallel.
///
/// If a worker had to be restarted on the way, the first step says so with [`EnvError::Restarted`].
pub fn start(recipe: &EnvConfig, keys: &[Key], workers: usize) -> Result<Box<dyn Env>, EnvError> {
    if recipe.id.is_some() == recipe.factory.is_some() {
        return Err(EnvError::Unusable("set exactly one of environment.id and environment.factory".into()));
    }
    assert!(!keys.is_empty(), "a group has at least one environment");
    Ok(Box::new(pool::Pool::start(recipe, keys, workers.clamp(1, keys.len()))?))
}
