//! The errors that end an actor.

use rljob_core::{BoxError, env::EnvError};
use rljob_proto::{MAX_MESSAGE_BYTES, credentials::ConnectError};

#[derive(Debug, thiserror::Error)]
pub enum ActorError {
    #[error(transparent)]
    Connect(#[from] ConnectError),
    #[error(
        "one step of a group can take {0} bytes, and a message holds {MAX_MESSAGE_BYTES}; \
         lower actors.envsPerActor or raise actors.groups"
    )]
    GroupTooLarge(usize),
    #[error("learner {learner} refused this actor: {cause}")]
    Refused { learner: String, cause: String },
    #[error(transparent)]
    Environment(#[from] EnvError),
    #[error("the model failed: {0}")]
    Model(BoxError),
}
