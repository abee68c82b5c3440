//! What can go wrong.

use rljob_core::unrolls::WrongSize;
use rljob_torch::CollectiveError;
use tch::TchError;

pub type Result<T, E = AgentError> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum AgentError {
    /// The model does not fit the environment's spaces, or the algorithm's settings. No retry can help.
    #[error("{0}")]
    Model(String),
    /// Unrolls, weights or a gradient that do not belong to this job.
    #[error("{0}")]
    Input(String),
    #[error(transparent)]
    Collective(#[from] CollectiveError),
    #[error("libtorch failed: {}", without_backtrace(.0))]
    Torch(TchError),
}

impl From<TchError> for AgentError {
    fn from(error: TchError) -> Self {
        Self::Torch(error)
    }
}

impl From<WrongSize> for AgentError {
    fn from(error: WrongSize) -> Self {
        Self::Input(error.to_string())
    }
}

pub fn without_backtrace(error: &TchError) -> String {
    let mut text = error.to_string();
    text.truncate(text.find("\nException raised from").unwrap_or(text.len()));
    text
}
