//! The errors of claiming and using GPUs.

use rljob_config::outcome::Outcome;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum GpuError {
    #[error("this trainer was built against a torch without CUDA")]
    CpuBuild,
    #[error("libtorch's CUDA libraries did not load, as happens in the CPU image: {0}")]
    Libraries(String),
    /// Fewer GPUs are visible than the worker needs.
    #[error("{0}")]
    TooFew(String),
    /// This libtorch does not support the GPU or its driver.
    #[error("{0}")]
    Unsupported(String),
    /// An environment variable has a value that is not allowed.
    #[error("{0}")]
    Variable(String),
    #[error(transparent)]
    Failed(#[from] GpuFailure),
}

impl GpuError {
    /// Returns whether restarting the worker may succeed. A GPU that is missing in a job that `has_run` has most likely failed.
    pub fn is_retryable(&self, has_run: bool) -> bool {
        matches!(self, Self::Failed(_)) || (matches!(self, Self::TooFew(_)) && has_run)
    }
}

/// The failure of a GPU, which this process cannot use again. A new process may be able to use it, or get another GPU.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the GPU cuda:{index} ({name}) failed: {cause}")]
pub struct GpuFailure {
    pub(crate) index: u32,
    pub(crate) name: String,
    pub(crate) cause: String,
}

impl GpuFailure {
    /// Returns the retryable failure that a worker reports on exit.
    pub fn outcome(&self) -> Outcome {
        Outcome::failure("GpuFailed", self.to_string(), true)
    }
}
