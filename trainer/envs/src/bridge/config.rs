//! The configuration of a Python environment.

use std::{path::PathBuf, time::Duration};

use serde::Serialize;
use serde_json::{Map, Value, json};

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
    /// The wrappers to apply, innermost first.
    pub wrappers: Vec<Wrapper>,
    /// Whether to apply the standard preprocessing if the environment is an Atari game.
    pub atari_preprocessing: bool,
    /// Whether to warn if the Atari preprocessing does not apply.
    pub expects_atari: bool,
    /// Whether the trainer normalizes observations, and so can replace wrappers that do.
    pub normalizes_observations: bool,
    /// Whether the agent compresses observations itself, and so has no normalizer.
    pub uses_symlog: bool,
    /// Whether the trainer normalizes returns, and so can replace wrappers that normalize rewards.
    pub normalizes_returns: bool,
    /// Whether to present the environment as the first release did, for a model that began under that release.
    pub first_release: bool,
    /// With an agent in Python, the folder of the `rljob` package, which a module that also defines the agent imports.
    /// Such an agent gets whole bounds, and its Box actions are not rescaled.
    pub agent_package: Option<PathBuf>,
    /// Whether an episode that terminates has a final observation.
    pub keeps_terminal: bool,
    /// The job's step count, for environments that follow the training progress.
    pub env_steps: u64,
    /// If set, observations are rendered frames of this size.
    pub pixels: Option<Pixels>,
    pub info_keys: Vec<String>,
    /// The file for a video of the first episode. Only a group of one environment supports it.
    pub video: Option<String>,
    /// Directories to put first on the Python path. The first one in which the environment finds its files becomes the
    /// working directory.
    pub paths: Vec<PathBuf>,
    /// The time allowed for one step of all a worker's environments, including any resets.
    pub step_timeout: Duration,
    /// The time allowed for a worker to start, make its environments and reset them.
    pub start_timeout: Duration,
    /// The restarts allowed for one worker within ten minutes. The next fault is
    /// [`EnvError::Failed`](rljob_core::env::EnvError::Failed).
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
    pub(super) fn name(&self) -> &str {
        self.id.as_deref().or(self.factory.as_deref()).unwrap_or("the environment")
    }

    /// Formats `cause` for the job's status: one line of bounded length, which starts with the environment's name.
    pub(super) fn status_line(&self, cause: &str) -> String {
        const MAX_CHARACTERS: usize = 600;
        let whole = format!("{}: {cause}", self.name());
        let words: Vec<_> =
            whole.split(|c: char| c.is_whitespace() || c.is_control()).filter(|w| !w.is_empty()).collect();
        words.join(" ").chars().take(MAX_CHARACTERS).collect()
    }

    /// Returns the fields of `EnvConfig` in `rljob/worker/config.py`.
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
            "uses_symlog": self.uses_symlog,
            "normalizes_returns": self.normalizes_returns,
            "first_release": self.first_release,
            "keeps_terminal": self.keeps_terminal,
            "python_agent": self.agent_package.is_some(),
        })
    }
}
