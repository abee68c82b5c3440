//! `state.json`: all of a checkpoint that is not an array.

use rljob_config::{
    Settings,
    folder::Change,
    outcome::{RETURN_WINDOW, Score},
};
use rljob_core::{episodes::Episode, space::Spaces};
use rljob_replay::Limiter;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct State {
    pub counters: SavedCounters,
    pub spaces: Spaces,
    /// The settings that the checkpoint was trained with.
    pub settings: Settings,
}

/// A job's progress. Schedules are derived from the steps, and a learner's random numbers from the seed and the
/// updates, so neither is stored.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SavedCounters {
    /// The fencing epoch, or 0 for a job without storage.
    #[serde(rename = "lineage")]
    pub fencing_epoch: u32,
    pub updates: u64,
    pub env_steps: u64,
    pub seconds: f64,
    /// The sum of the policy lags of all steps.
    pub total_lag: u64,
    pub episodes: u64,
    pub skipped_updates: u64,
    /// The returns of the latest episodes, oldest first.
    pub returns: Vec<f64>,
    /// The full records of the episodes in `returns`. Release 0.1 did not store them, so episodes that it played are
    /// missing.
    #[serde(default)]
    pub latest_episodes: Vec<Episode>,
    pub environment_restarts: u64,
    /// The result of the latest evaluation.
    pub evaluation: Option<Score>,
    /// The `stop.envSteps` at which schedules end, if any schedule depends on it.
    pub step_limit: Option<u64>,
    /// The changes made when the job was resumed, oldest first. Release 0.1 did not store them.
    #[serde(default)]
    pub changes: Vec<Change>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replay: Option<ReplayCounters>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ReplayCounters {
    pub limiter: Limiter,
    /// The fencing epoch in which the run began. Replay of an earlier epoch is left from a run that was given up.
    pub first_epoch: u32,
}

/// Returns the mean of `returns`, or `None` if there are none or the mean is not finite.
pub fn mean_return<'a>(returns: impl ExactSizeIterator<Item = &'a f64>) -> Option<f64> {
    let count = returns.len() as f64;
    Some(returns.sum::<f64>() / count).filter(|mean| mean.is_finite())
}

/// Returns the mean of `returns` if they fill the window, since a mean of fewer episodes could be luck. This mean both
/// stops a job and ranks its checkpoints.
pub fn full_window_return<'a>(returns: impl ExactSizeIterator<Item = &'a f64>) -> Option<f64> {
    if returns.len() >= RETURN_WINDOW { mean_return(returns) } else { None }
}
