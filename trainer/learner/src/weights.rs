//! The weights that a rank publishes for inference and evaluation.

use std::sync::Arc;

use rljob_agent::{AgentError, Snapshot};
use rljob_proto::{
    chunks,
    packing::pack,
    v1::{Chunk, Weights},
};

/// The weights after `version` updates.
#[derive(Clone, Debug)]
pub struct PublishedWeights {
    /// The generation of the collective that published the weights.
    pub generation: u64,
    pub version: u64,
    pub snapshot: Arc<Snapshot>,
}

impl PublishedWeights {
    /// Encodes the weights as the chunks that are sent to actors.
    pub fn chunks(&self) -> Result<Vec<Chunk>, AgentError> {
        let Self { generation, version, .. } = *self;
        Ok(chunks::split(&Weights { version, values: pack(&self.snapshot.values()?), generation }))
    }
}
