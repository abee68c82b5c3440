//! Why a learner stops early, and how its runner hears of it.

use std::fmt::Display;

use rljob_agent::AgentError;
use rljob_core::Fault;
use rljob_crds::outcome::Outcome;
use rljob_torch::{CollectiveError, GpuError};

#[derive(Debug, thiserror::Error)]
pub enum LearnerError {
    #[error("learners.gpus asks for GPUs, but {0}. Set learners.gpus to 0 to train on the CPU")]
    NoGpu(#[from] GpuError),
    #[error("{0}")]
    Model(String),
    #[error("{0}")]
    OutOfMemory(String),
    #[error("inference failed: {0}")]
    Inference(Fault),
    #[error("the update failed: {0}")]
    Update(AgentError),
    #[error("contact with another rank was lost: {0}")]
    PeerLost(#[from] CollectiveError),
    #[error("{0}")]
    PeerMissing(String),
    #[error("{0}; learners must reach each other on any TCP port, so check firewalls and NetworkPolicies")]
    PeerUnreachable(String),
    #[error("after {updates} updates the ranks' weights differ; their checksums are {}", checksums.join(", "))]
    Diverged { updates: u64, checksums: Vec<String> },
    #[error(
        "{count} updates in a row were skipped, the last because {cause}. Lower training.learningRate, or bound \
         rewards with training.rewardClip or training.rewardScale"
    )]
    NonFinite { count: u32, cause: String },
    #[error("actor {0} was lost, and with training.deterministic no other can take its place")]
    LockstepActorLost(u32),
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

    pub(crate) fn inference(fault: Fault) -> Self {
        match fault.downcast_ref() {
            Some(AgentError::OutOfMemory(cause)) => Self::OutOfMemory(format!(
                "inference ran out of memory; raise actors.groups or learners.gpuMemoryFraction, or give it a GPU of \
                 its own. {cause}"
            )),
            _ => Self::Inference(fault),
        }
    }

    pub fn outcome(&self) -> Outcome {
        let (reason, retryable) = match self {
            Self::NoGpu(_) => ("NoGpu", false),
            Self::Model(_) => ("ModelMismatch", false),
            Self::Inference(_) => ("InferenceFailed", false),
            Self::Update(_) => ("UpdateFailed", false),
            Self::PeerLost(_) => (Outcome::PEER_LOST, true),
            Self::PeerMissing(_) => ("PeerMissing", true),
            Self::PeerUnreachable(_) => ("PeerUnreachable", true),
            Self::OutOfMemory(_) => ("OutOfMemory", false),
            Self::Diverged { .. } => ("WeightsDiverged", false),
            Self::NonFinite { .. } => ("NonFiniteLoss", false),
            Self::LockstepActorLost(_) => ("ActorLost", false),
            Self::Child(outcome) => (outcome.reason.as_str(), outcome.retryable),
            Self::ServingStopped | Self::System { .. } => ("SystemError", true),
        };
        Outcome::failure(reason, self.to_string(), retryable)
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
