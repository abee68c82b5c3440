//! The batch source of a learner's first rank, which scatters each batch among the learner's ranks.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use flume::{Receiver, RecvTimeoutError, Sender};
use rljob_agent::Agent;
use rljob_core::counters::Counters;
use rljob_core::space::Spaces;
use rljob_torch::Store;

use super::{batch_source::BatchSource, shared_memory::SharedMemoryWriter, splitter::Splitter};
use crate::{
    batch::{Batch, BatchData, RankMessage},
    config::LearnerConfig,
    error::LearnerError,
    serving::{Event, ModelSizes},
    weights::PublishedWeights,
};

pub struct BatchScatter {
    from_serving: Receiver<RankMessage>,
    to_serving: Sender<Event>,
    splitter: Splitter,
    /// The other ranks, in order.
    children: Vec<SharedMemoryWriter>,
    spaces: Option<Spaces>,
    generation: u64,
}

impl BatchScatter {
    pub fn new(
        learner: &LearnerConfig,
        from_serving: Receiver<RankMessage>,
        to_serving: Sender<Event>,
        children: Vec<SharedMemoryWriter>,
    ) -> Self {
        Self { from_serving, to_serving, splitter: Splitter::new(learner), children, spaces: None, generation: 0 }
    }

    /// Receives one message, skipping any that are for an earlier generation. Returns `None` after a timeout, or if
    /// the message held the spaces.
    fn receive(&mut self, timeout: Duration) -> Result<Option<Batch>, LearnerError> {
        let deadline = Instant::now() + timeout;
        loop {
            match self.from_serving.recv_deadline(deadline) {
                Ok(RankMessage::Spaces(spaces)) => {
                    self.spaces = Some(spaces);
                    return Ok(None);
                }
                Ok(RankMessage::Batch { generation, batch }) if generation == self.generation => {
                    return Ok(Some(batch));
                }
                Ok(RankMessage::ActorLost { generation, actor }) if generation == self.generation => {
                    return Err(LearnerError::LockstepActorLost(actor));
                }
                Ok(_) => {}
                Err(RecvTimeoutError::Timeout) => return Ok(None),
                Err(RecvTimeoutError::Disconnected) => return Err(LearnerError::ServingStopped),
            }
        }
    }
}

impl BatchSource for BatchScatter {
    fn begin_generation(
        &mut self,
        learner: &LearnerConfig,
        generation: u64,
        _: Arc<dyn Store>,
    ) -> Result<(), LearnerError> {
        self.generation = generation;
        for child in &mut self.children {
            child.generation = generation;
        }
        if let Splitter::Shares(_) = self.splitter {
            self.splitter = Splitter::new(learner);
        }
        let event = Event::GenerationBegan { learner: Box::new(learner.clone()), generation };
        self.to_serving.send(event).map_err(|_| LearnerError::ServingStopped)
    }

    fn spaces(&mut self, timeout: Duration) -> Result<Option<Spaces>, LearnerError> {
        if self.spaces.is_none() {
            self.receive(timeout)?;
        }
        for child in &mut self.children {
            child.send_spaces(self.spaces.as_ref())?;
        }
        Ok(self.spaces.clone())
    }

    fn next_batch(&mut self, timeout: Duration) -> Result<Option<Batch>, LearnerError> {
        let mut batch = self.receive(timeout)?;
        match batch.as_mut().map(|batch| &mut batch.data) {
            _ if self.children.is_empty() => {}
            Some(BatchData::Unrolls(unrolls)) => {
                let mut parts = self.splitter.split(unrolls);
                *unrolls = parts.remove(0);
                self.children.iter_mut().zip(parts).try_for_each(|(child, part)| child.send_unrolls(part))?;
            }
            Some(BatchData::Gradient { .. }) => unreachable!("a job whose actors send gradients has one rank"),
            None => self.children.iter_mut().try_for_each(SharedMemoryWriter::send_none)?,
        }
        Ok(batch)
    }

    fn publish_weights(&mut self, counters: Counters, agent: &mut Agent) -> Result<(), LearnerError> {
        let snapshot = Arc::new(agent.snapshot()?);
        let weights = PublishedWeights { generation: self.generation, version: counters.weight_version, snapshot };
        let sizes = ModelSizes { schema: agent.schema().clone(), gradient: agent.gradient_size() };
        let event = Event::WeightsPublished { weights, counters, sizes };
        self.to_serving.send(event).map_err(|_| LearnerError::ServingStopped)
    }
}
