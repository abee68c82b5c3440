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
    /// In libtorch's words, which have the sizes.
    #[error("{0}")]
    OutOfMemory(String),
    #[error("libtorch failed: {}", without_backtrace(.0))]
    Torch(TchError),
}

impl From<TchError> for AgentError {
    fn from(error: TchError) -> Self {
        let text = without_backtrace(&error);
        // The last is what a convolution says when none of cuDNN's plans gets its workspace.
        let signs = ["out of memory", "can't allocate memory", "ALLOC_FAILED", "bad_alloc", "unable to find an engine"];
        if signs.iter().any(|sign| text.contains(sign)) { Self::OutOfMemory(text) } else { Self::Torch(error) }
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
