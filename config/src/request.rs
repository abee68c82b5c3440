//! The requests that `rljob eval` and `rljob export` send to the trainer, and its responses. The trainer writes a
//! `Result` as JSON to standard output.

use std::{collections::BTreeMap, path::PathBuf};

use serde::{Deserialize, Serialize};

/// The checkpoint to load, and how its policy chooses actions.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PolicySource {
    /// The folder or URI of a run, or of one checkpoint.
    pub location: String,
    /// Whether to load the checkpoint with the best mean return instead of the newest.
    pub best: bool,
    /// Whether to sample actions as in training instead of taking the most likely action.
    pub sample: bool,
    /// The Python interpreter to use instead of the one that the job named.
    pub python: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Evaluate {
    pub subject: PolicySource,
    pub episodes: u32,
    pub seed: u64,
    /// The step limit of each episode.
    pub max_steps: u64,
    pub video: Option<PathBuf>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Export {
    pub subject: PolicySource,
    pub folder: PathBuf,
}

/// The checkpoint that was used.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Origin {
    pub checkpoint: String,
    pub environment: String,
    pub updates: u64,
    pub env_steps: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Evaluated {
    #[serde(flatten)]
    pub origin: Origin,
    /// The return of each episode. With several agents, each agent's episode has an entry.
    pub returns: Vec<f64>,
    /// This field and the next two are means over the same episodes as `returns`.
    pub episode_length: Option<f64>,
    pub agent_returns: BTreeMap<String, f64>,
    pub info: BTreeMap<String, f64>,
}
