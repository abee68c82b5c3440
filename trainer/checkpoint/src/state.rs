//! `state.json`: all of a checkpoint that is not an array.

use rljob_config::{
    Settings,
    folder::Change,
    outcome::{RETURN_WINDOW, Score},
};
use rljob_core::{episodes::Episode, space::Spaces};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct State {
    pub counters: Counters,
    pub spaces: Spaces,
    /// Those that it was trained with.
    pub settings: Settings,
}

/// Schedules follow from the steps, and a learner's random numbers from the seed and the updates.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Counters {
    /// 0 for a job without storage.
    pub lineage: u32,
    pub updates: u64,
    pub env_steps: u64,
    pub seconds: f64,
    /// The sum of the policy lags of all steps.
    pub total_lag: u64,
    pub episodes: u64,
    pub skipped_updates: u64,
    /// Of the latest episodes, oldest first.
    pub returns: Vec<f64>,
    /// The same episodes whole, but for any that the first release played.
    #[serde(default)]
    pub latest_episodes: Vec<Episode>,
    pub environment_restarts: u64,
    pub evaluation: Option<Score>,
    /// The `stop.envSteps` at which schedules end, if any follows it.
    pub step_limit: Option<u64>,
    /// Oldest first.
    #[serde(default)]
    pub changes: Vec<Change>,
}

/// `None` until an episode has ended.
pub fn mean_return<'a>(returns: impl ExactSizeIterator<Item = &'a f64>) -> Option<f64> {
    let count = returns.len() as f64;
    Some(returns.sum::<f64>() / count).filter(|mean| mean.is_finite())
}

/// It both stops a job and ranks its checkpoints. A mean of fewer episodes could be luck.
pub fn full_window_return<'a>(returns: impl ExactSizeIterator<Item = &'a f64>) -> Option<f64> {
    Some(returns).filter(|returns| returns.len() >= RETURN_WINDOW).and_then(mean_return)
}
