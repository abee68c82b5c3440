//! What a run folder records of training, whether `rljob run` writes it or a learner on a cluster does.

mod line;
pub mod tensorboard;

pub use line::Line;

pub const METRICS: &str = "metrics.jsonl";
pub const LOGS: &str = "logs";

/// Its path within the run folder.
pub fn log_of(worker: impl std::fmt::Display) -> String {
    format!("{LOGS}/{worker}.log")
}
