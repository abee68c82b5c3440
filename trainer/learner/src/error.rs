//! The errors that stop a learner, and the outcomes that report them to its runner.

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
    /// It holds an [`AgentError::UserCode`], with that error's reason.
    #[error("{1}")]
    UserCode(&'static str, AgentError),
    #[error("contact with another rank was lost: {0}")]
    PeerLost(#[from] CollectiveError),
    #[error("{0}; learners must reach each other on any TCP port, so check firewalls and NetworkPolicies")]
    PeerUnreachable(String),
    #[error("after {updates} updates the ranks' weights differ; their checksums are {}", checksums.join(", "))]
    Diverged { updates: u64, checksums: Vec<String> },
    #[error(
        "{count} updates in a row were skipped, the last because {cause}. Lower {learning_rate}, or bound \
         rewards with training.rewardClip or training.rewardScale"
    )]
    NonFinite { count: u32, cause: String, learning_rate: &'static str },
    /// The ranks form a new generation, which restarts the lockstep schedule.
    #[error("actor {0} was lost, so from here this run cannot be repeated exactly")]
    LockstepActorLost(u32),
    #[error("stopped by a signal")]
    Interrupted,
    #[error("this learner was replaced: {0}")]
    Superseded(String),
    #[error("{0}")]
    Storage(String),
    #[error("no checkpoint is whole: {0}. Restore one, or remove them all to start again")]
    CheckpointsDamaged(String),
    #[error("{0}")]
    CheckpointMismatch(String),
    #[error(
        "{0}, and is left as it is. Give this job a folder of its own with storage.folder. To start from the weights \
         there, also name that folder in model.initFrom. If its owner is gone for good and this job is to carry on \
         its work, delete owner.json there"
    )]
    FolderOwned(String),
    #[error("the last checkpoint could not be written: {0}")]
    CheckpointFailed(String),
    /// A rank in a child process failed with this outcome.
    #[error("{}", .0.message)]
    Child(Box<Outcome>),
    /// The serving thread has ended. It returns the underlying error itself.
    #[error("the learner stopped serving actors")]
    ServingStopped,
    #[error("could not {action}: {cause}")]
    System { action: &'static str, cause: String },
}

impl LearnerError {
    pub(crate) fn system(action: &'static str, cause: impl Display) -> Self {
        Self::System { action, cause: cause.to_string() }
    }

    pub(crate) fn generation_ended() -> Self {
        CollectiveError::dissolved().into()
    }

    /// Returns true if the rank's last state may be saved after this error: the state is intact, and this learner has
    /// not been replaced.
    pub(crate) fn leaves_state_valid(&self) -> bool {
        use LearnerError::*;
        matches!(self, PeerLost(_) | LockstepActorLost(_) | Interrupted | ServingStopped)
    }

    pub(crate) fn is_out_of_memory(&self) -> bool {
        matches!(self, Self::OutOfMemory(_) | Self::UserCode("OutOfMemory", _))
    }

    pub fn inference(error: BoxError) -> Self {
        match error.downcast().map(|error| *error) {
            Ok(AgentError::OutOfMemory(cause)) => Self::OutOfMemory(format!(
                "inference ran out of memory; raise actors.groups or learners.gpuMemoryFraction, or give it a GPU of \
                 its own. {cause}"
            )),
            Ok(error @ AgentError::UserCode { .. }) => error.into(),
            Ok(error) => Self::Inference(error.into()),
            Err(error) => Self::Inference(error),
        }
    }

    pub fn outcome(&self) -> Outcome {
        let (reason, retryable) = match self {
            Self::NoGpu(_) => ("NoGpu", false),
            Self::GpuFailed(failure) => return failure.outcome(),
            Self::Model(_) => ("ModelMismatch", false),
            Self::Inference(error) => {
                ("InferenceFailed", error.downcast_ref().is_some_and(AgentError::is_device_failure))
            }
            Self::Update(error) => ("UpdateFailed", error.is_device_failure()),
            Self::UserCode(reason, error) => (*reason, error.is_device_failure()),
            Self::PeerLost(_) => (Outcome::PEER_LOST, true),
            Self::PeerUnreachable(_) => ("PeerUnreachable", true),
            Self::OutOfMemory(_) => ("OutOfMemory", false),
            Self::Diverged { .. } => ("WeightsDiverged", false),
            Self::NonFinite { .. } => ("NonFiniteLoss", false),
            Self::LockstepActorLost(_) => ("ActorLost", true),
            Self::Interrupted => (Outcome::INTERRUPTED, true),
            Self::Superseded(_) => ("Superseded", false),
            Self::Storage(_) => ("StorageRefused", false),
            Self::CheckpointsDamaged(_) => ("CheckpointsDamaged", false),
            Self::CheckpointMismatch(_) => (Outcome::CHECKPOINT_MISMATCH, false),
            Self::FolderOwned(_) => (Outcome::FOLDER_OWNED, false),
            Self::CheckpointFailed(_) => ("CheckpointFailed", true),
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
            AgentError::UserCode { reason, .. } => Self::UserCode(reason, error),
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
            rljob_checkpoint::Error::Damaged(causes) => Self::CheckpointsDamaged(causes),
            rljob_checkpoint::Error::Superseded => Self::Superseded(error.to_string()),
            rljob_checkpoint::Error::Fenced { .. } => CollectiveError(error.to_string()).into(),
            rljob_checkpoint::Error::Owned { .. } => Self::FolderOwned(error.to_string()),
            other => Self::Storage(other.to_string()),
        }
    }
}
