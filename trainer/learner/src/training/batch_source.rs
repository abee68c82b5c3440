//! The interface through which a rank receives batches and publishes weights.

use std::{sync::Arc, time::Duration};

use rljob_agent::Agent;
use rljob_core::counters::Counters;
use rljob_core::space::Spaces;
use rljob_torch::Store;

use crate::{batch::Batch, config::LearnerConfig, error::LearnerError};

/// A rank's connection to the rest of its learner.
///
/// The first rank receives from the serving thread, and waits for at most `timeout`. The other ranks receive from the
/// first, and wait until it has an answer. All ranks of a learner must therefore make the same sequence of calls to
/// [`spaces`](Self::spaces) and [`next_batch`](Self::next_batch), with a `sync_step` between any two calls.
pub trait BatchSource {
    /// Starts receiving for `generation`, which lasts until `store` closes. `learner` has the shares in its view.
    fn begin_generation(
        &mut self,
        learner: &LearnerConfig,
        generation: u64,
        store: Arc<dyn Store>,
    ) -> Result<(), LearnerError>;

    /// Returns the environment's spaces, or `None` if no actor has connected yet.
    fn spaces(&mut self, timeout: Duration) -> Result<Option<Spaces>, LearnerError>;

    /// Returns this rank's share of the next batch, or `None` if the batch is not complete yet.
    fn next_batch(&mut self, timeout: Duration) -> Result<Option<Batch>, LearnerError>;

    /// Makes the agent's current weights available for inference, and gives actors the credit for one more batch. Call it
    /// at the start of a generation, and then once for each batch that has been consumed.
    fn publish_weights(&mut self, counters: Counters, agent: &mut Agent) -> Result<(), LearnerError>;
}
