//! The agent's errors.

use rljob_core::{error::WrongSize, space::Spaces};
use rljob_torch::CollectiveError;
use tch::TchError;

pub type Result<T, E = AgentError> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum AgentError {
    /// The model does not fit the environment's spaces, or the algorithm's settings. No retry can help.
    #[error("{0}")]
    Model(String),
    /// Unrolls, weights or a gradient do not belong to this job.
    #[error("{0}")]
    Input(String),
    /// The user's agent in Python has failed. `reason` is that of the job's outcome.
    #[error("{message}")]
    UserCode { reason: &'static str, message: String },
    #[error(transparent)]
    Collective(#[from] CollectiveError),
    /// It holds libtorch's message, which has the sizes.
    #[error("{0}")]
    OutOfMemory(String),
    #[error("libtorch failed: {}", without_backtrace(.0))]
    Torch(TchError),
}

impl AgentError {
    /// Returns the error for settings that do not fit the spaces. `cause` should name the fix.
    pub fn model_mismatch(spaces: &Spaces, cause: &str) -> Self {
        Self::Model(format!("the model does not fit {spaces}: {cause}"))
    }

    /// Returns true if the GPU failed, in which case another start may succeed. libtorch reports this only as text.
    pub fn is_device_failure(&self) -> bool {
        self.to_string().contains("CUDA error")
    }
}

impl From<TchError> for AgentError {
    fn from(error: TchError) -> Self {
        let text = without_backtrace(&error);
        // libtorch reports this only as text. The last is a convolution's message when none of cuDNN's plans gets its workspace.
        let patterns =
            ["out of memory", "can't allocate memory", "ALLOC_FAILED", "bad_alloc", "unable to find an engine"];
        if patterns.iter().any(|pattern| text.contains(pattern)) { Self::OutOfMemory(text) } else { Self::Torch(error) }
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
