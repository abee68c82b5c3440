//! What `rljob eval` and `rljob export` ask of the trainer. It answers on standard output, with a `Result` as JSON.

use std::{collections::BTreeMap, path::PathBuf};

use serde::{Deserialize, Serialize};

/// A checkpoint, and how to act with it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Subject {
    /// The folder or URI of a run, or of one checkpoint.
    pub location: String,
    /// The one with the best mean return, in place of the newest.
    pub best: bool,
    /// Draws actions as in training, in place of taking the likeliest.
    pub sample: bool,
    /// In place of the interpreter that the job named.
    pub python: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Evaluate {
    pub subject: Subject,
    pub episodes: u32,
    pub seed: u64,
    /// For each episode.
    pub most_steps: u64,
    pub video: Option<PathBuf>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Export {
    pub subject: Subject,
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
    /// With several agents, each one's.
    pub returns: Vec<f64>,
    /// These three are means over the same episodes.
    pub episode_length: Option<f64>,
    pub agent_returns: BTreeMap<String, f64>,
    pub info: BTreeMap<String, f64>,
}
