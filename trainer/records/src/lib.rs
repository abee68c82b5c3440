//! The formats of a run's metrics and TensorBoard events, shared by `rljob run` and by learners on a cluster.

mod line;
pub mod tensorboard;

pub use line::Line;

pub const METRICS: &str = "metrics.jsonl";
pub const LOGS: &str = "logs";
pub const PICTURES: &str = "pictures";

/// Returns the path of a worker's log within the run folder.
pub fn log_path(worker: impl std::fmt::Display) -> String {
    format!("{LOGS}/{worker}.log")
}

/// Returns the path of the newest picture with this name within the run folder.
pub fn picture_path(name: &str) -> String {
    format!("{PICTURES}/{name}.png")
}
