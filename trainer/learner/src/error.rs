//! Why a learner stops early, and how its runner hears of it.

use std::fmt::Display;

use rljob_agent::AgentError;
use rljob_config::outcome::Outcome;
use rljob_core::BoxError;
use rljob_torch::{CollectiveError, GpuError, GpuFailure};

#[derive(Debug, thiserror::Error)]
pub enum LearnerError {
    #[error("learners.gpus asks for GPUs, but {0}. Set learners.gpus to 0 to train on the CPU")]
    NoGpu(GpuError),
    #[error(transparent)]
    GpuFailed(#[from] GpuFailure),
    #[error("{0}")]
    Model(String),
    #[error("{0}")]
    OutOfMemory(String),
    #[error("inference failed: {0}")]
    Inference(BoxError),
    #[error("the update failed: {0}")]
    Update(AgentError),
    #[error("contact with another rank was lost: {0}")]
    PeerLost(#[from] CollectiveError),
    #[error("{0}; learners must reach each other on any TCP port, so check firewalls and NetworkPolicies")]
    PeerUnreachable(String),
    #[error("after {updates} updates the ranks' weights differ; their checksums are {}", checksums.join(", "))]
    Diverged { updates: u64, checksums: Vec<String> },
    #[error(
        "{count} updates in a row were skipped, the last because {cause}. Lower training.learningRate, or bound \
         rewards with training.rewardClip or training.rewardScale"
    )]
    NonFinite { count: u32, cause: String },
    /// The ranks re-form, which starts the timetable again.
    #[error("actor {0} was lost, so from here this run cannot be repeated exactly")]
    LockstepActorLost(u32),
    #[error("stopped by a signal")]
    Interrupted,
    #[error("this learner was replaced: {0}")]
    Superseded(String),
    #[error("{0}")]
    Storage(String),
    #[error("no checkpoint is whole: {0}. Restore one, or remove them all to start again")]
    Damaged(String),
    #[error("{0}")]
    Foreign(String),
    #[error(
        "{0}, and is left as it is. Give this job a folder of its own with storage.folder. To start from the weights \
         there, also name that folder in model.initFrom. If its owner is gone for good and this job is to carry on \
         its work, delete owner.json there"
    )]
    Owned(String),
    #[error("the last checkpoint could not be written: {0}")]
    Unsaved(String),
    /// One of this learner's further ranks failed, in its own words.
    #[error("{}", .0.message)]
    Child(Box<Outcome>),
    /// The serving thread's own error is the cause.
    #[error("the learner stopped serving actors")]
    ServingStopped,
    #[error("could not {action}: {cause}")]
    System { action: &'static str, cause: String },
}

impl LearnerError {
    pub(crate) fn system(action: &'static str, cause: impl Display) -> Self {
        Self::System { action, cause: cause.to_string() }
    }

    pub(crate) fn dissolved() -> Self {
        CollectiveError::dissolved().into()
    }

    /// Whether the rank's last state is sound, and still the job's.
    pub(crate) fn spares_the_state(&self) -> bool {
        use LearnerError::*;
        matches!(self, PeerLost(_) | LockstepActorLost(_) | Interrupted | ServingStopped)
    }

    pub(crate) fn inference(fault: BoxError) -> Self {
        match fault.downcast_ref() {
            Some(AgentError::OutOfMemory(cause)) => Self::OutOfMemory(format!(
                "inference ran out of memory; raise actors.groups or learners.gpuMemoryFraction, or give it a GPU of \
                 its own. {cause}"
            )),
            _ => Self::Inference(fault),
        }
    }

    pub fn outcome(&self) -> Outcome {
        // A GPU can fail for reasons of its own, which another start may escape.
        let is_the_device = self.to_string().contains("CUDA error");
        let (reason, retryable) = match self {
            Self::NoGpu(_) => ("NoGpu", false),
            Self::GpuFailed(failure) => return failure.outcome(),
            Self::Model(_) => ("ModelMismatch", false),
            Self::Inference(_) => ("InferenceFailed", is_the_device),
            Self::Update(_) => ("UpdateFailed", is_the_device),
            Self::PeerLost(_) => (Outcome::PEER_LOST, true),
            Self::PeerUnreachable(_) => ("PeerUnreachable", true),
            Self::OutOfMemory(_) => ("OutOfMemory", false),
            Self::Diverged { .. } => ("WeightsDiverged", false),
            Self::NonFinite { .. } => ("NonFiniteLoss", false),
            Self::LockstepActorLost(_) => ("ActorLost", true),
            Self::Interrupted => (Outcome::INTERRUPTED, true),
            Self::Superseded(_) => ("Superseded", false),
            Self::Storage(_) => ("StorageRefused", false),
            Self::Damaged(_) => ("CheckpointsDamaged", false),
            Self::Foreign(_) => (Outcome::CHECKPOINT_MISMATCH, false),
            Self::Owned(_) => (Outcome::FOLDER_OWNED, false),
            Self::Unsaved(_) => ("CheckpointFailed", true),
            Self::Child(outcome) => (outcome.reason.as_str(), outcome.retryable),
            Self::ServingStopped | Self::System { .. } => ("SystemError", true),
        };
        Outcome::failure(reason, self.to_string(), retryable)
    }
}

impl From<GpuError> for LearnerError {
    fn from(error: GpuError) -> Self {
        match error {
            GpuError::Failed(failure) => Self::GpuFailed(failure),
            other => Self::NoGpu(other),
        }
    }
}

impl From<AgentError> for LearnerError {
    fn from(error: AgentError) -> Self {
        match error {
            AgentError::Model(_) => Self::Model(error.to_string()),
            AgentError::Collective(error) => Self::PeerLost(error),
            AgentError::OutOfMemory(cause) => {
                Self::OutOfMemory(format!("training ran out of memory; lower training.microBatchSize. {cause}"))
            }
            other => Self::Update(other),
        }
    }
}

impl From<rljob_checkpoint::Error> for LearnerError {
    fn from(error: rljob_checkpoint::Error) -> Self {
        match error {
            rljob_checkpoint::Error::Damaged(causes) => Self::Damaged(causes),
            rljob_checkpoint::Error::Superseded => Self::Superseded(error.to_string()),
            rljob_checkpoint::Error::Owned { .. } => Self::Owned(error.to_string()),
            other => Self::Storage(other.to_string()),
        }
    }
}
