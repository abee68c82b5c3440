//! How far training has come.

/// The job's counters before an update. They are the same on all ranks, and they advance independently: an agent with
/// replay makes any number of updates for each collected step.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    /// The environment steps that have been collected for training, each counted once.
    pub env_steps: u64,
    /// The updates that have been made, including skipped ones.
    pub updates: u64,
    /// The version of the weights that policies act with: the value of `updates` when they were published.
    pub weight_version: u64,
    /// The current `stop.envSteps`, for schedules that end there. With `None`, they end where they did at the start.
    pub step_limit: Option<u64>,
}
