//! The gRPC protocol between actors, learners and runners, and its conversions to the types of `core` and `config`.

mod certificates;
pub mod chunks;
pub mod columns;
pub mod control;
pub mod credentials;
pub mod packing;
pub mod spaces;
pub mod stacking;

/// The generated messages, clients and servers.
pub mod v1 {
    tonic::include_proto!("rljob.v1");
}

/// The maximum size of one message of the `Acting` service, in either direction.
pub const MAX_MESSAGE_BYTES: usize = 256 << 20;

/// The header in which a learner tells an actor its attempt number.
pub const ATTEMPT_HEADER: &str = "rljob-attempt";

/// A message that breaks the protocol.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ProtocolError(pub String);

impl ProtocolError {
    pub fn new(cause: impl ToString) -> Self {
        Self(cause.to_string())
    }
}

impl From<rljob_core::error::WrongSize> for ProtocolError {
    fn from(error: rljob_core::error::WrongSize) -> Self {
        Self::new(error)
    }
}

/// Returns the innermost reason for a failed call, such as "Connection refused".
pub fn root_cause(status: &tonic::Status) -> String {
    let causes = std::iter::successors(std::error::Error::source(status), |&error| error.source());
    causes.last().map_or_else(|| status.message().into(), ToString::to_string)
}
