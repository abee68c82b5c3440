//! The events that other threads send to the serving thread.

use rljob_agent::interface::GradientSize;
use rljob_core::counters::Counters;
use rljob_core::{BoxError, frames::FrameStack, recorder::Recorder, unrolls::Schema};
use rljob_proto::v1::from_actor::Message;
use tonic::Status;

use super::actor_registry::{Outbox, SessionId};
use crate::{config::LearnerConfig, weights::PublishedWeights};

/// When this many events are queued, the gRPC server stops reading from actors.
pub const EVENT_QUEUE_CAPACITY: usize = 1024;

#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "nearly every value is of the large variant")]
pub enum Event {
    /// An actor has opened a session.
    Opened { session: SessionId, outbox: Outbox },
    /// An actor has sent a message. `stacks` are the observations of a step that has sent only its new frames.
    Message { session: SessionId, message: Message, stacks: Option<Vec<FrameStack>> },
    /// A session has ended. `rejection` is the error to send to the actor, in case it is still listening.
    Closed { session: SessionId, rejection: Option<Status> },
    /// The first rank has joined a generation, in whose view the learner has this configuration.
    GenerationBegan { learner: Box<LearnerConfig>, generation: u64 },
    /// The first rank has published new weights.
    WeightsPublished { weights: PublishedWeights, counters: Counters, sizes: ModelSizes },
    /// An inference thread has finished a batch.
    InferenceDone(Result<InferenceBatch, BoxError>),
    /// Training is over and the final weights are published, so actors should send their final reports and evaluate.
    Evaluate,
    /// The job is over, so actors should exit.
    Finish,
}

/// The sizes of the data that the model expects from actors.
#[derive(Clone, Debug)]
pub struct ModelSizes {
    pub schema: Schema,
    /// This is `None` unless actors send gradients.
    pub gradient: Option<GradientSize>,
}

/// The groups of environments that get their actions in one inference call, each with the ticket of its grant.
pub type InferenceBatch = Vec<(u64, Recorder)>;
